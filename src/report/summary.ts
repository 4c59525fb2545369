/** A run's totals: its summary line, and its rounds grouped by fault. */

import { getMostSevere, isFinding, type Verdict } from "../checker/verdict.ts";
import { findCausingRounds } from "./cause.ts";
import { getFaultName } from "./format.ts";
import type { RoundResult, RunResult } from "./result.ts";

export interface FaultSummary {
  fault: string;
  /** A skipped round is included only if its check had a finding. */
  rounds: RoundResult[];
  /** The rounds that noticed what this fault caused, or may have caused. */
  noticingRounds: RoundResult[];
  /** The number of `rounds` that certainly caused a finding. */
  findingCount: number;
  /** The number of other `rounds` that are among several possible causes of a finding. */
  uncertainCount: number;
  verdict: Verdict;
}

/** A finding counts for the fault that caused it, and not for the fault of the round that noticed it. */
export function summarizeFaults(result: RunResult): FaultSummary[] {
  const completedRounds = result.rounds.filter(({ isSkipped, verdict }) => !isSkipped || isFinding(verdict));
  const suspects = completedRounds
    .filter(({ verdict }) => isFinding(verdict))
    .flatMap((noticingRound) =>
      findCausingRounds(result, noticingRound).map((round, _, { length }) => ({
        round,
        noticingRound,
        isCertain: length === 1,
      })),
    );
  return [...Map.groupBy(completedRounds, getFaultName)].map(([fault, rounds]) => {
    const ownSuspects = suspects.filter(({ round }) => getFaultName(round) === fault);
    const countRounds = (list: typeof suspects): number => new Set(list.map(({ round }) => round)).size;
    const findingCount = countRounds(ownSuspects.filter(({ isCertain }) => isCertain));
    const noticingRounds = [...new Set(ownSuspects.map(({ noticingRound }) => noticingRound))];
    const { verdict } = getMostSevere([...noticingRounds, ...rounds.filter((round) => !isFinding(round.verdict))]);
    const uncertainCount = countRounds(ownSuspects) - findingCount;
    return { fault, rounds, noticingRounds, findingCount, uncertainCount, verdict };
  });
}

/** Returns the times in ascending order. A fault that reached only followers causes no failover, and is left out. */
export function getFailoverTimesMs(rounds: RoundResult[]): number[] {
  const isOnFollowers = ({ nodes, primary }: RoundResult): boolean =>
    primary !== undefined && nodes.length > 0 && !nodes.includes(primary);
  return rounds
    .flatMap((round) => (round.failoverMs === undefined || isOnFollowers(round) ? [] : Math.round(round.failoverMs)))
    .sort((a, b) => a - b);
}

/** Returns the fields of the summary line, in its order. */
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
