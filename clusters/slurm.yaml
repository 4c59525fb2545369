# A primary and a backup Slurm controller, which share their state directory
version: 1
nodes: 2
url: slurm://{hosts}
needsRoot: slurmctld calls setgroups, which a user namespace forbids
requires:
  $SLURMCTLD: apt install slurmctld
  sbatch: apt install slurm-client
settings:
  # The program.
  SLURMCTLD: slurmctld
  # More lines for slurm.conf, separated by spaces.
  CONFIG: ""
env:
  SLURM_CONF: "{SHARED_DIR}/slurm.conf"
  # The caller's shell may name a partition of another cluster.
  SBATCH_PARTITION: main
serverVersion: '"$SLURMCTLD" -V'
setup: |
  [ $NODE = 1 ] || exit 0
  mkdir "$SHARED_DIR/state"
  cat > "$SHARED_DIR/slurm.conf" <<END
  ClusterName=xce
  $(printf 'SlurmctldHost=%s\n' $HOSTS)
  # Nothing outside the sandbox can reach the controllers.
  AuthType=auth/none
  CredType=cred/none
  SlurmUser=root
  MailProg=/bin/true
  StateSaveLocation=$SHARED_DIR/state
  SlurmctldPidFile=$TMPDIR/slurmctld.pid
  # The primary writes its heartbeat every quarter of this, in whole seconds, so with less it writes continuously.
  SlurmctldTimeout=4
  # A command waits this long for a paused controller; the default is 10.
  MessageTimeout=3
  # Cancelled jobs fill the queue until they are this old.
  MinJobAge=10
  # A load stops at 90% of this. The default is 10000.
  MaxJobCount=100000
  NodeName=worker NodeAddr=127.0.0.1 State=FUTURE
  PartitionName=main Nodes=worker Default=YES
  $(printf '%s\n' $CONFIG)
  END
processes:
  # A controller identifies itself by its host name, which must therefore equal its address in slurm.conf.
  # A backup that starts before the first heartbeat delays Slurm 24.11's primary by half a minute.
  slurmctld: |
    until [ $NODE = 1 ] || [ -e "$SHARED_DIR/state/heartbeat" ]; do sleep 0.1; done
    export SLURM_CONF="$SHARED_DIR/slurm.conf"
    hostname $HOST && exec "$SLURMCTLD" -D
