# BullMQ on the redis cluster, with the bullmq and ioredis of the current directory
version: 1
extends: redis
url: stdio:xce_test zx built-in/bullmq.mjs
requires:
  npm:bullmq: npm install bullmq ioredis
  npm:ioredis: npm install ioredis
settings:
  # BullMQ's lockDuration and stalledInterval. With its default of 30000, a dead worker's jobs wait up to a minute.
  LEASE_MS: 3000
