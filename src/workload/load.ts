/** Keeps submits and deletes in flight, through any outage, and journals each one. */

import { createHistogram, type RecordableHistogram } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "../client/client.ts";
import { ClusterError } from "../client/errors.ts";
import { generateId } from "../client/ids.ts";
import { createPayload, type Entry, type Outcome } from "../journal/format.ts";
import type { JournalWriter } from "../journal/writer.ts";
import { getActiveMs } from "../platform/clock.ts";
import { writeStderr } from "../platform/output.ts";
import { isParentSuspended } from "../platform/processes.ts";
import { createUsageError } from "../platform/status.ts";
import { parseInteger } from "../platform/values.ts";
import { DeleteSchedule } from "./deletes.ts";

export interface PayloadRange {
  minBytes: number;
  maxBytes: number;
}

export interface LoadOptions {
  count?: number;
  durationMs?: number;
  concurrency: number;
  /** Submits a second. Deletes do not count towards it. */
  rate?: number;
  /** For a queue with workers: while it holds this many jobs, the rate is at most `throttledRate`. */
  maxBacklog?: number;
  payloadRange: PayloadRange;
  deletePercent: number;
  /** Draws a number from 0 up to 1, for the payloads' sizes and the choice of deletes. */
  getRandom: () => number;
  signal: AbortSignal;
}

/** The counts by outcome are those of submits. */
export interface LoadTotals extends Record<Outcome, number> {
  deleted: number;
  seconds: number;
  latencyMicroseconds: RecordableHistogram;
  abortReason?: string;
  lastError?: ClusterError;
}

export const maxConcurrency = 1024;
export const defaultPayloadBytes = 32;
/** The limit of a system that declares no `maxPayloadBytes`. */
export const maxPayloadBytes = 65_536;
const acknowledgementTimeoutMs = 60_000;
const refusalTimeoutMs = 2000;
/** After `signal` aborts, the requests that take longer than this are cancelled. */
const drainTimeoutMs = 1000;
/** Short enough for a reader to follow the journal live, and long enough to save a write for each job. */
const flushDelayMs = 10;
/** Submits a second. It is not 0, because a soak takes a pause in the acknowledgements for an outage. */
const throttledRate = 25;
const backlogPollIntervalMs = 200;

/** Parses the value of `--payload-bytes`, which is `N` or `MIN-MAX`. */
export function parsePayloadRange(text: string, limitBytes = maxPayloadBytes): PayloadRange {
  const [, minText = text, maxText = text] = /^(\d+)-(\d+)$/.exec(text) ?? [];
  const minBytes = parseInteger("--payload-bytes", minText, 1, limitBytes);
  const maxBytes = parseInteger("--payload-bytes", maxText, 1, limitBytes);
  if (minBytes > maxBytes) throw createUsageError(`--payload-bytes must give the smaller size first, not "${text}"`);
  return { minBytes, maxBytes };
}

