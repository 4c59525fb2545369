/** Runs a plan: starts the cluster, runs the rounds, and records what happened. */

import { randomBytes } from "node:crypto";
import { computeRunVerdict, isFinding, isHealthy, type RunHistory, type StepOutcome } from "../checker/verdict.ts";
import type { ClusterConnection } from "../cluster/cluster.ts";
import { findFault } from "../faults/catalog.ts";
import type { FaultDefinition } from "../faults/fault.ts";
import { getActiveMs, getEpochMs } from "../platform/clock.ts";
import { createUsageError, Status } from "../platform/status.ts";
import { outageControl } from "./adapter-controls.ts";
import type { RunContext } from "./context.ts";
import { NodeTable } from "./node-table.ts";
import type { OutputDirectory } from "./output-directory.ts";
import { getElectTimeoutMs, getPlannedRound, type PlannedRound } from "./plan.ts";
import type { PreparedPlan } from "./planner.ts";
import { createFailedOutcome, Round } from "./round.ts";
import { Scope } from "./scope.ts";
import { RunStatistics } from "./statistics.ts";

type RoundRecord = Pick<Round, "result" | "outcomes" | "step">;

export class Runner implements RunHistory {
  readonly rounds: RoundRecord[] = [];
  readonly runErrors: StepOutcome[] = [];
  isComplete = false;
  readonly startedAt = getEpochMs();
  readonly statistics = new RunStatistics();
  readonly nodeTable = new NodeTable();
  readonly scopes: Scope[] = [];
  readonly notTested: Map<string, string>;
  readonly prepared: PreparedPlan;
  readonly output: OutputDirectory;
  /** The subdirectory with the data of the first cluster that did not pass. */
  evidenceName?: string;
  /** The `getActiveMs()` at which `--duration` ends. */
  deadline = 0;
  connection?: ClusterConnection;
  context?: RunContext;
  readonly #signal: AbortSignal;
  readonly #runId = randomBytes(4).toString("hex");

  constructor(prepared: PreparedPlan, output: OutputDirectory, signal: AbortSignal) {
    this.prepared = prepared;
    this.output = output;
    this.notTested = new Map(Object.entries(prepared.plan.notTested));
    this.#signal = signal;
  }

  /** Never throws: whatever fails is recorded, and the cluster is stopped. */
  async run(onRoundEnd: (round: Round) => void): Promise<void> {
    const { cluster } = this.prepared;
    try {
      await this.#runRounds(onRoundEnd);
      const isPass = computeRunVerdict(this).verdict === "PASS";
      if (isPass && !cluster.isOwned) await this.context?.scope.purge(this.#signal);
    } catch (error) {
      this.recordError(this.#signal.aborted ? this.#signal.reason : error);
    }
    await this.#stopCluster("cluster", computeRunVerdict(this).verdict !== "PASS" && !this.#signal.aborted);
    this.statistics[Symbol.dispose]();
  }

  recordError(error: unknown): void {
    this.runErrors.push(createFailedOutcome("soak", error));
  }

  async #runRounds(onRoundEnd: (round: Round) => void): Promise<void> {
    const { plan } = this.prepared;
    let context = await this.#startCluster();
    this.deadline = getActiveMs() + (plan.durationMs ?? 0);
    const hasRound = (number: number): boolean =>
      plan.roundCount === undefined
        ? number <= plan.rounds.length || getActiveMs() < this.deadline
        : number <= plan.roundCount;

    for (let number = 1, isClosingRestart = false; !isClosingRestart; number++) {
      isClosingRestart = !hasRound(number);
      if (isClosingRestart && !plan.hasClosingRestart) break;
      const previous = this.rounds.at(-1);
      if (previous && this.#needsFreshCluster(previous)) {
        await this.#stopCluster(`cluster-${previous.result.number}`, true);
        context = await this.#startCluster();
      } else if (previous && !isClosingRestart) await this.#retireFullScope(context, previous);

      const fault = isClosingRestart ? findFault("cold-restart") : this.#getFault(getPlannedRound(plan, number));
      const isLast = isClosingRestart || (!plan.hasClosingRestart && number === plan.roundCount);
      const round = new Round(context, { number, fault, isLast, ...(isClosingRestart && { isClosingRestart }) });
      this.rounds.push(round);
      await round.run();
      // The round itself refers to its child processes and their output.
      this.rounds.splice(-1, 1, { result: round.result, outcomes: round.outcomes, step: round.step });
      onRoundEnd(round);
      if (!this.#shouldContinue(round)) return;
    }
    this.isComplete = true;
    this.#verifyNamedFaultsRan();
  }

  #getFault({ fault, customIndex }: PlannedRound): FaultDefinition {
    return this.prepared.customFaults[customIndex ?? -1] ?? findFault(fault);
  }

  #needsFreshCluster({ result }: RoundRecord): boolean {
    return this.prepared.plan.keepGoing && result.verdict !== "PASS";
  }

