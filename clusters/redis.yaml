# A Redis primary and its replicas, with a sentinel beside each
version: 1
nodes: 3
url: redis-sentinel://{hosts:26379}?wait={WAIT}
requires:
  $REDIS: apt install redis-server
settings:
  # The program.
  REDIS: redis-server
  # always, everysec or no turns on the append-only file. Without it Redis only saves an occasional snapshot.
  APPENDFSYNC: ""
  # How many replicas must have a job before it is acknowledged.
  WAIT: 0
  # The size from which the append-only file is rewritten whenever it has doubled.
  REWRITE_SIZE: 64mb
  # How much a replica can miss without needing a full copy of the data. Empty means the release's default.
  BACKLOG_SIZE: ""
  # More flags for every data node, such as --min-replicas-to-write 1. They take precedence over the settings above.
  FLAGS: ""
variants:
  frequent-rewrites: { REWRITE_SIZE: 16kb }
  small-backlog: { BACKLOG_SIZE: 16kb }
env:
  # This cluster has no password, so the client must ignore one that the caller has exported for another cluster.
  REDISCLI_AUTH: ""
  REDISCLI_USER: ""
  REDISCLI_SENTINEL_AUTH: ""
  REDISCLI_SENTINEL_USER: ""
  VALKEYCLI_AUTH: ""
serverVersion: '"$REDIS" --version | cut -d " " -f 1-3'
# Each failover is recorded in these files, so they are written only once.
setup: |
  set -- $HOSTS
  primary=$1 quorum=$(($# / 2 + 1))
  shift
  cd "$DATA_DIR"
  printf '%s\n' "bind $HOST" "bind-source-addr $HOST" "protected-mode no" "dir \"$DATA_DIR\"" | tee redis.conf > sentinel.conf
  {
    echo "port 6379"
    # By default a primary waits five seconds for more replicas before it sends its data to any.
    echo "repl-diskless-sync-delay 0"
    echo "auto-aof-rewrite-min-size $REWRITE_SIZE"
    [ -z "$BACKLOG_SIZE" ] || echo "repl-backlog-size $BACKLOG_SIZE"
    [ $HOST = $primary ] || echo "replicaof $primary 6379"
    [ -z "$APPENDFSYNC" ] || printf 'appendonly yes\nappendfsync %s\n' "$APPENDFSYNC"
  } >> redis.conf
  {
    echo "port 26379"
    echo "sentinel monitor mymaster $primary 6379 $quorum"
    # With less, a busy machine causes failovers by itself.
    echo "sentinel down-after-milliseconds mymaster 2000"
    # After a split vote the sentinels wait twice this long, which by default is six minutes.
    echo "sentinel failover-timeout mymaster 5000"
    # The sentinels would discover the replicas by themselves, ten seconds later.
    for replica; do echo "sentinel known-replica mymaster $replica 6379"; done
  } >> sentinel.conf
processes:
  redis: exec "$REDIS" "$DATA_DIR/redis.conf" $FLAGS
  sentinel: exec "$REDIS" "$DATA_DIR/sentinel.conf" --sentinel
# These need no redis-cli, which has another name in Valkey. The server continues the work in the background.
maintenance:
  rewrite-aof: |
    xce_test zx - <<'END'
    const socket = require("node:net").connect(6379, process.env.HOST).end("BGREWRITEAOF\r\n");
    const reply = await require("node:stream/consumers").text(socket);
    if (!reply.startsWith("+")) throw new Error(reply);
    END
  snapshot: |
    xce_test zx - <<'END'
    const socket = require("node:net").connect(6379, process.env.HOST).end("BGSAVE\r\n");
    const reply = await require("node:stream/consumers").text(socket);
    if (!reply.startsWith("+")) throw new Error(reply);
    END
