# NATS with JetStream, and a stream that has a replica on each server (at most five)
version: 1
nodes: 3
url: nats://{hosts:4222}?max_bytes={MAX_BYTES}
requires:
  $NATS: apt install nats-server
settings:
  # The program.
  NATS: nats-server
  # More lines for the jetstream block, such as "sync_interval: always" (2.10 and later).
  JETSTREAM: ""
  # More lines for the top level of the configuration.
  CONFIG: ""
  # The stream's size limit, or -1 for none. Below 128000, NATS stores the stream in blocks of 32 kB.
  MAX_BYTES: -1
variants:
  small-blocks: { MAX_BYTES: 120000 }
env:
  # This cluster has no users and no TLS, so the client must ignore what the caller has exported for another cluster.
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
maintenance:
  # Makes the leader of each stream hand over to another server. It fails on a single node.
  step-down: |
    xce_test zx - <<'END'
    const socket = require("node:net").connect(4222, process.env.HOST);
    const lines = require("node:readline").createInterface(socket)[Symbol.asyncIterator]();
    socket.write('CONNECT {"verbose":false}\r\nSUB reply 1\r\n');
    async function callApi(subject) {
      socket.write(`PUB $JS.API.${subject} reply 0\r\n\r\n`);
      while (!(await lines.next()).value.startsWith("MSG "));
      const reply = JSON.parse((await lines.next()).value);
      if (reply.error) throw new Error(reply.error.description);
      return reply;
    }
    for (const name of (await callApi("STREAM.NAMES")).streams) await callApi(`STREAM.LEADER.STEPDOWN.${name}`);
    socket.destroy();
    END
