/** Injects a round's actions, records each before it happens, and reverts whatever is left in place. */

import { type ClusterNode, type FaultAction, type FaultEffect, getNodeNumbers } from "../cluster/cluster.ts";
import { type ActiveFault, RoundState } from "../faults/state.ts";
import type { FaultKind } from "../faults/step.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { Failure, getErrorMessage, Status } from "../platform/status.ts";
import { rejectOnAbort, waitUntil } from "../platform/wait.ts";
import { listNodes, type RunContext, waitForPrimary } from "./context.ts";
import type { Scene } from "./effects.ts";

export interface InjectionRequest {
  /** Absent for an action that leaves nothing in place. */
  kind?: FaultKind;
  targets: ClusterNode[];
  /** Absent where a function of a zx script does the work. */
  action?: FaultAction;
  /** What `xce_test cleanup` reverts. */
  revertAction?: FaultAction;
  inject(): Promise<void>;
  revert(targets: ClusterNode[]): Promise<void>;
}

export interface Injection extends ActiveFault, Pick<InjectionRequest, "action" | "targets" | "revert"> {
  id: number;
  scene: Scene;
  effect: FaultEffect;
  /** A target was stopped when the action was injected. */
  wasStopped: boolean;
  /** Its revert has been attempted on all of its nodes, or it is to stay in place. */
  isFinished?: boolean;
}

const effectTimeoutMs = 2000;
const maxShutdownMs = 10_000;
let lastInjectionId = 0;

export const createInjectionId = (): number => ++lastInjectionId;

export class Injector {
  readonly state: RoundState<Injection>;
  readonly #context: RunContext;
  readonly #faultName: string;
  /** Set once the steps have ended, so that a user's `confirm` that is still running can start nothing more. */
  #isClosed = false;
  #pendingCall?: Promise<unknown>;
  #polls?: Scene["duringStrike"];

  constructor(context: RunContext, faultName: string) {
    this.#context = context;
    this.#faultName = faultName;
    this.state = new RoundState(
      getNodeNumbers({ nodes: context.nodeTable.getNodes() }),
      Boolean(context.scope.url.system.needsMajority),
    );
  }

  /** A node that is restarted before a slow injection returns may have its role back, so polls meanwhile are kept. */
  readonly recordPoll = (nodes?: ClusterNode[]): void => void this.#polls?.push(nodes);

  injectAction(action: FaultAction, targets: ClusterNode[], kind?: FaultKind): Promise<Injection> {
    const { cluster } = this.#context;
    const revert = async (nodes: ClusterNode[]): Promise<void> => {
      // Damaged data is restored while its node is stopped.
      const isRunning = this.state.listFaults("stop").length === 0;
      if (kind === "damage" && isRunning) await cluster.inject({ type: "kill", nodes });
      await cluster.revert(kind === "stop" ? { ...action, nodes } : action);
      if (kind === "damage" && isRunning) await cluster.revert({ type: "kill", nodes });
    };
    const isShutdownAtRisk = action.type === "terminate" && this.state.listFaults().length > 0;
    const inject = (): Promise<void> => (isShutdownAtRisk ? this.#terminateOrKill(action) : cluster.inject(action));
    return this.inject({ kind, targets, action, revertAction: action, inject, revert });
  }

  /** A correct server's shutdown may wait for a peer that another fault has cut off. A supervisor would then kill it. */
  async #terminateOrKill(action: FaultAction): Promise<void> {
    const { cluster, output, electTimeoutMs } = this.#context;
    const timeoutMs = Math.min(maxShutdownMs, Math.ceil(electTimeoutMs / 2));
    const termination = cluster.inject(action);
    const timeout = AbortSignal.timeout(timeoutMs);
    await rejectOnAbort(termination, timeout).catch(async (error) => {
      if (error !== timeout.reason) throw error;
      output.writeEvent({
        type: "note",
        text: `a node had not exited ${timeoutMs} ms after SIGTERM, so it was killed`,
      });
      await cluster.inject({ type: "kill", nodes: action.nodes });
      await termination;
    });
  }

