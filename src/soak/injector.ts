/** Injects a round's actions, records each before it happens, and reverts whatever is left in place. */

import type { ClusterNode, FaultAction, FaultEffect } from "../cluster/cluster.ts";
import { runOnNodes } from "../cluster/control-action.ts";
import { parseControlWord } from "../faults/custom.ts";
import type { Action, Fault, Injection, Scene } from "../faults/fault.ts";
import { getEpochMs } from "../platform/clock.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { Failure, getErrorMessage, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import type { ActionResult } from "../report/result.ts";
import { listNodes, type RunContext, waitForPrimary } from "./context.ts";

interface ActionSteps {
  nodes: ClusterNode[];
  /** Absent where a script's function does the work. */
  action?: FaultAction;
  revertAction?: FaultAction;
  inject(): Promise<void>;
  revert(): Promise<void>;
}

const supervisedKillTimeoutMs = 2000;
export const killActionTypes = ["kill", "terminate", "power-cut"];
let lastInjectionId = 0;

export class Injector {
  readonly actions: ActionResult[] = [];
  /** When the first action on the primary began, and when it was in place. */
  primaryFault?: { startedAt: number; action: ActionResult };
  readonly #context: RunContext;
  readonly #faultName: string;
  readonly #getTakeover: (victims: ClusterNode[]) => Scene["takeover"];
  readonly #pendingReverts: (() => Promise<void>)[] = [];
  readonly #effectReaders: (() => Promise<FaultEffect>)[] = [];
  /** Ends with the fault step, so that a user's `confirm` that is still running can start nothing more. */
  #isClosed = false;
  #injecting?: Promise<unknown>;
  #polls?: Scene["duringStrike"];

  constructor(context: RunContext, faultName: string, getTakeover: (victims: ClusterNode[]) => Scene["takeover"]) {
    this.#context = context;
    this.#faultName = faultName;
    this.#getTakeover = getTakeover;
  }

  /** A victim that is restarted before a slow injection returns may have its role back, as if nothing had happened. */
  readonly recordPoll = (nodes?: ClusterNode[]): void => void this.#polls?.push(nodes);

  /** Every node is dead by an action that is still in place. */
  isEveryNodeDown(nodeCount: number): boolean {
    const { isSupervised } = this.#context.cluster;
    const isOutage = ({ type, nodes, revertedAt }: ActionResult): boolean =>
      killActionTypes.includes(type) && nodes.length === nodeCount && !revertedAt;
    return !isSupervised && this.actions.some(isOutage);
  }

  readonly inject = (action: FaultAction): Promise<Injection> => {
    const { cluster } = this.#context;
    const steps = { inject: () => cluster.inject(action), revert: () => cluster.revert(action) };
    return this.#injectSteps({ nodes: action.nodes, action, revertAction: action, ...steps });
  };

