/** Numbers, durations and names, as every report writes them. */

import type { RoundResult, RunResult } from "./result.ts";

export const sumBy = <Item>(items: Item[], getValue: (item: Item) => number): number =>
  items.reduce((sum, item) => sum + getValue(item), 0);

export const formatNumber = (value: number): string => value.toLocaleString("en-US");

export const formatCount = (count: number, noun: string): string =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatDuration(durationMs: number): string {
  if (durationMs < 1000) return `${Math.round(durationMs)} ms`;
  return durationMs < 120_000 ? `${(durationMs / 1000).toFixed(1)} s` : `${Math.round(durationMs / 60_000)} min`;
}

/** Returns "a, b and c", or "a, b and 7 more" when there are more than `maxCount` items. */
export function formatList(items: (string | number)[], maxCount = items.length): string {
  const shown = items.length > maxCount ? [...items.slice(0, maxCount), `${items.length - maxCount} more`] : items;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : shown.join("");
}

export const formatNodes = (nodes: number[]): string => `node${nodes.length > 1 ? "s" : ""} ${formatList(nodes)}`;

export const capitalize = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export const formatRoundTitle = ({ number, isClosingRestart }: RoundResult): string =>
  isClosingRestart ? "closing restart" : `round ${number}`;

/** As `formatRoundTitle`, for use inside a sentence. */
export const formatRoundReference = (round: RoundResult): string =>
  `${round.isClosingRestart ? "the " : ""}${formatRoundTitle(round)}`;

/** The name by which the fault table and the timeline group a round. */
export const getFaultName = ({ fault, isClosingRestart }: RoundResult): string =>
  isClosingRestart ? "closing restart" : fault;

/** A suffix for the name of a round's fault, which is empty if the round has no crash point. */
export const formatCrashPoint = ({ crashPoint }: RoundResult): string =>
  crashPoint ? ` (${crashPoint.crash} at ${crashPoint.site})` : "";

export const formatRoundFault = ({ fault, nodes }: RoundResult): string =>
  nodes.length ? `${fault} on node${nodes.length > 1 ? "s" : ""} ${nodes.join(", ")}` : fault;

/** Searches the round's replicas first, because a node can have several addresses, and a fresh cluster has new ones. */
export const findNodeNumber = (
  { cluster }: RunResult,
  { replicas }: RoundResult,
  address?: string,
): number | undefined =>
  replicas.find((replica) => replica.address === address)?.node ||
  cluster.nodes.find((node) => node.address === address)?.number;

/** Returns "node 2", or `address` itself if it belongs to no known node. */
export function formatAddress(result: RunResult, round: RoundResult, address: string): string {
  const node = findNodeNumber(result, round, address);
  return node ? `node ${node}` : address;
}
