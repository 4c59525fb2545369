# NATS with JetStream, and a stream that has a replica on each server (at most five)
version: 1
nodes: 3
url: nats://{hosts:4222}
requires:
  $NATS: apt install nats-server
settings:
  # The program.
  NATS: nats-server
  # More lines for the jetstream block, such as "sync_interval: always" (2.10 and later).
  JETSTREAM: ""
  # More lines for the top level of the configuration.
  CONFIG: ""
env:
  # This cluster has no users and no TLS, whatever the caller's shell says of another.
  NATS_CREDS: ""
  NATS_NKEY: ""
  NATS_CA: ""
  NATS_CERT: ""
  NATS_KEY: ""
serverVersion: '"$NATS" --version'
processes:
  nats: |
    routes=$(for host in $HOSTS; do [ $host = $HOST ] || printf 'nats://%s:6222,' $host; done)
    # On stdin, the configuration is out of reach of the disk faults.
    exec "$NATS" --config /dev/stdin <<EOF
    server_name: node$NODE
    listen: $HOST:4222
    jetstream {
      store_dir: "$DATA_DIR"
      $JETSTREAM
    }
    $([ -z "$routes" ] || echo "cluster { name: xce-test, listen: $HOST:6222, routes: [${routes%,}] }")
    $CONFIG
    EOF
