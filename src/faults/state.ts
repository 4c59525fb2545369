/** The state of a cluster's nodes during a round, from which follows which steps are valid. No I/O. */

import {
  type ActionStep,
  actionRules,
  type FaultKind,
  isActionStep,
  isWorkerStep,
  maxNodeCount,
  type NodeState,
  roleTargets,
  type Step,
} from "./step.ts";

export interface ActiveFault {
  kind: FaultKind;
  /** The nodes on which it is still in place. */
  nodes: number[];
}

/** The roles that the cluster last reported. */
export interface Roles {
  primaries: number[];
  followers: number[];
}

/** The planner and the interpreter share this class, so they agree on what each step may do. */
export class RoundState<Fault extends ActiveFault = ActiveFault> {
  readonly nodes: number[];
  /** In the order of their injection. */
  readonly faults: Fault[] = [];
  readonly labels = new Map<string, number[]>();
  /** The nodes whose process has ended although no step stopped it. */
  exitedNodes: number[] = [];
  readonly #needsMajority: boolean;

  constructor(nodes: number[], needsMajority: boolean) {
    this.nodes = nodes;
    this.#needsMajority = needsMajority;
  }

  /** The faults of these kinds, or of any kind, that are still in place on some node. */
  listFaults(...kinds: FaultKind[]): Fault[] {
    return this.faults.filter(({ kind, nodes }) => nodes.length > 0 && (kinds.length === 0 || kinds.includes(kind)));
  }

