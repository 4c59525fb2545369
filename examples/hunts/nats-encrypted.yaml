# NATS 2.10 or later in its safest settings, with encrypted streams. Each block then has a key file beside it:
#   xce_test hunt --cluster examples/hunts/nats-encrypted.yaml --faults all
version: 1
extends: nats
settings:
  JETSTREAM: "sync_interval: always, cipher: aes, key: sandbox-encryption-key"
