/** Whether a round can run on a cluster and on this machine, and what the user can do if it cannot. */

import type { ActionType, Cluster } from "../cluster/cluster.ts";
import { faultGroups, findFault } from "../faults/catalog.ts";
import { getInvalidReason } from "../faults/state.ts";
import { isActionStep, isWorkerStep, listActionTypes } from "../faults/step.ts";
import { createUsageError } from "../platform/status.ts";
import { createRound, type PlannedRound } from "./plan.ts";

/** Whether an adapter has `consume` is known only once the cluster runs. */
export const mayHaveWorkers = ({ system }: Cluster): boolean => system.schemes.includes("stdio");

/** Why the steps do not fit this cluster, whatever machine it is on. */
function getInapplicableReason({ steps, forEachNode }: PlannedRound, cluster: Cluster): string | undefined {
  const { maintenanceNames = [], nodeCount } = cluster;
  const command = steps
    .filter(isActionStep)
    .find((step) => step.command && !maintenanceNames.includes(step.command))?.command;
  if (command) return `the cluster has no maintenance command "${command}"`;
  if (steps.some(isWorkerStep) && !mayHaveWorkers(cluster))
    return "it needs a job queue: a stdio: adapter that has consume";
  return getInvalidReason(steps, nodeCount, forEachNode);
}

const getUnsupportedReason = (types: string[], cluster: Cluster): string | undefined =>
  types.map((type) => cluster.getUnsupportedReason(type as ActionType)).find(Boolean);

/** Why the round cannot run on the cluster, with the remedy. */
export const getUnavailableReason = (
  round: PlannedRound,
  cluster: Cluster,
  types = listActionTypes(round.steps),
): string | undefined => getInapplicableReason(round, cluster) ?? getUnsupportedReason(types, cluster);

export function assertAvailable(round: PlannedRound, cluster: Cluster, types?: string[]): void {
  const reason = getUnavailableReason(round, cluster, types);
  if (reason) throw createUsageError(`cannot inject ${round.fault}: ${reason}`);
}

/** A sandbox that lacks what a fault needs runs the others, but must not pass, or CI would stay green without them. */
export function getIncompleteReason(rounds: PlannedRound[], cluster: Cluster): string | undefined {
  if (cluster.driver !== "sandbox") return undefined;
  const reasons = new Map(
    rounds.flatMap((round) => {
      const reason = !getInapplicableReason(round, cluster) && getUnavailableReason(round, cluster);
      return reason ? [[round.fault, reason] as const] : [];
    }),
  );
  if (reasons.size === 0) return undefined;
  const getChoice = ({ fault, isNamed }: PlannedRound): string | undefined => {
    if (isNamed) return fault;
    const [group, faults = {}] = Object.entries(faultGroups).find(([, members]) => fault in members) ?? [];
    if (!Object.keys(faults).some((name) => reasons.has(name))) return group;
    return getUnavailableReason(createRound(findFault(fault), 0), cluster) ? undefined : fault;
  };
  const choices = [...new Set(rounds.flatMap((round) => getChoice(round) ?? []))];
  const remedies = [...new Set(reasons.values())].join("; ");
  return `this machine cannot run ${reasons.size} of the faults: ${remedies}; to accept a run without them, pass --faults ${choices}`;
}
