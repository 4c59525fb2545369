/** A run's totals: its last line, and its rounds by fault. */

import { getMostSevere, isFinding, type Verdict } from "../checker/verdict.ts";
import { getFaultName } from "./format.ts";
import type { RoundResult, RunResult } from "./result.ts";

export interface FaultSummary {
  fault: string;
  /** Without the skipped ones, unless their check had a finding. */
  rounds: RoundResult[];
  findingCount: number;
  verdict: Verdict;
}

export function summarizeFaults({ rounds }: RunResult): FaultSummary[] {
  const completedRounds = rounds.filter(({ isSkipped, verdict }) => !isSkipped || isFinding(verdict));
  const groups = Map.groupBy(completedRounds, getFaultName);
  return [...groups].map(([fault, group]) => ({
    fault,
    rounds: group,
    findingCount: group.filter(({ verdict }) => isFinding(verdict)).length,
    verdict: getMostSevere(group).verdict,
  }));
}

/** In ascending order. A fault on followers alone causes no failover, and would only lower the minimum. */
export function getFailoverTimesMs(rounds: RoundResult[]): number[] {
  const isOnFollowers = ({ nodes, primary }: RoundResult): boolean =>
    primary !== undefined && nodes.length > 0 && !nodes.includes(primary);
  return rounds
    .flatMap((round) => (round.failoverMs === undefined || isOnFollowers(round) ? [] : Math.round(round.failoverMs)))
    .sort((a, b) => a - b);
}

/** The fields of the last line, by name and in its order. */
export function getSummaryFields({ totals, rounds }: RunResult): Record<string, number | string> {
  const timesMs = getFailoverTimesMs(rounds);
  return {
    rounds: totals.rounds,
    acked: totals.acked,
    lost: totals.lost,
    ...(totals.missing > 0 && { missing: totals.missing }),
    unknown: totals.unknown,
    "bad-replies": totals.badReplies,
    lagged: totals.lagged,
    inconclusive: totals.inconclusive,
    failover: timesMs.length ? `${timesMs[0]}-${timesMs.at(-1)}ms` : "none",
  };
}

export const formatSummary = (result: RunResult): string =>
  [result.verdict, ...Object.entries(getSummaryFields(result)).map(([name, value]) => `${name}=${value}`)].join(" ");
