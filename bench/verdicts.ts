/** `npm run verdicts`: soaks each planted defect and the correct cluster many times, and exits 1 on any wrong verdict. */

import { randomInt } from "node:crypto";
import { rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import pLimit from "p-limit";
import type { AnomalyKind } from "../src/checker/check-result.ts";
import type { Verdict } from "../src/checker/verdict.ts";
import { parseOptionalInteger } from "../src/platform/values.ts";
import type { RunResult } from "../src/report/result.ts";
import { binary, env, keepRun, scratchDirectory } from "./measure.ts";

interface Row {
  defect?: string;
  verdict: Verdict;
  detail?: string;
  isExpected?(result: RunResult): boolean;
  flags?: string[];
  runCount?: number;
  isBusy?: boolean;
}

const expectAnomaly = (defect: string, verdict: Verdict, kind: AnomalyKind): Row => ({
  defect,
  verdict,
  detail: `\`${kind}\``,
  isExpected: ({ rounds }) =>
    String(rounds.flatMap(({ anomalies }) => anomalies.map((anomaly) => anomaly.kind))) === kind,
});

const rows: Row[] = [
  expectAnomaly("ack-before-commit", "DATA LOSS", "lost"),
  {
    defect: "truncate-on-cold-start",
    verdict: "DATA LOSS",
    detail: "in the closing restart",
    isExpected: ({ totals }) => totals.rounds === 5 && totals.lost === 1,
  },
  expectAnomaly("corrupt-on-failover", "DATA LOSS", "corrupted"),
  expectAnomaly("follower-skips-job", "INCONSISTENT", "diverged"),
  expectAnomaly("replay-on-failover", "INCONSISTENT", "duplicated"),
  expectAnomaly("refuse-after-commit", "INCONSISTENT", "unexpected"),
  { ...expectAnomaly("restore-after-purge", "INCONSISTENT", "resurrected"), flags: ["--max-jobs", "100"] },
  expectAnomaly("restore-after-delete", "INCONSISTENT", "resurrected"),
  {
    defect: "stale-reply-id",
    verdict: "PASS",
    detail: "counting bad replies",
    isExpected: ({ totals }) => totals.badReplies > 0,
  },
  { defect: "slow-catch-up", verdict: "PASS", detail: "noting the lag", isExpected: ({ totals }) => totals.lagged > 0 },
  { defect: "no-election", verdict: "LIVENESS" },
  {
    defect: "no-rejoin",
    verdict: "LIVENESS",
    detail: "after one kill",
    isExpected: ({ totals }) => totals.rounds === 1,
  },
  { verdict: "PASS", runCount: 40 },
  { verdict: "PASS", runCount: 10, isBusy: true },
];

async function isVerdictRight({ defect, verdict, isExpected = () => true, flags = [] }: Row): Promise<boolean> {
  const seed = String(randomInt(2 ** 31));
  const out = join(scratchDirectory, seed);
  const args = ["--json", "--out", out, "--seed", seed, "--settle", "2000", "--elect-timeout", "3000", ...flags];
  const result: RunResult = await Bun.spawn([binary, "soak", ...args, ...(defect ? ["--defect", defect] : [])], {
    env,
  }).stdout.json();
  const isRight = result.verdict === verdict && isExpected(result);
  if (!isRight) console.error(`${result.command}: ${result.verdict}: ${result.reason}; see ${keepRun(out)}`);
  rmSync(out, { recursive: true });
  return isRight;
}

const { values } = parseArgs({ options: { runs: { type: "string" }, parallel: { type: "string" } } });
// Two at a time by default, since a soak spends most of its time waiting for elections.
const limit = pLimit(parseOptionalInteger("--parallel", values.parallel, 1, 16) ?? 2);

console.log("| cluster | the right verdict | runs that gave it |\n|---|---|--:|");
for (const row of rows) {
  const busyLoops = Array.from({ length: row.isBusy ? availableParallelism() : 0 }, () =>
    Bun.spawn(["sh", "-c", "while kill -0 $PPID; do :; done"]),
  );
  const runCount = parseOptionalInteger("--runs", values.runs, 1, 1000) ?? row.runCount ?? 20;
  const rightCount = (await limit.map(Array(runCount).fill(row), isVerdictRight)).filter(Boolean).length;
  for (const loop of busyLoops) loop.kill();
  const name = row.defect ? `\`${row.defect}\`` : `no defect${row.isBusy ? ", with every core kept busy" : ""}`;
  console.log(`| ${name} | ${[row.verdict, row.detail].filter(Boolean).join(", ")} | ${rightCount} of ${runCount} |`);
  if (rightCount < runCount) process.exitCode = 1;
}