export async function runLoad(client: Client, journal: JournalWriter, options: LoadOptions): Promise<LoadTotals> {
  const { count = Infinity, durationMs = Infinity, rate, payloadRange, deletePercent, getRandom, signal } = options;
  const capacity = client.system.getScopeCapacity?.(client.url, payloadRange.maxBytes) ?? Infinity;
  // Each request in flight may hold a job that the load cannot delete yet, or ever if its outcome is unknown.
  const concurrency = Math.min(options.concurrency, Math.floor(capacity / 8) || 1);
  const latencyMicroseconds = createHistogram();
  const totals: LoadTotals = { acked: 0, refused: 0, unknown: 0, deleted: 0, seconds: 0, latencyMicroseconds };
  const startedAt = getActiveMs();
  let lastAckAt = startedAt;
  let refusedSince: number | undefined;
  let nextSlotAt = startedAt;
  let slotQueue = Promise.resolve();
  let inFlightCount = 0;
  /** The number of acknowledged jobs that the queue no longer held at its last count. */
  let drainedCount = 0;
  let isFailing = false;
  let isCancelled = false;
  let fatalError: unknown;
  let flushTimer: ReturnType<typeof setTimeout> | undefined;

  const shouldContinue = (): boolean =>
    !signal.aborted &&
    !fatalError &&
    !totals.abortReason &&
    totals.acked + inFlightCount < count &&
    getActiveMs() - startedAt < durationMs;

  async function pollBacklog(): Promise<void> {
    for (; shouldContinue(); await sleep(backlogPollIntervalMs)) {
      const { acked } = totals;
      // Without an answer, each job that is acknowledged from now on counts as waiting.
      drainedCount = await client.countJobs().then(
        (jobCount) => acked - jobCount,
        () => drainedCount,
      );
    }
  }

  function getRate(): number | undefined {
    const isThrottled = options.maxBacklog !== undefined && totals.acked - drainedCount >= options.maxBacklog;
    return isThrottled ? Math.min(rate ?? Infinity, throttledRate) : rate;
  }

  async function waitForSlot(): Promise<void> {
    const perSecond = getRate();
    if (!perSecond) return;
    // Timers fire late, so up to 10 ms is made up. An outage is not made up, which would be a burst above the rate.
    const slotAt = Math.max(nextSlotAt, getActiveMs() - 10);
    nextSlotAt = slotAt + 1000 / perSecond;
    for (let delayMs = slotAt - getActiveMs(); delayMs > 0.5 && shouldContinue(); delayMs = slotAt - getActiveMs())
      await sleep(Math.min(delayMs, 50));
  }

  function scheduleFlush(): void {
    flushTimer ??= setTimeout(() => {
      flushTimer = undefined;
      Promise.try(() => journal.flush()).catch((error) => (fatalError ??= error));
    }, flushDelayMs);
  }

  async function handleFailure(error: ClusterError): Promise<void> {
    const now = getActiveMs();
    // The cause of an outage is more useful than the cancellation that ends it.
    if (!isCancelled || !totals.lastError) totals.lastError = error;
    refusedSince = error.kind === "refused" ? (refusedSince ?? now) : undefined;
    if (refusedSince && now - refusedSince > refusalTimeoutMs) totals.abortReason = "the cluster refuses every job";
    if (options.count && now - lastAckAt > acknowledgementTimeoutMs)
      totals.abortReason = "no job was acknowledged for a minute";
    if (!signal.aborted) await sleep(client.system.pollIntervalMs);
  }

  /** A load takes half of the free space of a bounded scope, which leaves room for the next load. */
  const getMaxLiveJobs = async (): Promise<number> =>
    capacity === Infinity ? capacity : Math.max(0, capacity - concurrency - (await client.countJobs())) / 2;

  /** Asks the cluster, until it answers, whether it has a delete operation. */
  async function createDeleteSchedule(): Promise<DeleteSchedule | undefined> {
    while (deletePercent > 0 && shouldContinue()) {
      try {
        if (await client.supportsDelete()) return new DeleteSchedule(deletePercent, getRandom, await getMaxLiveJobs());
        journal.markDeletesUnsupported();
        await writeStderr("note: the cluster has no delete operation, so no job is deleted");
        break;
      } catch (error) {
        if (!(error instanceof ClusterError)) throw error;
        await handleFailure(error);
      }
    }
    return undefined;
  }

  /** Stops at the first failure, since the check cannot notice the loss of a job whose delete has an unknown outcome. */
  async function deleteJobs(schedule: DeleteSchedule, jobs: Iterable<Entry>): Promise<void> {
    for (const job of jobs) {
      const { outcome, error } = await journal.deleteJob(client, job);
      scheduleFlush();
      // A job that the cluster did not find is never tried again, since an unknown outcome would then hide its loss.
      if (error) schedule.restoreJob(job);
      if (outcome !== "acked") return;
      totals.deleted++;
    }
  }

  async function runWorker(schedule?: DeleteSchedule): Promise<void> {
    while (shouldContinue()) {
      if (isParentSuspended()) {
        await sleep(50);
        lastAckAt = getActiveMs();
        continue;
      }
      if (getRate()) {
        // The workers wait in a queue, so that only the first has a timer.
        slotQueue = slotQueue.then(waitForSlot);
        await slotQueue;
        if (!shouldContinue()) return;
      }
      const id = generateId();
      const { minBytes, maxBytes } = payloadRange;
      const byteCount =
        minBytes === maxBytes ? minBytes : minBytes + Math.floor(getRandom() * (maxBytes - minBytes + 1));
      inFlightCount++;
      const entry = await journal.submit(client, { id, command: createPayload(id, byteCount) }, byteCount);
      inFlightCount--;
      scheduleFlush();
      totals[entry.outcome]++;
      isFailing = entry.error !== undefined;
      if (entry.error) {
        await handleFailure(entry.error);
        continue;
      }
      latencyMicroseconds.record(Math.max(1, Math.round((entry.end - entry.start) * 1000)));
      lastAckAt = getActiveMs();
      refusedSince = undefined;
      schedule?.addJob(entry);
      if (schedule) await deleteJobs(schedule, schedule.takeBurst());
    }
  }

  function cancelRequests(): void {
    isCancelled = true;
    client.close();
  }

  function recordFatalError(error: unknown): undefined {
    // A request that is cancelled before any node receives it throws, and that is no failure of the load.
    if (!isCancelled) fatalError ??= error;
  }

  signal.addEventListener("abort", () => setTimeout(cancelRequests, drainTimeoutMs).unref());
  const schedule = await createDeleteSchedule().catch(recordFatalError);
  if (options.maxBacklog) void pollBacklog();
  await Promise.all(Array.from({ length: concurrency }, () => runWorker(schedule).catch(recordFatalError)));
  if (schedule && !isFailing && !isCancelled && !fatalError)
    await deleteJobs(schedule, schedule.takeLastJobs()).catch(recordFatalError);
  clearTimeout(flushTimer);
  if (fatalError) throw fatalError;
  journal.flush();
  return { ...totals, seconds: (getActiveMs() - startedAt) / 1000 };
}
