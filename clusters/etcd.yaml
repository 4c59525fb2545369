# etcd, with its default timeouts
version: 1
nodes: 3
url: etcd://{hosts:2379}
requires:
  $ETCD: apt install etcd-server
settings:
  # The program. etcd takes each variable that starts with ETCD_ for a flag, so no setting is named that way.
  ETCD: etcd
  # More flags for every member.
  FLAGS: ""
env:
  # This cluster has no users, whatever the caller's shell says of another.
  ETCDCTL_USER: ""
  ETCDCTL_PASSWORD: ""
serverVersion: '"$ETCD" --version'
processes:
  etcd: |
    peers=$(for host in $HOSTS; do printf '%s=http://%s:2380,' $host $host; done)
    exec "$ETCD" --name $HOST --data-dir "$DATA_DIR/etcd" --initial-cluster ${peers%,} \
      --listen-peer-urls http://$HOST:2380 --initial-advertise-peer-urls http://$HOST:2380 \
      --listen-client-urls http://$HOST:2379 --advertise-client-urls http://$HOST:2379 $FLAGS
