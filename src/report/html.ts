/** report.html: one page that needs no other file and no network. */

import { describeCause, findDecidingRound, formatReplayCommand } from "./cause.ts";
import {
  formatCount,
  formatDuration,
  formatList,
  formatNumber,
  formatRoundFault,
  formatRoundReference,
} from "./format.ts";
import { joinLines, type Markup, markup, type Part } from "./markup.ts";
import {
  formatFailoverRange,
  formatSubmitRateRange,
  formatSystem,
  getVerdictClass,
  renderDocument,
  renderFaultVerdict,
  renderSection,
  renderSentence,
  renderSettings,
  renderTable,
  renderVerdict,
} from "./page/document.ts";
import { renderEvidence, renderExplanation, renderSequence } from "./page/evidence.ts";
import { renderTimeline } from "./page/timeline.ts";
import type { RoundResult, RunResult } from "./result.ts";
import { getSummaryFields, summarizeFaults } from "./summary.ts";

const termDefinitions: Record<string, string> = {
  rounds: "faults injected",
  acked: "jobs that the cluster acknowledged",
  lost: "acked, yet not on a healthy primary",
  missing: "acked, yet not in an unhealthy cluster",
  unknown: "no answer, so the job may exist or not",
  "bad-replies": "malformed, or for another request",
  lagged: "absent at first, and then found",
  inconclusive: "rounds that could not be judged",
  failover: "longest gap in acks at a fault",
};

function renderHeadline(result: RunResult): Markup {
  const { verdict, reason, totals, rounds } = result;
  if (verdict === "PASS") {
    const restart = rounds.some(({ isClosingRestart }) => isClosingRestart) && " and a closing cold restart";
    return markup`All ${formatNumber(totals.acked)} acknowledged jobs were found again, through ${formatCount(totals.rounds, "fault")}${restart}.`;
  }
  const round = findDecidingRound(result);
  return markup`${round && `In ${describeCause(result, round)}: `}${round?.reason ?? reason}.`;
}

function renderSystem(result: RunResult): Markup {
  const { driver, url, settings } = result.cluster;
  const isExternal = driver === "control" || driver === "ssh";
  return markup`<p class="system"><b>${formatSystem(result)}</b>${isExternal && url && markup` <code>${url}</code>`}${renderSettings(settings)}</p>`;
}

function renderTotals(result: RunResult): Markup {
  const fields = { ...getSummaryFields(result), failover: formatFailoverRange(result.rounds) || "none" };
  const rows = Object.entries(fields).map(([name, value]: [string, number | string]) => {
    const isNonzeroLoss = (name === "lost" || name === "missing") && value !== 0;
    return markup`<dt${isNonzeroLoss && markup` class="verdict data-loss"`}>${typeof value === "number" ? formatNumber(value) : value}</dt><dd><b>${name}:</b> ${termDefinitions[name]}</dd>\n`;
  });
  return markup`<dl id="totals">${rows}</dl>`;
}

function renderTested(result: RunResult): Part {
  const rows = summarizeFaults(result).map((summary) => {
    const { fault, rounds, verdict } = summary;
    const outcome = verdict === "PASS" ? renderVerdict(verdict) : renderFaultVerdict(summary);
    return {
      verdict,
      cells: [fault, rounds.length, formatSubmitRateRange(rounds), formatFailoverRange(rounds), outcome],
    };
  });
  const sites = result.crashSites.filter(({ isTested }) => isTested).map(({ site }) => `\`${site}\``);
  const siteNote =
    sites.length > 0 && markup`<p class="note">Crash sites: ${renderSentence(formatList(sites, 40))}.</p>`;
  const table = renderTable(["Fault", "#Rounds", "#Acked / s at the fault", "#Failover", "Verdict"], rows);
  return renderSection("tested", "What was tested", [table, siteNote]);
}

function renderNotTested({ notTested, notTestedReasons, notSelected }: RunResult): Markup {
  const reasons = new Map(Object.entries(notTestedReasons));
  const items = [...Map.groupBy(notTested, (name) => reasons.get(name))].map(
    ([reason, names]) => markup`<li><b>${names.join(", ")}</b>${reason && markup`: ${renderSentence(reason)}`}</li>\n`,
  );
  const otherFaults = notSelected?.length
    ? markup`<b>${notSelected.join(", ")}</b>: not selected by <code>--faults</code>`
    : "Any other fault that this run did not inject";
  return markup`<section id="not-tested"><h2>What was not tested</h2><ul>${items}
<li>${otherFaults}; <code>xce_test faults</code> lists every fault.</li></ul></section>`;
}

function renderRoundTable(rounds: RoundResult[], maxFailoverMs: number): Part {
  const rows = rounds.map((round) => {
    const { number, verdict, failoverMs, crashPoint } = round;
    const title = round.isClosingRestart ? "closing" : number;
    const site = crashPoint && `${crashPoint.crash} at \`${crashPoint.site}\``;
    const cells = [
      markup`<a href="#timeline" data-round="${number}">${title}</a>`,
      formatRoundFault(round),
      round.isSkipped && verdict === "PASS" ? "skipped" : renderVerdict(verdict),
      formatNumber(round.acked),
      formatNumber(round.checked),
      failoverMs !== undefined &&
        markup`${formatDuration(failoverMs)} <progress max="${maxFailoverMs}" value="${failoverMs}"></progress>`,
      renderSentence([site, round.reason, ...round.notes].filter(Boolean).join("; ")),
    ];
    return { cells, verdict };
  });
  return renderTable(["Round", "Fault", "Verdict", "#Acked", "#Checked", "#Failover", "Notes"], rows);
}

