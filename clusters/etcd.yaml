# etcd, with its default timeouts
version: 1
nodes: 3
url: etcd://{hosts:2379}
requires:
  $ETCD: apt install etcd-server
settings:
  # The program. etcd reads each variable that starts with ETCD_ as a flag, so no setting has such a name.
  ETCD: etcd
  # How many entries are applied between snapshots. Empty means etcd's default.
  SNAPSHOT_COUNT: ""
  # The age, such as 5s, at which old revisions are compacted. Empty means never.
  COMPACTION_RETENTION: ""
  # How many revisions a compaction examines in one transaction. Empty means etcd's default, 1000.
  COMPACTION_BATCH: ""
  # More flags for every member. They take precedence over the settings above.
  FLAGS: ""
variants:
  frequent-snapshots: { SNAPSHOT_COUNT: 100 }
  frequent-compaction: { COMPACTION_RETENTION: 2s }
  small-compaction-batches: { COMPACTION_BATCH: 1 }
env:
  # This cluster has no users, so the client must ignore credentials that the caller has exported for another cluster.
  ETCDCTL_USER: ""
  ETCDCTL_PASSWORD: ""
  ETCDCTL_INSECURE_TRANSPORT: ""
serverVersion: '"$ETCD" --version'
processes:
  etcd: |
    peers=$(for host in $HOSTS; do printf '%s=http://%s:2380,' $host $host; done)
    exec "$ETCD" --name $HOST --data-dir "$DATA_DIR/etcd" --initial-cluster ${peers%,} \
      --listen-peer-urls http://$HOST:2380 --initial-advertise-peer-urls http://$HOST:2380 \
      --listen-client-urls http://$HOST:2379 --advertise-client-urls http://$HOST:2379 \
      ${SNAPSHOT_COUNT:+--snapshot-count=$SNAPSHOT_COUNT} \
      ${COMPACTION_BATCH:+--experimental-compaction-batch-limit=$COMPACTION_BATCH} \
      ${COMPACTION_RETENTION:+--auto-compaction-retention=$COMPACTION_RETENTION} $FLAGS
# These use etcd's HTTP gateway, since etcdctl is a separate package.
maintenance:
  compact: |
    xce_test zx - <<'END'
    const post = (path, body) =>
      fetch(`http://${process.env.HOST}:2379/v3/${path}`, { method: "POST", body: JSON.stringify(body) });
    const { header } = await (await post("maintenance/status", {})).json();
    const reply = await post("kv/compaction", { revision: header.revision });
    if (!reply.ok) throw new Error(await reply.text());
    END
  defragment: |
    xce_test zx - <<'END'
    const reply = await fetch(`http://${process.env.HOST}:2379/v3/maintenance/defragment`, { method: "POST", body: "{}" });
    if (!reply.ok) throw new Error(await reply.text());
    END
