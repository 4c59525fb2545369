/** Generates scenarios. Each depends only on its seed, the coverage so far and the known findings. No I/O. */

import { createRandom } from "../platform/random.ts";
import type { PlannedRound } from "../soak/plan.ts";
import { addsEntry } from "../soak/schedule.ts";
import type { Example, SiteTarget } from "./coverage.ts";
import { type Crash, createCrashSteps, getTargetWeight, isUntried } from "./crash-steps.ts";
import { drawRoundLoad, drawScenarioLoad, hasLongLag } from "./load.ts";
import { Chooser } from "./random.ts";
import { includesActions, listActions, removeInvalidSteps, roundsPerScenario, type Scenario } from "./scenario.ts";
import { createRound, generateSteps, type Repertoire } from "./sequence.ts";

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

/** A scenario, and the target of each round that aims at one, whose `attemptCount` the caller increments. */
export interface Proposal {
  scenario: Scenario;
  targets: SiteTarget[];
}

type Configuration = Pick<Scenario, "nodeCount" | "variants">;

/** A sweep is much shorter than a random scenario, so at this probability the two get a similar share of the time. */
const maxSweepProbability = 0.9;

const fits = (example: Configuration, { nodeCount, variants }: Configuration): boolean =>
  example.nodeCount > 1 === nodeCount > 1 && example.variants.every((name) => variants.includes(name));

/** A server may not repeat its work for a lagging node soon, and later checks would be slow, so a long lag comes last. */
const isComplete = (rounds: PlannedRound[]): boolean =>
  rounds.length >= roundsPerScenario || rounds.some(({ steps }) => hasLongLag(steps));

/** A known finding ends a scenario early, and would hide a deeper one. */
function isKnown(round: PlannedRound, { nodeCount, variants }: Configuration, { knownScenarios }: Guidance): boolean {
  return knownScenarios.some(
    (known) =>
      listActions(known.rounds).length > 0 &&
      known.variants.every((name) => variants.includes(name)) &&
      known.nodeCount <= nodeCount &&
      includesActions([round], known.rounds),
  );
}

/** The kinds of crash that the selected faults allow at a site. */
function listCrashes({ faults }: SearchSpace): Crash[] {
  const crashes = listActions(faults.map((steps) => ({ steps })))
    .filter(({ action }) => action === "crash-point")
    .map(({ crash }) => crash);
  return crashes.includes(undefined) ? ["kill", "power-cut"] : crashes;
}

/** Repeats one round on the same cluster and load, each time with a crash at one of the sites that it reached. */
function generateSweep(chooser: Chooser, crashes: Crash[], guidance: Guidance, first: SiteTarget): Proposal {
  const { nodeCount, variants, round: example } = first;
  const candidates = guidance.targets.filter(({ round }) => round === example);
  const rounds: PlannedRound[] = [];
  const targets: SiteTarget[] = [];
  const countAttempts = (target: SiteTarget): number =>
    target.attemptCount + targets.filter((other) => other === target).length;
  const getWeight = (target: SiteTarget): number => getTargetWeight(target, countAttempts(target));
  for (let target = first; !isComplete(rounds) && targets.length < 2 * candidates.length; ) {
    const steps = createCrashSteps(chooser, target, countAttempts(target), crashes);
    const round = createRound(chooser, steps, nodeCount, example.options);
    if (!isKnown(round, first, guidance)) rounds.push(round);
    targets.push(target);
    target = chooser.pickWeighted(candidates, getWeight) ?? first;
  }
  return { scenario: { nodeCount, variants, rounds }, targets };
}

/** Draws a cluster, a load and rounds. Some rounds extend an example, and some crash at a site in these new conditions. */
function generateRandom(chooser: Chooser, space: SearchSpace, guidance: Guidance): Proposal {
  const nodeCount = chooser.pickWeighted(space.nodeCounts, (count) => (count === 1 ? 1 : 2)) as number;
  const configuration = { nodeCount, variants: space.variantNames.filter(() => chooser.drawChance(0.6)) };
  const load = drawScenarioLoad(chooser, space.maxPayloadBytes);
  // With only some of the faults, those that are left meet each other more often.
  const faults = space.faults.filter(() => chooser.drawChance(0.5));
  const repertoire = { ...space, faults: faults.length > 0 ? faults : space.faults };
  const isUsable = (example: Example): boolean => fits(example, configuration) && !hasLongLag(example.round.steps);
  const examples = guidance.examples.filter(isUsable);
  const candidates = guidance.targets.filter(isUsable);

  const rounds: PlannedRound[] = [];
  const targets: SiteTarget[] = [];
  const getWeight = (target: SiteTarget): number => (targets.includes(target) ? 0 : getTargetWeight(target));
  for (let attempt = 0; !isComplete(rounds) && attempt < 100; attempt++) {
    const target = chooser.drawChance(0.2) ? chooser.pickWeighted(candidates, getWeight) : undefined;
    const example = examples.length > 0 && chooser.drawChance(0.2) ? chooser.pick(examples).round.steps : [];
    const steps = target
      ? createCrashSteps(chooser, target, target.attemptCount, listCrashes(space))
      : generateSteps(chooser, repertoire, nodeCount, removeInvalidSteps(example, nodeCount));
    const round = createRound(chooser, steps, nodeCount, drawRoundLoad(chooser, load, steps, nodeCount));
    // The count of a site's visits holds only under the load at which it was taken, so that attempt is a sweep's to make.
    if (target && !target.visitCount) targets.push(target);
    const isAvoided = isKnown(round, configuration, guidance) && attempt < 90;
    if (listActions([round]).length > 0 && !isAvoided) rounds.push(round);
  }
  return { scenario: { ...configuration, rounds }, targets };
}

/**
 * The rounds that were seen first are the survey's, which are the simplest, so most sweeps take the oldest one that has an
 * untried site. Half of those consider only the sites that put a new file in place, which would otherwise wait too long.
 */
function selectTarget(chooser: Chooser, targets: SiteTarget[]): SiteTarget | undefined {
  const needsEntry = chooser.drawChance(0.5);
  const untried = targets.filter((target) => isUntried(target) && (!needsEntry || addsEntry(target.site)));
  const oldest = untried.filter(({ round }) => round === untried[0]?.round);
  return chooser.pickWeighted(oldest.length > 0 && chooser.drawChance(0.85) ? oldest : targets, getTargetWeight);
}

/** A sweep is likely while many sites are untried, and a random scenario once most have been. */
export function generateScenario(seed: number, space: SearchSpace, guidance: Guidance): Proposal {
  const chooser = new Chooser(createRandom(seed));
  const crashes = listCrashes(space);
  const targets = crashes.length > 0 ? guidance.targets : [];
  const totalWeight = targets.reduce((sum, target) => sum + getTargetWeight(target), 0);
  const isSweep = chooser.drawChance((maxSweepProbability * totalWeight) / (totalWeight + 5));
  const first = isSweep ? selectTarget(chooser, targets) : undefined;
  return first
    ? generateSweep(chooser, crashes, guidance, first)
    : generateRandom(chooser, space, { ...guidance, targets });
}
