/** When each fault was in place, how an acknowledgement relates to those times, and when several nodes were primary. */

import { capitalize, formatDuration, formatNodes, sumBy } from "./format.ts";
import type { RoundResult, RunResult } from "./result.ts";

export interface FaultInterval {
  round: RoundResult;
  injectedAt: number;
  revertedAt: number;
}

interface FaultOffset {
  round: RoundResult;
  relation: "before" | "during" | "after";
  /** The distance from the injection, or from the revert if `relation` is "after". */
  offsetMs: number;
}

/** Returns an interval for each round that injected a fault, from its first injection to its last revert. */
export const getFaultIntervals = (rounds: RoundResult[]): FaultInterval[] =>
  rounds
    .filter(({ actions, isSkipped }) => actions.length > 0 && !isSkipped)
    .map((round) => ({
      round,
      injectedAt: Math.min(...round.actions.map(({ injectedAt }) => injectedAt)),
      revertedAt: Math.max(...round.actions.map(({ revertedAt }) => revertedAt ?? round.endedAt)),
    }));

/**
 * Returns the faults of `round` and of the earlier rounds on the same cluster. With `--keep-going`, a fresh cluster
 * replaces the old one after each round that did not pass.
 */
export function getPrecedingFaults({ rounds, options }: RunResult, round: RoundResult): FaultInterval[] {
  const earlierRounds = rounds.slice(0, rounds.indexOf(round));
  const startIndex = options.keepGoing ? earlierRounds.findLastIndex(({ verdict }) => verdict !== "PASS") + 1 : 0;
  return getFaultIntervals([...earlierRounds.slice(startIndex), round]);
}

/** Returns the fault that was in place at `time`, or else the nearer of the previous revert and the next injection. */
function findNearestFault(intervals: FaultInterval[], time: number): FaultOffset | undefined {
  const previous = intervals.findLast(({ injectedAt }) => injectedAt <= time);
  if (previous && time <= previous.revertedAt)
    return { round: previous.round, relation: "during", offsetMs: time - previous.injectedAt };
  const next = intervals.find(({ injectedAt }) => injectedAt > time);
  if (previous && (!next || time - previous.revertedAt < next.injectedAt - time))
    return { round: previous.round, relation: "after", offsetMs: time - previous.revertedAt };
  return next && { round: next.round, relation: "before", offsetMs: next.injectedAt - time };
}

export const formatFaultReference = ({ fault, number, isClosingRestart }: RoundResult): string =>
  isClosingRestart ? "the closing restart" : `the ${fault} of round ${number}`;

function formatRelation({ round, relation }: FaultOffset, offset: string): string {
  const fault = formatFaultReference(round);
  if (relation === "before") return `${offset} before ${fault}`;
  if (relation === "after") return `${offset} after ${fault} was reverted`;
  return round.crashPoint
    ? `${offset} after ${fault} reached its site`
    : `while ${fault} was in place, ${offset} after its injection`;
}

/** Describes the times from `firstAt` to `lastAt` relative to the nearest faults, as the end of a sentence. */
export function formatAckTime(intervals: FaultInterval[], firstAt: number, lastAt = firstAt): string {
  const [first, last] = [firstAt, lastAt].map((time) => findNearestFault(intervals, time));
  if (!first || !last) return "with no fault injected";
  const [firstOffset, lastOffset] = [formatDuration(first.offsetMs), formatDuration(last.offsetMs)];
  if (first.round !== last.round || first.relation !== last.relation)
    return `the earliest ${formatRelation(first, firstOffset)}, and the latest ${formatRelation(last, lastOffset)}`;
  return formatRelation(first, firstOffset === lastOffset ? firstOffset : `${firstOffset} to ${lastOffset}`);
}

interface PrimaryOverlap {
  nodes: number[];
  startedAt: number;
  endedAt: number;
}

/** Returns the intervals in which several nodes reported themselves primary. */
export function findPrimaryOverlaps({ roleChanges, endedAt }: RunResult): PrimaryOverlap[] {
  const overlaps: PrimaryOverlap[] = [];
  const primaries = new Set<number>();
  let current: PrimaryOverlap | undefined;
  // The changes that one poll saw have the same time. They are applied together, so that a handover is no overlap.
  for (const [at, changes] of Map.groupBy(roleChanges, (change) => change.at)) {
    for (const { node, role } of changes) primaries[role === "primary" ? "add" : "delete"](node);
    const nodes = [...primaries].sort((a, b) => a - b);
    if (current?.nodes.join() === nodes.join()) continue;
    if (current) current.endedAt = at;
    current = nodes.length > 1 ? { nodes, startedAt: at, endedAt } : undefined;
    if (current) overlaps.push(current);
  }
  return overlaps;
}

/** `period` says what the total duration covers, such as "round 2". */
export function describeOverlaps(overlaps: PrimaryOverlap[], period: string): string {
  const nodes = [...new Set(overlaps.flatMap((overlap) => overlap.nodes))].sort((a, b) => a - b);
  const duration = formatDuration(sumBy(overlaps, ({ startedAt, endedAt }) => endedAt - startedAt));
  const subject = nodes.length > 2 ? `Two or more of ${formatNodes(nodes)}` : capitalize(formatNodes(nodes));
  return `${subject} reported themselves primary at the same time, for ${duration} in ${period}.`;
}
