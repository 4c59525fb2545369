# The steps of etcd-snap-file.sh as a fault, with a real loss of directory entries:
#   xce_test soak --cluster examples/bugs/etcd-snap-file.yaml --faults snapshot-directory-loss --rate 100
version: 1
extends: etcd
settings:
  SNAPSHOT_COUNT: 100
faults:
  snapshot-directory-loss:
    description: A follower receives a snapshot, and then loses the directory entries that it has not synced
    steps:
      - { action: kill, target: follower }
      - { wait: jobs, count: 250, ms: 30000 }
      # After a restart, a member's log in memory begins at its last snapshot, so the follower needs that snapshot.
      - { action: kill, target: all }
      - { action: start }
      - { wait: health }
      - { wait: jobs, count: 10 }
      - { action: power-cut, target: all, directories: strict }
