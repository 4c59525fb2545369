# Nomad servers, with no client to run any job
version: 1
nodes: 3
url: nomad://{hosts:4646}
requires:
  $NOMAD: micromamba install -c conda-forge nomad, or see https://developer.hashicorp.com/nomad/install
settings:
  # The program.
  NOMAD: nomad
  # Raft takes a snapshot when this many entries have been added, and checks for that at this interval.
  SNAPSHOT_COUNT: 8192
  SNAPSHOT_INTERVAL: 120s
  # How many entries it keeps after a snapshot. A follower that lags by more gets the snapshot.
  TRAILING_ENTRY_COUNT: 10240
  # More flags for every server, such as -config=more.hcl. They take precedence over the settings above.
  FLAGS: ""
variants:
  frequent-snapshots: { SNAPSHOT_COUNT: 50, SNAPSHOT_INTERVAL: 1s, TRAILING_ENTRY_COUNT: 50 }
env:
  # This cluster has no tokens or namespaces, so the client must ignore those that the caller has exported.
  NOMAD_TOKEN: ""
  NOMAD_NAMESPACE: ""
serverVersion: '"$NOMAD" version'
processes:
  nomad: |
    cat > "$TMPDIR/nomad.hcl" <<END
    name = "node-$NODE"
    data_dir = "$DATA_DIR/nomad"
    bind_addr = "$HOST"
    disable_update_check = true
    advertise {
      http = "$HOST"
      rpc = "$HOST"
      serf = "$HOST"
    }
    server {
      enabled = true
      bootstrap_expect = $(echo $HOSTS | wc -w)
      raft_snapshot_threshold = $SNAPSHOT_COUNT
      raft_snapshot_interval = "$SNAPSHOT_INTERVAL"
      raft_trailing_logs = $TRAILING_ENTRY_COUNT
      server_join {
        retry_join = [$(printf '"%s:4648",' $HOSTS)]
        retry_interval = "1s"
      }
    }
    consul {
      auto_advertise = false
      server_auto_join = false
      client_auto_join = false
    }
    END
    exec "$NOMAD" agent -config "$TMPDIR/nomad.hcl" $FLAGS
maintenance:
  snapshot: '"$NOMAD" operator snapshot save -address=http://$HOST:4646 -stale "$TMPDIR/nomad.snapshot"'
  collect-garbage: '"$NOMAD" system gc -address=http://$HOST:4646'
