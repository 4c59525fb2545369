# Valkey 8 or later in its safest settings, with dual-channel replication:
#   xce_test hunt --cluster examples/hunts/valkey-dual-channel.yaml --faults all
version: 1
extends: redis
settings:
  REDIS: valkey-server
  APPENDFSYNC: always
  WAIT: 2
  FLAGS: --dual-channel-replication-enabled yes
  # Only a full copy of the data uses the second channel, and a small backlog makes a replica need one.
  BACKLOG_SIZE: 16kb
