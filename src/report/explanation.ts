/** Why a round has its verdict, in sentences that the console, the JUnit file and the page share. */

import type { AcknowledgementRange } from "../checker/check-result.ts";
import type { UnsyncedFile } from "../disk/actions.ts";
import { describeAnomaly } from "./anomalies.ts";
import { findCausingRounds } from "./cause.ts";
import {
  capitalize,
  formatAddress,
  formatCount,
  formatDuration,
  formatList,
  formatNodes,
  formatNumber,
  formatRoundReference,
} from "./format.ts";
import type { RoundAnomaly, RoundResult, RunResult } from "./result.ts";
import {
  describeOverlaps,
  findPrimaryOverlaps,
  formatAckTime,
  formatFaultReference,
  getPrecedingFaults,
} from "./timing.ts";

/** `text` is not yet escaped. The page sets the parts between backticks as code. */
export interface Statement {
  label: string;
  text: string;
}

/** Formats a statement as plain text. Only an assumption keeps its label, since it would otherwise read as a fact. */
export const formatStatement = ({ label, text }: Statement): string =>
  label === "Assumption" ? `${label}: ${text}` : text;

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
  if (holders.length === 0) {
    const isEveryReplicaRead = round.replicas.length > 0 && unread.length === 0;
    return `No node ${isEveryReplicaRead ? "" : "that was read "}holds ${pronoun} ${kind === "corrupted" ? "intact " : ""}now.${caveat}`;
  }
  const clauses = [...Map.groupBy(holders, (holder) => holder.count)].map(([heldCount, group]) => {
    const share = heldCount < count ? `${formatNumber(heldCount)} of them` : count === 1 ? "it" : "all of them";
    const names = formatList(group.map(({ address }) => formatAddress(result, round, address)));
    return `${names} ${group.length === 1 ? "holds" : "hold"} ${share}`;
  });
  return `${capitalize(clauses.join("; "))} now.${caveat}`;
}

function explainAnomaly(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): Statement[] {
  const { kind, count, acknowledgements } = anomaly;
  const intervals = getPrecedingFaults(result, round);
  const statements = [{ label: capitalize(kind), text: describeAnomaly(result, round, anomaly) }];
  for (const range of acknowledgements) {
    const subject = range.address ? formatAddress(result, round, range.address) : "the cluster";
    const jobs = range.count < count ? `${formatNumber(range.count)} of them` : count === 1 ? "it" : "them";
    const time = formatAckTime(intervals, range.firstAckedAt, range.lastAckedAt);
    const text = `${capitalize(subject)} acknowledged ${jobs}${formatPositions(range)}, ${time}.`;
    statements.push({ label: "Acknowledged", text });
  }
  if (kind === "lost" || kind === "diverged" || kind === "corrupted")
    statements.push({ label: "Copies", text: describeHolders(result, round, anomaly) });
  return statements;
}

/** Returns no statement if the fault of `round` itself is the cause. */
function explainCause(result: RunResult, round: RoundResult): Statement[] {
  const [first, ...laterRounds] = findCausingRounds(result, round);
  if (first === round) return [];
  const detection = `The anomaly showed only in ${formatRoundReference(round)}`;
  const text = laterRounds.length
    ? `${detection}, and the cause is uncertain: it may be ${formatFaultReference(first)}, or a later fault.`
    : `${detection}, but its cause is ${formatFaultReference(first)}.`;
  return [{ label: "Cause", text }];
}

export const formatSyncAge = ({ msSinceSync }: UnsyncedFile): string =>
  msSinceSync === undefined ? "never synced" : `last synced ${formatDuration(msSinceSync)} earlier`;

/** Lists the files of the primary and of the shared directory before those of followers, and larger files first. */
export function listUnsyncedFiles({ actions, primary }: RoundResult): UnsyncedFile[] {
  const isOnFollower = ({ node }: UnsyncedFile): number => Number(node !== undefined && node !== primary);
  return actions
    .flatMap(({ effect }) => effect.unsyncedFiles ?? [])
    .sort((a, b) => isOnFollower(a) - isOnFollower(b) || b.byteCount - a.byteCount);
}

function describeUnsyncedFiles(files: UnsyncedFile[]): string {
  const node = files[0]?.node;
  const shownFiles = files.filter((file) => file.node === node).slice(0, 2);
  const items = shownFiles.map(
    (file) => `${formatCount(file.byteCount, "unsynced byte")} in \`${file.path}\` (${formatSyncAge(file)})`,
  );
  const otherCount = files.length - shownFiles.length;
  const rest = otherCount ? ` ${formatCount(otherCount, "more file")} in the cluster had some too.` : "";
  return `${node === undefined ? "The shared directory" : `Node ${node}`} had ${formatList(items)}.${rest}`;
}

function explainDisk(round: RoundResult): Statement[] {
  const { crashPoint, actions } = round;
  const effects = actions.map(({ effect }) => effect);
  const statements: Statement[] = [];
  if (crashPoint && effects.some(({ isObserved }) => isObserved)) {
    const crash = crashPoint.crash === "kill" ? "The kill" : "The power cut";
    const operation = /^(write|sync) /.exec(crashPoint.site)?.[1];
    const outcome = operation ? `while that ${operation} was pending` : "just after that operation";
    statements.push({ label: "Crash site", text: `${crash} came at \`${crashPoint.site}\`, ${outcome}.` });
  }
  const files = listUnsyncedFiles(round);
  if (files.length) statements.push({ label: "Unsynced", text: describeUnsyncedFiles(files) });
  for (const { node, path, offset } of effects.flatMap(({ damagedFile }) => damagedFile ?? []))
    statements.push({ label: "Damaged", text: `The fault damaged \`${path}\` on node ${node}, at offset ${offset}.` });
  for (const text of new Set(effects.flatMap(({ assumptions = [] }) => assumptions)))
    statements.push({ label: "Assumption", text });
  return statements;
}

/** Returns the details that `round.reason` lacks, or nothing for a round that passed. */
export function explainRound(result: RunResult, round: RoundResult): Statement[] {
  if (round.verdict === "PASS") return [];
  const statements = round.anomalies.flatMap((anomaly) => explainAnomaly(result, round, anomaly));
  statements.push(...explainCause(result, round));
  if (round.missing > 0) {
    const text = `${formatCount(round.missing, "acknowledged job")} could not be found while the cluster was not healthy. That is not counted as a loss, since an absent node may have a copy.`;
    statements.push({ label: "Missing", text });
  }
  const overlaps = findPrimaryOverlaps(result).filter(
    ({ startedAt }) => startedAt >= round.startedAt && startedAt <= round.endedAt,
  );
  if (overlaps.length)
    statements.push({ label: "Primaries", text: describeOverlaps(overlaps, formatRoundReference(round)) });
  return [...statements, ...explainDisk(round)];
}
