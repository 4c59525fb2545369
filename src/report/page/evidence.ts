/** The page's sections on rounds that did not pass: explanation, replicas, job ids and logs. */

import type { ReplicaSummary } from "../../checker/check-result.ts";
import type { NodeLog } from "../../cluster/cluster.ts";
import { maskSecrets } from "../../platform/secrets.ts";
import { explainRound, formatSyncAge, listUnsyncedFiles } from "../explanation.ts";
import { formatAddress, formatNumber } from "../format.ts";
import { joinLines, type Markup, markup, type Part } from "../markup.ts";
import type { RoundResult, RunResult } from "../result.ts";
import { formatAckTime, getPrecedingFaults } from "../timing.ts";
import { renderSentence, renderTable } from "./document.ts";

const replicaStates: Record<ReplicaSummary["state"], string> = {
  compared: "compared with the journal",
  lagging: "not compared: it never caught up with the primary",
  down: "not compared: it was down",
  unreadable: "not compared: its own copy cannot be read",
  exempt: "not meant to hold a copy",
};

const formatExtent = (shownCount: number, count: number): string =>
  shownCount < count ? `the first ${shownCount} of ${formatNumber(count)}` : String(count);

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

function renderJobIds(result: RunResult, round: RoundResult, maxCount: number): Markup[] {
  const intervals = getPrecedingFaults(result, round);
  return round.anomalies.map(({ kind, count, jobs }) => {
    const rows = jobs
      .slice(0, maxCount)
      .map(({ id, ackedAt, ackedBy, position }) => [
        markup`<code>${id}</code>`,
        ackedBy && formatAddress(result, round, ackedBy),
        position,
        ackedAt === undefined ? "never" : `${new Date(ackedAt).toISOString()}, ${formatAckTime(intervals, ackedAt)}`,
      ]);
    return markup`<details><summary>Ids of the ${kind} jobs (${formatExtent(rows.length, count)})</summary>
${renderTable(["Job", "Acknowledged by", "Position", "Time"], rows)}</details>`;
  });
}

function renderUnsyncedFiles(round: RoundResult, maxCount: number): Part {
  const files = listUnsyncedFiles(round);
  const rows = files
    .slice(0, maxCount)
    .map((file) => [
      file.node ?? "shared",
      markup`<code>${file.path}</code>`,
      formatNumber(file.byteCount),
      formatSyncAge(file),
    ]);
  return (
    rows.length > 0 &&
    markup`<details><summary>Files with unsynced bytes at the fault (${formatExtent(rows.length, files.length)})</summary>
${renderTable(["Node", "File", "#Bytes", "Sync"], rows)}</details>`
  );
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
    round.verdict !== "PASS" && renderUnsyncedFiles(round, maxRowCount),
    ...renderJobIds(result, round, maxRowCount),
    ...renderLogs(round.logs, maxLogLength),
  ];
}
