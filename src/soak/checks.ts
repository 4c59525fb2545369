/** The checks at the end of a round. Each one's status is its verdict; its JSON only fills the result. */

import { existsSync, renameSync, rmSync } from "node:fs";
import type { CheckResult } from "../checker/check-result.ts";
import { getDefaultTimeoutMs } from "../client/client.ts";
import { Failure, Status } from "../platform/status.ts";
import { formatCount, formatDuration } from "../report/format.ts";
import type { RoundResult } from "../report/result.ts";
import { quoteScriptWord } from "../script/words.ts";
import { assertListIsComplete } from "./adapter-controls.ts";
import type { RunContext } from "./context.ts";
import type { Scope } from "./scope.ts";
import { assertSuccess } from "./script-process.ts";

const maxRetiredScopeChecks = 20;

/** A server that has just restarted can take longer to read a large scope than to answer a submit. */
const getReadTimeoutMs = ({ plan, timeoutMs }: RunContext): number =>
  plan.options.timeout ?? Math.min(timeoutMs, 30_000);

function describeFailure({ plan }: RunContext, result: CheckResult | undefined, error = ""): string {
  const duration = formatDuration(plan.options.settle);
  const findings = result?.anomalies.map(({ kind, count }) =>
    kind === "lost"
      ? `${count} of ${result.checked} acknowledged jobs stayed missing for ${duration}`
      : `${formatCount(count, "job")} stayed ${kind} for ${duration}`,
  );
  return findings?.join("; ") || error;
}

function recordAnomalies({ nodeTable }: RunContext, round: RoundResult, { anomalies }: CheckResult): void {
  for (const anomaly of anomalies) {
    const nodes = anomaly.addresses.map((address) => nodeTable.getNumber(address));
    round.anomalies.push({ ...anomaly, nodes: nodes.filter(Boolean).sort() });
  }
}

function recordCounts(
  { nodeTable, notTested }: RunContext,
  round: RoundResult,
  result: CheckResult,
  isHealthy: boolean,
): void {
  round.checked = result.checked;
  round.lagged = result.lagged;
  round[isHealthy ? "lost" : "missing"] = result.anomalies.find(({ kind }) => kind === "lost")?.count ?? 0;
  round.replicas = result.replicas.map((replica) => ({ ...replica, node: nodeTable.getNumber(replica.address) }));
  round.notes.push(...result.notes);
  if (result.lagged) round.notes.push(`${result.lagged} jobs were missing at first, and then appeared`);
  if (round.missing) {
    round.notes.push(
      `${round.missing} acknowledged jobs are missing (see missing.txt); the cluster was not healthy, so they are not called lost`,
    );
  }
  if (isHealthy) for (const [name, reason] of Object.entries(result.notTested)) notTested.set(name, reason);
}

async function checkScope(context: RunContext, scope: Scope, round: RoundResult, isHealthy: boolean): Promise<void> {
  const { plan, output, signal } = context;
  const idsPath = output.getPath("check.tmp");
  const flags = `${isHealthy ? "--full " : ""}--settle ${plan.options.settle} --lost ${quoteScriptWord(idsPath)}`;
  const requestTimeoutMs = isHealthy
    ? getReadTimeoutMs(context)
    : (plan.options.timeout ?? getDefaultTimeoutMs(scope.url));
  const line = `expect-acked ${flags} ${quoteScriptWord(scope.journalPath)}`;
  const { status, result, error } = await scope.runCheck<CheckResult>(line, requestTimeoutMs, signal);
  if (isHealthy && scope.url.system.isAdapter && (status === Status.untrue || status === Status.inconsistent)) {
    await assertListIsComplete(context).catch((controlError) => {
      rmSync(idsPath, { force: true });
      throw controlError;
    });
  }
  if (result && isHealthy) recordAnomalies(context, round, result);
  if (result && scope === context.scope) recordCounts(context, round, result, isHealthy);
  if (existsSync(idsPath)) {
    // With --keep-going, a later loss gets a file of its own.
    const lostName = existsSync(output.getPath("lost.txt")) ? `lost-${round.number}.txt` : "lost.txt";
    renameSync(idsPath, output.getPath(isHealthy ? lostName : "missing.txt"));
  }
  if (status) throw new Failure(status as Status, describeFailure(context, result, error));
}

/** Each round also checks the scope that was purged last, and the last round the earlier ones too. */
export async function checkReplicas(
  context: RunContext,
  round: RoundResult,
  isHealthy: boolean,
  isLastRound: boolean,
): Promise<void> {
  const retiredScopes = isHealthy ? context.retiredScopes.slice(isLastRound ? -maxRetiredScopeChecks : -1) : [];
  for (const scope of [context.scope, ...retiredScopes]) await checkScope(context, scope, round, isHealthy);
}

async function countJobs(context: RunContext): Promise<number> {
  const { scope, signal } = context;
  await using script = scope.startScript(["--timeout", String(getReadTimeoutMs(context))]);
  const record = await scope.runIn<{ actual: number }>(script, "expect-jobs 0", signal);
  return (record.status === Status.untrue && record.result ? record.result : assertSuccess(record)).actual;
}

/** Submits the last job before the closing restart, and resolves to the count with it. */
export async function submitLastJob(context: RunContext): Promise<number> {
  const { scope, signal, statistics } = context;
  scope.mayHoldJobs = true;
  statistics.synchronizeClock();
  await using script = scope.startWriter();
  for (let attempt = 1; ; attempt++) {
    const record = await scope.runIn(script, "jobsub", signal);
    // One bad reply or late election is no reason to leave the restart untested.
    if (record.status === Status.unavailable && attempt < 3) continue;
    assertSuccess(record);
    return countJobs(context);
  }
}

export async function recountJobs(context: RunContext, expectedCount: number, notes: string[]): Promise<void> {
  const count = await countJobs(context);
  const change = `from ${expectedCount} to ${count}`;
  if (count < expectedCount)
    throw new Failure(Status.untrue, `the count shrank ${change}, though no acknowledged job is missing`);
  // A submit whose outcome was unknown may be applied late.
  if (count > expectedCount) notes.push(`the count grew ${change}`);
}
