/** The plan: a soak's resolved settings and its rounds, as plain data from which the run can be repeated. */

import * as v from "valibot";
import { parseUrl } from "../backends/registry.ts";
import { type ClusterUrl, formatDisplayUrl } from "../client/url.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { type Control, ControlCluster } from "../cluster/control.ts";
import { ReferenceDriver } from "../cluster/reference.ts";
import type { FaultDefinition } from "../faults/catalog.ts";
import { isActionStep, maxNodeCount, stepsSchema } from "../faults/step.ts";
import { count, createList, flag, text } from "../platform/schema.ts";

const variables = v.record(text, text);

const clusterSchema = v.variant("type", [
  v.object({ type: v.literal("reference"), defect: v.optional(text) }),
  v.object({
    type: v.literal("control"),
    masters: text,
    /** Absent when the control is a function of a zx script. */
    control: v.optional(text),
    directory: text,
    isSupervised: v.boolean(),
  }),
  v.object({
    type: v.literal("file"),
    definition: v.object({ name: text, text, directory: text, bases: v.optional(variables) }),
    settings: variables,
    nodeCount: v.optional(v.pipe(count, v.minValue(1), v.maxValue(maxNodeCount))),
    isSupervised: flag,
  }),
]);

/** These have the names of the options of `soak()`. Times are milliseconds. */
const optionsSchema = v.object({
  ...v.entriesFromList(["jobs", "concurrency", "maxJobs", "linger", "rejoinSettle", "settle"], count),
  ...v.entriesFromList(["rate", "payloadBytes", "electTimeout", "maxFailover", "timeout"], v.optional(count)),
  ...v.entriesFromList(["workMs", "redeliveryTimeout"], v.optional(count)),
  /** With this, each payload's size is drawn from `payloadBytes` up to it. */
  maxPayloadBytes: v.optional(count),
  /** Absent in a plan from release 0.2, which deletes nothing. */
  deletePercent: v.optional(count),
});

export const roundSchema = v.object({
  /** The name under which the round is reported. */
  fault: text,
  seed: count,
  steps: stepsSchema,
  forEachNode: flag,
  /** The round's own load settings, which replace those of the plan. */
  options: v.optional(v.partial(optionsSchema)),
  /** The user named this fault, so the run cannot pass unless it was tested. */
  isNamed: flag,
  /** A hunt generated the steps. One that finds nothing to act on is then left out, and a node may exit once. */
  isGenerated: flag,
  /** The cold restart that ends a run, with the load stopped. */
  isClosingRestart: flag,
  /** The round runs this fault of a zx script, which a plan cannot hold, before its steps. */
  customIndex: v.optional(count),
});

export const planSchema = v.object({
  version: v.literal(2),
  seed: count,
  cluster: clusterSchema,
  options: optionsSchema,
  /** They repeat in this order until `roundCount` have run, or until all have run once and `durationMs` has passed. */
  rounds: v.pipe(v.array(roundSchema), v.minLength(1)),
  roundCount: v.optional(count),
  durationMs: v.optional(v.number()),
  hasClosingRestart: v.boolean(),
  keepGoing: v.boolean(),
  /** On a job queue, a completed job that runs again is no anomaly. */
  allowsRepeats: flag,
  upgrade: v.optional(variables),
  /** What the driver prepares for. A round that is replayed alone keeps the list, and so gets the same kind of disk. */
  actionTypes: createList(text),
  /** The selected faults that have no round, each with the reason. */
  notTested: variables,
  /** Why this run cannot pass: the machine lacks something that a selected fault needs. */
  incompleteReason: v.optional(text),
  /** For display. */
  command: text,
});

export type Plan = v.InferOutput<typeof planSchema>;
export type PlanOptions = Plan["options"];
export type ClusterPlan = Plan["cluster"];
export type PlannedRound = v.InferOutput<typeof roundSchema>;

/** Each action gets a seed of its own, so that removing one step changes no other's random choices. */
export function createRound(
  fault: Omit<FaultDefinition, "description"> & { name: string },
  seed: number,
): PlannedRound {
  const steps = fault.steps.map((step, index) => (isActionStep(step) ? { seed: index, ...step } : step));
  return { fault: fault.name, seed, steps, forEachNode: fault.forEachNode };
}

/** Gives each `crash-point` step the site and the kind of crash that it does not have yet. */
export function setCrashPoint(round: PlannedRound, site?: string, crash?: "kill" | "power-cut"): PlannedRound {
  const steps = round.steps.map((step) =>
    isActionStep(step) && step.action === "crash-point"
      ? { ...step, site: step.site ?? site, crash: step.crash ?? crash }
      : step,
  );
  return { ...round, steps };
}

/** `control` stands in for a script's function, which the plan does not hold. */
export async function createPlannedCluster(plan: ClusterPlan, control?: Control): Promise<Cluster> {
  if (plan.type === "reference") return new ReferenceDriver(plan.defect);
  if (plan.type === "file") return (await import("../cluster/create.ts")).createCluster(plan.definition, plan);
  const { masters: url, directory, isSupervised } = plan;
  return new ControlCluster({
    name: formatDisplayUrl(parseUrl(url)),
    url,
    control: plan.control ?? control,
    directory,
    isSupervised,
    settings: {},
  });
}

/** A server that is slow to start is as slow to start again after a fault, so `startTimeout` raises the default. */
export const getElectTimeoutMs = ({ options }: Plan, { system, startTimeoutMs = 0 }: Cluster): number =>
  options.electTimeout ?? Math.max(system.electTimeoutMs ?? 60_000, startTimeoutMs);

export const isHuntPlan = ({ rounds }: Plan): boolean => rounds.some(({ isGenerated }) => isGenerated);

/** A scope must hold this many jobs for a generated round to run. */
const minScopeCapacity = 32;

/** A generated round cannot know whether the URL bounds its scope, so its load is made to fit here. */
export function getRoundOptions(plan: Plan, round: PlannedRound, url: ClusterUrl): PlanOptions {
  const options = { ...plan.options, ...round.options };
  const getCapacity = (): number => url.system.getScopeCapacity?.(url, options.maxPayloadBytes ?? 1) ?? Infinity;
  if (!round.isGenerated || getCapacity() === Infinity) return options;
  while (options.maxPayloadBytes && options.maxPayloadBytes > 64 && getCapacity() < minScopeCapacity)
    options.maxPayloadBytes >>= 1;
  return { ...options, deletePercent: options.deletePercent || 20 };
}
