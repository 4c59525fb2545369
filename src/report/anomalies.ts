/** The opening sentences of an explanation, which say what happened to the jobs of one anomaly, as it was observed. */

import type { AcknowledgementRange } from "../checker/check-result.ts";
import { describeAnomaly as describeKind } from "../checker/wording.ts";
import { findNodeNumber, formatCount, formatList, formatNodes } from "./format.ts";
import type { ActionResult, RoundAnomaly, RoundResult, RunResult } from "./result.ts";
import { findNearestFault, getPrecedingFaults } from "./timing.ts";

const nodeStates = new Map([
  ["isolate", "was isolated"],
  ["partition", "was partitioned"],
  ["packet-loss", "was losing packets"],
  ["pause", "was paused"],
  ["disk-full", "had a full disk"],
  ["fsync-error", "had a failing sync"],
  ["kill", "was down"],
  ["terminate", "was down"],
]);

const crashes = new Map([
  ["kill", "was killed"],
  ["terminate", "was stopped"],
  ["power-cut", "lost power"],
]);

/** Returns the action that was in place on `node` for all of `range`. */
function findActionDuring(rounds: RoundResult[], node: number, range: AcknowledgementRange): ActionResult | undefined {
  const isInPlace = ({ nodes, injectedAt, revertedAt = Number.POSITIVE_INFINITY }: ActionResult): boolean =>
    nodes.includes(node) && injectedAt <= range.firstAckedAt && range.lastAckedAt <= revertedAt;
  return rounds.flatMap(({ actions }) => actions).find(isInPlace);
}

/** Returns undefined unless one known node acknowledged every lost job. */
function describeLoss(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): string | undefined {
  const [range] = anomaly.acknowledgements;
  const node = findNodeNumber(result, round, range?.address);
  const primary = round.replicas.find(({ isPrimary }) => isPrimary)?.node;
  if (range?.count !== anomaly.count || node === undefined || primary === undefined) return undefined;
  const intervals = getPrecedingFaults(result, round);
  const action = findActionDuring(
    intervals.map((interval) => interval.round),
    node,
    range,
  );
  const site = action?.type === "crash-point" && round.actions.includes(action) && round.crashPoint?.site;
  // A reply that is in flight during a kill arrives after the kill, so a crash never counts as the state of the node.
  const state = site
    ? `was still waiting for \`${site}\``
    : action && !crashes.has(action.type) && nodeStates.get(action.type);
  const nearest = findNearestFault(intervals, range.lastAckedAt);
  const laterActions = nearest?.round === round && nearest.relation !== "after" ? round.actions : [];
  const crash = laterActions
    .filter(({ nodes }) => nodes.includes(node))
    .map((action) => crashes.get(action.type === "crash-point" ? (round.crashPoint?.crash ?? "") : action.type))
    .find(Boolean);
  const jobs = anomaly.count === 1 ? "that job" : "those jobs";
  const outcome =
    primary === node
      ? `It ${crash ? "came back as" : "is"} the primary without ${jobs}`
      : `Node ${primary} took over without ${jobs}`;
  return `Node ${node} acknowledged ${formatCount(anomaly.count, "job")}${state ? ` while it ${state}` : ""}${crash ? `, and then ${crash}` : ""}. ${outcome}.`;
}

/** Returns undefined unless exactly one follower diverged. */
function describeDivergence(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): string | undefined {
  const [node, ...otherNodes] = anomaly.nodes;
  if (node === undefined || otherNodes.length) return undefined;
  const rounds = getPrecedingFaults(result, round).map((interval) => interval.round);
  const types = new Set(anomaly.acknowledgements.map((range) => findActionDuring(rounds, node, range)?.type ?? ""));
  const state = types.size === 1 && nodeStates.get([...types].join());
  const jobCount = round.replicas.find((replica) => replica.node === node)?.jobCount;
  const hasEqualCount = jobCount && jobCount === round.replicas.find(({ isPrimary }) => isPrimary)?.jobCount;
  const jobs = state
    ? `${formatCount(anomaly.count, "job")} acknowledged while it ${state}`
    : formatCount(anomaly.count, "acknowledged job");
  return `Node ${node} lacks ${jobs}, yet it is healthy and has caught up${hasEqualCount ? ", with the same job count as the primary" : ""}.`;
}

export function describeAnomaly(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): string {
  const { kind, nodes, addresses } = anomaly;
  const location = nodes.length ? formatNodes(nodes) : formatList(addresses) || undefined;
  const explanation =
    kind === "lost"
      ? describeLoss(result, round, anomaly)
      : kind === "diverged" && describeDivergence(result, round, anomaly);
  return explanation || `${describeKind(anomaly, location)}.`;
}
