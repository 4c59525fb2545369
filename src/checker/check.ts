/** `expect-acked`: compares a cluster with journals, until it matches or a mismatch has lasted for the settle time. */

import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "../client/client.ts";
import { ClusterError } from "../client/errors.ts";
import { assertNotJournal, createSnapshot, JournalFollower } from "../journal/reader.ts";
import { getActiveMs } from "../platform/clock.ts";
import { getErrorMessage, Status } from "../platform/status.ts";
import { type Comparison, findAnomalies, isSettled } from "./anomalies.ts";
import type { CheckResult, ReplicaSummary } from "./check-result.ts";
import { collectEvidence, formatAnomaly } from "./evidence.ts";
import { type History, readHistory } from "./history.ts";
import { verifyMissingJobsAreLost } from "./missing-jobs.ts";
import { ClusterObserver, type ClusterRead } from "./observer.ts";
import { Mismatch } from "./snapshot.ts";

export interface CheckOptions {
  journals: string[];
  settleMs: number;
  lostFile?: string;
  /** Look for every anomaly, and require every replica. Otherwise only ids are checked, on the replicas that are up. */
  isFull: boolean;
  /** The caller knows that the cluster was not created anew and that nobody cancelled a job, so a missing job is lost. */
  isStrict?: boolean;
}

export interface CheckOutcome {
  /** 0, 3, 4 or 6. */
  status: Status;
  /** For stderr, unless the status is 0. */
  message?: string;
  result: CheckResult;
}

interface SettledRead extends ClusterRead {
  comparison: Comparison;
  lagged: number;
  /** Why there is no verdict. */
  inconclusiveReason?: string;
}

const minReadCount = 4;

/** Why a read with no anomaly is not yet a pass. */
function findIncompleteReason(read: ClusterRead, { laggingReplicas }: Comparison, isFull: boolean): string | undefined {
  const reasons = read.members.flatMap(({ address, isPrimary, state, errorDetail, replica }) => {
    const isLagging = replica && laggingReplicas.has(replica);
    if (isLagging && isPrimary) return `${address} differs from another node that claims to be primary`;
    if (isLagging && isFull) return `${address} has not caught up with the primary`;
    return isFull && state === "down" ? `${address} ${errorDetail}` : [];
  });
  return reasons.join("; ") || undefined;
}

async function readUntilSettled(
  client: Client,
  history: History,
  observer: ClusterObserver,
  options: CheckOptions,
): Promise<SettledRead> {
  const { settleMs, isFull } = options;
  let read = await observer.readCluster();
  const firstReadAt = getActiveMs();
  let firstMissingCount: number | undefined;
  for (let readCount = 1; ; readCount++) {
    const comparison = findAnomalies(history, read.replicas);
    const missingCount = comparison.anomalies.get("lost")?.indexes.length ?? 0;
    firstMissingCount ??= missingCount;
    const settledRead = { ...read, comparison, lagged: Math.max(0, firstMissingCount - missingCount) };
    const unsettled = read.replicas.filter(({ observation }) => !isSettled(observation, settleMs));
    const isConfirmed = unsettled.length === 0 && (read.isPrimaryStable || comparison.status === Status.ok);
    const inconclusiveReason = isConfirmed
      ? comparison.status === Status.ok && findIncompleteReason(read, comparison, isFull)
      : "the primary or its jobs kept changing during the check";
    if (!inconclusiveReason) return settledRead;
    // Lag is no anomaly, so it gets the timeout at least. A new primary gets a settle time of its own.
    const timeoutMs = isConfirmed ? Math.max(settleMs, client.timeoutMs) : 2 * settleMs + client.timeoutMs;
    if (readCount >= minReadCount && getActiveMs() - firstReadAt >= timeoutMs)
      return { ...settledRead, inconclusiveReason };

    const settledAt = Math.max(...unsettled.map(({ observation }) => observation.firstReadAt + settleMs));
    for (let isRead = false; !isRead; ) {
      const remainingMs = unsettled.length > 0 && read.isPrimaryStable ? settledAt - getActiveMs() : Infinity;
      await sleep(Math.max(0, Math.ceil(Math.min(4 * client.system.pollIntervalMs, remainingMs))));
      const isLastAttempt = getActiveMs() >= settledAt;
      try {
        read = await observer.readCluster();
        isRead = true;
      } catch (error) {
        if (isLastAttempt || !(error instanceof ClusterError) || error.isFinal) throw error;
      }
    }
  }
}

function summarizeReplicas({ members, comparison }: SettledRead): ReplicaSummary[] {
  return members.map(({ address, isPrimary, state, replica }) => {
    if (!replica) return { address, isPrimary, state };
    const { jobCount, mismatches, isClean } = replica.observation;
    const missingCount = isClean ? 0 : mismatches.reduce((sum, bits) => sum + (bits & Mismatch.missing), 0);
    const hasAnomaly = [...comparison.anomalies.values()].some(({ replicas }) => replicas.has(replica));
    const isLagging = comparison.laggingReplicas.has(replica) && !hasAnomaly;
    return { address, isPrimary, state: isLagging ? "lagging" : state, jobCount, missingCount };
  });
}

