/** The workload of a job queue: the usual load, two workers that run its jobs, and a check of what they received. */

import { type ActionStep, describeStep } from "../faults/step.ts";
import { openWorkerJournal } from "../journal/worker-journal.ts";
import { getEpochMs } from "../platform/clock.ts";
import { createRandom } from "../platform/random.ts";
import { Failure, type Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import { formatCount } from "../report/format.ts";
import { defaultWorkerConcurrency, defaultWorkMs } from "../workload/worker.ts";
import { describeFailure, runCheckCommand, writeMissingIds } from "./checks.ts";
import { getReadTimeoutMs, type RunContext } from "./context.ts";
import { createInjectionId } from "./injector.ts";
import { LoadWorkload } from "./load.ts";
import type { Phases } from "./phases.ts";
import type { PlannedRound, PlanOptions } from "./plan.ts";
import { buildActions } from "./round-result.ts";
import { StepSkipped } from "./waits.ts";
import { getDeliveriesPath, type WorkerPace, WorkerProcess } from "./worker-process.ts";

const defaultRedeliveryTimeoutMs = 60_000;
/** The timeout of a wait for something that a correct queue may never do, such as to use both workers. */
const optionalTimeoutMs = 10_000;
const pollIntervalMs = 20;

/**
 * The workers are a little slower than the load, and the backlog is bounded to about two seconds of it. So at each fault
 * some jobs are in progress and some are waiting, and a queue that loses its waiting jobs cannot pass.
 */
function computePace({ rate = Infinity, ...options }: PlanOptions): WorkerPace & { maxBacklog: number } {
  const workMs = options.workMs ?? Math.min(2000, Math.max(defaultWorkMs, Math.ceil(16_000 / rate)));
  const jobsPerWorker = (0.4 * rate * Math.max(1, workMs)) / 1000;
  const concurrency = Math.max(1, Math.min(defaultWorkerConcurrency, Math.floor(jobsPerWorker)));
  return { workMs, concurrency, maxBacklog: Math.min(1000, 2 * rate) };
}

export class QueueWorkload extends LoadWorkload {
  readonly #context: RunContext;
  readonly #firstEventIndex: number;
  readonly #timeoutMs: number;
  #workers: WorkerProcess[] = [];

  constructor(context: RunContext, round: PlannedRound) {
    // Completing a job is what removes it from a queue, so the load deletes none.
    super(context, round, {
      ...context.options,
      deletePercent: 0,
      maxBacklog: computePace(context.options).maxBacklog,
    });
    const { output, options } = context;
    this.#context = context;
    this.#firstEventIndex = output.events.length;
    this.#timeoutMs = options.redeliveryTimeout ?? defaultRedeliveryTimeoutMs;
  }

  override async start(): Promise<void> {
    const { scope, output, options } = this.#context;
    this.#workers = [1, 2].map((number) => new WorkerProcess(scope, output, number, computePace(options)));
    await super.start();
    // A fast load has its jobs acknowledged before the workers have connected.
    await this.#waitForWorkers(
      () => this.#workers.every((worker) => worker.readJournal() && worker.finishedCount > 0),
      optionalTimeoutMs,
    );
  }

  #waitForWorkers(condition: () => boolean, timeoutMs: number): Promise<boolean> {
    const isOver = (): boolean => {
      this.#context.signal.throwIfAborted();
      for (const worker of this.#workers) worker.assertRunning();
      return condition();
    };
    return waitUntil(isOver, timeoutMs, pollIntervalMs);
  }

  /** Resolves to a worker that is stopped by SIGSTOP, and has jobs in progress that it can therefore not finish. */
  async #pauseBusyWorker({ seed = 0 }: ActionStep): Promise<WorkerProcess> {
    const workers = createRandom(this.round.seed, seed)() < 0.5 ? this.#workers : this.#workers.toReversed();
    function pauseIfBusy(worker: WorkerProcess): boolean {
      worker.readJournal();
      if (worker.activeIds.size === 0) return false;
      worker.sendSignal("SIGSTOP");
      worker.readJournal();
      if (worker.activeIds.size === 0) worker.sendSignal("SIGCONT");
      return worker.activeIds.size > 0;
    }
    let pausedWorker: WorkerProcess | undefined;
    await this.#waitForWorkers(() => {
      pausedWorker = workers.find(pauseIfBusy);
      return pausedWorker !== undefined;
    }, optionalTimeoutMs);
    if (!pausedWorker) throw new StepSkipped("no worker had a job in progress");
    return pausedWorker;
  }

  async runWorkerAction(step: ActionStep, hasNodeFault: boolean): Promise<void> {
    const { output } = this.#context;
    const worker = await this.#pauseBusyWorker(step);
    const isKill = step.action === "kill-worker";
    const id = createInjectionId();
    const subject = `worker ${worker.number}, with ${formatCount(worker.activeIds.size, "job")}`;
    output.writeEvent({ type: "sentence", text: `${describeStep(step)} (${subject})` });
    output.writeEvent({ type: "action", id, action: isKill ? "kill-worker" : "pause-worker", nodes: [] });
    output.writeTranscript(`injected ${step.action} on ${subject}`);
    if (isKill) {
      await worker.kill();
      worker.start();
    } else {
      // While a node has a fault, the queue may be unable to deliver anything.
      const timeoutMs = hasNodeFault ? Math.min(optionalTimeoutMs, this.#timeoutMs) : this.#timeoutMs;
      await this.#waitForRedelivery(worker, timeoutMs).finally(() => worker.sendSignal("SIGCONT"));
    }
    output.writeEvent({ type: "reverted", id });
  }

  async #waitForRedelivery(pausedWorker: WorkerProcess, timeoutMs: number): Promise<void> {
    const hasReceivedJob = (worker: WorkerProcess): boolean =>
      worker !== pausedWorker && worker.readJournal().some((id) => pausedWorker.activeIds.has(id));
    if (await this.#waitForWorkers(() => this.#workers.some(hasReceivedJob), timeoutMs)) return;
    const text = `no other worker received a job of the paused worker within ${timeoutMs} ms`;
    this.#context.output.writeEvent({ type: "note", text });
  }

  /** Appends this round's pauses of nodes to their journal, and returns its path. */
  #recordNodePauses(): string {
    const { scope, output } = this.#context;
    const path = getDeliveriesPath(scope, "nodes");
    const appendRows = openWorkerJournal(path, scope.url.scope);
    const convertTime = (epochMs: number): number => Math.round(epochMs - getEpochMs() + Date.now());
    const actions = buildActions(output.events.slice(this.#firstEventIndex));
    for (const { startedAt, revertedAt = getEpochMs() } of actions.filter(({ type }) => type === "pause"))
      appendRows({ type: "nodes-paused", at: convertTime(startedAt), endAt: convertTime(revertedAt) });
    return path;
  }

  /** An unhealthy queue need not deliver its jobs, so only a healthy one is checked. */
  protected override async checkJobs(phases: Phases): Promise<Set<string>> {
    const context = this.#context;
    const { plan, options, scope, output, cluster } = context;
    let missingIds = new Set<string>();
    if (!phases.isHealthy || this.#workers.length === 0) return missingIds;
    await phases.run("check", async () => {
      const repeatsFlag = plan.allowsRepeats ? " --allow-repeats" : "";
      const timeoutMs = this.#timeoutMs + computePace(options).workMs;
      const command = `expect-completed --settle ${options.settle} --redelivery-timeout ${timeoutMs}${repeatsFlag}`;
      const paths = [...this.#workers.map(({ journalPath }) => journalPath), this.#recordNodePauses()];
      const record = await runCheckCommand(context, scope, command, getReadTimeoutMs(context), paths);
      // Each of these throws if the soak's own processes have failed. That is an ERROR, whatever the check found.
      for (const worker of this.#workers) worker.assertRunning();
      await cluster.listExits?.();

      const { status, result } = record;
      missingIds = record.missingIds;
      if (missingIds.size > 0) writeMissingIds(context, missingIds, true);
      if (result) output.writeEvent({ type: "check", result, nodes: {}, isConclusive: true, isPurgedScope: false });
      if (status) throw new Failure(status as Status, describeFailure(context, record));
    });
    return missingIds;
  }

  override async [Symbol.asyncDispose](): Promise<void> {
    await super[Symbol.asyncDispose]();
    await Promise.all(this.#workers.map((worker) => worker[Symbol.asyncDispose]()));
  }
}
