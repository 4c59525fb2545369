/** Finds anomalies from a history and repeated snapshots of each replica. It reads no clock, file or cluster. */

import { Status } from "../platform/status.ts";
import type { AnomalyKind } from "./check-result.ts";
import { type History, JobState } from "./history.ts";
import { Mismatch, type ReplicaSnapshot } from "./snapshot.ts";

/** What consecutive snapshots of one replica agree on. */
export interface Observation {
  /** By job index, the `Mismatch` bits that every snapshot since `firstReadAt` had. */
  mismatches: Uint8Array;
  isClean: boolean;
  /** When the first of those snapshots ended. */
  firstReadAt: number;
  /** When the last of them began, if there was more than one. */
  confirmedAt?: number;
  /** Before its last snapshot began, the replica had applied every write that ended before this journal time. */
  appliedUntil: number;
  latestStart: number;
  jobCount: number;
  cancelledCount: number;
}

export interface SnapshotTiming {
  startedAt: number;
  endedAt: number;
  /** The replica had reached the primary's position before the snapshot began. */
  isCaughtUp?: boolean;
}

const hasMismatch = (mismatches: Uint8Array): boolean => mismatches.some((bits) => bits !== 0);

export function addSnapshot(
  previous: Observation | undefined,
  snapshot: ReplicaSnapshot,
  { startedAt, endedAt, isCaughtUp }: SnapshotTiming,
): Observation {
  const { latestStart, jobCount, cancelledCount } = snapshot;
  const mismatches = snapshot.getMismatches();
  // A scan is not atomic: it can pass the slot of a job that has yet to arrive, and then list a later job. So a job
  // proves the replica's progress only if the previous scan had reached it too.
  const appliedUntil = isCaughtUp ? Infinity : Math.min(previous?.latestStart ?? 0, latestStart);
  const common = { appliedUntil, latestStart, jobCount, cancelledCount };
  const persistent = previous?.mismatches.map((bits, index) => bits & (mismatches[index] as number));
  if (previous && persistent && hasMismatch(persistent))
    return {
      ...common,
      mismatches: persistent,
      isClean: false,
      firstReadAt: previous.firstReadAt,
      confirmedAt: startedAt,
    };
  return { ...common, mismatches, isClean: !hasMismatch(mismatches), firstReadAt: endedAt };
}

/** Whether the replica has no mismatch, or has had one in two snapshots at least `settleMs` apart. */
export const isSettled = ({ isClean, firstReadAt, confirmedAt = -Infinity }: Observation, settleMs: number): boolean =>
  isClean || confirmedAt >= firstReadAt + settleMs;

export interface ObservedReplica {
  /** Absent for the answer of whichever node is primary. */
  address?: string;
  isPrimary: boolean;
  /** The system reports that it does not follow the primary, so what it lacks is never divergence. */
  isUnhealthy?: boolean;
  observation: Observation;
}

export interface AnomalyJobs {
  /** Job indexes, ascending. */
  indexes: number[];
  replicas: Set<ObservedReplica>;
}

export interface Comparison {
  status: Status;
  anomalies: Map<AnomalyKind, AnomalyJobs>;
  /** The replicas with a mismatch that replication lag explains, or that another primary does not share. */
  laggingReplicas: Set<ObservedReplica>;
}

/** `replicas` has at least one primary. Their order does not affect the result. */
export function findAnomalies(history: History, replicas: ObservedReplica[]): Comparison {
  const anomalies = new Map<AnomalyKind, AnomalyJobs>();
  const laggingReplicas = new Set<ObservedReplica>();
  const primaries = replicas.filter(({ isPrimary }) => isPrimary);
  const suspects = replicas.filter(({ observation }) => !observation.isClean);
  let hasDataLoss = false;

  function addAnomaly(kind: AnomalyKind, index: number, replica: ObservedReplica): void {
    const jobs = anomalies.get(kind) ?? { indexes: [], replicas: new Set() };
    if (jobs.indexes.at(-1) !== index) jobs.indexes.push(index);
    jobs.replicas.add(replica);
    anomalies.set(kind, jobs);
  }

  for (let index = 0; suspects.length > 0 && index < history.size; index++) {
    // If two nodes claim to be primary, one is stale. So only a mismatch that both have counts as the primary's.
    let primaryBits = 0xff;
    for (const { observation } of primaries) primaryBits &= observation.mismatches[index] ?? 0;
    if (primaryBits & (Mismatch.missing | Mismatch.corrupted)) hasDataLoss = true;
    for (const replica of suspects) {
      const { mismatches, appliedUntil } = replica.observation;
      const bits = mismatches[index];
      if (!bits) continue;
      const isComparable = !replica.isPrimary && !replica.isUnhealthy;
      if (bits & Mismatch.missing) {
        if (primaryBits & Mismatch.missing) addAnomaly("lost", index, replica);
        else if (isComparable && history.getEnd(index) < appliedUntil) addAnomaly("diverged", index, replica);
        else laggingReplicas.add(replica);
      }
      if (bits & Mismatch.resurrected) {
        const isDeleted = history.getState(index) === JobState.deleted;
        const hasAppliedRemoval = isDeleted ? history.getEnd(index) < appliedUntil : history.purgeBound <= appliedUntil;
        if (primaryBits & Mismatch.resurrected || (isComparable && hasAppliedRemoval))
          addAnomaly("resurrected", index, replica);
        else laggingReplicas.add(replica);
      }
      for (const kind of ["corrupted", "duplicated", "unexpected"] as const)
        if (bits & Mismatch[kind]) addAnomaly(kind, index, replica);
    }
  }
  // A cluster that loses jobs goes on to reuse their positions, and the loss is then the finding.
  const { reusedIndexes } = history.positions;
  if (reusedIndexes.length > 0 && !anomalies.has("lost"))
    anomalies.set("position-reused", { indexes: reusedIndexes, replicas: new Set() });
  const status = hasDataLoss ? Status.untrue : anomalies.size ? Status.inconsistent : Status.ok;
  return { status, anomalies, laggingReplicas };
}