  readonly injectCustom = ({ strike, undo }: Fault, nodes: ClusterNode[]): Promise<Injection> => {
    const parseAction = (step: Action): FaultAction | undefined =>
      typeof step === "string" ? parseControlWord(step, nodes).action : undefined;
    const action = parseAction(strike);
    // `start` reverts a power cut as it does a kill, and a driver may need to know which it was.
    const revertAction =
      undo === "start" && action && killActionTypes.includes(action.type) ? action : parseAction(undo);
    const inject = (): Promise<void> => this.#runStep(strike, nodes, action, false);
    return this.#injectSteps({
      nodes,
      action,
      revertAction,
      inject,
      revert: () => this.#runStep(undo, nodes, revertAction, true),
    });
  };

  /** A pause or a partition over ssh expires when the soak cannot renew it, and then explains no missing takeover. */
  async assertNotExpired(): Promise<void> {
    for (const readEffect of this.#effectReaders) {
      if ((await readEffect()).isObserved !== false) continue;
      throw new Failure(Status.unavailable, "the fault was no longer in effect when the wait for a takeover ended");
    }
  }

  /** Last first. One that fails does not stop the others. */
  async revertAll(): Promise<void> {
    this.#isClosed = true;
    await this.#injecting?.catch(() => {});
    const failures: string[] = [];
    for (const revert of this.#pendingReverts.toReversed())
      await revert().catch((error) => failures.push(getErrorMessage(error)));
    if (failures.length) throw new Failure(Status.failed, failures.join("\n"));
  }

  #runStep(step: Action, nodes: ClusterNode[], action: FaultAction | undefined, isRevert: boolean): Promise<void> {
    const { cluster, output } = this.#context;
    if (typeof step === "string") {
      const isRevertWord = action?.type === "command" ? isRevert : parseControlWord(step, nodes).isRevert;
      return cluster[isRevertWord ? "revert" : "inject"](action as FaultAction);
    }
    const createCall = (node: ClusterNode) => ({
      label: `(the script's function ${step.name}, on node ${node.number})`,
      run: () => step(node),
    });
    return runOnNodes(nodes, createCall, { ...this.#context, writeTranscript: output.writeTranscript }, isRevert);
  }

  async #injectSteps({ nodes, action, revertAction, inject, revert }: ActionSteps): Promise<Injection> {
    const { output, cluster, signal } = this.#context;
    const id = ++lastInjectionId;
    const numbers = nodes.map(({ number }) => number);
    const label = `${action?.type ?? this.#faultName} on node ${numbers.join(", ")}`;
    const cleanupCommand = `xce_test cleanup ${quoteShellWord(output.path)}`;
    signal.throwIfAborted();
    if (this.#isClosed) throw new Error("the round has ended");
    output.writeEvent({ type: "inject", id, fault: this.#faultName, revert: revertAction });
    output.writeTranscript(`injecting ${label}; to revert it: ${cleanupCommand}`);
    output.throwIfFailed();

    const result: ActionResult = {
      type: action?.type ?? "custom",
      nodes: numbers,
      injectedAt: getEpochMs(),
      effect: {},
    };
    this.actions.push(result);
    if (nodes.some(({ role }) => role === "primary"))
      this.primaryFault ??= { startedAt: result.injectedAt, action: result };
    let reverting: Promise<void> | undefined;
    const runRevert = async (): Promise<void> => {
      // A counter is gone after the revert.
      if (result.effect.droppedPacketCount !== undefined) await readEffect().catch(() => {});
      await revert().catch((error) => {
        const remedy = cluster.isOwned ? "" : `; run ${cleanupCommand}`;
        throw new Failure(
          Status.failed,
          `${getErrorMessage(error)}; revert failed on node ${numbers.join(", ")}${remedy}`,
        );
      });
      result.revertedAt = getEpochMs();
      output.writeEvent({ type: "reverted", id });
      output.writeTranscript(`reverted ${label}`);
    };
    const revertOnce = (): Promise<void> => (reverting ??= runRevert());
    this.#pendingReverts.push(revertOnce);

    const readEffect = async (): Promise<FaultEffect> => {
      if (action) result.effect = await cluster.readEffect(action);
      return result.effect;
    };
    if (action?.type === "pause" || action?.type === "isolate") this.#effectReaders.push(readEffect);
    const waitForEffect = async (timeoutMs: number): Promise<FaultEffect> => {
      const isSettled = async (): Promise<boolean> => signal.aborted || (await readEffect()).isObserved !== false;
      await waitUntil(isSettled, timeoutMs, 10);
      if (action?.type === "crash-point" && result.effect.isObserved)
        result.injectedAt = result.effect.reachedAt ?? getEpochMs();
      return result.effect;
    };

    const duringStrike: Scene["duringStrike"] = [];
    this.#polls = duringStrike;
    this.#injecting = inject();
    await this.#injecting.finally(() => {
      this.#polls = undefined;
    });
    // Only now is it surely in place, and a job lost to it should read as acknowledged before it.
    result.injectedAt = getEpochMs();
    output.writeTranscript(`injected ${label}`);

    const isKill = killActionTypes.includes(result.type);
    const isAwaited = result.type === "isolate" || (isKill && cluster.isSupervised);
    const { isObserved } = await waitForEffect(isAwaited ? supervisedKillTimeoutMs : 0);
    // On a cluster that someone else runs, an undeclared supervisor may restart a victim, which only `members` shows.
    const isEffectVerified = isObserved && (!isKill || cluster.isOwned || cluster.isSupervised);
    const skipRevert = (): void => {
      reverting = Promise.resolve();
    };
    return {
      scene: this.#createScene(nodes, duringStrike, isEffectVerified),
      waitForEffect,
      revert: revertOnce,
      skipRevert,
    };
  }

  #createScene(victims: ClusterNode[], duringStrike: Scene["duringStrike"], isEffectVerified?: boolean): Scene {
    const context = this.#context;
    return {
      victims,
      duringStrike,
      isEffectVerified,
      electTimeout: context.timeoutMs,
      isSupervised: context.cluster.isSupervised,
      takeover: this.#getTakeover(victims),
      silence: () => context.statistics.getSilenceMs(),
      members: async (primaryWithin) => {
        // Not the signal's reason, which a fault would take for one more missing answer, and so poll on.
        if (context.signal.aborted || this.#isClosed) throw new Error("the soak was interrupted");
        if (primaryWithin) await waitForPrimary(context, primaryWithin);
        return listNodes(context, !primaryWithin);
      },
    };
  }
}
