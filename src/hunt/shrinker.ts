/** Removes rounds, steps, nodes and variants from a scenario for as long as its finding recurs. No I/O. */

import { isDeepStrictEqual } from "node:util";
import { type ActionStep, actionRules, isActionStep, type Step } from "../faults/step.ts";
import type { PlannedRound } from "../soak/plan.ts";
import { defaultPayloadBytes } from "../workload/load.ts";
import { increaseLoad, type Load } from "./load.ts";
import { listActions, nameRound, removeInvalidSteps, type Scenario } from "./scenario.ts";

/** A simplification that has failed once is not tried again on a smaller scenario, so it has an identity. */
type Candidate = [identity: unknown, scenario: Scenario];

/** Drops what a change has made invalid, and names each round after the actions that it still has. */
function normalize(scenario: Scenario): Scenario {
  const rounds = scenario.rounds.map((round) => {
    const steps = removeInvalidSteps(round.steps, scenario.nodeCount);
    return { ...round, steps, fault: nameRound(steps) };
  });
  return { ...scenario, rounds };
}

const noDeletes: Load = { deletePercent: 0 };
const smallPayloads: Load = { maxPayloadBytes: defaultPayloadBytes };

const withOptions = (scenario: Scenario, options: Load): Scenario => ({
  ...scenario,
  rounds: scenario.rounds.map((round) => ({ ...round, options: { ...round.options, ...options } })),
});

/** The plainer action that does most of what `step` does, or `step` itself if there is none. */
function simplifyAction(step: ActionStep): ActionStep {
  const { action, target, as, seed, crash, skip, writes } = step;
  if (action === "crash-point") return { action: crash ?? "kill", target: crash === "kill" ? target : "all", as, seed };
  if (skip || writes) return { ...step, skip: undefined, writes: undefined };
  return action === "power-cut" && !step.directories ? { action: "kill", target, as, seed } : step;
}

/** The first later action on the node that `removedStep` named chooses that node in its place. */
function removeAction(round: PlannedRound, removedStep: ActionStep): PlannedRound {
  if (!round.steps.includes(removedStep)) return round;
  const { as, target } = removedStep;
  const steps = round.steps.filter((step) => step !== removedStep);
  const heir = as && listActions([{ steps }]).find((step) => step.target === as);
  if (!heir) return { ...round, steps };
  const retarget = (step: Step): Step => {
    if (step === heir) return { ...heir, target, as: heir.as ?? as };
    return isActionStep(step) && step.target === as ? { ...step, target: heir.as ?? as } : step;
  };
  return { ...round, steps: steps.map(retarget) };
}

/** Two steps are needed anyway: a final revert, which a round always does, and the wait that gives a crash time to happen. */
const isRemovableStep = (step: Step): boolean =>
  isActionStep(step) ? Boolean(actionRules[step.action].reverts) && step.target !== "all" : step.wait !== "effect";

/** Smaller scenarios, those that remove the most first. The finding is in the last round. */
function listCandidates(scenario: Scenario, nodeCounts: number[]): Candidate[] {
  const { rounds, variants, nodeCount } = scenario;
  const withRounds = (newRounds: PlannedRound[]): Scenario => ({ ...scenario, rounds: newRounds });
  const mapSteps = (replace: (step: Step) => Step | Step[]): Scenario =>
    withRounds(rounds.map((round) => ({ ...round, steps: round.steps.flatMap(replace) })));
  const actions = listActions(rounds);
  const removableSteps = rounds.flatMap(({ steps }) => steps).filter(isRemovableStep);
  const withoutWaits = mapSteps((step) => (!isActionStep(step) && isRemovableStep(step) ? [] : step));
  const candidates: Candidate[] = [
    ["last 1", withRounds(rounds.slice(-1))],
    // The earlier rounds may be needed only for the jobs that they stored.
    ["last 1, with more jobs", rounds.length > 1 ? increaseLoad(withRounds(rounds.slice(-1))) : scenario],
    ...[2, 4].map((count): Candidate => [`last ${count}`, withRounds(rounds.slice(-count))]),
    ...(rounds.length > 1 ? rounds : []).map(
      (round): Candidate => [round.seed, withRounds(rounds.filter((other) => other !== round))],
    ),
    // Each try takes a fresh cluster, and most findings need none of these details, so they are first removed together.
    ["details", withOptions({ ...withoutWaits, variants: [] }, { ...noDeletes, ...smallPayloads })],
    ...actions.map((step): Candidate => [step, withRounds(rounds.map((round) => removeAction(round, step)))]),
    ...nodeCounts
      .filter((count) => count < nodeCount)
      .map((count): Candidate => [`${count} nodes`, { ...scenario, nodeCount: count }]),
    ...variants.map(
      (name): Candidate => [`variant ${name}`, { ...scenario, variants: variants.filter((other) => other !== name) }],
    ),
    ...actions.map(
      (step): Candidate => [
        `simplify ${step.seed} ${step.action}`,
        mapSteps((other) => (other === step ? simplifyAction(step) : other)),
      ],
    ),
    ["deletes", withOptions(scenario, noDeletes)],
    ["payloads", withOptions(scenario, smallPayloads)],
    ...removableSteps.map((step): Candidate => [step, mapSteps((other) => (other === step ? [] : other))]),
  ];
  return candidates.filter(([, candidate]) => !isDeepStrictEqual(candidate, scenario));
}

interface ShrinkOptions {
  /** The sizes that the cluster may have. */
  nodeCounts: number[];
  /** How many candidates are tried at once. */
  batchSize: number;
  /** Runs the scenario a fixed number of times, and resolves to how many of the runs had the finding. */
  countRecurrences(scenario: Scenario): Promise<number>;
  isOver(): boolean;
}

/**
 * Resolves to the smallest scenario that was seen to have the finding. A candidate must have it as often as the scenario
 * that it replaces, or a series of chance results would end in one that seldom fails.
 */
export async function shrinkScenario(
  original: Scenario,
  { nodeCounts, batchSize, countRecurrences, isOver }: ShrinkOptions,
): Promise<Scenario> {
  const rejected = new Set<unknown>();
  let scenario = original;
  let reviewedScenario = original;
  let requiredCount = 1;
  while (!isOver()) {
    const batch = listCandidates(scenario, nodeCounts)
      .filter(([identity]) => !rejected.has(identity))
      .slice(0, batchSize)
      .map(([identity, candidate]): Candidate => [identity, normalize(candidate)]);
    if (batch.length === 0) {
      // An action or a variant may have seemed necessary only because of a step that has since been removed, or by chance.
      if (scenario === reviewedScenario) break;
      reviewedScenario = scenario;
      const actions = listActions(scenario.rounds);
      for (const action of actions.length > 1 ? actions : []) rejected.delete(action);
      for (const name of scenario.variants) rejected.delete(`variant ${name}`);
    }
    const counts = await Promise.all(batch.map(([, candidate]) => countRecurrences(candidate)));
    requiredCount = Math.max(requiredCount, ...counts);
    for (const [index, [identity]] of batch.entries()) if (counts[index] !== requiredCount) rejected.add(identity);
    scenario = batch[counts.indexOf(requiredCount)]?.[1] ?? scenario;
  }
  return scenario;
}
