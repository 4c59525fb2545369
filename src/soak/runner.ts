/** Runs a plan: starts the cluster, runs the rounds, and appends what happens to the events. */

import { randomBytes } from "node:crypto";
import { isFinding } from "../checker/verdict.ts";
import { formatDisplayUrl } from "../client/url.ts";
import type { ActionType, ClusterConnection, ClusterNode } from "../cluster/cluster.ts";
import { getActiveMs } from "../platform/clock.ts";
import { Status } from "../platform/status.ts";
import type { RoundResult } from "../report/result.ts";
import { outageTestName } from "./adapter-self-test.ts";
import type { RunContext } from "./context.ts";
import { NodeTable } from "./node-table.ts";
import type { OutputDirectory } from "./output-directory.ts";
import { createFailedOutcome, type Phases } from "./phases.ts";
import { getElectTimeoutMs, getRoundOptions } from "./plan.ts";
import type { PreparedPlan } from "./planner.ts";
import { judgeRun } from "./result.ts";
import { runRound } from "./round.ts";
import { buildRoundResult } from "./round-result.ts";
import { Schedule } from "./schedule.ts";
import { Scope } from "./scope.ts";
import { RunStatistics } from "./statistics.ts";

/** A scope is also full when its payloads reach this many bytes for each job of `--max-jobs`. */
const scopeBytesPerJob = 4096;

export class Runner {
  readonly statistics: RunStatistics;
  /** Absent until the cluster has been started. */
  schedule?: Schedule;
  readonly #prepared: PreparedPlan;
  readonly #output: OutputDirectory;
  readonly #signal: AbortSignal;
  readonly #scopes: Scope[] = [];
  readonly #runId = randomBytes(4).toString("hex");
  #connection?: ClusterConnection;

  constructor(prepared: PreparedPlan, output: OutputDirectory, signal: AbortSignal) {
    const { plan, cluster } = prepared;
    const { driver, name, system, isOwned } = cluster;
    this.#prepared = prepared;
    this.#output = output;
    this.#signal = signal;
    output.writeEvent({
      type: "run",
      outputDirectory: output.path,
      isOwned,
      electTimeoutMs: getElectTimeoutMs(plan, cluster),
    });
    this.statistics = new RunStatistics(output.events[0]?.at ?? 0);
    const upgraded = Object.entries(plan.upgrade ?? {}).map(([setting, value]) => [`${setting} (upgraded)`, value]);
    const settings = { ...cluster.settings, ...Object.fromEntries(upgraded) };
    output.writeEvent({ type: "cluster", cluster: { driver, name, system: system.name, settings, nodes: [] } });
    if (system.isAdapter) {
      const reason = "No fault took every node down, so a list that the adapter had cached would have gone unnoticed.";
      output.writeEvent({ type: "not-tested", name: outageTestName, reason });
    }
  }

