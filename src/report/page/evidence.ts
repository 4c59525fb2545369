/** The page's sections on rounds that did not pass: explanation, replicas, job ids and logs. */

import type { ReplicaSummary } from "../../checker/check-result.ts";
import type { NodeLog } from "../../cluster/cluster.ts";
import { maskSecrets } from "../../platform/secrets.ts";
import { explainRound, formatSyncAge, listLostEntries, listUnsyncedFiles } from "../explanation.ts";
import { formatAddress, formatDuration, formatNumber } from "../format.ts";
import { joinLines, type Markup, markup, type Part } from "../markup.ts";
import type { RoundResult, RunResult } from "../result.ts";
import { listSequence } from "../sequence.ts";
import { formatAckTime, getPrecedingFaults } from "../timing.ts";
import { renderSentence, renderStep, renderTable } from "./document.ts";

const replicaStates: Record<ReplicaSummary["state"], string> = {
  compared: "compared with the journal",
  lagging: "not compared: it never caught up with the primary",
  down: "not compared: it was down",
  unreadable: "not compared: its own copy cannot be read",
  exempt: "not meant to hold a copy",
};

/** A collapsed table of the first rows, whose title says how many there are in all. */
function renderDetails(title: string, headings: string[], rows: Part[][], count: number): Part {
  const extent = rows.length < count ? `the first ${rows.length} of ${formatNumber(count)}` : count;
  return (
    rows.length > 0 &&
    markup`<details><summary>${title} (${extent})</summary>\n${renderTable(headings, rows)}</details>`
  );
}

/** The steps in order, each with its time from the first step. */
export function renderSequence(result: RunResult, round: RoundResult): Part {
  const entries = listSequence(result, round);
  const originAt = entries.find(({ number }) => number)?.at ?? 0;
  const items = entries.map(({ number, text, at }) => {
    const time = markup`<time>${at < originAt ? "−" : "+"}${formatDuration(Math.abs(at - originAt))}</time>`;
    return number ? renderStep(text, number, time) : markup`<li class="jobs">${time}${renderSentence(text)}</li>\n`;
  });
  return items.length > 0 && markup`<ol class="sequence">${items}</ol>`;
}

export function renderExplanation(result: RunResult, round: RoundResult): Part {
  const rows = explainRound(result, round).map(
    ({ label, text }) => markup`<dt>${label}</dt><dd>${renderSentence(text)}</dd>\n`,
  );
  return rows.length > 0 && markup`<dl class="explanation">${rows}</dl>`;
}

function renderReplicas({ replicas, anomalies, verdict }: RoundResult): Part {
  const rows = replicas.map(({ node, address, isPrimary, state, jobCount, missingCount }) => {
    const kinds = anomalies.filter(({ nodes }) => nodes.includes(node)).map(({ kind }) => kind);
    const counts = [jobCount, missingCount].map((count) => count !== undefined && formatNumber(count));
    const outcome = kinds.length ? markup`<b class="verdict">${kinds.join(", ")}</b>` : replicaStates[state];
    const cells = [`node ${node}`, isPrimary ? "primary" : "follower", ...counts, address, outcome];
    return { cells, verdict: kinds.length ? verdict : undefined };
  });
  return renderTable(["Replica", "Role", "#Stored", "#Acked, absent", "Address", "Check"], rows);
}

function renderJobIds(result: RunResult, round: RoundResult, maxCount: number): Part[] {
  const intervals = getPrecedingFaults(result, round);
  const formatTime = (time: number): string => `${new Date(time).toISOString()}, ${formatAckTime(intervals, time)}`;
  return round.anomalies.map(({ kind, count, jobs }) => {
    const rows = jobs
      .slice(0, maxCount)
      .map(({ id, ackedAt, ackedBy, position, deletedAt }) => [
        markup`<code>${id}</code>`,
        ackedBy && formatAddress(result, round, ackedBy),
        position,
        [
          ackedAt === undefined ? "never" : formatTime(ackedAt),
          deletedAt !== undefined && markup`<br>Deleted ${formatTime(deletedAt)}`,
        ],
      ]);
    return renderDetails(`Ids of the ${kind} jobs`, ["Job", "Acknowledged by", "Position", "Time"], rows, count);
  });
}

function renderDiskEffects(round: RoundResult, maxCount: number): Part[] {
  const [files, entries] = [listUnsyncedFiles(round), listLostEntries(round)];
  const fileRows = files
    .slice(0, maxCount)
    .map((file) => [
      file.node ?? "shared",
      markup`<code>${file.path}</code>`,
      formatNumber(file.byteCount),
      formatSyncAge(file),
    ]);
  const entryRows = entries
    .slice(0, maxCount)
    .map(({ node, operation, path }) => [node ?? "shared", operation, markup`<code>${path}</code>`]);
  return [
    renderDetails(
      "Directory changes that the power cut undid",
      ["Node", "Operation", "Path"],
      entryRows,
      entries.length,
    ),
    renderDetails("Files with unsynced bytes at the fault", ["Node", "File", "#Bytes", "Sync"], fileRows, files.length),
  ];
}

/** Keeps both ends of a long log, since it starts just before the fault and ends at the check. */
function truncateLog(text: string, maxLength: number): string {
  // Secrets are masked first, so that the cut cannot leave half of one.
  const masked = maskSecrets(text).trimEnd();
  if (masked.length <= maxLength) return masked;
  const omission = `[${formatNumber(masked.length - maxLength)} characters omitted; see result.json]`;
  return [masked.slice(0, maxLength / 2), omission, masked.slice(-maxLength / 2)].join("\n");
}

/** The logs share `maxTotalLength` characters. */
function renderLogs(logs: NodeLog[], maxTotalLength: number): Markup[] {
  const maxLength = 2 * Math.ceil(maxTotalLength / logs.length / 2);
  return logs.map(({ node, name, text }) => {
    const lines = truncateLog(text, maxLength).replaceAll("\t", "  ").split(/\r?\n/);
    return markup`<details class="log"><summary>Log of node ${node}${name && ` (${name})`} around the fault${!text.trim() && ": empty"}</summary>
<pre>${joinLines(lines)}</pre></details>`;
  });
}

export function renderEvidence(
  result: RunResult,
  round: RoundResult,
  { maxRowCount, maxLogLength }: { maxRowCount: number; maxLogLength: number },
): Part[] {
  return [
    renderReplicas(round),
    round.verdict !== "PASS" && renderDiskEffects(round, maxRowCount),
    ...renderJobIds(result, round, maxRowCount),
    ...renderLogs(round.logs, maxLogLength),
  ];
}
