/** The statements about one anomaly: what happened to its jobs. They say only what was observed. */

import type { AcknowledgementRange } from "../checker/check-result.ts";
import { describeAnomaly as describeKind } from "../checker/wording.ts";
import {
  capitalize,
  findNodeNumber,
  formatAddress,
  formatCount,
  formatList,
  formatNodes,
  formatNumber,
} from "./format.ts";
import type { ActionResult, RoundAnomaly, RoundResult, RunResult } from "./result.ts";
import { formatAckTime, getPrecedingFaults } from "./timing.ts";

/** `text` is not yet escaped. The page sets the parts between backticks as code. */
export interface Statement {
  label: string;
  text: string;
}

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
  ["crash-point", "crashed"],
]);

/** Returns the action that was in place on `node` for all of `range`, in `round` or an earlier round. */
function findActionDuring(
  result: RunResult,
  round: RoundResult,
  node: number,
  range: AcknowledgementRange,
): ActionResult | undefined {
  const isInPlace = ({ nodes, injectedAt, revertedAt }: ActionResult): boolean =>
    nodes.includes(node) && injectedAt <= range.firstAckedAt && range.lastAckedAt <= (revertedAt ?? 0);
  return getPrecedingFaults(result, round)
    .flatMap((fault) => fault.round.actions)
    .find(isInPlace);
}

/** Returns undefined unless one known node acknowledged every lost job. */
function describeLoss(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): string | undefined {
  const [range] = anomaly.acknowledgements;
  const node = findNodeNumber(result, round, range?.address);
  const primary = round.replicas.find(({ isPrimary }) => isPrimary)?.node;
  if (range?.count !== anomaly.count || node === undefined || primary === undefined) return undefined;
  const action = findActionDuring(result, round, node, range);
  // A round may arm several crashes, and `round.crashPoint` describes only the first.
  const firstCrash = round.actions.find(({ type }) => type === "crash-point");
  const site = action && action === firstCrash && round.crashPoint?.site;
  // A reply that is in flight during a kill arrives after the kill, so a crash never counts as the state of the node.
  const state = site
    ? `was still waiting for \`${site}\``
    : action && !crashes.has(action.type) && nodeStates.get(action.type);
  const crash = round.actions
    .filter(({ nodes, revertedAt = round.endedAt }) => nodes.includes(node) && revertedAt > range.lastAckedAt)
    .filter(({ type, effect }) => type !== "crash-point" || effect.isObserved)
    .map((action) => crashes.get((action === firstCrash && round.crashPoint?.crash) || action.type))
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
  const types = new Set(
    anomaly.acknowledgements.map((range) => findActionDuring(result, round, node, range)?.type ?? ""),
  );
  const state = types.size === 1 && nodeStates.get([...types].join());
  const jobCount = round.replicas.find((replica) => replica.node === node)?.jobCount;
  const hasEqualCount = jobCount && jobCount === round.replicas.find(({ isPrimary }) => isPrimary)?.jobCount;
  const jobs = state
    ? `${formatCount(anomaly.count, "job")} acknowledged while it ${state}`
    : formatCount(anomaly.count, "acknowledged job");
  return `Node ${node} lacks ${jobs}, yet it is healthy and has caught up${hasEqualCount ? ", with the same job count as the primary" : ""}.`;
}

function summarizeAnomaly(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): string {
  const { kind, nodes, addresses } = anomaly;
  const location = nodes.length ? formatNodes(nodes) : formatList(addresses) || undefined;
  const explanation =
    kind === "lost"
      ? describeLoss(result, round, anomaly)
      : kind === "diverged" && describeDivergence(result, round, anomaly);
  return explanation || `${describeKind(anomaly, location)}.`;
}

function formatPositions({ firstPosition, lastPosition = firstPosition }: AcknowledgementRange): string {
  if (firstPosition === undefined) return "";
  return firstPosition === lastPosition
    ? ` at position ${firstPosition}`
    : ` at positions ${firstPosition} to ${lastPosition}`;
}

function describeHolders(result: RunResult, round: RoundResult, { kind, count, holders }: RoundAnomaly): string {
  const pronoun = count === 1 ? "it" : "them";
  const unread = round.replicas.filter(({ state }) => state !== "compared" && state !== "exempt");
  const caveat = unread.length
    ? ` ${capitalize(formatNodes(unread.map(({ node }) => node)))} could not be compared.`
    : "";
  if (holders.length === 0)
    return `No node ${unread.length ? "that was read " : ""}holds ${pronoun} ${kind === "corrupted" ? "intact " : ""}now.${caveat}`;
  const clauses = [...Map.groupBy(holders, (holder) => holder.count)].map(([heldCount, group]) => {
    const share = heldCount < count ? `${formatNumber(heldCount)} of them` : count === 1 ? "it" : "all of them";
    const names = formatList(group.map(({ address }) => formatAddress(result, round, address)));
    return `${names} ${group.length === 1 ? "holds" : "hold"} ${share}`;
  });
  return `${capitalize(clauses.join("; "))} now.${caveat}`;
}

/** Names one job of the anomaly with the request that it contradicts, so that the user can look it up on the server. */
function describeExample({ jobs, earlierJob }: RoundAnomaly): string | undefined {
  const deletedJob = jobs.find(({ deletedAt }) => deletedAt !== undefined);
  if (deletedJob?.deletedAt) {
    const position = deletedJob.position ? `, at position ${deletedJob.position},` : "";
    return `The delete of \`${deletedJob.id}\`${position} was acknowledged at ${new Date(deletedJob.deletedAt).toISOString()}.`;
  }
  const [job] = jobs;
  if (!job || !earlierJob) return undefined;
  return `\`${earlierJob.id}\` was acknowledged at position ${earlierJob.position}. \`${job.id}\` was sent after that, and got position ${job.position}.`;
}

export function explainAnomaly(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): Statement[] {
  const { kind, count, acknowledgements, deletes = [] } = anomaly;
  const intervals = getPrecedingFaults(result, round);
  const describeRange = (range: AcknowledgementRange, request: string): string => {
    const subject = range.address ? formatAddress(result, round, range.address) : "the cluster";
    const jobs = range.count < count ? `${formatNumber(range.count)} of them` : count === 1 ? "it" : "them";
    const time = formatAckTime(intervals, range.firstAckedAt, range.lastAckedAt);
    return `${capitalize(subject)} acknowledged ${request}${jobs}${formatPositions(range)}, ${time}.`;
  };
  const example = describeExample(anomaly);
  const hasCopies = round.replicas.length > 0 && ["lost", "diverged", "corrupted"].includes(kind);
  return [
    { label: capitalize(kind.replace("-", " ")), text: summarizeAnomaly(result, round, anomaly) },
    ...acknowledgements.map((range) => ({ label: "Acknowledged", text: describeRange(range, "") })),
    ...deletes.map((range) => ({ label: "Deleted", text: describeRange(range, "deleting ") })),
    ...(example ? [{ label: "Example", text: example }] : []),
    ...(hasCopies ? [{ label: "Copies", text: describeHolders(result, round, anomaly) }] : []),
  ];
}