  /** After a loss, an inconsistency or an error, the cluster is left as it is, as evidence. */
  #shouldContinue(round: Round): boolean {
    const { verdict } = round.result;
    if (this.#signal.aborted || verdict === "ERROR") return false;
    const reachedFault = round.outcomes.some(({ step }) => step === "fault");
    if (this.#needsFreshCluster(round)) return reachedFault || isFinding(verdict);
    // A cluster that xce_test started has no operator to repair it before the next round.
    const isRepairable = isHealthy(round.outcomes) || !this.prepared.cluster.isOwned;
    return reachedFault && isRepairable && verdict !== "DATA LOSS" && verdict !== "INCONSISTENT";
  }

  /** A round that was skipped proves nothing, so it cannot stand for a fault that the user asked for. */
  #verifyNamedFaultsRan(): void {
    const results = this.rounds.map(({ result }) => result).filter(({ isClosingRestart }) => !isClosingRestart);
    const hasRun = (name: string): boolean => results.some(({ fault, isSkipped }) => fault === name && !isSkipped);
    const isRequired = (name: string): boolean =>
      results.every(({ isSkipped }) => isSkipped) ||
      this.prepared.plan.rounds.some(({ fault, isNamed }) => isNamed && fault === name);
    const skipped = results.find(({ fault }) => isRequired(fault) && !hasRun(fault));
    if (skipped)
      this.runErrors.push({
        step: "soak",
        status: Status.unavailable,
        detail: `${skipped.fault} was not tested: ${skipped.notes[0]}`,
      });
  }

  async #startCluster(): Promise<RunContext> {
    const { plan, cluster } = this.prepared;
    const { output, statistics, nodeTable, notTested } = this;
    const signal = this.#signal;
    const driverContext = {
      timeoutMs: getElectTimeoutMs(plan),
      actionTypes: [...new Set(plan.rounds.flatMap((round) => this.#getFault(round).actionTypes))],
      signal,
      writeTranscript: output.writeTranscript,
    };
    const connection = await cluster.start(driverContext);
    this.connection = connection;
    const { system } = connection.url;
    const { payloadBytes = 0 } = plan.options;
    if (payloadBytes > (system.maxPayloadBytes ?? payloadBytes))
      throw createUsageError(
        `--payload-bytes is ${payloadBytes}, and ${system.name} takes at most ${system.maxPayloadBytes}`,
      );
    const timeoutMs = getElectTimeoutMs(plan, system);
    driverContext.timeoutMs = timeoutMs;
    nodeTable.reset(connection.hosts);
    if (system.isAdapter && !this.context) {
      notTested.set(
        outageControl,
        "No fault took every node down, so a list that the adapter had cached would have gone unnoticed.",
      );
    }
    const scope = this.#createScope();
    this.context = {
      plan,
      cluster,
      output,
      statistics,
      nodeTable,
      notTested,
      signal,
      timeoutMs,
      scope,
      retiredScopes: [],
    };
    return this.context;
  }

  async #stopCluster(directoryName: string, isEvidence: boolean): Promise<void> {
    if (isEvidence) this.evidenceName ??= directoryName;
    await this.#stopScripts();
    await this.prepared.cluster
      .stop({ directory: this.output.getPath(directoryName), isEvidence })
      .catch((error) => this.output.recordFailure(error));
  }

  async #stopScripts(): Promise<void> {
    await Promise.all(this.scopes.map((scope) => scope[Symbol.asyncDispose]()));
  }

  #createScope(): Scope {
    const connection = this.connection as ClusterConnection;
    const number = this.scopes.length + 1;
    const name = `${connection.url.scope.slice(0, 20)}-${this.#runId}-${number}`;
    const scope = new Scope(connection, name, `journal-${number}.tsv`, this.output, this.prepared.plan.options.timeout);
    this.scopes.push(scope);
    this.statistics.followJournal(scope.journalPath);
    return scope;
  }

  /** Keeps each check short, and the cluster small: a scope with `--max-jobs` that checked clean is purged. */
  async #retireFullScope(context: RunContext, { outcomes }: RoundRecord): Promise<void> {
    const isClean =
      isHealthy(outcomes) && outcomes.some(({ step, status }) => step === "check" && status === Status.ok);
    if (!isClean || this.statistics.update().ackedInScope < context.plan.options.maxJobs) return;
    const { scope } = context;
    await scope.purge(this.#signal);
    await this.#stopScripts();
    if (!scope.mayHoldJobs) context.retiredScopes.push(scope);
    context.scope = this.#createScope();
  }
}
