/** A whole soak: options to plan, plan to run, run to result, result to reports. */

import { readdirSync, readFileSync } from "node:fs";
import type { Verdict } from "../checker/verdict.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { getActiveMs } from "../platform/clock.ts";
import { writeStdout } from "../platform/output.ts";
import { getSignalExitCode, trapSignals } from "../platform/signals.ts";
import { Failure, Status } from "../platform/status.ts";
import { ConsoleReporter, type Progress } from "../report/console.ts";
import { renderHtmlReport } from "../report/html.ts";
import { renderJunitReport } from "../report/junit.ts";
import type { RunResult } from "../report/result.ts";
import { formatSummary } from "../report/summary.ts";
import type { SoakOptions } from "./options.ts";
import { OutputDirectory } from "./output-directory.ts";
import { type PreparedPlan, preparePlan } from "./planner.ts";
import { buildResult } from "./result.ts";
import { Runner } from "./runner.ts";
import { writePlan } from "./saved-run.ts";

export interface SoakResult {
  verdict: Verdict;
  /** The verdict's status, or 128 plus the signal that ended the run. */
  exitCode: number;
  /** The last line that the soak printed. */
  summary: string;
  /** The directory with the journals and reports. */
  out: string;
  /** The ids of the acknowledged jobs that are gone. */
  lost: string[];
  /** The content of `result.json`. */
  result: RunResult;
}

export function writeReports(output: OutputDirectory, builtResult: RunResult): RunResult {
  const json = JSON.stringify(builtResult);
  // It is parsed again, so that the reports can show nothing that the file does not hold.
  const result: RunResult = JSON.parse(json);
  output.writeFile("result.json", `${json}\n`);
  output.writeFile("junit.xml", renderJunitReport(result));
  output.writeFile("report.html", renderHtmlReport(result));
  return result;
}

async function getProgress(
  { schedule, statistics }: Runner,
  { events }: OutputDirectory,
  cluster: Cluster,
): Promise<Progress> {
  const { number: roundNumber = 0, round } = events.findLast((event) => event.type === "round") ?? {};
  return {
    roundNumber,
    roundCount: round?.isClosingRestart ? roundNumber - 1 : schedule?.roundCount,
    remainingMs: (schedule?.deadline ?? 0) - getActiveMs(),
    fault: round?.fault ?? "",
    phase: events.findLast((event) => event.type === "phase")?.phase ?? "soak",
    awaited: statistics.acked === 0 ? await cluster.describeStartup?.().catch(() => undefined) : undefined,
    acked: statistics.update().acked,
  };
}

const readLostIds = (output: OutputDirectory): string[] =>
  readdirSync(output.getPath("."))
    .filter((name) => /^lost(-\d+)?\.txt$/.test(name))
    .flatMap((name) => readFileSync(output.getPath(name), "utf8").split("\n").filter(Boolean));

export async function runPlan(
  prepared: PreparedPlan,
  { out, json }: Pick<SoakOptions, "out" | "json">,
): Promise<SoakResult> {
  const { plan } = prepared;
  const controller = new AbortController();
  let signalExitCode: number | undefined;
  using _signals = trapSignals((name) => {
    signalExitCode ??= getSignalExitCode(name);
    controller.abort(new Failure(Status.unavailable, `interrupted by ${name}`));
  });
  const output = OutputDirectory.create(out);
  writePlan(output, plan);
  const runner = new Runner(prepared, output, controller.signal);
  const reporter = new ConsoleReporter({ isSilent: Boolean(json) });
  const getResult = (): RunResult => buildResult(plan, output.events, runner.statistics);
  reporter.showStart(getResult());
  reporter.showProgress(() => getProgress(runner, output, prepared.cluster));
  await runner.run((round) => reporter.showRound(round, runner.schedule?.roundCount));
  output.writeEvent({ type: "end", signalExitCode });

  let result = writeReports(output, getResult());
  if (output.failure) {
    // A report that was written before the disk filled must not go on saying PASS.
    runner.recordError(output.failure);
    result = writeReports(output, getResult());
  }
  await reporter.showResult(result, { hasReport: !output.failure });
  if (json) await writeStdout(JSON.stringify(result)).catch(() => {});
  const lost = result.totals.lost ? readLostIds(output) : [];
  return {
    verdict: result.verdict,
    exitCode: result.exitCode,
    summary: formatSummary(result),
    out: output.path,
    lost,
    result,
  };
}

/** Runs a soak, printing as it goes. It throws only for what is refused before anything starts; all else is a verdict. */
export async function soak(options: SoakOptions = {}): Promise<SoakResult> {
  return runPlan(await preparePlan(options), options);
}
