/** comparison.html: several runs side by side. */

import { relative } from "node:path";
import { findDecidingRound } from "./cause.ts";
import { formatDuration, formatList, formatNumber, sumBy } from "./format.ts";
import { type Markup, markup, type Part } from "./markup.ts";
import {
  formatFailoverRange,
  formatSubmitRateRange,
  formatSystem,
  getVerdictClass,
  renderDocument,
  renderFaultVerdict,
  renderReportLink,
  renderSection,
  renderTable,
  renderVerdict,
} from "./page/document.ts";
import { renderExplanation } from "./page/evidence.ts";
import type { RunResult } from "./result.ts";
import { type FaultSummary, getFailoverTimesMs, summarizeFaults } from "./summary.ts";

/** Returns each key that any of `maps` has, with its value in each map. */
function alignValues<Value>(maps: Map<string, Value>[]): [name: string, values: (Value | undefined)[]][] {
  const names = new Set(maps.flatMap((map) => [...map.keys()]));
  return [...names].map((name) => [name, maps.map((map) => map.get(name))]);
}

const getSettings = (result: RunResult): Map<string, string> =>
  new Map([
    ["system", formatSystem(result)],
    ...Object.entries(result.cluster.settings).map(([name, value]) => [name, value || '""'] as const),
    ...Object.entries(result.options).map(([name, value]) => [name, String(value)] as const),
    ["seed", String(result.seed)],
  ]);

function renderOutcome(summary: FaultSummary): Markup {
  const anomalies = summary.noticingRounds.flatMap((round) => round.anomalies);
  const counts = [...Map.groupBy(anomalies, ({ kind }) => kind)].map(
    ([kind, group]) => `${formatNumber(sumBy(group, ({ count }) => count))} ${kind}`,
  );
  const ackedCount = sumBy(summary.rounds, ({ acked }) => acked);
  const rate = formatSubmitRateRange(summary.rounds);
  return markup`${renderFaultVerdict(summary)}<br><b>${counts.join(", ") || "0 lost"}</b>, ${formatNumber(ackedCount)} acked${rate && ` at ${rate} / s`}`;
}

function renderFailover({ rounds }: FaultSummary, maxFailoverMs: number): Part {
  const timesMs = getFailoverTimesMs(rounds);
  const medianMs = timesMs[timesMs.length >> 1];
  if (medianMs === undefined) return "none";
  const range = timesMs.length > 1 && ` median, of ${formatFailoverRange(rounds)}`;
  return markup`<progress max="${maxFailoverMs}" value="${medianMs}"></progress> <b>${formatDuration(medianMs)}</b>${range}`;
}

function renderFindings(result: RunResult): Part {
  if (result.verdict === "PASS") return undefined;
  const round = findDecidingRound(result);
  const explanation = (round && renderExplanation(result, round)) || markup`<p>${result.reason}.</p>`;
  return markup`<section class="${getVerdictClass(result.verdict)}"><h2>What happened in ${result.outputDirectory}</h2>${explanation}</section>`;
}

const formatLoss = ({ totals: { lost, acked, missing } }: RunResult): string =>
  `${formatNumber(lost)} of ${formatNumber(acked)} acked${missing ? `; ${formatNumber(missing)} missing` : ""}`;

/** The links to the runs' pages are relative to `pageDirectory`. */
export function renderComparison(results: RunResult[], pageDirectory: string): string {
  // The space keeps a directory that starts with `#` from marking a numeric column.
  const headings = ["", ...results.map(({ outputDirectory }) => ` ${outputDirectory}`)];

  const settings = alignValues(results.map(getSettings));
  const differing = settings.filter(([, values]) => new Set(values).size > 1);
  const differingNames = differing.map(([name]) => name).filter((name) => name !== "seed");
  const shared = settings
    .filter(([, values]) => new Set(values).size === 1)
    .map(([name, [value]]) => (name === "system" ? markup`<b>${value}</b> ` : markup`<code>${name}=${value}</code> `));
  const runRows = [
    [
      "verdict",
      ...results.map(
        ({ verdict, outputDirectory }) =>
          markup`${renderVerdict(verdict)} ${renderReportLink(relative(pageDirectory, outputDirectory), "report")}`,
      ),
    ],
    ["lost", ...results.map(formatLoss)],
    ...differing.map(([name, values]) => [
      name,
      ...values.map((value) => (value && name !== "seed" ? markup`<mark>${value}</mark>` : (value ?? "not set"))),
    ]),
  ];

  const faults = alignValues(
    results.map((result) => new Map(summarizeFaults(result).map((summary) => [summary.fault, summary]))),
  );
  const renderFaultRows = (rows: typeof faults, renderCell: (summary: FaultSummary) => Part): Part[][] =>
    rows.map(([fault, summaries]) => [
      fault,
      ...summaries.map((summary) => (summary ? renderCell(summary) : "not tested")),
    ]);
  const maxFailoverMs = Math.max(0, ...results.map(({ rounds }) => getFailoverTimesMs(rounds).at(-1) ?? 0));
  const failoverRows = renderFaultRows(
    faults.filter(([, summaries]) => summaries.some((summary) => summary && getFailoverTimesMs(summary.rounds).length)),
    (summary) => renderFailover(summary, maxFailoverMs),
  );

  const body = markup`<header><h1>${results.map(({ verdict }) => verdict).join(" vs. ")}</h1>
<p>${results.length} runs ${differingNames.length ? `that differ in ${formatList(differingNames, 5)}` : "with the same settings"}.</p></header><main class="comparison">
${renderSection("runs", "Verdicts, and the settings that differ", renderTable(headings, runRows))}
<p id="shared" class="note">In every run: ${shared}</p>
${renderSection("faults", "Rounds and loss for each fault", renderTable(headings, renderFaultRows(faults, renderOutcome)))}
${renderSection("failover", "Failover: the longest gap between acknowledgements", renderTable(headings, failoverRows))}
${results.map(renderFindings)}</main>`;
  return renderDocument(`xce_test: ${results.length} runs compared`, body);
}
