/** Small RunResults for the renderers' tests. Round N starts 10 × (N − 1) s into the run. */

import { mkdirSync } from "node:fs";
import { createSandbox } from "../support/binary.ts";

export const originAt = Date.UTC(2026, 0, 1);
export const getAddress = (node) => `10.0.0.${node}:7000`;

export const createReplica = (node, overrides = {}) => ({
  node,
  address: getAddress(node),
  isPrimary: node === 2,
  state: "compared",
  jobCount: 400,
  missingCount: 0,
  ...overrides,
});

/** Its fault is in place on node 1 from 3 s to 5 s into the round. */
export function createRound(number, overrides = {}) {
  const startedAt = originAt + (number - 1) * 10_000;
  return {
    number,
    fault: "kill-primary",
    nodes: [1],
    primary: 1,
    verdict: "PASS",
    reason: "",
    notes: [],
    startedAt,
    endedAt: startedAt + 10_000,
    actions: [{ type: "kill", nodes: [1], injectedAt: startedAt + 3000, revertedAt: startedAt + 5000, effect: {} }],
    failoverMs: 411,
    submitRate: 1250,
    acked: 400,
    checked: 400,
    lagged: 0,
    lost: 0,
    missing: 0,
    anomalies: [],
    replicas: [1, 2, 3].map((node) => createReplica(node)),
    logs: [],
    ...overrides,
  };
}

/** Nine jobs that node 1 acknowledged between these two offsets into the run. */
export function createAnomaly(firstOffsetMs, lastOffsetMs, overrides = {}) {
  const [firstAckedAt, lastAckedAt] = [originAt + firstOffsetMs, originAt + lastOffsetMs];
  const address = getAddress(1);
  return {
    kind: "lost",
    count: 9,
    nodes: [2, 3],
    addresses: [2, 3].map(getAddress),
    holders: [],
    acknowledgements: [{ address, count: 9, firstAckedAt, lastAckedAt, firstPosition: "411", lastPosition: "419" }],
    jobs: Array.from({ length: 9 }, (_, index) => ({ id: `job-${index}`, ackedAt: lastAckedAt, ackedBy: address })),
    ...overrides,
  };
}

/** Its jobs were acknowledged 20 ms to 2 ms before its fault. */
export function createLossRound(number, overrides = {}) {
  const offsetMs = (number - 1) * 10_000;
  const anomalies = [createAnomaly(offsetMs + 2980, offsetMs + 2998)];
  const reason = "9 of 400 acknowledged jobs are missing";
  return createRound(number, { verdict: "DATA LOSS", reason, lost: 9, anomalies, ...overrides });
}

export function createResult(rounds = [createRound(1)], overrides = {}, settings = {}) {
  const { verdict, reason } = rounds.find((round) => round.verdict !== "PASS") ?? { verdict: "PASS", reason: "" };
  const sumField = (name) => rounds.reduce((sum, round) => sum + round[name], 0);
  const bucketMs = 250 * Math.max(1, rounds.length / 100);
  const fillBuckets = (value) => Array((rounds.length * 10_000) / bucketMs).fill(value);
  const nodes = [1, 2, 3].map((number) => ({ number, address: getAddress(number) }));
  return {
    version: 1,
    verdict,
    reason,
    exitCode: verdict === "PASS" ? 0 : 4,
    seed: 7,
    startedAt: originAt,
    endedAt: originAt + rounds.length * 10_000,
    cluster: { driver: "sandbox", name: "postgres", system: "PostgreSQL", version: "15.4", nodes, settings },
    options: { jobs: 200 },
    faults: [...new Set(rounds.map(({ fault }) => fault))],
    command: "xce_test soak --cluster postgres --seed 7",
    outputDirectory: "out",
    totals: {
      rounds: rounds.length,
      acked: sumField("acked"),
      lost: sumField("lost"),
      missing: sumField("missing"),
      unknown: 16,
      badReplies: 0,
      lagged: 0,
      inconclusive: 0,
    },
    rounds,
    notTested: ["power-cut"],
    notTestedReasons: { "power-cut": "SIGKILL leaves the page cache intact, so fsync was not tested." },
    crashSites: [],
    roleChanges: rounds.flatMap(({ startedAt }) =>
      [
        [0, 1, "primary"],
        [0, 2, "follower"],
        [0, 3, "follower"],
        [3000, 1, "down"],
        [3400, 2, "primary"],
        [5000, 1, "follower"],
      ].map(([offsetMs, node, role]) => ({ at: startedAt + offsetMs, node, role })),
    ),
    timeline: {
      originAt,
      bucketMs,
      ackCounts: fillBuckets(10),
      meanLatenciesMs: fillBuckets(2),
      maxLatenciesMs: fillBuckets(9),
    },
    errors: [],
    advice: [],
    ...overrides,
  };
}

export function writeRunDirectory(sandbox, directory, result) {
  mkdirSync(sandbox.getPath(directory));
  sandbox.write(`${directory}/result.json`, typeof result === "string" ? result : JSON.stringify(result));
}

/** The text of the page that `xce_test report` renders for `result`, with one space in place of each tag. */
export async function getPageText(result) {
  const sandbox = createSandbox();
  writeRunDirectory(sandbox, "out", result);
  await sandbox.run(["report", "out"]);
  return sandbox.read("out/report.html").replace(/(?:<[^>]*>|\s)+/g, " ");
}

export const createFinding = (number, overrides = {}) => ({
  directory: `finding-${number}`,
  verdict: "DATA LOSS",
  kind: "lost",
  key: "lost: isolate, power-cut",
  reason: "9 of 400 acknowledged jobs are missing",
  steps: ["Isolate node 2", "Cut the power of node 1", "Start node 1"],
  actionCount: 2,
  nodeCount: 3,
  variants: ["small-snapshots"],
  replayCount: 5,
  recurrenceCount: 4,
  sightingCount: 2,
  foundAfterMs: 42_000,
  ...overrides,
});

export const createHuntResult = (findings = [], overrides = {}, coverage = {}) => ({
  version: 1,
  type: "hunt",
  verdict: findings[0]?.verdict ?? "PASS",
  reason: findings[0]?.reason ?? "",
  exitCode: findings.length ? 4 : 0,
  seed: 7,
  startedAt: originAt,
  endedAt: originAt + 600_000,
  command: "xce_test hunt --cluster etcd --seed 7",
  outputDirectory: "out",
  cluster: { name: "etcd", version: "etcd Version: 3.4.23", settings: { FLAGS: "" } },
  findings,
  coverage: {
    planCount: 10,
    roundCount: 40,
    untestedRoundCount: 1,
    actions: { kill: 30, isolate: 12 },
    variants: { "small-snapshots": 4 },
    nodeCounts: { 1: 3, 3: 7 },
    roleChanges: { "follower to primary": 20 },
    sites: [
      { site: "sync wal/#.wal", isTested: true },
      { site: "create snap/#.snap", isTested: false },
    ],
    ...coverage,
  },
  notes: [],
  ...overrides,
});
