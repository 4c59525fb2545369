/** The search: several workers run generated scenarios, and queue what they find for an investigation. */

import { setTimeout as sleep } from "node:timers/promises";
import { isFinding } from "../checker/verdict.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { isWorkerStep } from "../faults/step.ts";
import { getActiveMs } from "../platform/clock.ts";
import { deriveSeed } from "../platform/random.ts";
import { createUsageError, Failure, Status } from "../platform/status.ts";
import type { Plan } from "../soak/plan.ts";
import { readOwnEvents } from "../soak/saved-run.ts";
import { maxPayloadBytes } from "../workload/load.ts";
import { Coverage } from "./coverage.ts";
import type { FindingList } from "./findings.ts";
import { generateScenario, type SearchSpace } from "./generator.ts";
import type { Sighting } from "./investigation.ts";
import { lightLoad } from "./load.ts";
import { createPlan, type Scenario, type Variants } from "./scenario.ts";
import { SightingQueue } from "./sightings.ts";
import { generateSurvey } from "./survey.ts";
import type { Trial, TrialRunner } from "./trials.ts";

export interface SearchOptions {
  /** The plan of a soak with the user's flags. Its rounds are the selected faults that the cluster can take. */
  basePlan: Plan;
  cluster: Cluster;
  /** The variants that change no setting that the user gave. */
  variants: Variants;
  /** The sizes to try, the cluster's own first. */
  nodeCounts: number[];
  durationMs: number;
  keepGoing: boolean;
  signal: AbortSignal;
}

const maxNoteCount = 20;
const smallerSizeMarginMs = 10_000;
/** How long after the duration a running plan may start another round. A whole plan on RabbitMQ can take 15 minutes. */
const planOvertimeMs = 60_000;

export class Search {
  readonly coverage = new Coverage();
  readonly notes = new Set<string>();
  /** The `getActiveMs()` after which no plan is started. */
  readonly deadline: number;
  activity = "starting the cluster";
  serverVersion?: string;
  /** Why no plan of this cluster can pass, although its rounds do, as when its jobs are outside `DATA_DIR`. */
  inconclusiveReason?: string;
  readonly #options: SearchOptions;
  readonly #runner: TrialRunner;
  readonly #findings: FindingList;
  readonly #controller = new AbortController();
  readonly #signal: AbortSignal;
  #scenarioCount = 0;
  /** The scenarios that are still to run before any is drawn. */
  #survey: Scenario[] = [];
  #hasWorkers = false;

  constructor(options: SearchOptions, runner: TrialRunner, findings: FindingList) {
    this.#options = options;
    this.#runner = runner;
    this.#findings = findings;
    this.#signal = AbortSignal.any([options.signal, this.#controller.signal]);
    this.deadline = getActiveMs() + options.durationMs;
  }

  /** When it settles, every sandbox has ended. It throws if the cluster cannot pass a round without a fault. */
  async run(): Promise<void> {
    const { basePlan, cluster, variants } = this.#options;
    const { nodeCounts, firstRun } = await this.#runWithoutFaults();
    const sightings = this.#createSightingQueue(nodeCounts);
    this.#reviewRun(firstRun, sightings);
    const faults = basePlan.rounds
      .map(({ steps }) => steps)
      .filter((steps) => this.#hasWorkers || !steps.some(isWorkerStep));
    if (faults.length === 0) throw createUsageError("the selected faults need workers, and the adapter has no consume");
    const space: SearchSpace = {
      faults,
      maintenanceNames: cluster.maintenanceNames ?? [],
      nodeCounts,
      variantNames: Object.keys(variants),
      maxPayloadBytes: cluster.system.maxPayloadBytes ?? maxPayloadBytes,
    };
    this.#survey = generateSurvey(basePlan.seed, space);
    this.activity = "searching";
    const workers = Array.from({ length: this.#runner.limit.concurrency }, (_, index) =>
      this.#runWorker(space, sightings, index),
    );
    const abort = (error: unknown): void => this.#controller.abort(error);
    const search = Promise.all(workers.map((worker) => worker.catch(abort)));
    await Promise.all([search, sightings.run(search).catch(abort)]);
    if (this.#controller.signal.reason instanceof Error) throw this.#controller.signal.reason;
  }

  #createSightingQueue(nodeCounts: number[]): SightingQueue {
    const { basePlan, variants, keepGoing, durationMs } = this.#options;
    return new SightingQueue({
      runner: this.#runner,
      findings: this.#findings,
      keepGoing,
      startedMs: this.deadline - durationMs,
      deadline: this.deadline,
      nodeCounts,
      signal: this.#signal,
      createPlan: (scenario, passCount) => createPlan(basePlan, variants, scenario, passCount),
      hasSearchTime: () => this.#hasTime(),
      addNote: (text) => this.#addNote(text),
      onFinding: () => keepGoing || this.#controller.abort("the first finding ends the hunt"),
      showActivity: (text) => {
        this.activity = text;
      },
    });
  }

  /** Queues a run that has a finding, and deletes any other. */
  #reviewRun({ scenario, trial }: Sighting, sightings: SightingQueue): void {
    if (trial.kind) sightings.add(scenario, trial);
    else {
      if (trial.verdict && trial.verdict !== "PASS") this.#addNote(`a plan ended as ${trial.verdict}: ${trial.reason}`);
      trial[Symbol.dispose]();
    }
  }

  #addNote(text: string): void {
    if (this.notes.size < maxNoteCount) this.notes.add(text);
  }

