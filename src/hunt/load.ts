/** Chooses the load of generated rounds. No I/O. */

import { isActionStep, type Step } from "../faults/step.ts";
import type { PlanOptions } from "../soak/plan.ts";
import { defaultPayloadBytes } from "../workload/load.ts";
import type { Chooser } from "./random.ts";
import type { Scenario } from "./scenario.ts";

export type Load = Partial<PlanOptions>;

/** More jobs than a server keeps in memory for a lagging node. */
export const longLagJobCount = 6000;

/** A round's CPU time grows with its jobs, so most rounds have few, and one machine can run several clusters. */
const light = { rate: 30, jobs: 8, concurrency: 4 };
const medium = { rate: 100, jobs: 30, concurrency: 16 };
const heavy = { rate: 400, jobs: 100, concurrency: 16 };
/** A long lag would take a minute at any other rate. A server needs the least CPU time for jobs that arrive together. */
const burst = { rate: 3000, jobs: 30, concurrency: 64 };

const maxBytesPerSecond = 3_000_000;
/** Each round checks the whole scope, so a scope is purged early. */
const maxJobs = 2000;

/** What a round has when the search has no reason to vary its load. */
export const lightLoad: Load = {
  ...light,
  maxJobs,
  payloadBytes: defaultPayloadBytes,
  maxPayloadBytes: defaultPayloadBytes,
};

export const hasLongLag = (steps: Step[]): boolean =>
  steps.some((step) => !isActionStep(step) && (step.count ?? 0) >= longLagJobCount);

/** The load of a whole scenario. Only a minority delete every job, since that leaves little to lose. */
export function drawScenarioLoad(chooser: Chooser, limitBytes: number): Load {
  const maxPayloadBytes = Math.min(limitBytes, chooser.pick([32, 32, 32, 1000, 3000, 3000, 20_000, 300_000]));
  const deletePercent = chooser.pick([0, 0, 20, 20, 20, 40, 40, 60, 100]);
  return { maxJobs, payloadBytes: Math.min(defaultPayloadBytes, maxPayloadBytes), maxPayloadBytes, deletePercent };
}

/** Adds a rate and a number of jobs that suit `steps` to the scenario's load. */
export function drawRoundLoad(chooser: Chooser, load: Load, steps: Step[], nodeCount: number): Load {
  // A burst of large jobs would take too long.
  if (hasLongLag(steps)) return { ...load, ...burst, maxPayloadBytes: load.payloadBytes };
  // A job costs a single node a fraction of what it costs a cluster.
  const intensity = chooser.pick(nodeCount === 1 ? [light, medium, heavy] : [light, light, light, light, medium]);
  const maxRate = Math.ceil(maxBytesPerSecond / (load.maxPayloadBytes ?? defaultPayloadBytes));
  return { ...load, ...(intensity.rate > maxRate ? { ...light, rate: Math.min(light.rate, maxRate) } : intensity) };
}

/** Gives each round four times its rate, and a second's worth of jobs, up to those of a heavy round. */
export function increaseLoad(scenario: Scenario): Scenario {
  const rounds = scenario.rounds.map((round) => {
    const { rate = heavy.rate } = round.options ?? {};
    const options = {
      ...round.options,
      ...heavy,
      rate: Math.min(heavy.rate, 4 * rate),
      jobs: Math.min(heavy.jobs, 4 * rate),
    };
    return rate < heavy.rate ? { ...round, options } : round;
  });
  return { ...scenario, rounds };
}
