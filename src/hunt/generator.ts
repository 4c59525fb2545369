/** Generates scenarios. Each depends only on its seed, the coverage so far and the known findings. No I/O. */

import { type ActionStep, isActionStep, maxStepCount, type Step } from "../faults/step.ts";
import { createRandom, type PlannedRound, type PlanOptions } from "../soak/plan.ts";
import type { Example, SiteTarget } from "./coverage.ts";
import { Chooser } from "./random.ts";
import { includesActions, listActions, nameRound, removeInvalidSteps, type Scenario } from "./scenario.ts";
import { generateSteps, longLagJobCount, type Repertoire } from "./sequence.ts";

export interface SearchSpace extends Repertoire {
  /** The sizes at which a round with no fault has passed. */
  nodeCounts: number[];
  variantNames: string[];
  maxPayloadBytes: number;
}

export interface Guidance {
  examples: Example[];
  targets: SiteTarget[];
  /** The shortest scenario of each finding so far. */
  knownScenarios: Scenario[];
}

type Configuration = Pick<Scenario, "nodeCount" | "variants">;

/** Enough to repay the start of a cluster, and few enough that a finding's rounds are quick to shrink. */
const roundsPerScenario = 8;
/** A slow load lets one machine run several clusters. A long lag needs a burst, or it would take a minute. */
const rates = [100, 100, 100, 400];
const burstRate = 3000;
const maxBytesPerSecond = 3_000_000;

/** Each attempt makes a site much less attractive than one that has had none. */
const getTargetWeight = ({ attemptCount }: SiteTarget): number => 1 / (1 + attemptCount) ** 3;

const fits = (example: Configuration, { nodeCount, variants }: Configuration): boolean =>
  example.nodeCount > 1 === nodeCount > 1 && example.variants.every((name) => variants.includes(name));

function drawConfiguration(chooser: Chooser, { nodeCounts, variantNames }: SearchSpace): Configuration {
  const nodeCount = chooser.pickWeighted(nodeCounts, (count) => (count === 1 ? 1 : 2)) as number;
  return { nodeCount, variants: variantNames.filter(() => chooser.drawChance(0.6)) };
}

/** The load of a whole scenario. Only a minority delete every job, since that leaves little to lose. */
function drawLoad(chooser: Chooser, { maxPayloadBytes }: SearchSpace): Partial<PlanOptions> {
  const largestBytes = Math.min(maxPayloadBytes, chooser.pick([32, 32, 32, 32, 1000, 1000, 20_000, 300_000]));
  const deletePercent = chooser.pick([0, 0, 20, 20, 20, 40, 40, 60, 100]);
  return { jobs: 30, payloadBytes: Math.min(32, largestBytes), maxPayloadBytes: largestBytes, deletePercent };
}

/** Runs the round that reached the site again, with a crash armed just before the step that led to the site. */
function createCrashSteps(chooser: Chooser, target: SiteTarget, crashes: ActionStep["crash"][]): Step[] {
  const { site, trigger, round } = target;
  const steps = round.steps.filter((step) => !isActionStep(step) || step.action !== "crash-point");
  const isTrigger = (step: Step): boolean =>
    isActionStep(step) &&
    (trigger === "recovery" ? step.action === "start" : trigger === `maintenance ${step.command}`);
  const indexes = steps.flatMap((step, index) => (isTrigger(step) ? index : []));
  const crashStep: Step = {
    action: "crash-point",
    target: trigger === "load" && steps.length === 0 ? chooser.pick(["primary", "primary", "any"]) : "all",
    site,
    // A kill and a power cut take turns, so that both are tried early.
    crash: crashes[target.attemptCount % crashes.length],
    seed: chooser.drawSeed(),
    ...(target.attemptCount > 1 && chooser.drawChance(0.6) && { skip: chooser.pick([1, 2, 3, 5, 8, 20]) }),
  };
  const effectStep: Step = { wait: "effect", ms: 3000 };
  if (indexes.length === 0) return [crashStep, ...steps, effectStep];
  const index = chooser.pick([...indexes, indexes.at(-1) as number]);
  return [...steps.slice(0, index), crashStep, steps[index] as Step, effectStep];
}

/** Returns the scenario and the targets that its rounds aim at, whose `attemptCount` the caller increments. */
export function generateScenario(
  seed: number,
  space: SearchSpace,
  guidance: Guidance,
): { scenario: Scenario; targets: SiteTarget[] } {
  const chooser = new Chooser(createRandom(seed));
  const configuration = drawConfiguration(chooser, space);
  const { nodeCount } = configuration;
  const load = drawLoad(chooser, space);
  // With only some of the faults, those that are left meet each other more often.
  const faults = space.faults.filter(() => chooser.drawChance(0.5));
  const repertoire = { ...space, faults: faults.length > 0 ? faults : space.faults };
  const examples = guidance.examples.filter((example) => fits(example, configuration));
  const knownScenarios = guidance.knownScenarios.filter(
    (known) =>
      listActions(known.rounds).length > 0 &&
      known.variants.every((name) => configuration.variants.includes(name)) &&
      known.nodeCount <= nodeCount,
  );
  const crashSteps = listActions(space.faults.map((steps) => ({ steps }))).filter(
    ({ action }) => action === "crash-point",
  );
  const crashes = crashSteps.some(({ crash }) => !crash)
    ? (["kill", "power-cut"] as const)
    : crashSteps.map(({ crash }) => crash);
  const candidates = crashes.length > 0 ? guidance.targets.filter((target) => fits(target, configuration)) : [];

  const rounds: PlannedRound[] = [];
  const targets: SiteTarget[] = [];
  for (let attempt = 0; rounds.length < roundsPerScenario && attempt < 100; attempt++) {
    const getWeight = (candidate: SiteTarget): number => (targets.includes(candidate) ? 0 : getTargetWeight(candidate));
    const target = chooser.drawChance(0.45) ? chooser.pickWeighted(candidates, getWeight) : undefined;
    const example = examples.length > 0 && chooser.drawChance(0.2) ? chooser.pick(examples).round.steps : [];
    const drawnSteps = target
      ? createCrashSteps(chooser, target, [...crashes])
      : generateSteps(chooser, repertoire, nodeCount, removeInvalidSteps(example, nodeCount));
    const steps = removeInvalidSteps(drawnSteps.slice(0, maxStepCount), nodeCount);
    const isBurst = steps.some((step) => !isActionStep(step) && (step.count ?? 0) >= longLagJobCount);
    // A burst of large jobs would take too long.
    const roundLoad = isBurst ? { ...load, maxPayloadBytes: load.payloadBytes } : load;
    const maxRate = Math.ceil(maxBytesPerSecond / (roundLoad.maxPayloadBytes ?? 1));
    const options = { ...roundLoad, rate: Math.min(maxRate, isBurst ? burstRate : chooser.pick(rates)) };
    const round = { fault: nameRound(steps), seed: chooser.drawSeed(), steps, options, isGenerated: true };
    if (target) targets.push(target);
    // A known finding ends a scenario early, and would hide a deeper one.
    const isKnown = knownScenarios.some((known) => includesActions([round], known.rounds));
    if (listActions([round]).length > 0 && (!isKnown || attempt >= 90)) rounds.push(round);
  }
  return { scenario: { ...configuration, rounds }, targets };
}
