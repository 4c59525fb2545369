import { setTimeout as sleep } from "node:timers/promises";
import type { ProcessPromise } from "zx";
import { createChildError, type Result, requestExit, startSelf, stopChild, waitForResult } from "../cluster/child.ts";
import { getActiveMs, getEpochMs } from "../platform/clock.ts";
import { Failure, Status } from "../platform/status.ts";
import { rejectOnAbort } from "../platform/wait.ts";
import type { RunContext } from "./context.ts";
import { getFlagName } from "./options.ts";

/** One round's `xce_test load`. */
export class Load implements AsyncDisposable {
  readonly #context: RunContext;
  #child!: ProcessPromise;
  #exit!: Promise<Result>;
  #result?: Result;

  constructor(context: RunContext) {
    this.#context = context;
    this.#start();
  }

  #start(): void {
    const { scope, plan, output, statistics } = this.#context;
    const flags = (["concurrency", "rate", "payloadBytes"] as const).flatMap((name) =>
      plan.options[name] ? [`--${getFlagName(name)}`, String(plan.options[name])] : [],
    );
    const args = ["load", "--journal", scope.journalPath, ...flags, ...scope.timeoutArgs];
    scope.mayHoldJobs = true;
    statistics.synchronizeClock();
    this.#result = undefined;
    this.#child = startSelf(args, scope.childOptions, "");
    this.#exit = waitForResult(this.#child).then((result) => {
      output.writeTranscript(`${args.join(" ")} -> exit ${result.status}`, result.stdout + result.stderr);
      this.#result = result;
      return result;
    });
  }

  /** A load gives up on a cluster that refuses every job, as one with a full disk rightly does. */
  restartIfRefused(): void {
    if (this.#result?.status === Status.unavailable) this.#start();
  }

  assertRunning(): void {
    if (this.#result?.status) throw createChildError(this.#result);
    if (this.#result) throw new Failure(Status.failed, "something other than the soak stopped its load");
  }

  /** Resolves to the submit rate, once `--jobs` more jobs have been acknowledged. */
  async waitForAcks(signal = this.#context.signal, minCount = 0): Promise<number> {
    const { statistics, timeoutMs, plan } = this.#context;
    const expectedCount = Math.max(plan.options.jobs, minCount);
    const initialCount = statistics.update().acked;
    const startedMs = getActiveMs();
    // The rate is that of the second half, since the first includes opening the connections.
    const midpoint = { count: initialCount + (expectedCount >> 1), at: getEpochMs() };
    using _listener = statistics.addAckListener(({ ackedAt }) => {
      if (statistics.acked === midpoint.count) midpoint.at = ackedAt;
    });
    while (statistics.update().acked - initialCount < expectedCount) {
      signal.throwIfAborted();
      this.assertRunning();
      if (Math.min(statistics.getSilenceMs(), getActiveMs() - startedMs) >= timeoutMs) {
        const result = await this.#drain();
        const cause = result.stderr ? createChildError(result).message : `none came for ${timeoutMs} ms`;
        const count = statistics.acked - initialCount;
        throw new Failure(Status.unavailable, `only ${count} of ${expectedCount} jobs were acknowledged: ${cause}`);
      }
      await sleep(2);
    }
    return Math.round(((statistics.acked - midpoint.count) * 1000) / Math.max(0.1, statistics.lastAckAt - midpoint.at));
  }

  /** Stops the load once its submits in flight have ended, and throws if it had failed. */
  async finish(): Promise<void> {
    this.assertRunning();
    const result = await this.#drain();
    if (result.status) throw createChildError(result);
  }

  async #drain(): Promise<Result> {
    requestExit(this.#child);
    const result = await rejectOnAbort(this.#exit, this.#context.signal);
    this.#context.statistics.update();
    return result;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await stopChild(this.#child);
    await this.#exit;
    this.#context.statistics.update();
  }
}
