/** Faults in the form that users write in a zx script: victims, one action, its revert and a confirmation. */

import type { ClusterNode } from "../cluster/cluster.ts";
import { parseControlWord } from "../cluster/control.ts";
import { createUsageError } from "../platform/status.ts";
import { type Scene, verifyDown, verifyFailover, verifyIsolation, verifyPause } from "./effects.ts";

/** A word for the control command, such as `kill`, or a function that acts on the node itself. */
export type Action = string | ((node: ClusterNode) => unknown);

/** A user's own fault. */
export interface Fault {
  name: string;
  /** Chooses among a healthy cluster's nodes. `random` follows the seed, and returns a number from 0 up to 1. */
  victims(nodes: ClusterNode[], random: () => number): ClusterNode[];
  strike: Action;
  undo: Action;
  /**
   * Resolves when the fault has taken effect and is to be reverted. Any error is an ERROR, but for a `Failure` with
   * the status `unavailable` (INCONCLUSIVE), `liveness` (LIVENESS) or `inconsistent` (INCONSISTENT).
   */
  confirm(scene: Scene): Promise<void>;
}

const selectPrimary = (nodes: ClusterNode[]): ClusterNode[] => nodes.filter(({ role }) => role === "primary");

function selectFollower(nodes: ClusterNode[], random: () => number): ClusterNode[] {
  const followers = nodes.filter(({ role }) => role === "follower");
  return followers.splice(Math.floor(random() * followers.length), 1);
}

const selectAll = (nodes: ClusterNode[]): ClusterNode[] => nodes;
const verifyOutage = (scene: Scene): Promise<void> => verifyDown(scene, true);

const defineFault = <Select>(
  name: string,
  victims: Select,
  strike: string,
  undo: string,
  confirm: Fault["confirm"],
) => ({
  name,
  victims,
  strike,
  undo,
  confirm,
});

/** Six built-in faults in this form, whose parts a user's fault can reuse. */
export const faults = {
  "kill-primary": defineFault("kill-primary", selectPrimary, "kill", "start", verifyFailover),
  "kill-follower": defineFault("kill-follower", selectFollower, "kill", "start", (scene) => verifyDown(scene)),
  "cold-restart": defineFault("cold-restart", selectAll, "kill", "start", verifyOutage),
  "pause-primary": defineFault("pause-primary", selectPrimary, "pause", "resume", verifyPause),
  "isolate-primary": defineFault("isolate-primary", selectPrimary, "isolate", "heal", verifyIsolation),
  "power-cut": defineFault("power-cut", selectAll, "power-cut", "start", verifyOutage),
} satisfies Record<string, Fault>;

/** The types of the driver's actions that `fault` needs. It throws if the fault lacks one of its parts. */
export function listCustomActionTypes(fault: Fault): string[] {
  const missingPart = (["name", "victims", "strike", "undo", "confirm"] as const).find((part) => !fault[part]);
  if (missingPart) throw createUsageError(`a fault of your own needs "${missingPart}"`);
  return [fault.strike, fault.undo].flatMap((word) =>
    typeof word === "string" && word !== "start" ? parseControlWord(word, []).action.type : [],
  );
}
