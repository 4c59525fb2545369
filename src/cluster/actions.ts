/** The action table: how each action is injected, reverted and observed, in terms of the operations that a driver has. */

import { createHash } from "node:crypto";
import type { ProcessInfo } from "../platform/processes.ts";
import {
  type ActionType,
  type ClusterNode,
  type DiskAction,
  type FaultAction,
  type FaultEffect,
  getNodeNumbers,
  type NetworkAction,
} from "./cluster.ts";

/** `stopped` is true when the server and all of its descendants are paused. */
export type ServerState = Pick<ProcessInfo, "pid" | "started" | "stopped">;

/** What a driver can do to the nodes' servers. Each method but `startNodes` also applies to a server's descendants. */
export interface ProcessOperations {
  /** Returns `undefined` when the node's server is not running. */
  findServer(node: ClusterNode): ServerState | undefined | Promise<ServerState | undefined>;
  /** Resolves once the servers have exited, even if they were paused. `settings` apply to their later starts. */
  stopNodes(nodes: ClusterNode[], signal: "SIGKILL" | "SIGTERM", settings?: Record<string, string>): Promise<unknown>;
  /** Starts whatever is not running on the nodes. */
  startNodes(nodes: ClusterNode[]): Promise<unknown>;
  pauseNodes(nodes: ClusterNode[], actionId: string): Promise<unknown>;
  resumeNodes(nodes: ClusterNode[], actionId: string): unknown;
}

export interface NetworkOperations {
  addFilter(action: NetworkAction): Promise<unknown>;
  /** Succeeds when the action has no filter. */
  removeFilter(action: NetworkAction): Promise<unknown>;
  readFilterEffect(action: NetworkAction): Promise<FaultEffect>;
}

export interface DiskOperations {
  inject(action: DiskAction): Promise<unknown>;
  revert(action: DiskAction): Promise<unknown>;
  readEffect(action: DiskAction): Promise<FaultEffect>;
}

/** What only the sandbox can do, since it has the nodes' environments and data directories. */
export interface SandboxOperations {
  /** Resolves once the command has ended, with whether it succeeded. */
  runMaintenance(node: number, name: string): Promise<boolean>;
  wipeData(node: number): Promise<unknown>;
  /** Does nothing unless the node's data was wiped. */
  restoreData(node: number): Promise<unknown>;
}

interface Operations {
  processes: ProcessOperations;
  network: NetworkOperations;
  disks: DiskOperations;
  sandbox: SandboxOperations;
}

interface ActionContext extends Operations {
  actionId: string;
  /** The server of each of the action's nodes just before its injection. Empty unless the action is in place. */
  targets: (ServerState | undefined)[];
  /** What the entry's `inject` resolved with. Absent unless the action is in place. */
  injectResult?: unknown;
}

interface ActionEntry<Action extends FaultAction> {
  /** The operations without which a driver cannot inject the action. */
  requires: keyof Operations;
  inject(action: Action, context: ActionContext): Promise<unknown>;
  revert(action: Action, context: ActionContext): unknown;
  readEffect(action: Action, context: ActionContext): Promise<FaultEffect>;
}

/** Identifies an action by its type, node numbers and parameters, so that several actions can be in place at once. */
export function getActionId(action: FaultAction): string {
  // `cleanup` finds an earlier run's packet filter by this id, so the order of the keys must never change.
  const { type, nodes: _, ...parameters } = action;
  const identity = JSON.stringify({ type, nodes: getNodeNumbers(action), ...parameters });
  return `xce_test_${createHash("sha256").update(identity).digest("hex").slice(0, 12)}`;
}

const findServers = ({ nodes }: FaultAction, processes: ProcessOperations): Promise<(ServerState | undefined)[]> =>
  Promise.all(nodes.map((node) => processes.findServer(node)));

/** The state of each target now: `undefined` if it has exited, even if a supervisor has started another server. */
async function findTargets(action: FaultAction, context: ActionContext): Promise<(ServerState | undefined)[]> {
  return (await findServers(action, context.processes)).map((server, index) => {
    const target = context.targets[index];
    return server?.pid === target?.pid && server?.started === target?.started ? server : undefined;
  });
}

