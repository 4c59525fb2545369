/** A round's fault step: gives the fault its context, and measures the failover that it causes. */

import { setTimeout as sleep } from "node:timers/promises";
import type { ClusterNode } from "../cluster/cluster.ts";
import { getNodeCountReason } from "../faults/catalog.ts";
import { type FaultContext, type FaultDefinition, FaultSkipped, type Scene } from "../faults/fault.ts";
import { getSuspendedMs } from "../platform/clock.ts";
import { Failure, getStatus, Status } from "../platform/status.ts";
import { rejectOnAbort } from "../platform/wait.ts";
import type { RoundResult } from "../report/result.ts";
import { assertListFailsInOutage } from "./adapter-controls.ts";
import { listNodes, type RunContext, waitUntilHealthy } from "./context.ts";
import { Injector, killActionTypes } from "./injector.ts";
import type { Load } from "./load.ts";
import { createRoundRandom, expandCrashPoints, getPlannedRound } from "./plan.ts";
import { writePlan } from "./plan-file.ts";

const maxJitterMs = 10;

export class FaultRun {
  readonly injector: Injector;
  readonly #context: RunContext;
  readonly #fault: FaultDefinition;
  readonly #result: RoundResult;
  #faultContext?: FaultContext;
  #suspendedBeforeMs = 0;
  /** The first acknowledgement by another node of a job that was sent after the fault on the primary. */
  #takeoverAckAt?: number;

