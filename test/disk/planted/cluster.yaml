# A job server with a planted bug for each disk fault. Node 1 is always the primary.
version: 1
nodes: 1
url: xce://{hosts:7411}
settings:
  RUNTIME: bun
  # One of the names that server.ts compares with BUG. Without it the server is correct.
  BUG: ""
  # If set, the log is rewritten at this interval.
  COMPACTION_MS: ""
processes:
  server: exec "$RUNTIME" server.ts
