/** Generates the steps of one round: a short random sequence of faults that may overlap. No I/O. */

import { findInvalidStep } from "../faults/state.ts";
import { type ActionName, type ActionStep, actionRules, isActionStep, type Step } from "../faults/step.ts";
import type { Chooser } from "./random.ts";
import { removeInvalidSteps } from "./scenario.ts";

export interface Repertoire {
  /** The steps of each selected fault. */
  faults: Step[][];
  maintenanceNames: string[];
}

/** Liveness is judged only after every fault is reverted, so each wait before that is bounded and cannot fail. */
const waitBoundsMs: Record<string, number> = { takeover: 15_000, effect: 3000, jobs: 2000 };

/** More jobs than a server keeps in memory for a lagging node. */
export const longLagJobCount = 6000;

/** Most real bugs need at most three faults, and a short sequence is also quick to run and to shrink. */
const moveCounts = [1, 1, 1, 2, 2, 2, 3, 3, 4, 6];

const boundWait = (step: Step): Step =>
  isActionStep(step) || !(step.wait in waitBoundsMs) ? step : { ms: waitBoundsMs[step.wait], ...step };

/** These are combined freely. Any other action is safe only with the steps that surround it in its fault. */
const isFreeAction = ({ action }: ActionStep): boolean =>
  ["stop", "pause", "network"].includes(`${actionRules[action].injects}`);

/** A crash point needs a site, which only the coverage can give, so here its fault runs without it. */
function removeSiteDiscovery(steps: Step[]): Step[] {
  const isDiscovery = (step: Step): boolean => isActionStep(step) && step.action === "crash-point" && !step.site;
  return steps.filter((step) => !isDiscovery(step));
}

function drawWait(chooser: Chooser): Step {
  return chooser.pick<Step>([
    { wait: "time", ms: chooser.pick([20, 200, 1000, 3000]) },
    { wait: "takeover" },
    { wait: "takeover" },
    { wait: "jobs", count: chooser.pick([10, 50, 200]) },
    chooser.drawChance(0.4) ? { wait: "jobs", count: longLagJobCount, ms: 10_000 } : { wait: "jobs" },
  ]);
}

/** The step that reverts `step`, if its action leaves something in place that another action reverts. */
function createRevert({ action, as }: ActionStep): Step[] {
  const { injects } = actionRules[action];
  const [name] = Object.entries(actionRules).find(([, { reverts }]) => reverts && reverts === injects) ?? [];
  return name ? [{ action: name as ActionName, target: as }] : [];
}

/** A few steps to follow `steps`: a whole fault, one action, a maintenance command or a revert. */
function drawMove(chooser: Chooser, { faults, maintenanceNames }: Repertoire, steps: Step[]): Step[] {
  const freeActions = faults.flat().filter(isActionStep).filter(isFreeAction);
  const earlierActions = steps.filter(isActionStep).filter((step) => isFreeAction(step) && step.as);
  const drawWaits = (probability: number): Step[] => (chooser.drawChance(probability) ? [drawWait(chooser)] : []);
  if (maintenanceNames.length > 0 && chooser.drawChance(0.15)) {
    const target = chooser.pick(["primary", "primary", "follower", "all"]);
    const maintenance: Step = { action: "maintenance", target, command: chooser.pick(maintenanceNames) };
    if (chooser.drawChance(0.4)) return [maintenance];
    if (chooser.drawChance(0.3)) return [{ wait: "idle" }, maintenance];
    // The second run has very little to do, so that a crash can be placed at any one of its few disk operations.
    const pause: Step = { wait: "time", ms: 1000 };
    return [{ wait: "idle" }, maintenance, pause, { wait: "idle", count: chooser.pick([1, 2]) }, maintenance, pause];
  }
  if (earlierActions.length > 0 && chooser.drawChance(0.25))
    return [...createRevert(chooser.pick(earlierActions)), ...drawWaits(0.5)];
  if (freeActions.length === 0 || chooser.drawChance(0.35)) return removeSiteDiscovery(chooser.pick(faults));

  const template = chooser.pick(freeActions);
  const roles =
    actionRules[template.action].injects === "stop" ? ["primary", "follower", "all"] : ["primary", "follower"];
  const target = chooser.pick([...roles, ...roles, ...earlierActions.map(({ as }) => as as string)]);
  const step = { ...template, target, as: `fault-${steps.length + 1}` };
  return [step, ...drawWaits(0.7), ...(chooser.drawChance(0.4) ? createRevert(step) : [])];
}

/** Appends moves to `initialSteps`. The result is valid on `nodeCount` nodes, and may be empty if nothing fits them. */
export function generateSteps(
  chooser: Chooser,
  repertoire: Repertoire,
  nodeCount: number,
  initialSteps: Step[] = [],
): Step[] {
  let steps = initialSteps;
  let remainingCount = steps.length > 0 ? 1 : chooser.pick(moveCounts);
  for (let attempt = 0; remainingCount > 0 && attempt < 30; attempt++) {
    const move = drawMove(chooser, repertoire, steps).map((step) =>
      isActionStep(step) ? { ...step, seed: chooser.drawSeed() } : boundWait(step),
    );
    const extendedSteps = removeInvalidSteps([...steps, ...move], nodeCount);
    // A move that lost one of its actions is another move, and may not be safe.
    const countActions = (list: Step[]): number => list.filter(isActionStep).length;
    if (!move.some(isActionStep) || countActions(extendedSteps) < countActions([...steps, ...move])) continue;
    steps = extendedSteps;
    remainingCount--;
  }
  // An explicit start gives a later round a place at which to arm a crash in the recovery.
  const startedSteps: Step[] = [...steps, { action: "start", target: "all", seed: chooser.drawSeed() }];
  return findInvalidStep(startedSteps, nodeCount) ? steps : startedSteps;
}
