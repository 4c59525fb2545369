# A fault of your own, which finds etcd's revision going backwards (etcd issue 17780):
#   xce_test soak --cluster examples/etcd-compaction.yaml --faults compaction-crash --delete-percent 100
version: 1
extends: etcd
nodes: 1
faults:
  compaction-crash:
    description: With the load stopped, the primary is killed between the last batch of a compaction and its end
    steps:
      - { wait: idle }
      - { action: maintenance, target: primary, command: compact }
      # With --delete-percent 100 this makes 1000 revisions, which is exactly one batch.
      - { wait: idle, count: 500 }
      - { wait: time, ms: 300 }
      # Each commit syncs twice. The first commit schedules the compaction, and the second removes the batch.
      - { action: crash-point, target: primary, site: "sync etcd/member/snap/db", crash: kill, skip: 3 }
      - { action: maintenance, target: primary, command: compact }
      - { wait: effect }
