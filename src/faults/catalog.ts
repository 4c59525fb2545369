/** The built-in faults by name and group, and their combination as `A+B`. */

import { createUsageError } from "../platform/status.ts";
import { parseChoice } from "../platform/values.ts";
import { type ActionName, findCrashStep, isActionStep, type Step } from "./step.ts";

/** Whatever the steps leave in place is reverted after the last one, in the reverse order of its injection. */
export interface FaultDefinition {
  description: string;
  steps: Step[];
  /** The steps run once for each node, followers first, with the target `node` naming it. */
  forEachNode?: boolean;
}

/** Longer than the election timeouts of the built-in clusters that use Raft. */
const holdPartition: Step[] = [{ wait: "effect" }, { wait: "time", ms: 3000 }];
const holdDiskError: Step[] = [{ wait: "effect" }, { wait: "time", ms: 1000 }];

const createDamageSteps = (action: ActionName, target: string): Step[] => [
  { action: "kill", target, as: "damaged" },
  { action, target: "damaged" },
  { action: "start", target: "damaged" },
  { wait: "health" },
];

const processFaults = {
  "kill-primary": {
    description: "SIGKILL to the primary, which is started again once another node serves",
    steps: [{ action: "kill", target: "primary" }, { wait: "takeover" }],
  },
  "kill-follower": {
    description: "SIGKILL to a follower, which is then started again",
    steps: [{ action: "kill", target: "follower" }],
  },
  "pause-primary": {
    description: "SIGSTOP to the primary, until another node serves",
    steps: [{ action: "pause", target: "primary" }, { wait: "takeover" }],
  },
  "cold-restart": {
    description: "SIGKILL to every node at once, and then all are started",
    steps: [{ action: "kill", target: "all" }],
  },
  "restart-primary": {
    description: "SIGTERM to the primary, which is started again as soon as it has exited",
    steps: [{ action: "terminate", target: "primary" }],
  },
  "rolling-restart": {
    description: "SIGTERM and a start for each node in turn, with the settings of --upgrade",
    forEachNode: true,
    steps: [{ action: "terminate", target: "node" }, { action: "start" }, { wait: "health" }, { wait: "jobs" }],
  },
  "crash-restart-primary": {
    description: "SIGKILL to the primary, which is started again at once, as a supervisor does",
    steps: [
      { action: "kill", target: "primary", as: "crashed" },
      { action: "start", target: "crashed" },
    ],
  },
} satisfies Record<string, FaultDefinition>;

const networkFaults = {
  "isolate-primary": {
    description: "The primary is cut off from its peers, not the client, until another node serves",
    steps: [{ action: "isolate", target: "primary" }, { wait: "takeover" }],
  },
  "isolate-follower": {
    description: "A follower is cut off from its peers for 3 s",
    steps: [{ action: "isolate", target: "follower" }, ...holdPartition],
  },
  "one-way-partition": {
    description: "The primary can send but receives nothing, until it is replaced or 15 s pass",
    steps: [{ action: "block-inbound", target: "primary" }, { wait: "effect" }, { wait: "takeover", ms: 15_000 }],
  },
  "bridge-partition": {
    description: "For 3 s the nodes form two sides, which share one follower",
    steps: [{ action: "bridge", target: "follower" }, ...holdPartition],
  },
  "packet-loss": {
    description: "For 3 s, 20% of the packets between the primary and its peers are dropped",
    steps: [{ action: "packet-loss", target: "primary", percent: 20 }, ...holdPartition],
  },
  "lagging-failover": {
    description: "Replication stalls for half a second, and then the primary is killed",
    steps: [
      { action: "isolate", target: "primary", as: "isolated" },
      { wait: "time", ms: 500 },
      { wait: "effect" },
      { action: "kill", target: "isolated" },
      // The isolation outlasts the failover, or the dead primary's kernel would still deliver what it had buffered.
      { wait: "takeover" },
      { action: "heal", target: "isolated" },
    ],
  },
} satisfies Record<string, FaultDefinition>;

