/** `expect-completed`: waits for running workers to drain a job queue, and then judges their journals. */

import { statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "../client/client.ts";
import { assertNotJournal, createSnapshot } from "../journal/reader.ts";
import { WorkerJournalReader } from "../journal/worker-journal.ts";
import { getActiveMs } from "../platform/clock.ts";
import { createUsageError, Status } from "../platform/status.ts";
import { type CheckOutcome, writeLostIds } from "./check.ts";
import type { CheckResult } from "./check-result.ts";
import { type DeliveryComparison, DeliveryLog } from "./deliveries.ts";
import { collectEvidence, formatAnomaly } from "./evidence.ts";
import { readHistory } from "./history.ts";

export interface DeliveryCheckOptions {
  journal: string;
  /** A worker's number is its journal's position in this list, from 1. */
  workerJournals: string[];
  settleMs: number;
  redeliveryTimeoutMs: number;
  allowsRepeats: boolean;
  lostFile?: string;
}

const pollIntervalMs = 100;
/** Of each anomaly, this many jobs are reported with their events. */
const maxJobHistories = 5;
const maxEventsPerJob = 30;
/** Every row is kept in memory. This is the size of about 1.5 million jobs that each ran once. */
const maxJournalMiB = 256;

function assertWithinLimit(workerJournals: string[]): void {
  const sizes = workerJournals.map((path) => statSync(path, { throwIfNoEntry: false })?.size ?? 0);
  if (sizes.reduce((sum, size) => sum + size, 0) > maxJournalMiB * 2 ** 20)
    throw createUsageError(
      `the workers' journals exceed the limit of ${maxJournalMiB} MiB; split the load among scopes`,
    );
}

/**
 * Waits until every acknowledged job has finished and the queue is empty, or until there has been no progress for the
 * redelivery timeout. Resolves to the highest count of the last `settleMs`, since one reply may be stale.
 */
async function waitUntilDrained(client: Client, log: DeliveryLog, options: DeliveryCheckOptions): Promise<number> {
  const { workerJournals, settleMs, redeliveryTimeoutMs } = options;
  const readers = workerJournals.map((path) => new WorkerJournalReader(path, client.url.scope));
  const samples: { at: number; count: number }[] = [];
  let lowestCount = Infinity;
  let progressAt = 0;
  for (; ; await sleep(pollIntervalMs)) {
    const count = await client.countJobs();
    const previousUnfinishedCount = log.unfinishedIndexes.size;
    for (const [index, reader] of readers.entries()) for (const row of reader.readRows()) log.addRow(index + 1, row);
    if (log.unfinishedIndexes.size === 0 && count === 0) return 0;

    const now = getActiveMs();
    // Another run of a finished job is no progress, or a queue that ignores acknowledgements would never time out.
    if (log.unfinishedIndexes.size < previousUnfinishedCount || count < lowestCount) progressAt = now;
    lowestCount = Math.min(lowestCount, count);
    samples.push({ at: now, count });
    while (samples[1] && samples[1].at <= now - settleMs) samples.shift();
    if (now - progressAt >= Math.max(redeliveryTimeoutMs, settleMs))
      return samples.reduce((highestCount, sample) => Math.max(highestCount, sample.count), 0);
  }
}

function listNotes({ anomalies, redeliveredCount }: DeliveryComparison, heldCount: number): string[] {
  const unfinishedCount = anomalies.get("stalled")?.indexes.length ?? 0;
  return [
    redeliveredCount > 0 && `jobs delivered more than once so far, which is no anomaly: ${redeliveredCount}`,
    heldCount > unfinishedCount && `jobs left in the queue that did not have to run: ${heldCount - unfinishedCount}`,
    anomalies.has("lost") &&
      anomalies.has("stalled") &&
      `${unfinishedCount} jobs never finished and the queue holds ${heldCount}, but its count does not say which`,
  ].filter((note) => note !== false);
}

/** Throws when the queue gives no count, and for a journal that is invalid. */
export async function checkDeliveries(client: Client, options: DeliveryCheckOptions): Promise<CheckOutcome> {
  const { lostFile, allowsRepeats } = options;
  if (lostFile) assertNotJournal("--lost", lostFile);
  assertWithinLimit(options.workerJournals);
  const journal = createSnapshot(options.journal);
  const history = await readHistory([journal], client.url);
  const checked = history.ackedCount;
  const notTested: Record<string, string> = { replicas: "a job queue is judged by what it delivers" };
  const result: CheckResult = { checked, lagged: 0, anomalies: [], replicas: [], notTested, notes: [] };
  const createInconclusiveOutcome = (message: string): CheckOutcome => ({
    status: Status.unavailable,
    message,
    result,
  });
  if (checked === 0) return createInconclusiveOutcome(`no acknowledged job to check in ${journal.path}`);

  const log = new DeliveryLog(history);
  const heldCount = await waitUntilDrained(client, log, options);
  if (log.rowCounts.delivered === 0) return createInconclusiveOutcome("no worker received any job");
  const comparison = log.findAnomalies(heldCount, allowsRepeats);
  // The jobs of a load that started after the journal was read would look as if they had never been sent.
  if (comparison.anomalies.has("unexpected") && createSnapshot(journal.path).size !== journal.size)
    return createInconclusiveOutcome(`${journal.path} grew during the check; stop the load first`);
  result.redelivered = comparison.redeliveredCount;
  result.notes = listNotes(comparison, heldCount);
  if (allowsRepeats) notTested.repeats = "--allow-repeats accepts them";
  else if (log.rowCounts.confirmed === 0) notTested.repeats = "the queue confirmed no completion";

  const anomalies = new Map(
    [...comparison.anomalies].map(([kind, { indexes }]) => [kind, { indexes, replicas: new Set<never>() }]),
  );
  result.anomalies = await collectEvidence({ anomalies }, [], history, [journal], client.url);
  for (const anomaly of result.anomalies) {
    anomaly.count = comparison.anomalies.get(anomaly.kind)?.count ?? 0;
    for (const job of anomaly.jobs.slice(0, maxJobHistories))
      job.events = log.listEvents(history.resolveIndex(job.id)).slice(0, maxEventsPerJob);
  }
  const lines = result.anomalies.map((anomaly) => formatAnomaly(anomaly, checked, Boolean(lostFile)));
  const lostIndexes = comparison.anomalies.get("lost")?.indexes;
  if (lostFile && lostIndexes) lines.push(...writeLostIds(lostFile, history, lostIndexes));
  return { status: comparison.status, message: lines.join("\n"), result };
}
