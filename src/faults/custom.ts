/** Faults in the form that users write: victims, one action, its revert and a confirmation. */

import type { ActionType, ClusterNode, FaultAction } from "../cluster/cluster.ts";
import { controlWords } from "../cluster/control.ts";
import { createUsageError } from "../platform/status.ts";
import { verifyDown, verifyFailover, verifyIsolation, verifyPause } from "./effects.ts";
import { type Fault, type FaultDefinition, FaultSkipped, selectFollower, selectPrimary } from "./fault.ts";

const killSteps = { strike: "kill", undo: "start" };

const coldRestart: Fault = {
  name: "cold-restart",
  victims: (nodes) => nodes,
  ...killSteps,
  confirm: (scene) => verifyDown(scene, true),
};

/** The built-in faults that have this form, from which users' faults borrow. */
export const faults = {
  "kill-primary": { name: "kill-primary", victims: selectPrimary, ...killSteps, confirm: verifyFailover },
  "kill-follower": {
    name: "kill-follower",
    victims: selectFollower,
    ...killSteps,
    confirm: (scene) => verifyDown(scene, scene.takeover === "optional"),
  },
  "cold-restart": coldRestart,
  "pause-primary": {
    name: "pause-primary",
    victims: selectPrimary,
    strike: "pause",
    undo: "resume",
    confirm: verifyPause,
  },
  "isolate-primary": {
    name: "isolate-primary",
    victims: selectPrimary,
    strike: "isolate",
    undo: "heal",
    confirm: verifyIsolation,
  },
  "power-cut": { ...coldRestart, name: "power-cut", strike: "power-cut" },
} satisfies Record<string, Fault>;

/** The action that a control word injects or reverts. */
export function parseControlWord(word: string, nodes: ClusterNode[]): { action: FaultAction; isRevert: boolean } {
  const [type, words] =
    Object.entries(controlWords).find(([, pair]) => (pair as readonly string[]).includes(word)) ?? [];
  return {
    action: (type ? { type, nodes } : { type: "command", word, nodes }) as FaultAction,
    isRevert: word === words?.[1],
  };
}

export function adaptFault(fault: Fault, description = ""): FaultDefinition {
  const missing = (["name", "victims", "strike", "undo", "confirm"] as const).find((part) => !fault[part]);
  if (missing) throw createUsageError(`a fault of your own needs "${missing}"`);
  const actionTypes = [fault.strike, fault.undo].flatMap((word): ActionType[] =>
    typeof word === "string" && word !== "start" ? [parseControlWord(word, []).action.type] : [],
  );
  return {
    name: fault.name,
    description,
    actionTypes,
    async run(context) {
      const victims = fault.victims(context.nodes, context.random);
      if (victims.length === 0) throw new FaultSkipped(`no node is a victim for ${fault.name}`);
      await fault.confirm((await context.injectCustom(fault, victims)).scene);
    },
  };
}
