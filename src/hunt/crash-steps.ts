/** Turns a round that reached a crash site into one that crashes a node there. No I/O. */

import { type ActionStep, actionRules, isActionStep, type Step } from "../faults/step.ts";
import { addsEntry } from "../soak/schedule.ts";
import { beginsRecovery } from "../soak/sites.ts";
import type { SiteTarget } from "./coverage.ts";
import type { Chooser } from "./random.ts";
import { appendReverts } from "./sequence.ts";

export type Crash = ActionStep["crash"];

const effectTimeoutMs = 3000;
/** After a start, this wait also ends when the cluster is healthy again. */
const recoveryTimeoutMs = 10_000;

/** How many attempts try a site once. A counted site gets more, because its count may be off by one commit. */
const getAttemptsPerPass = ({ visitCount = 1 }: SiteTarget): number => Math.min(visitCount, 3);

export const isUntried = (target: SiteTarget): boolean => target.attemptCount < getAttemptsPerPass(target);

/** Each pass makes a site much less attractive. A step that puts a new file in place is the likeliest to be unsafe. */
export function getTargetWeight(target: SiteTarget, attemptCount = target.attemptCount): number {
  const passCount = Math.floor(attemptCount / getAttemptsPerPass(target));
  return (addsEntry(target.site) ? 3 : 1) / (1 + passCount) ** 3;
}

/** How many visits pass before the crash. The last visits commit the work, so counted ones are tried from the end. */
function drawSkip(chooser: Chooser, { visitCount }: SiteTarget, attemptCount: number): number {
  if (!visitCount) return attemptCount > 1 && chooser.drawChance(0.6) ? chooser.pick([1, 2, 3, 5, 8, 20]) : 0;
  const skip = visitCount - 1 - attemptCount;
  return attemptCount < 4 && skip >= 0 ? skip : chooser.pick([0, chooser.drawSeed() % visitCount]);
}

/** The nodes of the revert at `index`. The others could reach the same site for another reason. */
function getRevertedTarget(steps: Step[], index: number): ActionStep["target"] {
  const { action, target = "all" } = steps[index] as ActionStep;
  const faults = steps
    .slice(0, index)
    .filter(isActionStep)
    .filter((step) => actionRules[step.action].injects === actionRules[action].reverts);
  return target === "all" && faults.length === 1 ? (faults[0]?.as ?? target) : target;
}

/** Arms the crash just before the step that led to the site. `attemptCount` rounds have aimed at it before this one. */
export function createCrashSteps(chooser: Chooser, target: SiteTarget, attemptCount: number, crashes: Crash[]): Step[] {
  const { site, trigger, round, visitCount, nodeCount } = target;
  const isRecovery = trigger === "recovery";
  // A recovery may reach a site only after an earlier crash, such as the repair of a log, so that crash stays.
  const steps = isRecovery
    ? appendReverts(chooser, round.steps, nodeCount)
    : round.steps.filter((step) => !isActionStep(step) || step.action !== "crash-point");
  const isTrigger = (step: Step): boolean =>
    isActionStep(step) && (isRecovery ? beginsRecovery(step) : trigger === `maintenance ${step.command}`);
  const indexes = steps.flatMap((step, index) => (isTrigger(step) ? index : []));
  const skip = drawSkip(chooser, target, attemptCount);
  const createCrashStep = (nodes: ActionStep["target"]): Step => ({
    action: "crash-point",
    target: nodes,
    site,
    // A kill and a power cut take turns, so that both are tried early.
    crash: crashes[attemptCount % crashes.length],
    seed: chooser.drawSeed(),
    ...(skip > 0 && { skip }),
  });
  const effectStep: Step = { wait: "effect", ms: isRecovery ? recoveryTimeoutMs : effectTimeoutMs };
  const lastIndex = indexes.at(-1);
  if (lastIndex === undefined) {
    const nodes = steps.length === 0 ? chooser.pick(["primary", "primary", "any"]) : "all";
    return [createCrashStep(nodes), ...steps, effectStep];
  }
  // The visits were counted on one node, in the last run of the command.
  const index = visitCount ? lastIndex : chooser.pick([...indexes, lastIndex]);
  const nodes = isRecovery ? getRevertedTarget(steps, index) : visitCount ? "primary" : "all";
  return [...steps.slice(0, index), createCrashStep(nodes), steps[index] as Step, effectStep];
}
