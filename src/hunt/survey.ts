/** The scenarios that begin a hunt, so that chance cannot leave the basic cases untried. No I/O. */

import { isActionStep, type Step } from "../faults/step.ts";
import { createRandom } from "../platform/random.ts";
import type { PlannedRound } from "../soak/plan.ts";
import type { SearchSpace } from "./generator.ts";
import { drawRoundLoad, hasLongLag, type Load, lightLoad } from "./load.ts";
import { Chooser } from "./random.ts";
import { roundsPerScenario, type Scenario } from "./scenario.ts";
import { appendMove, appendReverts, createCountedMaintenance, createRound } from "./sequence.ts";

/** Lets a server put its new files in place, and then acknowledge jobs that depend on them. */
const waitForNewFiles: Step[] = [
  { wait: "health", ms: 15_000 },
  { wait: "jobs", count: 10 },
];

/** Groups the rounds into scenarios. A round with a long lag is the slowest, so it starts first and has one of its own. */
function groupRounds(rounds: PlannedRound[]): PlannedRound[][] {
  const longRounds = rounds.filter(({ steps }) => hasLongLag(steps));
  const shortRounds = rounds.filter((round) => !longRounds.includes(round));
  const shortGroups = Map.groupBy(shortRounds, (_, index) => Math.floor(index / roundsPerScenario));
  return [...longRounds.map((round) => [round]), ...shortGroups.values()];
}

/**
 * Runs each maintenance command on the smallest cluster with no jobs left, and each selected fault on the largest.
 * Every variant is on, to reach the most crash sites.
 */
export function generateSurvey(seed: number, space: SearchSpace): Scenario[] {
  const chooser = new Chooser(createRandom(seed, "survey"));
  const { faults, maintenanceNames, nodeCounts, variantNames: variants } = space;
  function createScenarios(moves: Step[][], nodeCount: number, load?: Load): Scenario[] {
    const rounds = moves.flatMap((move) => {
      const steps = appendMove(chooser, [], move, nodeCount);
      const options = load ?? drawRoundLoad(chooser, lightLoad, move, nodeCount);
      return steps ? createRound(chooser, appendReverts(chooser, steps, nodeCount), nodeCount, options) : [];
    });
    return groupRounds(rounds).map((group) => ({ nodeCount, variants, rounds: group }));
  }

  // A catch-up and a maintenance command replace files, which is when a missing sync of a directory does harm.
  const directoryLoss = faults.find((steps) => steps.filter(isActionStep).some(({ directories }) => directories));
  const fileReplacements = [
    ...faults.filter(hasLongLag),
    ...maintenanceNames.map((command): Step[] => [{ action: "maintenance", target: "all", command }]),
  ];
  const lossMoves = directoryLoss
    ? fileReplacements.map((steps) => [...steps, ...waitForNewFiles, ...directoryLoss])
    : [];
  const maintenanceMoves = maintenanceNames.map((command) => createCountedMaintenance(command));
  return [
    ...createScenarios(maintenanceMoves, Math.min(...nodeCounts), { ...lightLoad, deletePercent: 100 }),
    ...createScenarios([...faults, ...lossMoves], Math.max(...nodeCounts)),
  ];
}
