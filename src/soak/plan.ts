/** The plan: a soak's resolved settings and its rounds, as plain data from which the run can be repeated. */

import { hash } from "node:crypto";
import { uniformFloat64 } from "pure-rand/distribution/uniformFloat64";
import { xoroshiro128plus } from "pure-rand/generator/xoroshiro128plus";
import type { System } from "../client/url.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { type Control, ControlCluster } from "../cluster/control.ts";
import type { ClusterDefinition } from "../cluster/definition.ts";
import { ReferenceDriver } from "../cluster/reference.ts";
import type { CrashPoint } from "../faults/fault.ts";
import { createUsageError } from "../platform/status.ts";

export type ClusterPlan =
  | { type: "reference"; defect?: string }
  /** `control` is absent when it is a script's function. */
  | { type: "control"; masters: string; control?: string; directory: string; isSupervised: boolean }
  | {
      type: "file";
      definition: ClusterDefinition;
      settings: Record<string, string>;
      nodeCount?: number;
      isSupervised?: boolean;
    };

export interface PlannedRound {
  fault: string;
  /** The user named this fault, so the run cannot pass without it. */
  isNamed: boolean;
  /** The index of a script's own fault, which a plan cannot hold. */
  customIndex?: number;
  crashPoint?: CrashPoint;
}

/** By the names of `soak()`'s options. Times are milliseconds. */
export type PlanOptions = Record<"jobs" | "concurrency" | "maxJobs" | "linger" | "rejoinSettle" | "settle", number> &
  Partial<Record<"rate" | "payloadBytes" | "electTimeout" | "maxFailover" | "timeout", number>>;

export interface Plan {
  version: 1;
  seed: number;
  cluster: ClusterPlan;
  options: PlanOptions;
  /** They repeat in this order until `roundCount` have run, or all have run once and `durationMs` has passed. */
  rounds: PlannedRound[];
  roundCount?: number;
  durationMs?: number;
  /** Added to a round's number to derive its seed, so that a round replayed alone draws as it did. */
  roundOffset: number;
  hasClosingRestart: boolean;
  keepGoing: boolean;
  upgrade?: Record<string, string>;
  /** The faults of a group that are unavailable, and why. */
  notTested: Record<string, string>;
  /** For display. */
  command: string;
}

/** `system` is unknown until the cluster has started. */
export const getElectTimeoutMs = ({ options }: Plan, system?: System): number =>
  options.electTimeout ?? system?.electTimeoutMs ?? 60_000;

export const getPlannedRound = ({ rounds }: Plan, number: number): PlannedRound =>
  rounds[(number - 1) % rounds.length] as PlannedRound;

/** Each round draws from a generator of its own. */
export function createRoundRandom({ seed, roundOffset }: Plan, number: number): () => number {
  // Hashed, because the generator's first values are alike for neighbouring seeds.
  const generator = xoroshiro128plus(hash("sha256", `${seed}/${number + roundOffset}`, "buffer").readInt32BE());
  generator.jump();
  return () => uniformFloat64(generator);
}

/** Replaces the `crash-point` round at `index` by two rounds for each site. */
export function expandCrashPoints(plan: Plan, index: number, sites: string[]): void {
  const round = plan.rounds[index] as PlannedRound;
  const expanded = sites.flatMap((site) =>
    (["kill", "power-cut"] as const).map((crash) => ({ ...round, crashPoint: { site, crash } })),
  );
  if (plan.roundCount)
    plan.roundCount += Math.ceil((plan.roundCount - index) / plan.rounds.length) * (expanded.length - 1);
  plan.rounds.splice(index, 1, ...expanded);
}

/** The round after the last is the closing restart, which is replayed as a cold restart under load. */
export function selectRound(plan: Plan, number: number): Plan {
  const lastNumber = (plan.roundCount ?? Number.POSITIVE_INFINITY) + Number(plan.hasClosingRestart);
  if (number > lastNumber) {
    const closing = plan.hasClosingRestart ? ", of which the last is the closing restart" : "";
    throw createUsageError(`--round is ${number}, and the plan has ${lastNumber} rounds${closing}`);
  }
  const isClosingRestart = plan.hasClosingRestart && number === lastNumber;
  const round = isClosingRestart ? { fault: "cold-restart" } : getPlannedRound(plan, number);
  const roundOffset = plan.roundOffset + number - 1;
  return {
    ...plan,
    rounds: [{ ...round, isNamed: true }],
    roundCount: 1,
    durationMs: undefined,
    roundOffset,
    hasClosingRestart: isClosingRestart,
    notTested: {},
  };
}

/** `control` stands in for a script's function, which the plan does not hold. */
export async function createPlannedCluster(plan: ClusterPlan, control?: Control): Promise<Cluster> {
  if (plan.type === "reference") return new ReferenceDriver(plan.defect);
  if (plan.type === "file") return (await import("../cluster/create.ts")).createCluster(plan.definition, plan);
  const { masters: url, directory, isSupervised } = plan;
  return new ControlCluster({
    name: "masters",
    url,
    control: plan.control ?? control,
    directory,
    isSupervised,
    settings: {},
  });
}
