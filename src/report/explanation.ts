/** Why a round has its verdict, in sentences that the console, the JUnit file and the page share. */

import type { LostEntry, UnsyncedFile } from "../disk/actions.ts";
import { explainAnomaly, type Statement } from "./anomalies.ts";
import { findCausingRounds } from "./cause.ts";
import { capitalize, formatCount, formatDuration, formatList, formatNodes, formatRoundReference } from "./format.ts";
import type { ActionResult, RoundResult, RunResult } from "./result.ts";
import { listSequence } from "./sequence.ts";
import { describeOverlaps, findPrimaryOverlaps, formatFaultReference } from "./timing.ts";

export const formatSyncAge = ({ msSinceSync }: UnsyncedFile): string =>
  msSinceSync === undefined ? "never synced" : `last synced ${formatDuration(msSinceSync)} earlier`;

/** Sorts the paths of the primary and of the shared directory before those of followers, and otherwise keeps the order. */
function sortPrimaryFirst<Item extends { node?: number }>({ primary }: RoundResult, items: Item[]): Item[] {
  const isOnFollower = ({ node }: Item): number => Number(node !== undefined && node !== primary);
  return items.sort((a, b) => isOnFollower(a) - isOnFollower(b));
}

export function listUnsyncedFiles(round: RoundResult): UnsyncedFile[] {
  const files = round.actions.flatMap(({ effect }) => effect.unsyncedFiles ?? []);
  return sortPrimaryFirst(
    round,
    files.sort((a, b) => b.byteCount - a.byteCount),
  );
}

export const listLostEntries = (round: RoundResult): LostEntry[] =>
  sortPrimaryFirst(
    round,
    round.actions.flatMap(({ effect }) => effect.lostEntries ?? []),
  );

const lostOperations: Record<LostEntry["operation"], string> = {
  create: "the creation of",
  rename: "the rename to",
  link: "the link to",
  unlink: "the removal of",
};

/** Describes the first two of `items` that are on the same node, and counts the rest. Returns nothing for no items. */
function explainPaths<Item extends { node?: number }>(
  items: Item[],
  { label, verb, noun }: { label: string; verb: string; noun: string },
  describeItem: (item: Item) => string,
): Statement[] {
  const node = items[0]?.node;
  const shownItems = items.filter((item) => item.node === node).slice(0, 2);
  const otherCount = items.length - shownItems.length;
  const subject = node === undefined ? "The shared directory" : `Node ${node}`;
  const rest = otherCount
    ? ` ${formatCount(otherCount, `more ${noun}`)} in the cluster ${otherCount > 1 ? "were" : "was"} affected too.`
    : "";
  return items.length
    ? [{ label, text: `${subject} ${verb} ${formatList(shownItems.map(describeItem))}.${rest}` }]
    : [];
}

function explainCrashSite({ fault, crashPoint, actions }: RoundResult): Statement[] {
  const crash = actions.find(({ type }) => type === "crash-point");
  if (!crashPoint || !crash?.effect.isObserved) return [];
  const operation = /^(write|sync) /.exec(crashPoint.site)?.[1];
  const moment = operation ? `while that ${operation} was pending` : "just after that operation";
  let text = `The ${crashPoint.crash.replace("-", " ")} came at \`${crashPoint.site}\`, ${moment}.`;
  const earlierStop = actions.findLast(
    ({ type, nodes, injectedAt }) =>
      ["kill", "terminate", "power-cut"].includes(type) &&
      crash.nodes.some((node) => nodes.includes(node)) &&
      injectedAt < crash.injectedAt,
  );
  if (earlierStop?.revertedAt) {
    const delay = formatDuration(Math.max(0, crash.injectedAt - earlierStop.revertedAt));
    const activity = fault === "recovery-crash" ? ", while it recovered or caught up" : "";
    text += ` That was ${delay} after the restart of ${formatNodes(crash.nodes)}${activity}.`;
  }
  return [{ label: "Crash site", text }];
}

