# The steps of nats-empty-stream.sh as a fault, with a real power cut:
#   xce_test soak --cluster examples/bugs/nats-empty-stream.yaml --faults drain-power-cut --rate 10 --jobs 20
version: 1
extends: nats-queue
settings:
  JETSTREAM: "sync_interval: always"
faults:
  drain-power-cut:
    description: Every server takes a Raft snapshot, the stream becomes empty, and all servers lose power
    steps:
      # Each server takes a snapshot every two to three minutes.
      - { wait: time, ms: 185000 }
      - { wait: idle }
      # The workers finish the remaining jobs.
      - { wait: time, ms: 8000 }
      - { action: power-cut, target: all }
