# pg-boss on the postgres cluster, with the pg-boss of the current directory
version: 1
extends: postgres
url: stdio:xce_test zx built-in/pg-boss.mjs
requires:
  npm:pg-boss: npm install pg-boss pg
  npm:pg: npm install pg
settings:
  # A job's expireInSeconds. With pg-boss's default of 900, a dead worker's jobs wait for a quarter of an hour.
  LEASE_SECONDS: 3