  /** Never throws: whatever fails is recorded, and the cluster is stopped. */
  async run(onRoundEnd: (round: RoundResult) => void): Promise<void> {
    const { plan, cluster } = this.#prepared;
    const isPass = (): boolean => judgeRun(plan, this.#output.events).verdict === "PASS";
    try {
      await this.#runRounds(onRoundEnd);
      if (!cluster.isOwned && isPass()) await this.#scopes.at(-1)?.purge(this.#signal);
    } catch (error) {
      this.recordError(this.#signal.aborted ? this.#signal.reason : error);
    }
    await this.#stopCluster("cluster", !this.#signal.aborted && !isPass());
    this.statistics[Symbol.dispose]();
  }

  recordError(error: unknown): void {
    this.#output.writeEvent({ type: "error", ...createFailedOutcome("soak", error) });
  }

  async #runRounds(onRoundEnd: (round: RoundResult) => void): Promise<void> {
    const { plan, stopAfterMs = Number.POSITIVE_INFINITY } = this.#prepared;
    const { events } = this.#output;
    const stopMs = getActiveMs() + stopAfterMs;
    let context = await this.#startCluster();
    const schedule = new Schedule(plan, events, stopMs);
    this.schedule = schedule;
    let previous: Phases | undefined;
    for (let number = 1, round = schedule.takeRound(); round; number++, round = schedule.takeRound()) {
      if (previous && plan.keepGoing && previous.verdict !== "PASS") {
        await this.#stopCluster(`cluster-${number - 1}`, true);
        context = await this.#startCluster();
      } else if (previous && !round.isClosingRestart) await this.#purgeFullScope(context, previous);

      const firstEventIndex = events.length;
      context.options = getRoundOptions(plan, round, context.scope.url);
      previous = await runRound(context, number, round, () => !schedule.hasNextRound());
      onRoundEnd(buildRoundResult(events.slice(firstEventIndex)));
      if (!this.#shouldContinue(previous)) return;
    }
    this.#output.writeEvent({ type: "complete" });
  }

  /** After a loss, an inconsistency or an error, the cluster is left as it is, as evidence. */
  #shouldContinue({ verdict, outcomes, isHealthy }: Phases): boolean {
    const { plan, cluster } = this.#prepared;
    if (this.#signal.aborted || verdict === "ERROR") return false;
    const reachedFault = outcomes.some(({ phase }) => phase === "fault");
    if (plan.keepGoing && verdict !== "PASS") return reachedFault || isFinding(verdict);
    // Each later check would wait for the same stalled jobs, and report them again.
    if (outcomes.some(({ phase, status }) => phase === "check" && status === Status.liveness)) return false;
    // A cluster that xce_test started has no operator to repair it before the next round.
    const isRepairable = isHealthy || !cluster.isOwned;
    return reachedFault && isRepairable && verdict !== "DATA LOSS" && verdict !== "INCONSISTENT";
  }

  async #startCluster(): Promise<RunContext> {
    const { plan, cluster, customFaults } = this.#prepared;
    const { statistics } = this;
    const output = this.#output;
    const signal = this.#signal;
    const electTimeoutMs = getElectTimeoutMs(plan, cluster);
    const actionTypes = plan.actionTypes as ActionType[];
    this.#connection = await cluster.start({
      timeoutMs: electTimeoutMs,
      actionTypes,
      signal,
      writeTranscript: output.writeTranscript,
    });
    const { url, serverVersion, hosts } = this.#connection;
    output.writeEvent({ type: "cluster", cluster: { url: formatDisplayUrl(url), version: serverVersion } });
    const recordRole = (node: number, role: ClusterNode["role"]): void =>
      output.writeEvent({ type: "role", node, role });
    const nodeTable = new NodeTable(recordRole, hosts);
    const scope = this.#createScope();
    return {
      plan,
      options: plan.options,
      cluster,
      customFaults,
      output,
      statistics,
      nodeTable,
      signal,
      electTimeoutMs,
      scope,
      purgedScopes: [],
    };
  }

  async #stopCluster(name: string, isEvidence: boolean): Promise<void> {
    const output = this.#output;
    await this.#stopScripts();
    try {
      await this.#prepared.cluster.stop({ directory: output.getPath(name), isEvidence });
      if (isEvidence && this.#connection) output.writeEvent({ type: "evidence", name });
    } catch (error) {
      this.recordError(error);
    }
  }

  async #stopScripts(): Promise<void> {
    await Promise.all(this.#scopes.map((scope) => scope[Symbol.asyncDispose]()));
  }

  #createScope(): Scope {
    const connection = this.#connection as ClusterConnection;
    const number = this.#scopes.length + 1;
    const name = `${connection.url.scope.slice(0, 20)}-${this.#runId}-${number}`;
    const scope = new Scope(
      connection,
      name,
      `journal-${number}.tsv`,
      this.#output,
      this.#prepared.plan.options.timeout,
    );
    this.#scopes.push(scope);
    this.statistics.followJournal(scope.journalPath);
    return scope;
  }

  #isScopeFull({ options: { maxJobs }, scope: { url } }: RunContext): boolean {
    const { ackedInScope, bytesInScope, deletedInScope } = this.statistics.update();
    const capacity = url.system.getScopeCapacity?.(url, bytesInScope / ackedInScope) ?? Infinity;
    // Where the system limits a scope's size, three quarters stay free for the next round, whose payloads may differ.
    const isNearCapacity = ackedInScope - deletedInScope > capacity / 4;
    return isNearCapacity || ackedInScope >= maxJobs || bytesInScope >= maxJobs * scopeBytesPerJob;
  }

  /** Purges a scope that is full and checked clean, which keeps each check short and the cluster small. */
  async #purgeFullScope(context: RunContext, { outcomes, isHealthy }: Phases): Promise<void> {
    const isClean = isHealthy && outcomes.some(({ phase, status }) => phase === "check" && status === Status.ok);
    if (!isClean || !this.#isScopeFull(context)) return;
    const { scope } = context;
    if ((await scope.purge(this.#signal)).status === Status.ok) context.purgedScopes.push(scope);
    await this.#stopScripts();
    context.scope = this.#createScope();
  }
}
