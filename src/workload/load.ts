/** Keeps submits in flight, through any outage, and journals each one. */

import { createHistogram, type RecordableHistogram } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "../client/client.ts";
import type { ClusterError } from "../client/errors.ts";
import { generateId } from "../client/ids.ts";
import { createPayload, type Outcome } from "../journal/format.ts";
import type { JournalWriter } from "../journal/writer.ts";
import { getActiveMs } from "../platform/clock.ts";
import { isParentSuspended } from "../platform/parent.ts";

export interface LoadOptions {
  count?: number;
  durationMs?: number;
  concurrency: number;
  /** Submits a second. */
  rate?: number;
  payloadBytes: number;
  signal: AbortSignal;
}

export interface LoadTotals extends Record<Outcome, number> {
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
/** After `signal` aborts, the submits that take longer than this are cancelled. */
const drainTimeoutMs = 1000;

export async function runLoad(client: Client, journal: JournalWriter, options: LoadOptions): Promise<LoadTotals> {
  const { count = Infinity, durationMs = Infinity, rate, payloadBytes, signal } = options;
  const totals: LoadTotals = { acked: 0, refused: 0, unknown: 0, seconds: 0, latencyMicroseconds: createHistogram() };
  const startedAt = getActiveMs();
  let lastAckAt = startedAt;
  let refusedSince: number | undefined;
  let nextSlotAt = startedAt;
  let inFlightCount = 0;
  let fatalError: unknown;
  let drainDeadline: number | undefined;

  const shouldContinue = (): boolean =>
    !signal.aborted &&
    !fatalError &&
    !totals.abortReason &&
    totals.acked + inFlightCount < count &&
    getActiveMs() - startedAt < durationMs;

  async function waitForSlot(perSecond: number): Promise<void> {
    // Timers fire late, so up to 10 ms is made up. An outage is not: that would be a burst above the rate.
    const slotAt = Math.max(nextSlotAt, getActiveMs() - 10);
    nextSlotAt = slotAt + 1000 / perSecond;
    while (shouldContinue() && slotAt - getActiveMs() > 0.5) await sleep(Math.min(slotAt - getActiveMs(), 20));
  }

  function recordFailure(error: ClusterError): void {
    const now = getActiveMs();
    // The cause of an outage is more useful than the cancellation that ends it.
    if (drainDeadline === undefined || !totals.lastError) totals.lastError = error;
    refusedSince = error.kind === "refused" ? (refusedSince ?? now) : undefined;
    if (refusedSince && now - refusedSince > refusalTimeoutMs) totals.abortReason = "the cluster refuses every job";
    if (options.count && now - lastAckAt > acknowledgementTimeoutMs)
      totals.abortReason = "no job was acknowledged for a minute";
  }

  async function runWorker(): Promise<void> {
    while (shouldContinue()) {
      if (isParentSuspended()) {
        await sleep(50);
        lastAckAt = getActiveMs();
        continue;
      }
      if (rate) await waitForSlot(rate);
      if (rate && !shouldContinue()) return;
      inFlightCount++;
      const id = generateId();
      const job = { id, command: createPayload(id, payloadBytes) };
      const { outcome, start, end, error } = await journal.submit(client, job, payloadBytes);
      inFlightCount--;
      totals[outcome]++;
      if (error) {
        recordFailure(error);
        if (!signal.aborted) await sleep(client.system.pollIntervalMs);
      } else {
        totals.latencyMicroseconds.record(Math.max(1, Math.round((end - start) * 1000)));
        lastAckAt = getActiveMs();
        refusedSince = undefined;
      }
    }
  }

  let isCancelled = false;
  const recordFatalError = (error: unknown): void => {
    // A cancelled submit that no node received has no entry.
    if (!isCancelled) fatalError ??= error;
  };
  // Often enough for a reader to follow the journal live, without a write for each job.
  const flushTimer = setInterval(() => {
    Promise.try(() => journal.flush()).catch((error) => (fatalError ??= error));
    if (!signal.aborted || isCancelled) return;
    drainDeadline ??= getActiveMs() + drainTimeoutMs;
    isCancelled = getActiveMs() >= drainDeadline;
    if (isCancelled) client.close();
  }, 10);
  await Promise.all(Array.from({ length: options.concurrency }, () => runWorker().catch(recordFatalError)));
  clearInterval(flushTimer);
  if (fatalError) throw fatalError;
  journal.flush();
  return { ...totals, seconds: (getActiveMs() - startedAt) / 1000 };
}
