/** Separate from the defects themselves, so that checking a flag does not load SQLite. */
export const defectNames = [
  "ack-before-commit",
  "truncate-on-cold-start",
  "stale-reply-id",
  "slow-catch-up",
  "no-election",
  "no-rejoin",
  "corrupt-on-failover",
  "follower-skips-job",
  "replay-on-failover",
  "refuse-after-commit",
  "restore-after-purge",
  "restore-after-delete",
] as const;

export type Defect = (typeof defectNames)[number];
