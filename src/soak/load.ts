/** The usual workload: one `xce_test load` runs during the round, and every replica is then compared with its journal. */

import { setTimeout as sleep } from "node:timers/promises";
import type { ProcessPromise } from "zx";
import { createChildError, type Result, requestExit, startSelf, stopChild, waitForResult } from "../cluster/child.ts";
import { getActiveMs, getEpochMs } from "../platform/clock.ts";
import { deriveSeed } from "../platform/random.ts";
import { Failure, Status } from "../platform/status.ts";
import { rejectOnAbort, waitUntil } from "../platform/wait.ts";
import { defaultPayloadBytes, maxPayloadBytes } from "../workload/load.ts";
import { assertListFailsInOutage, primeAdapterList } from "./adapter-self-test.ts";
import { checkJobs } from "./checks.ts";
import { abortOnNodeExit, type RunContext, waitForPrimary, waitUntilHealthy } from "./context.ts";
import { ignoreUnavailable } from "./effects.ts";
import { FailoverMeter } from "./failover.ts";
import { repeatWhileOverloaded } from "./overload.ts";
import type { Phases } from "./phases.ts";
import type { PlannedRound, PlanOptions } from "./plan.ts";
import type { Workload } from "./workload.ts";

const maxLoadedRejoinMs = 2000;
/** With payloads above 64 KiB, an uncapped load would fill the nodes' disks within one round. */
const maxBytesPerSecond = 20e6;

type LoadOptions = PlanOptions & { maxBacklog?: number };

function formatLoadFlags(options: LoadOptions, seed: number): string[] {
  const { concurrency, deletePercent, payloadBytes: minBytes = defaultPayloadBytes } = options;
  const maxBytes = options.maxPayloadBytes ?? minBytes;
  const rateLimit =
    maxBytes > maxPayloadBytes ? Math.floor(maxBytesPerSecond / ((minBytes + maxBytes) / 2)) : undefined;
  const rate = options.rate ? Math.min(options.rate, rateLimit ?? Infinity) : rateLimit;
  const flags = {
    concurrency,
    rate,
    "payload-bytes": `${minBytes}-${maxBytes}`,
    "delete-percent": deletePercent,
    "max-backlog": options.maxBacklog,
    seed,
  };
  return Object.entries(flags).flatMap(([name, value]) => (value === undefined ? [] : [`--${name}`, String(value)]));
}

export class LoadWorkload implements Workload {
  readonly #context: RunContext;
  readonly round: PlannedRound;
  readonly #loadOptions: LoadOptions;
  #child?: ProcessPromise;
  #exit?: Promise<Result>;
  #result?: Result;
  #meter?: FailoverMeter;
  #startCount = 0;
  /** A step has stopped the load. */
  #isIdle = false;
  #wasIdle = false;

  constructor(context: RunContext, round: PlannedRound, loadOptions: LoadOptions = context.options) {
    this.#loadOptions = loadOptions;
    this.#context = context;
    this.round = round;
  }

