// Soaks each real system and setting, and prints what was found as a Markdown table. Slurm's rows need root.
// npm run findings -- [--runs 5] [--only PATTERN] [--parallel N]
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import pLimit from "p-limit";
import { $ } from "zx";
import { createUsageError, getErrorMessage, Status } from "../src/platform/status.ts";
import { parseInteger } from "../src/platform/values.ts";
import type { RunResult } from "../src/report/result.ts";
import { type Row, rows } from "./findings-rows.ts";
import { binary } from "./measure.ts";

/** A loss may miss one run in five, since elections are not deterministic. A control must pass every run. */
const minFindingShare = 0.8;

const formatArgs = ({ cluster, faults, flags }: Row): string =>
  `--cluster ${cluster} --faults ${faults} ${flags}`.trim();

function getReleaseArgs({ release }: Row): string[] {
  if (!release) return [];
  const path = process.env[release.variable];
  if (!path) throw createUsageError(`set ${release.variable} to the path of the release that has the bug`);
  return ["--set", `${release.setting}=${path}`];
}

async function runSoak(row: Row): Promise<RunResult | undefined> {
  const out = mkdtempSync(join(tmpdir(), "xce-finding-"));
  const args = [...formatArgs(row).split(" "), ...getReleaseArgs(row), "--settle", "2000", "--json", "--out", out];
  if (row.site) args.push("--crash-at", row.site);
  // A built-in queue imports its client library from the current directory.
  const cwd = ["bullmq", "pg-boss", "rabbitmq"].includes(row.cluster)
    ? process.env.XCE_TEST_QUEUE_LIBRARIES
    : undefined;
  const { stdout, stderr } = await $({ nothrow: true, quiet: true, cwd })`${binary} soak ${args}`;
  const result: RunResult | undefined = stdout ? JSON.parse(stdout) : undefined;
  console.error(`${formatArgs(row)}: ${result?.verdict}`);
  if (result?.verdict === row.expected) rmSync(out, { recursive: true });
  else console.error(`  expected ${row.expected}; the run is kept in ${out}: ${result?.reason ?? stderr}`);
  return result;
}

const formatRange = (values: number[]): string =>
  values.length
    ? [...new Set([Math.min(...values), Math.max(...values)])].map((value) => value.toLocaleString("en-US")).join("–")
    : "";

function formatCells(row: Row, runs: (RunResult | undefined)[]): string[] {
  const results = runs.filter((run) => run !== undefined);
  const verdicts = [...Map.groupBy(runs, (run) => run?.verdict ?? "no verdict")];
  const findings = results.flatMap(({ rounds }) => rounds.find(({ anomalies }) => anomalies.length) ?? []);
  const anomalies = [
    ...Map.groupBy(
      findings.flatMap((round) => round.anomalies),
      ({ kind }) => kind,
    ),
  ];
  const affected = anomalies.map(([kind, group]) => `${formatRange(group.map(({ count }) => count))} ${kind}`);
  const version = /\d+(\.\d+)+/.exec(results[0]?.cluster.version ?? "")?.[0] ?? "";
  return [
    `${results[0]?.cluster.system ?? row.cluster} ${version}`,
    `\`${formatArgs(row)}${row.site ? ` --crash-at '${row.site}'` : ""}\``,
    verdicts.map(([verdict, group]) => `${verdict}: ${group.length} of ${runs.length}`).join("; "),
    `${affected.join(", ") || 0} of ${formatRange(results.map(({ totals }) => totals.acked))}`,
    formatRange(findings.map(({ number }) => number)),
  ];
}

async function main(): Promise<number> {
  const text = { type: "string" } as const;
  const { values } = parseArgs({ options: { runs: text, only: text, parallel: text } });
  const runCount = parseInteger("--runs", values.runs ?? "5", 1, 1000);
  const limit = pLimit(parseInteger("--parallel", values.parallel ?? "2", 1, 16));
  const pattern = new RegExp(values.only ?? "", "i");
  const selected = rows.filter((row) => pattern.test(formatArgs(row)));
  if (selected.length === 0) throw createUsageError("--only matches no row's flags");
  selected.forEach(getReleaseArgs);

  // Each pass takes every row once, so that a row's runs do not all meet the same neighbours.
  const passes = await Promise.all(Array.from({ length: runCount }, () => limit.map(selected, runSoak)));
  console.log("| system | `xce_test soak` | verdict | jobs | first finding in round |\n|---|---|---|---|--:|");
  let status: Status = Status.ok;
  for (const [index, row] of selected.entries()) {
    const runs = passes.map((pass) => pass[index]);
    console.log(`| ${formatCells(row, runs).join(" | ")} |`);
    const expectedCount = runs.filter((run) => run?.verdict === row.expected).length;
    if (expectedCount < runCount * (row.expected === "PASS" ? 1 : minFindingShare)) status = Status.failed;
  }
  return status;
}

process.exitCode = await main().catch((error) => {
  console.error(`findings: ${getErrorMessage(error)}`);
  return Status.usage;
});