  #hasFault(node: number, ...kinds: FaultKind[]): boolean {
    return this.listFaults(...kinds).some(({ nodes }) => nodes.includes(node));
  }

  getNodeState(node: number): NodeState {
    if (this.#hasFault(node, "stop") || this.exitedNodes.includes(node)) return "stopped";
    return this.#hasFault(node, "pause") ? "paused" : "running";
  }

  /** The nodes that run, and have no network fault. */
  listAvailableNodes(): number[] {
    return this.nodes.filter((node) => this.getNodeState(node) === "running" && !this.#hasFault(node, "network"));
  }

  hasQuorum(): boolean {
    return this.listAvailableNodes().length > (this.#needsMajority ? this.nodes.length >> 1 : 0);
  }

  addFault(fault: Fault): void {
    // A paused process that is killed is no longer paused when it starts again.
    if (fault.kind === "stop") this.removeFaults("pause", fault.nodes);
    if (!this.faults.includes(fault)) this.faults.push(fault);
  }

  /** Some nodes of a stop can be started while the others stay down. Any other fault is reverted as a whole. */
  listReverts(kind: FaultKind, nodes: number[]): [Fault, number[]][] {
    return this.listFaults(kind).flatMap((fault): [Fault, number[]][] => {
      const commonNodes = fault.nodes.filter((node) => nodes.includes(node));
      return commonNodes.length > 0 ? [[fault, kind === "stop" ? commonNodes : fault.nodes]] : [];
    });
  }

  removeFaults(kind: FaultKind, nodes: number[]): void {
    for (const fault of this.listFaults(kind)) fault.nodes = fault.nodes.filter((node) => !nodes.includes(node));
  }

  /** The nodes of the step's target that can take its action. `random` returns a number from 0 up to 1. */
  selectNodes({ action, target = "all" }: ActionStep, { primaries, followers }: Roles, random: () => number): number[] {
    const { states, reverts } = actionRules[action];
    const validNodes = this.nodes.filter(
      (node) => states.includes(this.getNodeState(node)) && (!reverts || this.#hasFault(node, reverts)),
    );
    if (target === "all") return validNodes;
    if (target !== "primary" && target !== "follower" && target !== "any") {
      const namedNodes = typeof target === "string" ? (this.labels.get(target) ?? []) : target;
      return validNodes.filter((node) => namedNodes.includes(node));
    }
    // Only a live node has a role. While a cluster has no primary, any live node stands in for one.
    const liveNodes = validNodes.filter((node) => this.getNodeState(node) !== "stopped");
    const others = liveNodes.filter((node) => !primaries.includes(node));
    const preferences = {
      primary: [liveNodes.filter((node) => primaries.includes(node)), liveNodes],
      follower: [others.filter((node) => followers.includes(node)), others],
      any: [others, liveNodes],
    };
    const candidates = preferences[target].find(({ length }) => length > 0) ?? [];
    const availableNodes = this.listAvailableNodes().filter((node) => candidates.includes(node));
    const choices = availableNodes.length > 0 ? availableNodes : candidates;
    return choices.splice(Math.floor(random() * choices.length), 1);
  }
}

/** Applies the steps to a cluster whose primary is its first available node, and returns why one is invalid. */
export function findInvalidStep(
  steps: Step[],
  nodeCount: number,
  forEachNode = false,
): { index: number; reason: string } | undefined {
  const allNodes = Array.from({ length: nodeCount }, (_, index) => index + 1);
  const state = new RoundState<ActiveFault & { step: ActionStep }>(allNodes, true);
  let primaries = [1];
  if (forEachNode) state.labels.set("node", [nodeCount]);

  function electPrimary(): void {
    if (state.hasQuorum()) primaries = state.listAvailableNodes().slice(0, 1);
  }

  function applyAction(step: ActionStep): string | undefined {
    const { action, target = "all", as } = step;
    const { states, injects, reverts, minNodeCount = 1 } = actionRules[action];
    if (isWorkerStep(step)) return undefined;
    if (nodeCount < minNodeCount) return `${action} needs ${minNodeCount} nodes`;
    if (Array.isArray(target) && target.some((node) => node > nodeCount)) return "its target is not in the cluster";
    const nodes = state.selectNodes(step, { primaries, followers: [] }, () => 0);
    if (nodes.length === 0) {
      const condition = reverts ? `has a fault that ${action} reverts` : `is ${states.join(" or ")}`;
      if (typeof target === "string" && roleTargets.includes(target) && target !== "all")
        return `no live node is left that ${action} can take as its target "${target}"`;
      const isUnknownName = typeof target === "string" && target !== "all" && !state.labels.has(target);
      return isUnknownName ? `no earlier step has "as: ${target}"` : `no node of its target ${condition}`;
    }
    if (as) state.labels.set(as, nodes);
    // A correct system may lose data if a second node fails while the first lacks some of its own.
    if (state.listFaults("damage").length > 0 && action !== "start")
      return "a node's data is damaged, so only start and waits may come before the next wait for health";
    const isAlone = state.listFaults().every((fault) => fault.kind === "stop" && `${fault.nodes}` === `${nodes}`);
    if (injects === "damage" && (nodes.length > 1 || !isAlone))
      return `${action} takes one node, and needs a healthy cluster but for that node`;
    if (action === "bridge" && nodes.length > 1) return "bridge takes one node";
    if (injects) state.addFault({ kind: injects, nodes, step });
    if (reverts) for (const [, reverted] of state.listReverts(reverts, nodes)) state.removeFaults(reverts, reverted);
  }

  function applyWait(wait: string): string | undefined {
    if (wait === "health") {
      if (state.listFaults("stop", "pause", "network", "armed").length > 0)
        return "it needs a healthy cluster, and a fault is still in place";
      state.removeFaults("damage", state.nodes);
    } else if (wait === "takeover") {
      if (state.listFaults("stop", "pause", "network").length === 0) return "no node is stopped, paused or cut off";
      electPrimary();
    } else if (wait === "effect") {
      const fault = state.listFaults("network", "armed").at(-1);
      if (!fault) return "no network fault or disk fault is in place";
      if (fault.step.action !== "crash-point") return undefined;
      // Which nodes a crash without `crash` stops is not known yet, and its target is among them either way.
      fault.nodes = fault.step.crash === "power-cut" ? state.nodes : fault.nodes;
      fault.kind = "stop";
      state.addFault(fault);
    }
  }

  for (const [index, step] of steps.entries()) {
    const reason = isActionStep(step) ? applyAction(step) : applyWait(step.wait);
    if (reason) return { index, reason };
    if (primaries.every((node) => state.getNodeState(node) === "stopped")) electPrimary();
  }
  if (state.listFaults("damage").length === 0) return undefined;
  return { index: steps.length - 1, reason: "a node's data is still damaged; start it, and wait for health" };
}

/** Why the steps cannot run on `nodeCount` nodes, or on any number if that is not known yet. */
export function getInvalidReason(steps: Step[], nodeCount?: number, forEachNode?: boolean): string | undefined {
  if (nodeCount && !findInvalidStep(steps, nodeCount, forEachNode)) return undefined;
  for (let count = (nodeCount ?? 0) + 1; count <= maxNodeCount; count++) {
    if (!findInvalidStep(steps, count, forEachNode))
      return nodeCount ? `it needs ${count} nodes, and the cluster has ${nodeCount}` : undefined;
  }
  const { index = 0, reason } = findInvalidStep(steps, nodeCount ?? maxNodeCount, forEachNode) ?? {};
  return `step ${index + 1} is invalid: ${reason}`;
}