  async inject({ kind, targets, action, revertAction, inject, revert }: InjectionRequest): Promise<Injection> {
    const { output, cluster, signal } = this.#context;
    const id = createInjectionId();
    const nodes = getNodeNumbers({ nodes: targets });
    signal.throwIfAborted();
    if (this.#isClosed) throw new Error("the round has ended");
    const injection: Injection = {
      id,
      kind: kind ?? "armed",
      nodes,
      targets,
      action,
      revert,
      effect: {},
      wasStopped: nodes.some((node) => this.state.getNodeState(node) === "stopped"),
      scene: this.#createScene(targets),
    };
    output.writeEvent({ type: "inject", id, fault: this.#faultName, revert: revertAction });
    output.writeTranscript(`injecting ${this.#formatLabel(injection)}; to revert it: ${this.#formatCleanupCommand()}`);
    output.throwIfFailed();
    output.writeEvent({
      type: "action",
      id,
      action: action?.type ?? "custom",
      nodes: getNodeNumbers(action ?? { nodes: targets }),
    });
    this.state.addFault(injection);
    injection.scene.takeover = this.getTakeover(injection);

    this.#polls = injection.scene.duringStrike;
    this.#pendingCall = inject();
    await this.#pendingCall.finally(() => {
      this.#polls = undefined;
    });
    output.writeEvent({ type: "injected", id });
    output.writeTranscript(`injected ${this.#formatLabel(injection)}`);

    const isOnlyFault = injection.scene.takeover !== "optional" && this.state.listFaults().length === 1;
    const isAwaited = action?.type === "isolate" ? isOnlyFault : kind === "stop" && cluster.isSupervised;
    const { isObserved } = await this.waitForEffect(injection, isAwaited ? effectTimeoutMs : 0);
    // On a cluster that someone else runs, an undeclared supervisor may restart a node, which only `members` shows.
    const mayBeUndone = kind === "stop" && !cluster.isOwned && !cluster.isSupervised;
    // A filter counts no packet where another fault has already stopped them.
    const isShadowed = kind === "network" && isObserved === false && (!isOnlyFault || action?.type !== "isolate");
    injection.scene.isEffectVerified = isShadowed || (isObserved && !mayBeUndone);
    if (!kind) await this.revert(injection);
    return injection;
  }

  /** Whether another node can replace the targets, and whether it must: no other node may have a fault. */
  getTakeover({ nodes }: ActiveFault): Scene["takeover"] {
    const { state } = this;
    if (!state.hasQuorum()) return "impossible";
    const hasOtherTargets = state.listFaults().some((fault) => fault.nodes.some((node) => !nodes.includes(node)));
    return hasOtherTargets ? "optional" : "required";
  }

  /** Polls the driver until it has observed the effect or cannot tell, for at most `timeoutMs` or until `isOver`. */
  async waitForEffect(injection: Injection, timeoutMs: number, isOver = (): boolean => false): Promise<FaultEffect> {
    const { cluster, signal, output } = this.#context;
    const { id, action } = injection;
    if (!action) return {};
    const isSettled = async (): Promise<boolean> => {
      injection.effect = await cluster.readEffect(action);
      return injection.effect.isObserved !== false || signal.aborted || isOver();
    };
    await waitUntil(isSettled, timeoutMs, 20);
    output.writeEvent({ type: "effect", id, effect: injection.effect });
    return injection.effect;
  }

  /** Disarms a crash point. If it was reached, the injection stays in place as a stop of the nodes that crashed. */
  async disarmCrashPoint(injection: Injection): Promise<void> {
    const { cluster, nodeTable } = this.#context;
    await injection.revert(injection.targets);
    const { crashedNodes = [] } = await this.waitForEffect(injection, 0);
    injection.kind = "stop";
    injection.nodes = crashedNodes;
    injection.targets = nodeTable.getNodes(crashedNodes);
    injection.revert = async (nodes) => void (nodes.length > 0 && (await cluster.revert({ type: "kill", nodes })));
    injection.scene = { ...injection.scene, victims: injection.targets, isEffectVerified: true };
    this.state.addFault(injection);
  }

  /** Reverts the injection on `numbers`, or on all the nodes on which it is still in place. */
  async revert(injection: Injection, numbers?: number[]): Promise<void> {
    const { output, cluster } = this.#context;
    const { id, kind, action, effect } = injection;
    if (kind === "armed" && action?.type === "crash-point") await this.disarmCrashPoint(injection);
    // The counter of dropped packets is removed with its filter.
    if (effect.droppedPacketCount !== undefined) await this.waitForEffect(injection, 0).catch(() => {});
    const nodes =
      injection.kind === "stop" ? (numbers ?? injection.nodes) : getNodeNumbers({ nodes: injection.targets });
    injection.nodes = injection.nodes.filter((node) => !nodes.includes(node));
    injection.isFinished = injection.nodes.length === 0;
    this.#pendingCall = injection.revert(injection.targets.filter(({ number }) => nodes.includes(number)));
    await this.#pendingCall.catch((error) => {
      const remedy = cluster.isOwned ? "" : `; run ${this.#formatCleanupCommand()}`;
      throw new Failure(Status.failed, `${getErrorMessage(error)}; revert failed on node ${nodes.join(", ")}${remedy}`);
    });
    output.writeEvent({ type: "reverted", id, ...(!injection.isFinished && { nodes }) });
    output.writeTranscript(`reverted ${this.#formatLabel(injection)}`);
  }

  /** Leaves the injection as it is for good, and no longer counts it as a fault. */
  keep(injection: Injection): void {
    injection.nodes = [];
    injection.isFinished = true;
  }

  /** Reverts in the reverse order of injection. A revert that fails does not stop the others. */
  async revertAll(onRevert: (injection: Injection) => void): Promise<void> {
    this.#isClosed = true;
    await this.#pendingCall?.catch(() => {});
    const failures: string[] = [];
    for (const injection of this.state.faults.filter(({ isFinished }) => !isFinished).toReversed()) {
      onRevert(injection);
      await this.revert(injection).catch((error) => failures.push(getErrorMessage(error)));
    }
    if (failures.length) throw new Failure(Status.failed, failures.join("\n"));
  }

  #formatLabel({ action, targets }: Injection): string {
    return `${action?.type ?? this.#faultName} on node ${getNodeNumbers(action ?? { nodes: targets }).join(", ")}`;
  }

  #formatCleanupCommand(): string {
    return `xce_test cleanup ${quoteShellWord(this.#context.output.path)}`;
  }

  #createScene(victims: ClusterNode[]): Scene {
    const context = this.#context;
    return {
      victims,
      duringStrike: [],
      electTimeout: context.electTimeoutMs,
      isSupervised: context.cluster.isSupervised,
      silence: () => context.statistics.getSilenceMs(),
      members: async (primaryWithin) => {
        // The signal's reason has the status `unavailable`, which a fault would take for a missing answer and poll on.
        if (context.signal.aborted || this.#isClosed) throw new Error("the soak was interrupted");
        if (primaryWithin) await waitForPrimary(context, primaryWithin);
        return listNodes(context, !primaryWithin);
      },
    };
  }
}