const stopEntry: ActionEntry<Extract<FaultAction, { type: "kill" | "terminate" }>> = {
  requires: "processes",
  inject: (action, { processes }) =>
    action.type === "kill"
      ? processes.stopNodes(action.nodes, "SIGKILL")
      : processes.stopNodes(action.nodes, "SIGTERM", action.settings),
  revert: ({ nodes }, { processes }) => processes.startNodes(nodes),
  async readEffect(action, context) {
    const wereRunning = action.nodes.every((_, index) => context.targets[index]);
    return { isObserved: wereRunning && !(await findTargets(action, context)).some(Boolean) };
  },
};

const pauseEntry: ActionEntry<FaultAction> = {
  requires: "processes",
  inject: ({ nodes }, { processes, actionId }) => processes.pauseNodes(nodes, actionId),
  revert: ({ nodes }, { processes, actionId }) => processes.resumeNodes(nodes, actionId),
  readEffect: async (action, context) => ({
    isObserved: (await findTargets(action, context)).every((server) => server?.stopped),
  }),
};

const networkEntry: ActionEntry<NetworkAction> = {
  requires: "network",
  inject: (action, { network }) => network.addFilter(action),
  revert: (action, { network }) => network.removeFilter(action),
  readEffect: (action, { network }) => network.readFilterEffect(action),
};

const diskEntry: ActionEntry<DiskAction> = {
  requires: "disks",
  inject: (action, { disks }) => disks.inject(action),
  revert: (action, { disks }) => disks.revert(action),
  readEffect: (action, { disks }) => disks.readEffect(action),
};

const maintenanceEntry: ActionEntry<Extract<FaultAction, { type: "maintenance" }>> = {
  requires: "sandbox",
  inject: async (action, { sandbox }) =>
    (await Promise.all(getNodeNumbers(action).map((node) => sandbox.runMaintenance(node, action.name)))).every(Boolean),
  revert() {},
  readEffect: async (_, { injectResult }) => ({ isObserved: injectResult === true }),
};

const wipeEntry: ActionEntry<FaultAction> = {
  requires: "sandbox",
  inject: (action, { sandbox }) => Promise.all(getNodeNumbers(action).map(sandbox.wipeData)),
  revert: (action, { sandbox }) => Promise.all(getNodeNumbers(action).map(sandbox.restoreData)),
  readEffect: async (_, { injectResult }) => ({ isObserved: injectResult !== undefined }),
};

/** `command` has no entry, because only the user's control command can run it. */
const actionTable: Record<Exclude<ActionType, "command">, ActionEntry<FaultAction>> = {
  kill: stopEntry,
  terminate: stopEntry,
  pause: pauseEntry,
  isolate: networkEntry,
  partition: networkEntry,
  "packet-loss": networkEntry,
  "power-cut": diskEntry,
  "fsync-error": diskEntry,
  "disk-full": diskEntry,
  "corrupt-file": diskEntry,
  "crash-point": diskEntry,
  maintenance: maintenanceEntry,
  wipe: wipeEntry,
};

export const getRequiredOperations = (type: ActionType): keyof Operations | undefined =>
  type === "command" ? undefined : actionTable[type].requires;

/** Runs the table's entries on one driver's operations. The methods mean what those of `Cluster` do. */
export class ActionRunner {
  readonly #operations: Partial<Operations>;
  readonly #statesByActionId = new Map<string, Pick<ActionContext, "targets" | "injectResult">>();

  constructor(operations: Partial<Operations>) {
    this.#operations = operations;
  }

  async inject(action: FaultAction): Promise<void> {
    const { entry, context } = this.#resolveEntry(action);
    const targets = entry.requires === "processes" ? await findServers(action, context.processes) : [];
    const state = { targets, injectResult: undefined as unknown };
    this.#statesByActionId.set(context.actionId, state);
    state.injectResult = await entry.inject(action, context);
  }

  async revert(action: FaultAction): Promise<void> {
    const { entry, context } = this.#resolveEntry(action);
    this.#statesByActionId.delete(context.actionId);
    await entry.revert(action, context);
  }

  async readEffect(action: FaultAction): Promise<FaultEffect> {
    const { entry, context } = this.#resolveEntry(action);
    return entry.readEffect(action, context);
  }

  #resolveEntry(action: FaultAction): { entry: ActionEntry<FaultAction>; context: ActionContext } {
    const entry = action.type === "command" ? undefined : actionTable[action.type];
    if (!entry || !this.#operations[entry.requires]) throw new Error(`this cluster cannot inject ${action.type}`);
    const actionId = getActionId(action);
    const state = this.#statesByActionId.get(actionId) ?? { targets: [] };
    return { entry, context: { ...(this.#operations as Operations), actionId, ...state } };
  }
}
