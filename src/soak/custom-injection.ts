/** Turns the `strike` and the `undo` of a zx script's fault into an injection. */

import type { ClusterNode, FaultAction } from "../cluster/cluster.ts";
import { parseControlWord } from "../cluster/control.ts";
import { runOnNodes } from "../cluster/control-action.ts";
import { actionRules } from "../faults/step.ts";
import type { RunContext } from "./context.ts";
import type { Action, Fault } from "./custom-fault.ts";
import type { InjectionRequest } from "./injector.ts";

export function createCustomRequest(
  context: RunContext,
  { strike, undo }: Fault,
  targets: ClusterNode[],
): InjectionRequest {
  const { cluster, output, electTimeoutMs: timeoutMs, signal } = context;
  const parseAction = (word: Action): FaultAction | undefined =>
    typeof word === "string" ? parseControlWord(word, targets).action : undefined;
  const runWord = (word: Action, action: FaultAction | undefined, isUndo: boolean): Promise<void> => {
    if (typeof word === "string") {
      const isRevert = action?.type === "command" ? isUndo : parseControlWord(word, targets).isRevert;
      return cluster[isRevert ? "revert" : "inject"](action as FaultAction);
    }
    const createCall = (node: ClusterNode) => ({
      label: `(the script's function ${word.name}, on node ${node.number})`,
      run: () => word(node),
    });
    return runOnNodes(targets, createCall, { timeoutMs, signal, writeTranscript: output.writeTranscript }, isUndo);
  };
  const action = parseAction(strike);
  // Nothing is known of any other action, so its nodes count as running but unavailable, as under a network fault.
  const kind = Object.values(actionRules).find(({ type }) => type && type === action?.type)?.injects ?? "network";
  // `start` reverts a power cut as it does a kill, and a driver may need to know which it was.
  const revertAction = undo === "start" && kind === "stop" ? action : parseAction(undo);
  const inject = (): Promise<void> => runWord(strike, action, false);
  return { kind, targets, action, revertAction, inject, revert: () => runWord(undo, revertAction, true) };
}