  constructor(context: RunContext, fault: FaultDefinition, result: RoundResult) {
    this.#context = context;
    this.#fault = fault;
    this.#result = result;
    this.injector = new Injector(context, fault.name, (victims) => this.#getTakeover(victims));
    result.actions = this.injector.actions;
  }

  get isInjected(): boolean {
    return this.injector.actions.length > 0;
  }

  /** Without a `load`, this is the closing restart. */
  async run(load?: Load): Promise<void> {
    const context = this.#context;
    const { plan, cluster, signal, scope } = context;
    const result = this.#result;
    const random = createRoundRandom(plan, result.number);
    await sleep(random() * maxJitterMs);
    const nodes = await listNodes(context);
    const degraded = nodes.find(({ role }) => role === "down" || role === "starting");
    if (degraded)
      throw new Failure(Status.unavailable, `node ${degraded.number} is ${degraded.role}, so nothing was injected`);
    const primary = nodes.find(({ role }) => role === "primary");
    if (!primary) throw new Failure(Status.unavailable, "no node is primary, so nothing was injected");
    result.primary = primary.number;
    result.crashPoint = load && getPlannedRound(plan, result.number).crashPoint;
    // A `stdio:` adapter that caches its list must have one to return in an outage.
    if (scope.url.system.isAdapter) await scope.run("joblist", signal, true);
    await cluster.markLogs?.();
    load?.assertRunning();

    this.#faultContext = this.#createFaultContext(nodes, random, load);
    try {
      const skipReason = getNodeCountReason(this.#fault, nodes.length);
      if (skipReason) throw new FaultSkipped(skipReason);
      await rejectOnAbort(this.#fault.run(this.#faultContext), signal);
      if (scope.url.system.isAdapter && this.injector.isEveryNodeDown(nodes.length))
        await assertListFailsInOutage(context);
      if (load) await sleep(plan.options.linger, undefined, { signal });
    } catch (error) {
      if (getStatus(error) === Status.liveness) await this.injector.assertNotExpired();
      if (!(error instanceof FaultSkipped)) throw error;
      result.isSkipped = true;
      result.notes.push(error.message);
    } finally {
      result.nodes = [...new Set(result.actions.flatMap((action) => action.nodes))].sort();
    }
  }

  #createFaultContext(nodes: ClusterNode[], random: () => number, load: Load | undefined): FaultContext {
    const context = this.#context;
    const { plan, cluster, signal, output } = context;
    const result = this.#result;
    return {
      nodes,
      random,
      timeoutMs: context.timeoutMs,
      upgrade: plan.upgrade,
      crashPoint: result.crashPoint,
      inject: this.injector.inject,
      injectCustom: this.injector.injectCustom,
      listNodes: () => listNodes(context),
      waitUntilHealthy: (timeoutMs) => waitUntilHealthy(context, timeoutMs, plan.options.rejoinSettle),
      waitForAcks: async () => void (await load?.waitForAcks()),
      takeCrashSites: async ({ number }) =>
        ((await cluster.takeCrashSites?.(number)) ?? [])
          .map(({ site }) => site)
          .sort()
          .reverse(),
      planCrashPoints(sites) {
        // A later pass finds sites only if the first found none, and the rounds before it must keep their numbers.
        if (result.number <= plan.rounds.length) expandCrashPoints(plan, result.number - 1, sites);
        writePlan(output, plan);
        result.crashPoint = { site: sites[0] as string, crash: "kill" };
        return result.crashPoint;
      },
      sleep: (durationMs) => sleep(durationMs, undefined, { signal }),
      addNote: (note) => void result.notes.push(note),
    };
  }

  #getTakeover(victims: ClusterNode[]): Scene["takeover"] {
    const { nodes = [], isCombined } = this.#faultContext ?? {};
    const remainingCount = nodes.length - victims.length;
    const minCount = this.#context.scope.url.system.needsMajority ? (nodes.length >> 1) + 1 : 1;
    if (remainingCount < minCount) return "impossible";
    return isCombined ? "optional" : "required";
  }

  /** Follows the acknowledgements until the result is disposed of. */
  measureFailover(): Disposable {
    const { statistics, nodeTable } = this.#context;
    statistics.update().longestGapMs = 0;
    this.#suspendedBeforeMs = getSuspendedMs();
    return statistics.addAckListener(({ sentAt, ackedAt, node }) => {
      const action = this.injector.primaryFault?.action;
      if (this.#takeoverAckAt || !action || sentAt <= action.injectedAt) return;
      const newPrimaryAt = this.#findNewPrimaryAt();
      // A primary that is cut off may go on acknowledging, so an unnamed node counts only once another is primary.
      const isAlive = action.type !== "pause" && !killActionTypes.includes(action.type);
      const isOtherNode = node
        ? nodeTable.getNumber(node) !== this.#result.primary
        : !isAlive || ackedAt > (newPrimaryAt ?? ackedAt);
      if (isOtherNode) this.#takeoverAckAt = ackedAt;
    });
  }

  #findNewPrimaryAt(): number | undefined {
    const { startedAt = Number.POSITIVE_INFINITY } = this.injector.primaryFault ?? {};
    const isTakeover = ({ at, node, role }: { at: number; node: number; role: string }): boolean =>
      at >= startedAt && role === "primary" && node !== this.#result.primary;
    return this.#context.nodeTable.roleChanges.findLast(isTakeover)?.at;
  }

  /** To be called once jobs are acknowledged again. It throws if the takeover exceeded `--max-failover`. */
  recordFailover(): void {
    const { statistics, plan, nodeTable } = this.#context;
    const result = this.#result;
    if (result.isSkipped) return;
    if (getSuspendedMs() > this.#suspendedBeforeMs) {
      result.notes.push("the soak was suspended in this round, so its failover was not timed");
      return;
    }
    result.failoverMs = Math.round(statistics.longestGapMs);
    const { primaryFault } = this.injector;
    if (!primaryFault || primaryFault.action.nodes.length === nodeTable.addresses.length) return;
    const takeoverAt = this.#findNewPrimaryAt() && (this.#takeoverAckAt ?? this.#findNewPrimaryAt());
    if (!takeoverAt) return;
    const { action, startedAt } = primaryFault;
    result.takeoverMs = Math.round(takeoverAt - (action.type === "crash-point" ? action.injectedAt : startedAt));
    const { maxFailover } = plan.options;
    if (maxFailover && result.takeoverMs > maxFailover) {
      throw new Failure(
        Status.liveness,
        `the takeover took ${result.takeoverMs} ms, and --max-failover is ${maxFailover} ms`,
      );
    }
  }
}