  async #runScenario(scenario: Scenario, signal = this.#signal): Promise<Trial> {
    const { basePlan, variants } = this.#options;
    const stopAfterMs = Math.max(0, this.deadline - getActiveMs()) + planOvertimeMs;
    const flags = ["--stop-after", `${Math.ceil(stopAfterMs / 1000)}s`];
    const trial = await this.#runner.run(createPlan(basePlan, variants, scenario), signal, flags);
    const { verdict, result, round, reason } = trial;
    if (result) this.coverage.addRun(scenario, result, readOwnEvents(trial.runDirectory), !verdict);
    if (verdict === "ERROR" && !round) this.coverage.addUntestedRound();
    if (verdict === "INCONCLUSIVE" && !round) this.inconclusiveReason = reason;
    this.#hasWorkers ||= Boolean(result?.cluster.hasWorkers);
    this.serverVersion ??= result?.cluster.version;
    return trial;
  }

  /** A smaller cluster is used only if it passes a round with no fault, since not every system works at every size. */
  async #runWithoutFaults(): Promise<{ nodeCounts: number[]; firstRun: Sighting }> {
    const { nodeCounts, basePlan } = this.#options;
    const rounds = [{ fault: "no-fault", seed: basePlan.seed, steps: [], options: lightLoad }];
    const scenarios = nodeCounts.map((nodeCount): Scenario => ({ nodeCount, variants: [], rounds }));
    const [mainScenario, ...smallerScenarios] = scenarios as [Scenario, ...Scenario[]];
    const controller = new AbortController();
    const signal = AbortSignal.any([this.#signal, controller.signal]);
    const startedMs = getActiveMs();
    // A size that cannot work may only fail at a long timeout, so it gets little more time than the cluster's own size took.
    const limitSmallerRuns = (): void => {
      const timeoutMs = (getActiveMs() - startedMs) * smallerScenarios.length + smallerSizeMarginMs;
      setTimeout(() => controller.abort(), timeoutMs).unref();
    };
    const [mainTrial, ...smallerTrials] = await Promise.all([
      this.#runScenario(mainScenario).finally(limitSmallerRuns),
      ...smallerScenarios.map((scenario) => this.#runScenario(scenario, signal)),
    ]);
    for (const [index, trial] of smallerTrials.entries()) {
      const reason = trial.verdict ? trial.reason : "a round with no fault did not end in time";
      if (trial.verdict !== "PASS") this.#addNote(`--nodes ${nodeCounts[index + 1]} was not used: ${reason}`);
      trial[Symbol.dispose]();
    }
    const { verdict, reason, result } = mainTrial;
    if (verdict && verdict !== "PASS" && !isFinding(verdict)) {
      const directory = this.#findings.keepRun(mainTrial, "first-run");
      throw new Failure(
        (result?.exitCode ?? Status.failed) as Status,
        `a round with no fault did not pass: ${reason}; see ${directory}`,
      );
    }
    return {
      nodeCounts: nodeCounts.filter((_, index) => index === 0 || smallerTrials[index - 1]?.verdict === "PASS"),
      firstRun: { scenario: mainScenario, trial: mainTrial },
    };
  }

  #drawScenario(space: SearchSpace): Scenario {
    const { examples, targets: knownTargets } = this.coverage;
    const guidance = { examples, targets: [...knownTargets.values()], knownScenarios: this.#findings.scenarios };
    const seed = deriveSeed(this.#options.basePlan.seed, this.#scenarioCount);
    const { scenario, targets } = generateScenario(seed, space, guidance);
    for (const target of targets) target.attemptCount++;
    return scenario;
  }

  /** One plan runs even if the start of the cluster has used up the whole duration. */
  #hasTime(): boolean {
    if (this.#signal.aborted || this.#findings.isFull) return false;
    return this.#scenarioCount === 0 || getActiveMs() < this.deadline;
  }

  async #runWorker(space: SearchSpace, sightings: SightingQueue, index: number): Promise<void> {
    while (this.#hasTime()) {
      if (index >= sightings.countSearchSandboxes()) {
        await sleep(100);
        continue;
      }
      this.#scenarioCount++;
      const scenario = this.#survey.shift() ?? this.#drawScenario(space);
      // None of the selected faults may fit a smaller cluster.
      if (scenario.rounds.length === 0) continue;
      this.#reviewRun({ scenario, trial: await this.#runScenario(scenario) }, sightings);
    }
  }
}