/** The soak reverts a wipe only if the node did not rejoin. */
function describeWipe({ nodes, revertedAt }: ActionResult): string {
  const outcome = revertedAt
    ? "and later got its data back"
    : "and rejoined under its old identity. Not every system promises to survive that";
  return `${capitalize(formatNodes(nodes))} came back empty, ${outcome}.`;
}

/** What the faults of `round` did to the nodes' data, and what a finding after them assumes. */
function explainDisk(round: RoundResult): Statement[] {
  const effects = round.actions.map(({ effect }) => effect);
  const wipes = round.actions.filter(({ type }) => type === "wipe");
  return [
    ...explainCrashSite(round),
    ...explainPaths(
      listLostEntries(round),
      { label: "Directory", verb: "lost", noun: "directory change" },
      ({ operation, path }) => `${lostOperations[operation]} \`${path}\``,
    ),
    ...explainPaths(
      listUnsyncedFiles(round),
      { label: "Unsynced", verb: "had", noun: "file" },
      (file) => `${formatCount(file.byteCount, "unsynced byte")} in \`${file.path}\` (${formatSyncAge(file)})`,
    ),
    ...effects
      .flatMap(({ damagedFile }) => damagedFile ?? [])
      .map(({ node, path, offset }) => ({
        label: "Damaged",
        text: `The fault damaged \`${path}\` on node ${node}, at offset ${offset}.`,
      })),
    ...wipes.map((wipe) => ({ label: "Wiped", text: describeWipe(wipe) })),
    ...[...new Set(effects.flatMap(({ assumptions = [] }) => assumptions))].map((text) => ({
      label: "Assumption",
      text,
    })),
  ];
}

/** Returns nothing if the fault of `round` itself is the cause. Otherwise it also explains the earliest possible cause. */
function explainEarlierCause(result: RunResult, round: RoundResult): Statement[] {
  const [first, ...laterRounds] = findCausingRounds(result, round);
  if (first === round) return [];
  const detection = `The anomaly showed only in ${formatRoundReference(round)}`;
  const text = laterRounds.length
    ? `${detection}, and the cause is uncertain: it may be ${formatFaultReference(first)}, or a later fault.`
    : `${detection}, but its cause is ${formatFaultReference(first)}.`;
  const details = explainDisk(first).map(({ label, text }) => ({ label, text: `In round ${first.number}: ${text}` }));
  return [{ label: "Cause", text }, ...details];
}

/** Returns the details that `round.reason` lacks, or nothing for a round that passed. */
export function explainRound(result: RunResult, round: RoundResult): Statement[] {
  if (round.verdict === "PASS") return [];
  const statements = round.anomalies.flatMap((anomaly) => explainAnomaly(result, round, anomaly));
  if (round.missing > 0) {
    const text = `${formatCount(round.missing, "acknowledged job")} could not be found while the cluster was not healthy. That is not counted as a loss, since an absent node may have a copy.`;
    statements.push({ label: "Missing", text });
  }
  const overlaps = findPrimaryOverlaps(result).filter(
    ({ startedAt }) => startedAt >= round.startedAt && startedAt <= round.endedAt,
  );
  if (overlaps.length)
    statements.push({ label: "Primaries", text: describeOverlaps(overlaps, formatRoundReference(round)) });
  return [...statements, ...explainDisk(round), ...explainEarlierCause(result, round)];
}

/** The steps and the statements as plain text. Only an assumption keeps its label, since it would read as a fact. */
export const formatExplanationLines = (result: RunResult, round: RoundResult): string[] => [
  ...listSequence(result, round).map(({ number, text }) => (number ? `${number}. ${text}` : `   > ${text}`)),
  ...explainRound(result, round).map(({ label, text }) => (label === "Assumption" ? `${label}: ${text}` : text)),
];
