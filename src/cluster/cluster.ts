/** The interface between a soak and whatever runs the nodes. A driver implements it; faults are sequences of its actions. */

import type { ClusterUrl } from "../client/url.ts";
import type { DiskActionParameters, DiskEffect, SiteCount } from "../disk/actions.ts";
import type { FaultDefinition } from "../faults/catalog.ts";

/** A member of the cluster under test. */
export interface ClusterNode {
  /** From 1, and fixed for the run. */
  number: number;
  host: string;
  port: number;
  role: "primary" | "follower" | "starting" | "down";
}

/** Plain JSON, so that `xce_test cleanup` can revert an action that a killed soak recorded. */
export type FaultAction = { nodes: ClusterNode[] } & (
  | /** SIGKILL to the member process and its descendants. Reverted by starting whatever is not running on the node. */
  { type: "kill" }
  /** SIGTERM, and a wait for the exit. Reverted as `kill` is. The sandbox applies `settings` to the node from then on. */
  | { type: "terminate"; settings?: Record<string, string> }
  | { type: "pause" }
  /** Drops all of the nodes' traffic but the client's. */
  | { type: "isolate" }
  /** Drops the packets from each link's first node to its second. A node that no peer reaches loses the services too. */
  | { type: "partition"; blockedLinks: [from: number, to: number][] }
  /** Drops this share of the packets between the nodes and their peers. */
  | { type: "packet-loss"; percent: number }
  | DiskActionParameters
  /** Runs the cluster file's maintenance command `name` to its end. It is observed if it succeeded. Reverting does nothing. */
  | { type: "maintenance"; name: string }
  /** Gives stopped nodes the data that `setup` left. Reverting, also on stopped nodes, restores their data and starts nothing. */
  | { type: "wipe" }
  /** A word of a user's own fault, for the user's control command. `inject` and `revert` both run it. */
  | { type: "command"; word: string }
);

export type ActionType = FaultAction["type"];

export type NetworkAction = Extract<FaultAction, { type: "isolate" | "partition" | "packet-loss" }>;
export type DiskAction = Extract<FaultAction, DiskActionParameters>;

export const getNodeNumbers = ({ nodes }: { nodes: { number: number }[] }): number[] =>
  nodes.map(({ number }) => number);

/** What a driver has itself observed of an injected action. */
export interface FaultEffect extends DiskEffect {
  /** A process died or stopped, a packet was dropped, a call failed, a site was reached. Absent if the driver cannot tell. */
  isObserved?: boolean;
  droppedPacketCount?: number;
  /** With `untestedReason`: no disk fault can test this server, so a run without a finding is INCONCLUSIVE. */
  isInconclusive?: boolean;
}

/** A process that ended with no action to cause it, and has not been started again. */
export interface NodeExit {
  /** Absent for a service. */
  node?: number;
  /** Its exit status and the end of its log. */
  detail: string;
}

export interface NodeLog {
  node: number;
  /** The process, where a node has several. */
  name?: string;
  /** At most 32 KiB. It is neither masked nor escaped yet. */
  text: string;
}

export interface ClusterConnection {
  url: ClusterUrl;
  /** The command prefix, environment and working directory with which a client process reaches the cluster. */
  commandPrefix?: string[];
  environment?: Record<string, string>;
  workingDirectory?: string;
  /** The cluster file's settings and variables, such as HOSTS. `environment` includes them only for an adapter. */
  variables?: Record<string, string>;
  /** Each node's host in the order of the node numbers, where the driver and not `members` numbers them. */
  hosts?: string[];
  serverVersion?: string;
}

export interface ClusterContext {
  /** The time limit of each action, and of each start of a node. */
  timeoutMs: number;
  /** The action types that the plan uses, so that a driver sets up no more than those need. */
  actionTypes: ActionType[];
  /** Aborts `start` and `inject`. Nothing aborts `revert` or `stop`. */
  signal: AbortSignal;
  /** Appends to the run's transcript, which only its owner can read. */
  writeTranscript(heading: string, output?: string): void;
}

/** Where `stop` saves the end of each log, and the nodes' data if that is evidence. */
export interface SaveOptions {
  directory: string;
  isEvidence: boolean;
}

/** Constructing one has no side effect. After `stop`, `start` gives a fresh cluster where xce_test started it. */
export interface Cluster {
  readonly driver: "reference" | "sandbox" | "ssh" | "control";
  /** For display, such as "etcd" or the path of a cluster file. */
  readonly name: string;
  /** The system that the scheme of the cluster's URL names. */
  readonly system: ClusterUrl["system"];
  /** xce_test starts this cluster, so nobody else's data is at stake. */
  readonly isOwned: boolean;
  /** Something else restarts a killed node. */
  readonly isSupervised: boolean;
  /** Where it is known before `start`. */
  readonly nodeCount?: number;
  readonly settings: Record<string, string>;
  /** The faults that the cluster file defines. */
  readonly faults?: Record<string, FaultDefinition>;
  /** The names of the cluster file's `maintenance` commands. */
  readonly maintenanceNames?: string[];
  /** The cluster file's `variants`: named values of settings that make a server's rare work frequent. */
  readonly variants?: Record<string, Record<string, string>>;
  /** The cluster file's `startTimeout`. It extends the wait for the first health, and never shortens it. */
  readonly startTimeoutMs?: number;

  /** Why this driver cannot inject such an action here, with the remedy; `undefined` when it can. */
  getUnsupportedReason(type: ActionType): string | undefined;
  /** Starts the nodes, or connects to them. It does not wait for health. */
  start(context: ClusterContext): Promise<ClusterConnection>;
  /** Completes "waiting for …" from `start` until the first round, where the driver knows more than the roles show. */
  describeStartup?(): Promise<string | undefined>;
  /** Resolves once the action is in place, or armed. */
  inject(action: FaultAction): Promise<void>;
  /** Idempotent, and valid after an `inject` that failed, was interrupted or ran in another process. */
  revert(action: FaultAction): Promise<void>;
  /** For an action that is in place. It returns at once. */
  readEffect(action: FaultAction): Promise<FaultEffect>;
  /** Throws when the driver or its file system has itself failed. */
  listExits?(): Promise<NodeExit[]>;
  /** Called once the cluster is first healthy, with every member. A failure ends the run before any fault. */
  prepareNodes?(nodes: ClusterNode[]): Promise<void>;
  /** Called before each round's load, for what a fault must wait for and `members` does not show. */
  waitUntilReady?(): Promise<void>;
  /** Called once the cluster is first healthy: makes all that was written so far durable. */
  syncDisks?(): Promise<void>;
  /** The sites that the node has reached since the previous call, in the order in which it first reached them. */
  takeCrashSites?(node: number): Promise<SiteCount[]>;
  /** Makes `readLogs` start shortly before now. */
  markLogs?(): Promise<void>;
  readLogs?(nodes: ClusterNode[]): Promise<NodeLog[]>;
  /** Idempotent, and valid after a failed `start`. If saving fails, it rejects after it has stopped the cluster. */
  stop(save?: SaveOptions): Promise<void>;
}
