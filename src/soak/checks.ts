/** The check at the end of a round. The status of `expect-acked` is the verdict, and its JSON only fills the result. */

import { existsSync, readFileSync, rmSync } from "node:fs";
import type { CheckResult } from "../checker/check-result.ts";
import { describeAnomaly } from "../checker/wording.ts";
import { getDefaultTimeoutMs } from "../client/client.ts";
import { Failure, Status } from "../platform/status.ts";
import { formatList, formatNodes } from "../report/format.ts";
import type { CommandRecord } from "../script/json.ts";
import { quoteScriptWord } from "../script/words.ts";
import { assertListIsComplete } from "./adapter-self-test.ts";
import { getReadTimeoutMs, type RunContext } from "./context.ts";
import { filterEvents } from "./events.ts";
import type { Phases } from "./phases.ts";
import type { Scope } from "./scope.ts";
import { assertSuccess } from "./script-process.ts";

const maxPurgedScopeChecks = 20;

export function describeFailure({ nodeTable }: RunContext, { result, error = "" }: CommandRecord<CheckResult>): string {
  function formatLocation(addresses: string[]): string | undefined {
    const numbers = addresses.map((address) => nodeTable.getNumber(address)).sort();
    return numbers.length > 0 && !numbers.includes(0) ? formatNodes(numbers) : formatList(addresses) || undefined;
  }
  const findings = result?.anomalies.map((anomaly) =>
    describeAnomaly({ ...anomaly, checked: result.checked }, formatLocation(anomaly.addresses)),
  );
  return findings?.join("; ") || error;
}

/** `command` is a check with its flags. It gets the scope's journal, and then `moreJournals`. */
export async function runCheckCommand(
  { output, signal }: RunContext,
  scope: Scope,
  command: string,
  timeoutMs: number,
  moreJournals: string[] = [],
): Promise<CommandRecord<CheckResult> & { missingIds: Set<string> }> {
  const idsPath = output.getPath("check.tmp");
  const line = `${command} --lost ${[idsPath, scope.journalPath, ...moreJournals].map(quoteScriptWord).join(" ")}`;
  const record = await scope.runCheck<CheckResult>(line, timeoutMs, signal);
  const ids = existsSync(idsPath) ? readFileSync(idsPath, "utf8").split("\n").filter(Boolean) : [];
  rmSync(idsPath, { force: true });
  return { ...record, missingIds: new Set(ids) };
}

export function writeMissingIds({ output }: RunContext, ids: Set<string>, isConclusive: boolean): void {
  // With --keep-going, a later loss gets a file of its own.
  const roundNumber = filterEvents(output.events, "round").length;
  const lostName = existsSync(output.getPath("lost.txt")) ? `lost-${roundNumber}.txt` : "lost.txt";
  output.writeFile(isConclusive ? lostName : "missing.txt", `${[...ids].join("\n")}\n`);
}

async function checkScope(
  context: RunContext,
  scope: Scope,
  isHealthy: boolean,
  missingIds: Set<string>,
): Promise<void> {
  const { options, output, nodeTable } = context;
  const timeoutMs = isHealthy ? getReadTimeoutMs(context) : (options.timeout ?? getDefaultTimeoutMs(scope.url));
  const record = await runCheckCommand(
    context,
    scope,
    `expect-acked --strict ${isHealthy ? "--full " : ""}--settle ${options.settle}`,
    timeoutMs,
  );
  const { status, result } = record;
  const isPurgedScope = scope !== context.scope;
  for (const id of record.missingIds) missingIds.add(id);

  // An incomplete list can only make a job seem absent, so any other anomaly stands without the self-test.
  const dependsOnAbsence = result?.anomalies.some(({ kind }) => kind === "lost" || kind === "diverged");
  const listMissingIds = async (): Promise<Set<string>> => {
    const recheck = await runCheckCommand(context, scope, "expect-acked --strict --settle 0", timeoutMs);
    if (recheck.status !== Status.untrue) assertSuccess(recheck);
    return recheck.missingIds;
  };
  let isConclusive = false;
  try {
    if (isHealthy && dependsOnAbsence && scope.url.system.isAdapter)
      await assertListIsComplete(context, record.missingIds, listMissingIds);
    isConclusive = isHealthy;
  } finally {
    if (record.missingIds.size > 0) writeMissingIds(context, record.missingIds, isConclusive);
    if (result) {
      const addresses = [
        ...result.replicas.map(({ address }) => address),
        ...result.anomalies.flatMap((anomaly) => anomaly.addresses),
      ];
      const nodes = Object.fromEntries(addresses.map((address) => [address, nodeTable.getNumber(address)]));
      output.writeEvent({ type: "check", result, nodes, isConclusive, isPurgedScope });
    }
  }
  if (status) throw new Failure(status as Status, describeFailure(context, record));
}

/**
 * Checks the current scope and the one that was purged last. The last round checks the earlier purged scopes too.
 * Resolves to the ids of the acknowledged jobs that are missing.
 */
export async function checkJobs(context: RunContext, phases: Phases, isLastRound: boolean): Promise<Set<string>> {
  const { statistics, cluster, scope, purgedScopes } = context;
  const missingIds = new Set<string>();
  if (statistics.update().ackedInScope === 0) return missingIds;
  const { isHealthy } = phases;
  const scopes = [scope, ...(isHealthy ? purgedScopes.slice(isLastRound ? -maxPurgedScopeChecks : -1) : [])];
  await phases.run("check", async () => {
    // `listExits` throws if the driver or its file system has failed. That is an ERROR, whatever the check finds.
    await cluster.listExits?.();
    try {
      for (const checkedScope of scopes) await checkScope(context, checkedScope, isHealthy, missingIds);
    } finally {
      await cluster.listExits?.();
    }
  });
  return missingIds;
}
