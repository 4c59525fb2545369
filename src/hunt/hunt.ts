/** A whole hunt: options to a search, and the search to a result and its reports. */

import { rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import * as v from "valibot";
import { getMostSevere, type VerdictWithReason, verdicts } from "../checker/verdict.ts";
import { getActiveMs, getEpochMs } from "../platform/clock.ts";
import { getSignalExitCode, trapSignals } from "../platform/signals.ts";
import { createUsageError, getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { parseDurationMs, parseOptionalInteger } from "../platform/values.ts";
import { ConsoleWriter } from "../report/console-writer.ts";
import { formatCount } from "../report/format.ts";
import { formatHuntFinding, formatHuntSummary, renderHuntJunit, renderHuntPage } from "../report/hunt.ts";
import { type HuntResult, huntResultSchema } from "../report/hunt-result.ts";
import { formatCommand, type SoakOptions } from "../soak/options.ts";
import { OutputDirectory } from "../soak/output-directory.ts";
import { preparePlan } from "../soak/planner.ts";
import { FindingList } from "./findings.ts";
import { Search, type SearchOptions } from "./search.ts";
import { TrialRunner } from "./trials.ts";

/** Each is the flag of `xce_test hunt` that has the same name. */
export interface HuntOptions
  extends Pick<
    SoakOptions,
    | "cluster"
    | "set"
    | "nodes"
    | "defect"
    | "duration"
    | "seed"
    | "keepGoing"
    | "allowRepeats"
    | "timeout"
    | "redeliveryTimeout"
    | "out"
  > {
  /** The names of faults and groups, whose actions the hunt combines. */
  faults?: string[] | string;
  parallel?: number | string;
}

const progressLogIntervalMs = 30_000;
const maxParallelCount = 64;
/** A cluster mostly waits, so a core carries more than one. */
const clustersPerCore = 2.5;
const clusterBytes = 700 * 2 ** 20;

function getDefaultParallelCount(): number {
  const count = Math.min(availableParallelism() * clustersPerCore, process.availableMemory() / clusterBytes);
  return Math.max(1, Math.min(maxParallelCount, Math.floor(count)));
}

/** Refuses what cannot run before anything starts. */
async function prepareSearch(options: HuntOptions): Promise<Omit<SearchOptions, "signal">> {
  const { duration = "10m", parallel: _parallel, keepGoing = false, ...soakOptions } = options;
  const { set, nodes } = soakOptions;
  const durationMs = parseDurationMs("--duration", String(duration));
  const faults = (options.faults ?? (options.cluster ? undefined : "process")) as SoakOptions["faults"];
  const { plan: basePlan, cluster } = await preparePlan({ ...soakOptions, faults });
  if (!cluster.isOwned)
    throw createUsageError(`a hunt needs a cluster that xce_test starts, and ${cluster.name} already runs; use soak`);
  const isUnset = (settings: Record<string, string>): boolean =>
    Object.keys(settings).every((setting) => !(setting in (set ?? {})));
  const variants = Object.fromEntries(
    Object.entries(cluster.variants ?? {}).filter(([, settings]) => isUnset(settings)),
  );
  const { nodeCount = 1 } = cluster;
  const smallerCounts = cluster.driver === "sandbox" && !nodes ? [3, 1].filter((count) => count < nodeCount) : [];
  return {
    basePlan,
    cluster,
    variants,
    nodeCounts: [nodeCount, ...smallerCounts],
    durationMs,
    keepGoing,
  };
}

function formatProgress({ coverage, activity, deadline }: Search, { findings }: FindingList): string {
  const { roundCount, sites } = coverage.summarize();
  const siteCounts =
    sites.length > 0 ? `, crashed at ${sites.filter(({ isTested }) => isTested).length} of ${sites.length} sites` : "";
  const remainingMs = deadline - getActiveMs();
  const remaining = remainingMs > 0 ? `, ${Math.ceil(remainingMs / 1000)} s to go` : "";
  return `${activity}: ${formatCount(roundCount, "round")}${siteCounts}, ${formatCount(findings.length, "finding")}${remaining}`;
}

/** Why a hunt without a finding cannot pass. */
function findInconclusiveReason({ roundCount, untestedRoundCount }: HuntResult["coverage"]): string | undefined {
  if (roundCount === 0) return "no round with a fault ran";
  return 2 * untestedRoundCount > roundCount
    ? `${untestedRoundCount} of ${roundCount} rounds tested nothing`
    : undefined;
}

/** Runs a hunt, printing as it goes. It throws only for what is refused before anything starts. */
export async function hunt(options: HuntOptions = {}): Promise<HuntResult> {
  const parallelCount =
    parseOptionalInteger("--parallel", options.parallel?.toString(), 1, maxParallelCount) ?? getDefaultParallelCount();
  const searchOptions = await prepareSearch(options);
  const { basePlan, cluster } = searchOptions;
  const controller = new AbortController();
  using _signals = trapSignals((name) => controller.abort(name));
  const output = OutputDirectory.create(options.out);
  const workDirectory = join(output.path, "work");
  const writer = new ConsoleWriter();
  const list = new FindingList(output.path, (finding) => {
    // A sighting that the end of the hunt left unshrunk is long, so it is only listed in the summary.
    if (finding.replayCount > 0) writer.writeLines(formatHuntFinding(finding, output.path));
  });
  const search = new Search(
    { ...searchOptions, signal: controller.signal },
    new TrialRunner(workDirectory, parallelCount),
    list,
  );
  const startedAt = getEpochMs();
  writer.writeLines([
    `hunting ${cluster.name}: duration=${searchOptions.durationMs / 1000}s parallel=${parallelCount} seed=${basePlan.seed} out=${output.path}`,
  ]);

  const outcomes: VerdictWithReason[] = [];
  let errorStatus: number | undefined;
  {
    using _progress = writer.showProgress(() => formatProgress(search, list), progressLogIntervalMs);
    await search.run().catch((error) => {
      errorStatus = getStatus(error);
      outcomes.push({
        verdict: errorStatus === Status.unavailable ? "INCONCLUSIVE" : "ERROR",
        reason: getErrorMessage(error),
      });
    });
  }
  rmSync(workDirectory, { recursive: true, force: true });

  const coverage = search.coverage.summarize();
  const { aborted, reason: signalName } = controller.signal;
  const inconclusiveReason = aborted
    ? `interrupted by ${signalName}`
    : (basePlan.incompleteReason ?? search.inconclusiveReason ?? findInconclusiveReason(coverage));
  if (inconclusiveReason) outcomes.push({ verdict: "INCONCLUSIVE", reason: inconclusiveReason });
  const { verdict, reason } = getMostSevere([...list.findings, ...outcomes]);
  const result = v.parse(huntResultSchema, {
    version: 1,
    type: "hunt",
    verdict,
    reason,
    exitCode: aborted ? getSignalExitCode(signalName) : errorStatus === Status.usage ? errorStatus : verdicts[verdict],
    seed: basePlan.seed,
    startedAt,
    endedAt: getEpochMs(),
    command: formatCommand("hunt", { ...options, seed: basePlan.seed } as SoakOptions),
    outputDirectory: output.path,
    cluster: { name: cluster.name, version: search.serverVersion, settings: cluster.settings },
    findings: list.findings,
    coverage,
    notes: [...search.notes],
  } satisfies HuntResult);
  output.writeFile("result.json", `${JSON.stringify(result)}\n`);
  output.writeFile("junit.xml", renderHuntJunit(result));
  output.writeFile("report.html", renderHuntPage(result));
  writer.writeLines(formatHuntSummary(result));
  await writer.flush();
  output.throwIfFailed();
  return result;
}
