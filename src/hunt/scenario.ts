/** A scenario is what a hunt varies: a cluster's size and variants, and rounds. It becomes a plan that a soak runs. */

import { findInvalidStep } from "../faults/state.ts";
import { type ActionStep, actionRules, isActionStep, type Step } from "../faults/step.ts";
import type { Plan, PlannedRound } from "../soak/plan.ts";

export interface Scenario {
  nodeCount: number;
  variants: string[];
  rounds: PlannedRound[];
}

/** Enough to repay the start of a cluster, and few enough that a finding's rounds are quick to shrink. */
export const roundsPerScenario = 8;

export type Variants = Record<string, Record<string, string>>;

/** `basePlan` has the user's cluster and settings. The scenario's rounds are run `passCount` times, with other seeds. */
export function createPlan(basePlan: Plan, variants: Variants, scenario: Scenario, passCount = 1): Plan {
  const { cluster } = basePlan;
  const { nodeCount, rounds } = scenario;
  const settings = Object.assign({}, ...scenario.variants.map((name) => variants[name]));
  return {
    ...basePlan,
    cluster:
      cluster.type === "file" ? { ...cluster, nodeCount, settings: { ...settings, ...cluster.settings } } : cluster,
    rounds,
    roundCount: rounds.length * passCount,
    hasClosingRestart: false,
    notTested: {},
    incompleteReason: undefined,
  };
}

/** Drops each step that has become invalid, such as the start of a node that nothing stops any more. */
export function removeInvalidSteps(steps: Step[], nodeCount: number): Step[] {
  const invalidStep = findInvalidStep(steps, nodeCount);
  return invalidStep ? removeInvalidSteps(steps.toSpliced(invalidStep.index, 1), nodeCount) : steps;
}

/** The steps that inject a fault or run a command. Reverts and waits only accompany these. */
export const listActions = (rounds: Pick<PlannedRound, "steps">[]): ActionStep[] =>
  rounds.flatMap(({ steps }) => steps.filter(isActionStep)).filter(({ action }) => !actionRules[action].reverts);

export const nameRound = (steps: Step[]): string =>
  [...new Set(listActions([{ steps }]).map(({ action }) => action))].join("+") || "no-fault";

/** What an action does to a node, without its target. A crash at a site also does what its kind of crash does. */
function listEffects({ action, crash, site, command, directories }: ActionStep): string[] {
  const effects = action === "crash-point" ? [`${crash}`, `crash at ${site}`] : [command ?? action];
  return directories === "strict" ? [...effects, "strict directories"] : effects;
}

/** Whether `rounds` do everything that `knownRounds` do, so that they may well have the same finding. */
export function includesActions(rounds: PlannedRound[], knownRounds: PlannedRound[]): boolean {
  const effects = new Set(listActions(rounds).flatMap(listEffects));
  return listActions(knownRounds)
    .flatMap(listEffects)
    .every((effect) => effects.has(effect));
}

/** Two findings with the same key are one. */
export const createFindingKey = (kind: string, { rounds }: Scenario): string =>
  `${kind}: ${listActions(rounds)
    .map((step) => listEffects(step).join(" "))
    .join(", ")}`;
