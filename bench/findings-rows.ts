/** The rows of docs/findings.md: each known loss, its control, and the settings that pass. */

import type { Verdict } from "../src/checker/verdict.ts";

export interface Row {
  cluster: string;
  faults: string;
  expected: Verdict;
  /** The flags after `--faults`, separated by spaces. */
  flags: string;
  /** An environment variable that holds the path of another release, and the setting that takes it. */
  release?: { variable: string; setting: string };
  /** The value of `--crash-at`, which has spaces. */
  site?: string;
}

const createRow = (cluster: string, faults: string, expected: Verdict, flags = ""): Row => ({
  cluster,
  faults,
  expected,
  flags,
});

const syncedRedis = "--set APPENDFSYNC=always";
const largePayloads = "--jobs 1000 --payload-bytes 10000";
const compactionCrash = createRow(
  "examples/etcd-compaction.yaml",
  "compaction-crash",
  "INCONSISTENT",
  "--delete-percent 100",
);
const syncedNats = "--nodes 1 --rounds 3 --payload-bytes 1000-3000 --set JETSTREAM=sync_interval:always";
const oldNats = { variable: "XCE_TEST_NATS_2_10", setting: "NATS" };
const newNats = { variable: "XCE_TEST_NEW_NATS", setting: "NATS" };
const snapshotCrash = createRow("etcd", "recovery-crash", "LIVENESS", "--set SNAPSHOT_COUNT=100 --concurrency 64");
/** The load outlasts the 5 s in which the stream's own directory can be lost, and fills a block every two seconds. */
const newNatsBlocks =
  "--nodes 1 --rate 50 --jobs 350 --payload-bytes 100000 --delete-percent 0 --set JETSTREAM=sync_interval:always";
const queueFaults = "kill-worker,pause-worker,kill-primary,pause-primary,isolate-primary,power-cut";
const queueLoad = "--rate 100 --redelivery-timeout 20000";
const synchronousPatroni = "--set SYNCHRONOUS_MODE=true";

// A fault that falls just after a sync loses nothing, so a loss gets several rounds. The first finding ends the run.
export const rows: Row[] = [
  {
    ...createRow("etcd", "crash-point", "DATA LOSS", "--nodes 1 --delete-percent 0"),
    release: { variable: "XCE_TEST_OLD_ETCD", setting: "ETCD" },
  },
  createRow("etcd", "crash-point", "PASS", "--nodes 1"),
  createRow("etcd", "kill-primary,cold-restart,pause-primary,isolate-primary,power-cut", "PASS"),
  { ...snapshotCrash, release: { variable: "XCE_TEST_ETCD_3_4_7", setting: "ETCD" } },
  { ...snapshotCrash, expected: "PASS", site: "create etcd/member/snap/#-#.snap after rename #.snap.db" },
  compactionCrash,
  { ...compactionCrash, expected: "PASS", release: { variable: "XCE_TEST_NEW_ETCD", setting: "ETCD" } },
  { ...createRow("nats", "cold-restart", "INCONSISTENT", `${syncedNats} --set MAX_BYTES=120000`), release: newNats },
  { ...createRow("nats", "cold-restart", "PASS", `${syncedNats} --rate 300`), release: newNats },
  { ...createRow("nats", "directory-loss", "DATA LOSS", newNatsBlocks), release: newNats },
  { ...createRow("nats", "power-cut", "PASS", newNatsBlocks), release: newNats },
  createRow("nats", "power-cut", "DATA LOSS"),
  createRow("nats", "cold-restart", "PASS"),
  createRow("nats", "isolate-primary", "INCONSISTENT", "--rounds 3"),
  createRow("nats", "kill-primary", "PASS"),
  { ...createRow("nats", "lagging-power-cut", "DATA LOSS", "--rounds 3 --rate 100"), release: oldNats },
  {
    ...createRow("nats", "lagging-power-cut", "PASS", "--rate 100 --set JETSTREAM=sync_interval:always"),
    release: newNats,
  },
  createRow("nats", "truncate-file", "INCONSISTENT", `--rounds 5 ${largePayloads}`),
  createRow("nats", "flip-bit", "INCONSISTENT", `--rounds 5 ${largePayloads}`),
  createRow("nats", "kill-follower", "PASS", largePayloads),
  createRow("postgres", "lagging-failover", "DATA LOSS"),
  createRow("postgres", "isolate-primary", "DATA LOSS"),
  createRow("postgres", "kill-primary", "DATA LOSS", "--rounds 8 --jobs 2000"),
  createRow("postgres", "lagging-failover,isolate-primary,kill-primary", "PASS", synchronousPatroni),
  createRow("postgres", "pause-primary", "DATA LOSS", `--rounds 3 ${synchronousPatroni} --set DCS=etcd3`),
  createRow("postgres", "pause-primary", "PASS", synchronousPatroni),
  createRow("postgres", "power-cut", "DATA LOSS", "--nodes 1 --set SYNCHRONOUS_COMMIT=off"),
  createRow("postgres", "power-cut", "PASS", "--nodes 1"),
  createRow("slurm", "kill-primary", "DATA LOSS", "--rounds 3"),
  createRow("slurm", "cold-restart", "DATA LOSS", "--rounds 3"),
  createRow("slurm", "restart-primary,rolling-restart", "PASS"),
  createRow("redis", "kill-primary,cold-restart", "DATA LOSS"),
  createRow("redis", "cold-restart", "DATA LOSS"),
  createRow("redis", "isolate-primary", "DATA LOSS"),
  createRow("redis", "power-cut", "DATA LOSS", "--rounds 3 --set APPENDFSYNC=everysec"),
  createRow("redis", "power-cut", "PASS", syncedRedis),
  createRow(
    "redis",
    "kill-primary,cold-restart,pause-primary,isolate-primary",
    "PASS",
    `--linger 3000 ${syncedRedis} --set WAIT=1`,
  ),
  createRow("redis", "crash-restart-primary", "DATA LOSS", "--set WAIT=2"),
  createRow("redis", "crash-restart-primary", "PASS", `${syncedRedis} --set WAIT=2`),
  createRow("redis", "wipe-primary", "DATA LOSS", `${syncedRedis} --set WAIT=2`),
  createRow("redis", "wipe-follower", "PASS", `${syncedRedis} --set WAIT=2`),
  createRow("nomad", "kill-primary,cold-restart", "PASS"),
  createRow("bullmq", "isolate-primary", "DATA LOSS", queueLoad),
  createRow("bullmq", "power-cut", "DATA LOSS", queueLoad),
  createRow("bullmq", "isolate-primary", "INCONSISTENT", `${queueLoad} ${syncedRedis} --set WAIT=1`),
  createRow("bullmq", queueFaults, "PASS", `${queueLoad} ${syncedRedis} --set WAIT=1 --allow-repeats`),
  createRow("pg-boss", queueFaults, "PASS", `${queueLoad} ${synchronousPatroni}`),
  createRow("rabbitmq", queueFaults, "PASS", queueLoad),
  createRow("nats-queue", "power-cut", "DATA LOSS", queueLoad),
  {
    ...createRow("nats-queue", queueFaults, "PASS", `${queueLoad} --set JETSTREAM=sync_interval:always`),
    release: newNats,
  },
];