function listUntested(
  client: Client,
  history: History,
  replicas: ReplicaSummary[],
  isFull: boolean,
): CheckResult["notTested"] {
  const { system, backend } = client;
  const notTested: CheckResult["notTested"] = {};
  const skipped = replicas.filter(({ state }) => state !== "compared" && state !== "exempt");
  if (replicas.length === 0) notTested.replicas = `the replicas cannot be read on ${system.name}`;
  if (skipped.length > 0) notTested.replicas = skipped.map(({ address, state }) => `${address} is ${state}`).join(", ");
  if (history.isDeleteUnsupported) notTested.deletes = "the system or its adapter has no delete operation";
  else if (history.hasDeleteAttempts && history.deletedCount === 0) notTested.deletes = "no delete was acknowledged";
  else if (history.hasDeleteAttempts && !isFull) notTested.deletes = "only --full checks that deleted jobs are absent";
  if (!isFull) return { ...notTested, payloads: "only --full checks payloads" };
  if (backend.omitsPayloads) notTested.payloads = `a list has no payloads on ${system.name}`;
  else if (!history.hasPayloads && history.ackedCount > 0) notTested.payloads = "the journal records no payload sizes";
  if (!history.declaresIds)
    notTested.unexpected = "a version 1 journal does not declare the ids that may have been sent";
  return notTested;
}

function listNotes({ members, replicas }: SettledRead): string[] {
  const primaries = members.flatMap(({ address, isPrimary }) => (isPrimary ? address : []));
  const cancelledCount = Math.max(...replicas.map(({ observation }) => observation.cancelledCount));
  return [
    ...(primaries.length > 1 ? [`${primaries.join(" and ")} each claim to be primary`] : []),
    ...(cancelledCount ? [`${cancelledCount} acknowledged jobs were cancelled, and are not lost`] : []),
  ];
}

/** Returns the error's text, because the loss is proven all the same and has the higher severity. */
export function writeLostIds(path: string, history: History, indexes: number[]): string[] {
  try {
    assertNotJournal("--lost", path);
    writeFileSync(path, indexes.map((index) => `${history.getId(index)}\n`).join(""));
    return [];
  } catch (error) {
    return [`cannot write ${path}: ${getErrorMessage(error)}`];
  }
}

/** Throws when the cluster gives no answer, and for a journal or an option that is invalid. */
export async function checkJournals(client: Client, options: CheckOptions): Promise<CheckOutcome> {
  const { journals: paths, lostFile, isFull } = options;
  if (lostFile) assertNotJournal("--lost", lostFile);
  // The sizes are read before the cluster is, so no job acknowledged after its answer is expected in it.
  const journals = [...new Set(paths)].map(createSnapshot);
  const history = await readHistory(journals, client.url, isFull);
  const hasRemovedJobs = history.hasConfirmedPurge || history.deletedCount > 0;
  if (history.ackedCount === 0 && !(isFull && hasRemovedJobs)) {
    const result = { checked: 0, lagged: 0, anomalies: [], replicas: [], notTested: {}, notes: [] };
    const hint = hasRemovedJobs ? "; --full checks that the removed ones are absent" : "";
    return {
      status: Status.unavailable,
      message: `no acknowledged job to check in ${paths.join(", ")}${hint}`,
      result,
    };
  }

  using resources = new DisposableStack();
  const followers = journals.map(({ path, size }) => resources.use(new JournalFollower(path, size)));
  const observer = new ClusterObserver(client, history, followers, isFull);
  const read = await readUntilSettled(client, history, observer, options);
  const { comparison, lagged, inconclusiveReason } = read;
  const checked = history.ackedCount;
  const replicas = summarizeReplicas(read);
  const notTested = listUntested(client, history, replicas, isFull);
  const result: CheckResult = { checked, lagged, anomalies: [], replicas, notTested, notes: listNotes(read) };
  if (isFull && history.deletedCount > 0) result.deleted = history.deletedCount;
  if (inconclusiveReason)
    return { status: Status.unavailable, message: `cannot compare the replicas: ${inconclusiveReason}`, result };
  if (comparison.status === Status.ok) return { status: Status.ok, result };

  const lostIndexes = comparison.anomalies.get("lost")?.indexes;
  if (lostIndexes && !options.isStrict) await verifyMissingJobsAreLost(client, history, lostIndexes);
  result.anomalies = await collectEvidence(comparison, read.replicas, history, journals, client.url);
  const lines = result.anomalies.map((anomaly) => formatAnomaly(anomaly, checked, Boolean(lostFile)));
  if (lostFile && lostIndexes) lines.push(...writeLostIds(lostFile, history, lostIndexes));
  return { status: comparison.status, message: lines.join("\n"), result };
}
