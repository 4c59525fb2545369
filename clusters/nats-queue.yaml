# A JetStream work queue on the nats cluster
version: 1
extends: nats
url: stdio:xce_test zx built-in/nats-queue.mjs
settings:
  # The consumer's ack_wait. With the default of 30000, a dead worker's jobs wait for half a minute.
  LEASE_MS: 3000
