# PostgreSQL under Patroni, with one etcd that no fault touches
version: 1
nodes: 3
url: postgres://{hosts:5432}/postgres?sslmode=disable
requires:
  $POSTGRES: apt install postgresql
  $PATRONI: apt install patroni python3-etcd
  etcd: apt install etcd-server
path: /usr/lib/postgresql/*/bin:/usr/pgsql-*/bin
user: postgres
# Each standby starts with a copy of the primary, which can take over a minute when several clusters share the cores.
startTimeout: 120000
settings:
  # The programs. initdb and PostgreSQL's other tools are taken from the directory of POSTGRES.
  POSTGRES: postgres
  PATRONI: patroni
  # Patroni's synchronous_mode and synchronous_mode_strict.
  SYNCHRONOUS_MODE: false
  SYNCHRONOUS_MODE_STRICT: false
  # PostgreSQL's synchronous_commit.
  SYNCHRONOUS_COMMIT: on
  # The API by which Patroni uses etcd: etcd (v2, which etcd 3.6 lacks) or etcd3.
  DCS: etcd
  # The size of a WAL file, and the amount of WAL that causes a checkpoint. The latter must be at least twice the former.
  WAL_SEGMENT_MB: 16
  MAX_WAL_SIZE: 1GB
  # The longest time between checkpoints, which is at least 30s.
  CHECKPOINT_TIMEOUT: 5min
variants:
  frequent-checkpoints: { WAL_SEGMENT_MB: 1, MAX_WAL_SIZE: 2MB, CHECKPOINT_TIMEOUT: 30s }
env:
  PGUSER: postgres
  # The caller's shell may set these for another cluster.
  PGOPTIONS: ""
  PGREQUIREAUTH: ""
  PGCHANNELBINDING: ""
  PGGSSENCMODE: ""
  PGSERVICE: ""
  PGSSLNEGOTIATION: ""
serverVersion: echo "$("$POSTGRES" --version | cut -d " " -f 2,3 | tr -d "()"), $("$PATRONI" --version)"
services:
  etcd: |
    [ "$DCS" = etcd3 ] || flags=--enable-v2
    exec etcd --data-dir "$DATA_DIR/etcd" $flags --initial-cluster default=http://$SERVICE_HOST:2380 \
      --listen-peer-urls http://$SERVICE_HOST:2380 --initial-advertise-peer-urls http://$SERVICE_HOST:2380 \
      --listen-client-urls http://$SERVICE_HOST:2379 --advertise-client-urls http://$SERVICE_HOST:2379
processes:
  patroni: |
    case $DCS in etcd | etcd3) ;; *) echo "DCS must be etcd or etcd3, not $DCS"; exit 1 ;; esac
    export PATRONI_CONFIGURATION="
    scope: xce-test
    name: node$NODE
    restapi: { listen: '$HOST:8008', connect_address: '$HOST:8008' }
    $DCS: { hosts: '$SERVICE_HOST:2379' }
    watchdog: { mode: 'off' }
    bootstrap:
      initdb: [no-sync, data-checksums, { encoding: UTF8 }, { locale: C }, { wal-segsize: '$WAL_SEGMENT_MB' }]
      pg_hba: [host all all all trust, host replication all all trust]
      dcs:
        # The defaults are 30, 10 and 10, with which a failover takes most of a minute.
        ttl: 8
        loop_wait: 1
        retry_timeout: 3
        synchronous_mode: $SYNCHRONOUS_MODE
        synchronous_mode_strict: $SYNCHRONOUS_MODE_STRICT
        postgresql: { use_pg_rewind: true, parameters: { wal_log_hints: 'on', wal_keep_size: 1GB } }
    postgresql:
      listen: '$HOST:5432'
      connect_address: '$HOST:5432'
      data_dir: '$DATA_DIR/postgres'
      pgpass: '$DATA_DIR/pgpass'
      bin_dir: '$(dirname "$(realpath "$(command -v "$POSTGRES")")")'
      authentication: { superuser: { username: postgres }, replication: { username: replicator } }
      basebackup: { checkpoint: fast }
      parameters:
        synchronous_commit: '$SYNCHRONOUS_COMMIT'
        unix_socket_directories: ''
        max_wal_size: '$MAX_WAL_SIZE'
        checkpoint_timeout: '$CHECKPOINT_TIMEOUT'
    "
    exec "$PATRONI"
# In synchronous mode, Patroni promotes no node until it has recorded a synchronous standby, which takes seconds
# after each failover.
ready: |
  set -- $HOSTS
  [ "$SYNCHRONOUS_MODE" = false ] || [ $# = 1 ] ||
    python3 -c "import urllib.request as r; print(r.urlopen('http://$1:8008/cluster').read())" |
    grep -qE '"(sync|quorum)_standby"'
maintenance:
  checkpoint: '"$(dirname "$(realpath "$(command -v "$POSTGRES")")")/psql" -X -h $HOST -U postgres -c CHECKPOINT'