/** For a long run, the full list is collapsed, under the rounds that did not pass. */
function renderRounds({ rounds }: RunResult): Part {
  const slowestRounds = rounds.toSorted((a, b) => (b.failoverMs ?? 0) - (a.failoverMs ?? 0)).slice(0, 3);
  const maxFailoverMs = slowestRounds[0]?.failoverMs ?? 0;
  const fullTable = renderRoundTable(rounds, maxFailoverMs);
  if (rounds.length <= 15) return fullTable;
  const failedRounds = rounds.filter(({ verdict }) => verdict !== "PASS");
  const caption = failedRounds.length
    ? `${failedRounds.length} of ${rounds.length} did not pass:`
    : "All passed. The slowest failovers:";
  return markup`<p>${caption}</p>${renderRoundTable(failedRounds.length ? failedRounds.slice(0, 15) : slowestRounds, maxFailoverMs)}
<details><summary>Every round</summary>${fullTable}</details>`;
}

function renderFinding(result: RunResult, round: RoundResult): Markup {
  const { verdict, reason } = round;
  const summary = markup`${renderVerdict(verdict)} in ${describeCause(result, round)}: ${reason}`;
  return markup`<details class="finding ${getVerdictClass(verdict)}"><summary>${summary}</summary>
${renderSequence(result, round)}${renderExplanation(result, round)}${renderEvidence(result, round, { maxRowCount: 10, maxLogLength: 12_000 })}</details>`;
}

/** Shows only the first round of each other fault and verdict, so that the page stays small under `--keep-going`. */
function renderOtherFindings(result: RunResult, decidingRound?: RoundResult): Part {
  const failedRounds = result.rounds.filter(({ verdict }) => verdict !== "PASS");
  const sections = [...Map.groupBy(failedRounds, ({ fault, verdict }) => `${fault} ${verdict}`).values()]
    .flatMap(([round]) => (round && round !== decidingRound ? round : []))
    .slice(0, 12)
    .map((round) => renderFinding(result, round));
  return renderSection("other-findings", "Other rounds that did not pass", sections);
}

function renderCommands(result: RunResult, round?: RoundResult): Markup {
  const fix = result.cluster.driver === "sandbox" ? ", and `--set NAME=VALUE` to try a fix" : "";
  const commands: [caption: string, lines: (string | undefined)[]][] = [
    [
      `Only the rounds that led to the verdict. Add \`--repeat 10\` to count how often it recurs${fix}:`,
      [round && formatReplayCommand(result, round)],
    ],
    ["Every round, from the saved plan:", [formatReplayCommand(result)]],
    ["The original command, with its seed:", [result.command]],
    ["What the run left behind:", result.advice],
  ];
  const blocks = commands.map(
    ([caption, lines]) => lines[0] && markup`<p>${renderSentence(caption)}</p><pre>${joinLines(lines)}</pre>\n`,
  );
  return markup`<section id="replay"><h2>To repeat this run</h2>${blocks}
<p class="note">Started ${new Date(result.startedAt).toISOString()} with the seed ${result.seed}, and ran for ${formatDuration(result.endedAt - result.startedAt)}.
The seed fixes the faults, not the cluster's elections.</p></section>`;
}

export function renderHtmlReport(result: RunResult): string {
  const { verdict, errors, rounds } = result;
  const round = findDecidingRound(result);
  const explanation = round && renderExplanation(result, round);
  const errorList = renderSection(
    "errors",
    "Errors outside any round",
    errors.length > 0 && markup`<pre>${joinLines(errors)}</pre>`,
  );
  const checkedRound = round ?? rounds.findLast(({ replicas }) => replicas.length > 0);
  const evidence = checkedRound && renderEvidence(result, checkedRound, { maxRowCount: 200, maxLogLength: 100_000 });
  const [tested, notTested] = [renderTested(result), renderNotTested(result)];
  const sequence = round && renderSection("sequence", "The steps", renderSequence(result, round));
  const hasDetails = Boolean(explanation || sequence);
  // Without a finding to explain, the page opens with what was and was not tested.
  const overview = hasDetails
    ? markup`<div>${sequence}${renderSection("explanation", "What happened", explanation)}${errorList}</div><div>${renderTotals(result)}</div>`
    : markup`<div>${errorList}${tested}</div><div>${renderTotals(result)}${notTested}</div>`;
  const body = markup`<header class="${getVerdictClass(verdict)}"><h1>${verdict}</h1><p>${renderHeadline(result)}</p>${renderSystem(result)}</header>
<main><div id="overview" class="columns ${getVerdictClass(verdict)}">${overview}</div>
${result.totals.acked > 0 && renderTimeline(result)}
${checkedRound && renderSection("evidence", `Jobs by replica, after ${formatRoundReference(checkedRound)}`, evidence)}
${renderOtherFindings(result, round)}
${renderSection("rounds", "Rounds", renderRounds(result))}
${hasDetails && markup`<div class="columns">${tested}${notTested}</div>`}
${renderCommands(result, round)}</main>`;
  return renderDocument(`${verdict}: xce_test soak of ${formatSystem(result)}`, body);
}