  async start(): Promise<void> {
    this.#startProcess();
    await abortOnNodeExit(this.#context, async (signal) => {
      const submitRate = await this.waitForJobs(signal);
      this.#context.output.writeEvent({ type: "measurement", submitRate });
    });
    this.#meter = new FailoverMeter(this.#context);
  }

  #startProcess(...moreFlags: string[]): void {
    const { scope, output, statistics } = this.#context;
    const flags = formatLoadFlags(this.#loadOptions, deriveSeed(this.round.seed, "load", this.#startCount++));
    const args = ["load", "--journal", scope.journalPath, ...flags, ...moreFlags, ...scope.timeoutArgs];
    statistics.synchronizeClock();
    this.#result = undefined;
    this.#child = startSelf(args, scope.childOptions, "");
    this.#exit = waitForResult(this.#child).then((result) => {
      output.writeTranscript(`${args.join(" ")} -> exit ${result.status}`, result.stdout + result.stderr);
      this.#result = result;
      return result;
    });
  }

  #assertRunning(): void {
    if (this.#result?.status) throw createChildError(this.#result);
    if (this.#result) throw new Failure(Status.failed, "something other than the soak stopped its load");
  }

  async beginSteps(): Promise<void> {
    await primeAdapterList(this.#context);
    this.#assertRunning();
  }

  /** Resolves to the number of acknowledgements a second. */
  async waitForJobs(signal: AbortSignal, expectedCount = this.#context.options.jobs): Promise<number> {
    const { statistics, electTimeoutMs } = this.#context;
    // A load gives up on a cluster that refuses every job, as one with a fault in place may rightly do.
    if (this.#isIdle || (this.#meter && this.#result?.status === Status.unavailable)) this.#startProcess();
    this.#isIdle = false;
    const initialCount = statistics.update().acked;
    const startedMs = getActiveMs();
    // The rate is that of the second half, since the first includes opening the connections.
    const midpoint = { count: initialCount + (expectedCount >> 1), at: getEpochMs() };
    using _listener = statistics.addAckListener(({ ackedAt }) => {
      if (statistics.acked === midpoint.count) midpoint.at = ackedAt;
    });
    // A slow load needs no frequent polls, and a hunt runs several of them at once.
    const pollIntervalMs = this.#context.options.rate ? 20 : 2;
    while (statistics.update().acked - initialCount < expectedCount) {
      signal.throwIfAborted();
      this.#assertRunning();
      if (Math.min(statistics.getSilenceMs(), getActiveMs() - startedMs) >= electTimeoutMs) {
        const result = await this.#drain();
        const cause = result.stderr ? createChildError(result).message : `none came for ${electTimeoutMs} ms`;
        const count = statistics.acked - initialCount;
        throw new Failure(Status.unavailable, `only ${count} of ${expectedCount} jobs were acknowledged: ${cause}`);
      }
      await sleep(pollIntervalMs);
    }
    return Math.round(((statistics.acked - midpoint.count) * 1000) / Math.max(0.1, statistics.lastAckAt - midpoint.at));
  }

  async waitUntilIdle(count?: number, timeoutMs = this.#context.electTimeoutMs): Promise<void> {
    this.#isIdle = this.#wasIdle = true;
    let result = await this.#drain();
    if (count && !result.status) {
      this.#startProcess("--count", String(count));
      await waitUntil(() => this.#result !== undefined || this.#context.signal.aborted, timeoutMs, 20);
      result = await this.#drain();
    }
    // A load gets no acknowledgement under some faults, and one that has only just started is ended by the signal.
    if (result.status && result.status !== Status.unavailable && result.status < 128) throw createChildError(result);
  }

  async endSteps(isOutage: boolean): Promise<void> {
    const { options, signal } = this.#context;
    if (isOutage) await assertListFailsInOutage(this.#context);
    await sleep(options.linger, undefined, { signal });
  }

  async recover(phases: Phases): Promise<void> {
    const context = this.#context;
    const { statistics, electTimeoutMs, options, cluster } = context;
    const revertedAt = getEpochMs();
    // An acknowledgement shows that a primary serves, so the cluster is asked only when none comes at once.
    const waitForService = async (signal: AbortSignal): Promise<void> => {
      if (!(await waitUntil(() => statistics.update().lastAckAt > revertedAt, 30)))
        await repeatWhileOverloaded(context, () => waitForPrimary(context, electTimeoutMs, signal));
    };
    if (!(await phases.runRecovery("recover", () => abortOnNodeExit(context, waitForService)))) return;

    // A replica that lacks a job has diverged only if it shows one that was sent later, so more than those in flight are needed.
    const waitForJobs = (signal: AbortSignal): Promise<number> =>
      this.waitForJobs(signal, Math.max(options.jobs, 2 * options.concurrency + 8));
    // The load needs only a primary. Another node that exits here has failed to rejoin, which the next phase reports.
    const watchesExits = phases.allowsExit || cluster.nodeCount === 1;
    const wait = (): Promise<unknown> =>
      watchesExits ? abortOnNodeExit(context, waitForJobs) : waitForJobs(context.signal);
    if (!(await phases.runRecovery("load", wait))) return;

    await phases.run("load", async () => {
      // Jobs that arrive while a node catches up are at risk too. A node that cannot catch up under load is no finding.
      await waitUntilHealthy(context, Math.min(electTimeoutMs, maxLoadedRejoinMs)).catch(ignoreUnavailable);
      this.#assertRunning();
      const result = await this.#drain();
      if (result.status) throw createChildError(result);
    });
    // The gap that an idle load leaves in the acknowledgements is no failover.
    if (!this.#wasIdle) this.#meter?.stop();
  }

  /** Stops the load once its submits in flight have ended. */
  async #drain(): Promise<Result> {
    requestExit(this.#child as ProcessPromise);
    const result = await rejectOnAbort(this.#exit as Promise<Result>, this.#context.signal);
    this.#context.statistics.update();
    return result;
  }

  async stop(): Promise<void> {
    if (this.#child) await stopChild(this.#child);
    await this.#exit;
    this.#context.statistics.update();
  }

  /** Resolves to the ids of the acknowledged jobs that are missing. */
  protected checkJobs(phases: Phases, isLastRound: boolean): Promise<Set<string>> {
    return checkJobs(this.#context, phases, isLastRound);
  }

  async check(phases: Phases, isLastRound: boolean): Promise<void> {
    const missingIds = await this.checkJobs(phases, isLastRound);
    const meter = this.#meter;
    if (meter?.isComplete) await phases.run("recover", async () => meter.recordFailover(missingIds));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#meter?.[Symbol.dispose]();
    await this.stop();
  }
}
