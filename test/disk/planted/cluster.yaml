# A job server with a planted bug for each disk fault, for restarts and wipes, and for deletes.
# Node 1 is always the primary, so with three nodes it fails the faults that require a takeover, such as kill-primary.
version: 1
nodes: 1
url: xce://{hosts:7411}
settings:
  RUNTIME: bun
  # One of the names that server.ts and log.ts compare with BUG. Without it the server is correct.
  BUG: ""
  # If set, the log is rewritten at this interval.
  COMPACTION_MS: ""
processes:
  server: exec "$RUNTIME" server.ts
