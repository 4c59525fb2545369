# RabbitMQ 4.1 or later with a quorum queue, and the amqplib of the current directory
version: 1
nodes: 3
url: stdio:xce_test zx built-in/rabbitmq.mjs
requires:
  rabbitmq-server: micromamba install -c conda-forge rabbitmq-server
  npm:amqplib: npm install amqplib
startTimeout: 300000
settings:
  # The client's heartbeat interval. RabbitMQ requeues a silent worker's jobs after two or three of these.
  HEARTBEAT_SECONDS: 2
  # More lines for rabbitmq.conf.
  CONFIG: ""
processes:
  rabbitmq: |
    {
      printf '%s\n' "listeners.tcp.1 = $HOST:5672" "prometheus.tcp.ip = $HOST" "distribution.listener.interface = $HOST"
      printf '%s\n' "loopback_users = none" "log.console = true" "log.file = false" "$CONFIG"
      echo "cluster_formation.peer_discovery_backend = classic_config"
      number=0
      for host in $HOSTS; do
        number=$((number + 1))
        echo "cluster_formation.classic_config.nodes.$number = rabbit$number@$host"
      done
    } > "$TMPDIR/rabbitmq.conf"
    echo "[rabbitmq_prometheus]." > "$TMPDIR/plugins"
    export HOME="$TMPDIR" RABBITMQ_CONFIG_FILE="$TMPDIR/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$TMPDIR/plugins"
    export RABBITMQ_NODENAME=rabbit$NODE@$HOST RABBITMQ_USE_LONGNAME=true RABBITMQ_ERLANG_COOKIE=sandbox-erlang-cookie
    export RABBITMQ_MNESIA_BASE="$DATA_DIR" RABBITMQ_LOG_BASE="$TMPDIR" RABBITMQ_PLUGINS_EXPAND_DIR="$TMPDIR/expanded"
    # One scheduler that does not spin lets three nodes share two cores. A node notices a silent peer after about
    # net_ticktime seconds (60 by default), and refreshes a queue's count every quorum_tick_interval ms (5000).
    export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none
      -kernel net_ticktime 8 -rabbit quorum_tick_interval 500"
    exec rabbitmq-server
# A queue gets a replica only on the nodes that have joined when it is declared. A node listens once it has joined.
init: |
  for host in $HOSTS; do until bash -c ": </dev/tcp/$host/5672" 2>/dev/null; do sleep 0.5; done; done
