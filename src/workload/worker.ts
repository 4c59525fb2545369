/** `xce_test worker`: runs the jobs that an adapter's `consume` delivers, and journals what happens to each. */

import { setTimeout as sleep } from "node:timers/promises";
import { defineCommand } from "citty";
import { clusterFlags, getEnvironmentUrl } from "../backends/cluster-flags.ts";
import { parseUrl } from "../backends/registry.ts";
import { type Delivery, openBackend, type QueueBackend, receiveTimeoutMs } from "../backends/stdio/backend.ts";
import { ClusterError } from "../client/errors.ts";
import { createPayload } from "../journal/format.ts";
import { openWorkerJournal, type WorkerRow } from "../journal/worker-journal.ts";
import { writeStderr } from "../platform/output.ts";
import { trapSignals } from "../platform/signals.ts";
import { createUsageError, Status } from "../platform/status.ts";
import { parseOptionalInteger } from "../platform/values.ts";
import { maxConcurrency } from "./load.ts";

export const defaultWorkMs = 100;
export const maxWorkMs = 60_000;
export const defaultWorkerConcurrency = 32;
/** The adapter answers `receive` well within this time, unless it or this process was not running. */
const minPauseMs = 3 * receiveTimeoutMs;
const retryDelayMs = 100;
/** How long `consume` may take to return after its runs have finished. */
const stopTimeoutMs = 1000;

interface WorkerOptions {
  concurrency: number;
  workMs: number;
  appendRows(...rows: WorkerRow[]): void;
  signal: AbortSignal;
}

async function runWorker(backend: QueueBackend, options: WorkerOptions): Promise<void> {
  const { concurrency, workMs, appendRows, signal } = options;
  let isStopped = false;
  signal.addEventListener("abort", async () => {
    await Promise.race([backend.stopConsuming().catch(() => {}), sleep(workMs + stopTimeoutMs)]);
    isStopped = true;
    backend.close?.();
  });

  /** The adapter hears of the finished runs only once they are journalled, so it never acknowledges any other. */
  function finishRuns(deliveries: Delivery[]): void {
    const at = Date.now();
    appendRows(...deliveries.map(({ id }): WorkerRow => ({ type: "finished", at, id })));
    // If the adapter has exited, the next `receive` reports that.
    backend.finishRuns(deliveries.map(({ token }) => token)).catch(() => {});
  }

  let answeredAt = Date.now();
  let lastMessage: string | undefined;
  while (!isStopped) {
    const events = await backend.receiveEvents(concurrency).catch(async (error) => {
      if (isStopped) return;
      if (!(error instanceof ClusterError) || error.isFinal) throw error;
      if (error.message !== lastMessage) await writeStderr(error.message);
      lastMessage = error.message;
      await sleep(retryDelayMs);
    });
    if (!events) continue;
    const { deliveries, confirmed } = events;
    const at = Date.now();
    // A signal, a busy machine or a step of the clock makes these deliveries look later than they were.
    if (at - answeredAt > minPauseMs || at < answeredAt)
      appendRows({ type: "paused", at: Math.min(at, answeredAt), endAt: Math.max(at, answeredAt) });
    answeredAt = at;
    appendRows(
      ...confirmed.map((id): WorkerRow => ({ type: "confirmed", at, id })),
      ...deliveries.map(({ id, command }): WorkerRow => {
        const payloadBytes = command === createPayload(id, command.length) ? command.length : 0;
        return { type: "delivered", at, id, payloadBytes };
      }),
    );
    if (deliveries.length === 0) continue;
    if (workMs > 0) setTimeout(finishRuns, workMs, deliveries);
    else finishRuns(deliveries);
  }
}

export const workerCommand = defineCommand({
  meta: { name: "xce_test worker", description: "Run a queue's jobs until a signal arrives, and journal each run" },
  args: {
    journal: { type: "string", valueHint: "FILE", required: true, description: "This worker's own journal" },
    masters: { ...clusterFlags.masters, description: "A stdio: adapter that has consume; else XCE_MASTERS" },
    concurrency: {
      type: "string",
      valueHint: "N",
      description: `Jobs in progress at once (${defaultWorkerConcurrency})`,
    },
    "work-ms": { type: "string", valueHint: "MS", description: `How long each run takes (${defaultWorkMs})` },
  },
  async run({ args }): Promise<number> {
    const controller = new AbortController();
    const concurrency =
      parseOptionalInteger("--concurrency", args.concurrency, 1, maxConcurrency) ?? defaultWorkerConcurrency;
    const workMs = parseOptionalInteger("--work-ms", args["work-ms"], 0, maxWorkMs) ?? defaultWorkMs;
    const url = args.masters ? parseUrl(args.masters) : getEnvironmentUrl();
    if (url.scheme !== "stdio") throw createUsageError("a worker needs a stdio: adapter that has consume");
    const appendRows = openWorkerJournal(args.journal, url.scope);
    const backend = openBackend(url, 5000);
    using _signals = trapSignals(() => controller.abort());
    await runWorker(backend, { concurrency, workMs, appendRows, signal: controller.signal });
    return Status.ok;
  },
});
