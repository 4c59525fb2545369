/** One round: health, load, fault, revert, recovery, health, check. Each step leaves a status for the verdict. */

import { computeRoundVerdict, isHealthy, type Step, type StepOutcome } from "../checker/verdict.ts";
import { ignoreUnavailable } from "../faults/effects.ts";
import type { FaultDefinition } from "../faults/fault.ts";
import { getEpochMs } from "../platform/clock.ts";
import { maskSecrets } from "../platform/secrets.ts";
import { getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { waitUntil } from "../platform/wait.ts";
import type { RoundResult } from "../report/result.ts";
import { checkReplicas, recountJobs, submitLastJob } from "./checks.ts";
import {
  abortOnNodeExit,
  listNodes,
  monitorRoles,
  type RunContext,
  waitForPrimary,
  waitUntilHealthy,
} from "./context.ts";
import { FaultRun } from "./fault-run.ts";
import { checkHealth, restartExitedNodes } from "./health.ts";
import { Load } from "./load.ts";

interface RoundOptions {
  number: number;
  fault: FaultDefinition;
  isClosingRestart?: boolean;
  isLast: boolean;
}

const maxLoadedRejoinMs = 2000;

export const createFailedOutcome = (step: Step, error: unknown): StepOutcome => ({
  step,
  status: getStatus(error),
  detail: formatExcerpt(getErrorMessage(error ?? "failed").replaceAll("\n", "; "), 2000),
});

export class Round {
  readonly result: RoundResult;
  readonly outcomes: StepOutcome[] = [];
  step: Step = "health";
  readonly #context: RunContext;
  readonly #options: RoundOptions;
  readonly #faultRun: FaultRun;

  constructor(context: RunContext, options: RoundOptions) {
    const { number, fault, isClosingRestart } = options;
    const startedAt = getEpochMs();
    this.result = {
      ...{ number, fault: fault.name, isClosingRestart, nodes: [], verdict: "INCONCLUSIVE", reason: "", notes: [] },
      ...{ startedAt, endedAt: startedAt, actions: [], acked: 0, checked: 0, lagged: 0, lost: 0, missing: 0 },
      ...{ anomalies: [], replicas: [], logs: [] },
    };
    this.#context = context;
    this.#options = options;
    this.#faultRun = new FaultRun(context, fault, this.result);
  }

  async run(): Promise<void> {
    const { statistics, signal, cluster, nodeTable } = this.#context;
    const { result } = this;
    const ackedBefore = statistics.acked;
    try {
      await (result.isClosingRestart ? this.#runClosingRestart() : this.#runUnderLoad());
    } catch (error) {
      this.#recordOutcome(createFailedOutcome("soak", signal.aborted ? signal.reason : error));
    }
    Object.assign(result, computeRoundVerdict(this.outcomes), {
      endedAt: getEpochMs(),
      acked: statistics.update().acked - ackedBefore,
    });
    const untestedReason = result.actions.find(({ effect }) => effect.untestedReason)?.effect.untestedReason;
    if (result.verdict === "PASS" && untestedReason) {
      result.isSkipped = true;
      result.notes.unshift(untestedReason);
    }
    if (result.verdict === "PASS" || signal.aborted) return;
    const logs = await cluster
      .readLogs?.(nodeTable.getNodes(nodeTable.addresses.map(({ number }) => number)))
      .catch(() => []);
    result.logs = (logs ?? []).map((log) => ({ ...log, text: maskSecrets(log.text) }));
  }

  async #runUnderLoad(): Promise<void> {
    const context = this.#context;
    const faultRun = this.#faultRun;
    if (!(await this.#runStep("health", () => checkHealth(context)))) return this.#checkJobs();
    {
      await using load = new Load(context);
      using _monitor = monitorRoles(context, faultRun.injector.recordPoll);
      const measureRate = async (signal: AbortSignal): Promise<void> => {
        this.result.submitRate = await load.waitForAcks(signal);
      };
      if (await this.#runStep("load", () => abortOnNodeExit(context, measureRate))) {
        using _measurement = faultRun.measureFailover();
        await this.#injectAndRevert(load);
        if (faultRun.isInjected || this.result.isSkipped) await this.#recover(load);
        await load[Symbol.asyncDispose]();
        await this.#rejoin();
      }
    }
    await this.#checkJobs();
  }

  async #runClosingRestart(): Promise<void> {
    const context = this.#context;
    let jobCount = 0;
    const countJobs = async (): Promise<void> => {
      jobCount = await submitLastJob(context);
    };
    if ((await this.#runStep("health", () => checkHealth(context))) && (await this.#runStep("load", countJobs))) {
      using _monitor = monitorRoles(context, this.#faultRun.injector.recordPoll);
      await this.#injectAndRevert();
      await this.#rejoin();
    }
    await this.#checkJobs();
    if (computeRoundVerdict(this.outcomes).verdict !== "PASS") return;
    await this.#runStep("recount", () => recountJobs(context, jobCount, this.result.notes));
  }

  async #injectAndRevert(load?: Load): Promise<void> {
    const faultRun = this.#faultRun;
    try {
      await this.#runStep("fault", () => faultRun.run(load));
    } finally {
      if (faultRun.isInjected || this.result.isSkipped)
        await this.#runStep("revert", () => faultRun.injector.revertAll());
    }
  }

  /** An acknowledgement shows that a primary serves, so the cluster is asked only when none comes at once. */
  async #recover(load: Load): Promise<void> {
    const context = this.#context;
    const { statistics, timeoutMs } = context;
    const revertedAt = this.result.actions.at(-1)?.revertedAt ?? 0;
    const waitForService = async (signal: AbortSignal): Promise<void> => {
      if (!(await waitUntil(() => statistics.update().lastAckAt > revertedAt, 30)))
        await waitForPrimary(context, timeoutMs, signal);
    };
    const waitForAcks = async (signal: AbortSignal): Promise<void> => {
      load.restartIfRefused();
      // A replica that lacks a job has diverged only if it shows one that was sent later.
      await load.waitForAcks(signal, 2 * context.plan.options.concurrency + 8);
    };
    if (!(await this.#runRecoveryStep("recover", () => abortOnNodeExit(context, waitForService)))) return;
    // A node that exits here has failed to rejoin, which the next step reports; the load needs only a primary.
    const watchesExits = this.#options.fault.allowsExit || context.cluster.nodeCount === 1;
    if (
      !(await this.#runRecoveryStep("load", () =>
        watchesExits ? abortOnNodeExit(context, waitForAcks) : waitForAcks(context.signal),
      ))
    )
      return;
    await this.#runStep("load", async () => {
      // Jobs that arrive while a node catches up are at risk too. A node that cannot catch up under load is no finding.
      await waitUntilHealthy(context, Math.min(timeoutMs, maxLoadedRejoinMs)).catch(ignoreUnavailable);
      await load.finish();
    });
    await this.#runStep("recover", async () => this.#faultRun.recordFailover());
  }

  /** Where nothing was injected, ill health is no failure to recover. */
  async #rejoin(): Promise<void> {
    const context = this.#context;
    const waitForRejoin = async (): Promise<void> => {
      await waitUntilHealthy(context, context.timeoutMs, context.plan.options.rejoinSettle);
      await listNodes(context, true).catch(() => {});
    };
    await this.#runRecoveryStep(
      this.#faultRun.isInjected || this.result.isSkipped ? "rejoin" : "health",
      waitForRejoin,
    );
  }

  async #checkJobs(): Promise<void> {
    const { statistics, cluster } = this.#context;
    if (statistics.update().ackedInScope === 0) return;
    await this.#runStep("check", async () => {
      // A failure of the driver or its file system is an ERROR, whatever the check found.
      await cluster.listExits?.();
      await checkReplicas(this.#context, this.result, isHealthy(this.outcomes), this.#options.isLast).finally(() =>
        cluster.listExits?.(),
      );
    });
  }

  #runRecoveryStep(step: Step, wait: () => Promise<void>): Promise<boolean> {
    const { allowsExit } = this.#options.fault;
    return this.#runStep(step, allowsExit ? () => restartExitedNodes(this.#context, wait, this.result.notes) : wait);
  }

  /** Records how `work` ended, and returns whether it succeeded. After an ERROR, only a revert is still run. */
  async #runStep(step: Step, work: () => Promise<unknown>): Promise<boolean> {
    const { output, signal } = this.#context;
    if (step !== "revert") {
      if (computeRoundVerdict(this.outcomes).verdict === "ERROR") return false;
      output.throwIfFailed();
    }
    this.step = step;
    try {
      await work();
      this.#recordOutcome({ step, status: Status.ok, detail: "" });
      return true;
    } catch (error) {
      // A wait that was interrupted has shown nothing about the cluster.
      if (step !== "revert") signal.throwIfAborted();
      this.#recordOutcome(createFailedOutcome(step, error));
      return false;
    }
  }

  #recordOutcome(outcome: StepOutcome): void {
    const { step, status } = outcome;
    this.outcomes.push(outcome);
    this.#context.output.writeEvent({ type: "step", round: this.result.number, step, status });
  }
}