const diskFaults = {
  "crash-point": {
    description: "The primary crashes at each disk operation that it reaches under load, by SIGKILL and by a power cut",
    steps: [{ action: "crash-point", target: "primary" }, { wait: "effect" }],
  },
  "power-cut": {
    description: "Every node is killed, and loses what it had not synced",
    steps: [{ action: "power-cut", target: "all" }],
  },
  "power-cut-primary": {
    description: "The primary is killed, and loses what it had not synced",
    steps: [{ action: "power-cut", target: "primary" }, { wait: "takeover" }],
  },
  "torn-write": {
    description: "A power cut that keeps a prefix of each file's unsynced writes",
    steps: [{ action: "power-cut", target: "all", writes: "torn" }],
  },
  "fsync-error": {
    description: "A sync on the primary fails with EIO, and a power cut follows",
    steps: [{ action: "fsync-error", target: "primary" }, ...holdDiskError, { action: "power-cut", target: "all" }],
  },
  "disk-full": {
    description: "Writes on the primary fail with ENOSPC for a second, and every node is then killed and started",
    steps: [
      { action: "disk-full", target: "primary" },
      ...holdDiskError,
      { action: "disarm" },
      { wait: "time", ms: 1000 },
      // A job that was acknowledged although its write failed stays in memory until a restart.
      { action: "kill", target: "all" },
    ],
  },
  "lagging-power-cut": {
    description: "A follower is isolated for 3 s, the primary loses power, and these two then form the quorum",
    steps: [
      { action: "isolate", target: "follower", as: "lagging" },
      ...holdPartition,
      { action: "power-cut", target: "primary", as: "restarted" },
      // A follower that has every job would otherwise often win the election, and hide what the primary lost.
      { action: "isolate", target: "follower" },
      { action: "heal", target: "lagging" },
      { action: "start", target: "restarted" },
      { wait: "jobs", ms: 15_000 },
    ],
  },
  "recovery-crash": {
    description: "A node is down while jobs arrive, and crashes at a disk operation while it recovers or catches up",
    steps: [
      { action: "kill", target: "any", as: "recovering" },
      // Far enough behind, a node is sent a snapshot in place of the log.
      { wait: "jobs", count: 6000, ms: 60_000 },
      { action: "crash-point", target: "recovering", crash: "kill" },
      { action: "start", target: "recovering" },
      { wait: "effect" },
    ],
  },
} satisfies Record<string, FaultDefinition>;

const corruptionFaults = {
  "flip-bit": {
    description: "One bit is flipped in a stopped follower's data file",
    steps: createDamageSteps("flip-bit", "follower"),
  },
  "truncate-file": {
    description: "A stopped follower's data file is truncated",
    steps: createDamageSteps("truncate-file", "follower"),
  },
  "directory-loss": {
    description: "A power cut of every node that also loses each entry of a directory that was not synced",
    steps: [{ action: "power-cut", target: "all", directories: "strict" }],
  },
  "wipe-primary": {
    description: "The primary is killed, and is started again at once without its data",
    steps: createDamageSteps("wipe", "primary"),
  },
  "wipe-follower": {
    description: "A follower is killed, and is started again at once without its data",
    steps: createDamageSteps("wipe", "follower"),
  },
} satisfies Record<string, FaultDefinition>;

const workerFaults = {
  "kill-worker": {
    description: "On a job queue: SIGKILL to a worker that has jobs in progress, and a new one is started",
    steps: [{ action: "kill-worker" }],
  },
  "pause-worker": {
    description: "On a job queue: SIGSTOP to a worker, until another one receives one of its jobs",
    steps: [{ action: "pause-worker" }],
  },
} satisfies Record<string, FaultDefinition>;

export const faultGroups = {
  process: processFaults,
  network: networkFaults,
  disk: diskFaults,
  corruption: corruptionFaults,
  worker: workerFaults,
};

const allFaults = { ...processFaults, ...networkFaults, ...diskFaults, ...corruptionFaults, ...workerFaults };
export const builtInFaults: Record<string, FaultDefinition> = allFaults;

/** A fault, two at once, or a group. */
export type FaultName =
  keyof typeof allFaults | `${keyof typeof allFaults}+${string}` | keyof typeof faultGroups | "all";

const groups = new Map(Object.entries({ ...faultGroups, all: allFaults }));

/** In `A+B` the cluster may have no quorum, so a takeover that does not come within this time is no finding. */
const combinedTakeoverMs = 10_000;

/** The names of the faults of a group, or `undefined` if `text` is not a group. */
export function findFaultGroup(text: string): string[] | undefined {
  const group = groups.get(text.trim().toLowerCase());
  return group && Object.keys(group);
}

/** Finds a fault or an `A+B` among the built-in faults and `ownFaults`, which are those of a cluster file. */
export function findFault(
  text: string,
  ownFaults: Record<string, FaultDefinition> = {},
): FaultDefinition & { name: string } {
  const faults = { ...builtInFaults, ...ownFaults };
  const parts = text.split("+").map((word) => {
    const name = parseChoice("fault", word.trim(), [...Object.keys(faults), ...groups.keys()]);
    const fault = faults[name];
    if (!fault) throw createUsageError(`${name} is a group, and a single fault is expected here`);
    return { ...fault, name };
  });
  if (parts.length === 1 && parts[0]) return parts[0];

  const needsHealth = ({ steps }: FaultDefinition): boolean =>
    Boolean(findCrashStep(steps)) || steps.some((step) => !isActionStep(step) && step.wait === "health");
  const standalone = parts.find(needsHealth);
  if (standalone)
    throw createUsageError(`${standalone.name} needs a healthy cluster, so "+" cannot join it to another fault`);
  const steps = parts
    .flatMap((part) => part.steps)
    .map((step) => (!isActionStep(step) && step.wait === "takeover" ? { ms: combinedTakeoverMs, ...step } : step));
  const description = parts.map((part) => part.description).join("; meanwhile: ");
  return { name: parts.map(({ name }) => name).join("+"), description, steps };
}
