/** Generates the steps of one round: a short random sequence of faults that may overlap. No I/O. */

import {
  type ActionName,
  type ActionStep,
  actionRules,
  isActionStep,
  maxStepCount,
  type Step,
  type WaitStep,
} from "../faults/step.ts";
import type { PlannedRound } from "../soak/plan.ts";
import { hasLongLag, type Load, longLagJobCount } from "./load.ts";
import type { Chooser } from "./random.ts";
import { nameRound, removeInvalidSteps } from "./scenario.ts";

export interface Repertoire {
  /** The steps of each selected fault. */
  faults: Step[][];
  maintenanceNames: string[];
}

/** Liveness is judged only after every fault is reverted, so each wait before that is bounded and cannot fail. */
const waitBoundsMs: Record<string, number> = { takeover: 15_000, effect: 3000, jobs: 2000 };

/** A lag that ends early reaches nothing that a short one does not, so it gets enough time on a busy machine too. */
const longLagTimeoutMs = 45_000;

/** Most real bugs need at most three faults, and a short sequence is also quick to run and to shrink. */
const moveCounts = [1, 1, 1, 2, 2, 2, 3, 3, 4, 6];

function boundWait(step: WaitStep): Step {
  if (hasLongLag([step])) return { ...step, ms: longLagTimeoutMs };
  return step.wait in waitBoundsMs ? { ms: waitBoundsMs[step.wait], ...step } : step;
}

/** These are combined freely. Any other action is safe only with the steps that surround it in its fault. */
const isFreeAction = ({ action }: ActionStep): boolean =>
  ["stop", "pause", "network"].includes(`${actionRules[action].injects}`);

const isSiteDiscovery = (step: Step): boolean => isActionStep(step) && step.action === "crash-point" && !step.site;

/**
 * Runs `command` twice with the load stopped. The second run has only `jobCount` new jobs to process, so its disk
 * operations are few and the same each time, and a crash can be placed at any one of them.
 */
export function createCountedMaintenance(command: string, jobCount = 1): Step[] {
  const run: Step[] = [
    { action: "maintenance", target: "primary", command },
    { wait: "time", ms: 1000 },
  ];
  return [{ wait: "idle" }, ...run, { wait: "idle", count: jobCount }, ...run];
}

export function endsWithCountedMaintenance(steps: Step[]): boolean {
  const [idle, maintenance, pause] = steps.slice(-3) as (Partial<ActionStep & WaitStep> | undefined)[];
  return (
    idle?.wait === "idle" && Boolean(idle.count) && maintenance?.action === "maintenance" && pause?.wait === "time"
  );
}

function drawWait(chooser: Chooser): Step {
  return chooser.pick<Step>([
    { wait: "time", ms: chooser.pick([20, 200, 1000, 3000]) },
    { wait: "takeover" },
    { wait: "takeover" },
    { wait: "jobs", count: chooser.pick([10, 50, 200]) },
    chooser.drawChance(0.1) ? { wait: "jobs", count: longLagJobCount } : { wait: "jobs" },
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
    const command = chooser.pick(maintenanceNames);
    if (chooser.drawChance(0.2)) return createCountedMaintenance(command, chooser.pick([1, 2]));
    const target = chooser.pick(["primary", "primary", "follower", "all"]);
    const maintenance: Step = { action: "maintenance", target, command };
    return chooser.drawChance(0.3) ? [{ wait: "idle" }, maintenance] : [maintenance];
  }
  if (earlierActions.length > 0 && chooser.drawChance(0.25))
    return [...createRevert(chooser.pick(earlierActions)), ...drawWaits(0.5)];
  if (freeActions.length === 0 || chooser.drawChance(0.35)) return chooser.pick(faults);

  // Many faults have a kill and only one has a pause, so the action is drawn first, which makes each as likely.
  const templates = chooser.pick([...Map.groupBy(freeActions, ({ action }) => action).values()]);
  const template = chooser.pick(templates);
  const roles =
    actionRules[template.action].injects === "stop" ? ["primary", "follower", "all"] : ["primary", "follower"];
  const target = chooser.pick([...roles, ...roles, ...earlierActions.map(({ as }) => as as string)]);
  const step = { ...template, target, as: `fault-${steps.length + 1}` };
  return [step, ...drawWaits(0.7), ...(chooser.drawChance(0.4) ? createRevert(step) : [])];
}

/** Returns `steps` followed by `move`, or `undefined` if the move does not fit them or a cluster of `nodeCount` nodes. */
export function appendMove(chooser: Chooser, steps: Step[], move: Step[], nodeCount: number): Step[] | undefined {
  // A node lags only while others serve.
  const stopsAll = nodeCount === 1 || move.find(isActionStep)?.target === "all";
  if (hasLongLag(move) && stopsAll) return undefined;
  // A crash point needs a site, which only the coverage can give, so here its fault runs without it.
  const newSteps = move
    .filter((step) => !isSiteDiscovery(step))
    .map((step) => (isActionStep(step) ? { ...step, seed: chooser.drawSeed() } : boundWait(step)));
  const extendedSteps = removeInvalidSteps([...steps, ...newSteps], nodeCount);
  // A move that lost one of its actions is another move, and may not be safe.
  const countActions = (list: Step[]): number => list.filter(isActionStep).length;
  const isWhole = countActions(extendedSteps) === countActions([...steps, ...newSteps]);
  return isWhole && newSteps.some(isActionStep) ? extendedSteps : undefined;
}

/** Reverts what is still in place, which gives a later round a step at which to arm a crash in the recovery. */
export function appendReverts(chooser: Chooser, steps: Step[], nodeCount: number): Step[] {
  const actions: ActionName[] = chooser.drawChance(0.5) ? ["start", "resume", "heal"] : ["heal", "resume", "start"];
  const reverts = actions.map((action): Step => ({ action, target: "all", seed: chooser.drawSeed() }));
  return removeInvalidSteps([...steps, ...reverts], nodeCount);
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
    const extendedSteps = appendMove(chooser, steps, drawMove(chooser, repertoire, steps), nodeCount);
    if (!extendedSteps) continue;
    steps = extendedSteps;
    remainingCount--;
  }
  return appendReverts(chooser, steps, nodeCount);
}

export function createRound(chooser: Chooser, drawnSteps: Step[], nodeCount: number, options?: Load): PlannedRound {
  const steps = removeInvalidSteps(drawnSteps.slice(0, maxStepCount), nodeCount);
  return { fault: nameRound(steps), seed: chooser.drawSeed(), steps, options, isGenerated: true };
}
