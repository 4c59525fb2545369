/** Numbers, durations and names, as every report writes them. */

import type { RoundResult, RunResult } from "./result.ts";

export const formatNumber = (value: number): string => value.toLocaleString("en-US");

export const formatCount = (count: number, noun: string): string =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatDuration(durationMs: number): string {
  if (durationMs < 1000) return `${Math.round(durationMs)} ms`;
  return durationMs < 120_000 ? `${(durationMs / 1000).toFixed(1)} s` : `${Math.round(durationMs / 60_000)} min`;
}

/** "a, b and c", or "a, b and 7 more" when there are more than `maxCount` items. */
export function formatList(items: (string | number)[], maxCount = items.length): string {
  const shown = items.length > maxCount ? [...items.slice(0, maxCount), `${items.length - maxCount} more`] : items;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : shown.join("");
}

export const formatNodes = (nodes: number[]): string => `node${nodes.length > 1 ? "s" : ""} ${formatList(nodes)}`;

export const capitalize = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export const formatRoundTitle = ({ number, isClosingRestart }: RoundResult): string =>
  isClosingRestart ? "closing restart" : `round ${number}`;

/** What a round is grouped and labelled by. */
export const getFaultName = ({ fault, isClosingRestart }: RoundResult): string =>
  isClosingRestart ? "closing restart" : fault;

/** To follow a round's fault. Empty for a round with no crash point. */
export const formatCrashPoint = ({ crashPoint }: RoundResult): string =>
  crashPoint ? ` (${crashPoint.crash} at ${crashPoint.site})` : "";

export const formatRoundFault = ({ fault, nodes }: RoundResult): string =>
  nodes.length ? `${fault} on node${nodes.length > 1 ? "s" : ""} ${nodes.join(", ")}` : fault;

/** The round's replicas come first: a member can have several addresses, and a fresh cluster has new ones. */
export const findNodeNumber = (
  { cluster }: RunResult,
  { replicas }: RoundResult,
  address?: string,
): number | undefined =>
  replicas.find((replica) => replica.address === address)?.node ||
  cluster.nodes.find((node) => node.address === address)?.number;

/** "node 2", or the address itself where it is no numbered member's. */
export function formatAddress(result: RunResult, round: RoundResult, address: string): string {
  const node = findNodeNumber(result, round, address);
  return node ? `node ${node}` : address;
}
