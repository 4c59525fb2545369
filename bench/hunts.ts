// Hunts for each known bug, told nothing about it, and prints the time to its first sighting as a Markdown table.
// npm run hunts -- [--seeds 3] [--only PATTERN] [--duration 5m]
import { parseArgs } from "node:util";
import { parseDurationMs, parseInteger } from "../src/platform/values.ts";
import type { HuntFinding, HuntResult } from "../src/report/hunt-result.ts";
import { binary, env, getMedian, readResult, scratchDirectory } from "./measure.ts";

interface Row {
  title: string;
  /** A word of the form `$NAME` is replaced by that environment variable, which holds the path of a release. */
  flags: string;
  /** The kind of the finding, and an effect that its key must name. */
  keyPattern: RegExp;
}

const rows: Row[] = [
  { title: "etcd 3.4.7, issue 10219", flags: "etcd --set ETCD=$XCE_TEST_ETCD_3_4_7", keyPattern: /^exit: .*crash at/ },
  { title: "etcd 3.4.16, issue 14370", flags: "etcd --set ETCD=$XCE_TEST_OLD_ETCD", keyPattern: /^lost: / },
  { title: "etcd 3.4.23, issue 17780", flags: "etcd", keyPattern: /^position-reused: / },
  { title: "NATS 2.9.10, a diverged replica", flags: "nats", keyPattern: /^diverged: .*isolate/ },
  {
    title: "NATS 2.15.1, deleted messages return",
    flags: "nats --set NATS=$XCE_TEST_NEW_NATS --set JETSTREAM=sync_interval:always",
    keyPattern: /^resurrected: /,
  },
  {
    title: "Patroni 3.0.2, the resumed leader",
    flags: "postgres --set SYNCHRONOUS_MODE=true --set DCS=etcd3",
    keyPattern: /^lost: .*pause/,
  },
];

const targetMs = 300_000;
const text = { type: "string" } as const;
const { values } = parseArgs({ options: { seeds: text, only: text, duration: text } });
const seedCount = parseInteger("--seeds", values.seeds ?? "3", 1, 100);
const durationMs = parseDurationMs("--duration", values.duration ?? "5m");

function getVariable(name: string): string {
  if (!process.env[name]) throw new Error(`set ${name} to the path of that release`);
  return process.env[name];
}

function runHunt({ flags, keyPattern }: Row, seed: number, directory: string): HuntFinding | undefined {
  const args = flags.split(" ").map((word) => word.replace(/\$(\w+)/, (_, name) => getVariable(name)));
  const options = ["--keep-going", "--seed", `${seed}`, "--duration", `${durationMs / 1000}`, "--out", directory];
  Bun.spawnSync([binary, "hunt", "--cluster", ...args, ...options], {
    env,
    cwd: scratchDirectory,
    stdout: 2,
    stderr: 2,
  });
  return (readResult(directory) as unknown as HuntResult).findings.find(({ key }) => keyPattern.test(key));
}

console.log("| bug | first seen after, for each seed | actions | recurred |\n|---|---|---|---|");
for (const [index, row] of rows.entries()) {
  if (!new RegExp(values.only ?? "", "i").test(row.title)) continue;
  const findings = Array.from({ length: seedCount }, (_, seed) => runHunt(row, seed + 1, `hunt-${index}-${seed}`));
  const formatColumn = (format: (finding: HuntFinding) => string): string =>
    findings.map((finding) => (finding ? format(finding) : "missed")).join(", ");
  const cells = [
    formatColumn(({ foundAfterMs }) => `${Math.round(foundAfterMs / 1000)} s`),
    formatColumn(({ actionCount }) => `${actionCount}`),
    formatColumn(({ recurrenceCount, replayCount }) => `${recurrenceCount} of ${replayCount}`),
  ];
  console.log(`| ${row.title} | ${cells.join(" | ")} |`);
  if (getMedian(findings.map((finding) => finding?.foundAfterMs ?? Number.MAX_VALUE)) > targetMs) process.exitCode = 1;
}
