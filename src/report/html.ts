/** report.html: one page that needs no other file and no network. */

import { quoteShellWord } from "../platform/shell.ts";
import { findDecidingRound } from "./explanation.ts";
import { formatCount, formatDuration, formatList, formatNumber, formatRoundFault, formatRoundTitle } from "./format.ts";
import { joinLines, type Markup, markup, type Part } from "./markup.ts";
import {
  formatFailoverRange,
  formatSubmitRateRange,
  formatSystem,
  getVerdictClass,
  renderDocument,
  renderSentence,
  renderTable,
  renderVerdict,
} from "./page/document.ts";
import { renderEvidence, renderExplanation } from "./page/evidence.ts";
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
  return markup`${round && markup`In <a href="#rounds">${formatRoundTitle(round)}</a> (${formatRoundFault(round)}): `}${round?.reason ?? reason}.`;
}

function renderSystem(result: RunResult): Markup {
  const { driver, url, settings } = result.cluster;
  const assignments = Object.entries(settings).map(([name, value]) => markup` <code>${name}=${value || '""'}</code>`);
  const isExternal = driver === "control" || driver === "ssh";
  return markup`<p class="system"><b>${formatSystem(result)}</b>${isExternal && url && markup` <code>${url}</code>`}${assignments}</p>`;
}

function renderTotals(result: RunResult): Markup {
  const fields = { ...getSummaryFields(result), failover: formatFailoverRange(result.rounds) || "none" };
  const rows = Object.entries(fields).map(([name, value]: [string, number | string]) => {
    const isAlarming = (name === "lost" || name === "missing") && value !== 0;
    return markup`<dt${isAlarming && markup` class="verdict data-loss"`}>${typeof value === "number" ? formatNumber(value) : value}</dt><dd><b>${name}:</b> ${termDefinitions[name]}</dd>\n`;
  });
  return markup`<dl id="totals">${rows}</dl>`;
}

function renderTested(result: RunResult): Part {
  const rows = summarizeFaults(result).map(({ fault, rounds, findingCount, verdict }) => ({
    verdict,
    cells: [
      fault,
      rounds.length,
      formatSubmitRateRange(rounds),
      formatFailoverRange(rounds),
      [renderVerdict(verdict), findingCount > 0 && ` in ${findingCount} of ${rounds.length}`],
    ],
  }));
  const sites = result.crashSites.filter(({ isTested }) => isTested).map(({ site }) => `\`${site}\``);
  const siteNote =
    sites.length > 0 && markup`<p class="note">Crash sites: ${renderSentence(formatList(sites, 40))}.</p>`;
  const table = renderTable(["Fault", "#Rounds", "#Acked / s at the fault", "#Failover", "Verdict"], rows);
  return rows.length > 0 && markup`<section id="tested"><h2>What was tested</h2>${table}${siteNote}</section>`;
}

function renderNotTested({ notTested, notTestedReasons }: RunResult): Markup {
  const reasons = new Map(Object.entries(notTestedReasons));
  const items = [...Map.groupBy(notTested, (name) => reasons.get(name))].map(
    ([reason, names]) => markup`<li><b>${names.join(", ")}</b>${reason && markup`: ${renderSentence(reason)}`}</li>\n`,
  );
  return markup`<section id="not-tested"><h2>What was not tested</h2><ul>${items}
<li>Any other fault that this run did not inject; <code>xce_test faults</code> lists them all.</li></ul></section>`;
}

function renderRoundTable(rounds: RoundResult[], maxFailoverMs: number): Markup {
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

/** In a long run, the rounds that did not pass stand alone, above the full list. */
function renderRounds({ rounds }: RunResult): Markup {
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
  const summary = markup`${renderVerdict(verdict)} in ${formatRoundTitle(round)} (${formatRoundFault(round)}): ${reason}`;
  return markup`<details class="finding ${getVerdictClass(verdict)}"><summary>${summary}</summary>
${renderExplanation(result, round)}${renderEvidence(result, round, { maxRowCount: 10, maxLogLength: 12_000 })}</details>`;
}

/** The first round of each other fault and verdict, with less detail, so that the page stays small under `--keep-going`. */
function renderOtherFindings(result: RunResult, decidingRound?: RoundResult): Part {
  const failedRounds = result.rounds.filter(({ verdict }) => verdict !== "PASS");
  const sections = [...Map.groupBy(failedRounds, ({ fault, verdict }) => `${fault} ${verdict}`).values()]
    .flatMap(([round]) => (round && round !== decidingRound ? round : []))
    .slice(0, 12)
    .map((round) => renderFinding(result, round));
  return (
    sections.length > 0 &&
    markup`<section id="other-findings"><h2>Other rounds that did not pass</h2>${sections}</section>`
  );
}

function renderCommands(result: RunResult, round?: RoundResult): Markup {
  const replay = `xce_test replay ${quoteShellWord(result.outputDirectory)}`;
  const roundCommand =
    round &&
    markup`<p>That round alone; add <code>--repeat 10</code> to count how often it recurs${result.cluster.driver === "sandbox" && markup`, and <code>--set NAME=VALUE</code> to try a fix`}:</p><pre>${replay} --round ${round.number}</pre>`;
  return markup`<section id="replay"><h2>To repeat this run</h2>${roundCommand}
<p>Every round, from the saved plan:</p><pre>${replay}</pre><p>The original command, with its seed:</p><pre>${result.command}</pre>
${result.advice.length > 0 && markup`<p>What the run left behind:</p><pre>${joinLines(result.advice)}</pre>`}
<p class="note">Started ${new Date(result.startedAt).toISOString()} with the seed ${result.seed}, and ran for ${formatDuration(result.endedAt - result.startedAt)}.
The seed fixes the faults, not the cluster's elections.</p></section>`;
}

export function renderHtmlReport(result: RunResult): string {
  const { verdict, errors, rounds } = result;
  const round = findDecidingRound(result);
  const explanation = round && renderExplanation(result, round);
  const errorList =
    errors.length > 0 &&
    markup`<section id="errors"><h2>Errors outside any round</h2><pre>${joinLines(errors)}</pre></section>`;
  const checkedRound = round ?? rounds.findLast(({ replicas }) => replicas.length > 0);
  const evidence = checkedRound && renderEvidence(result, checkedRound, { maxRowCount: 200, maxLogLength: 100_000 });
  const [tested, notTested] = [renderTested(result), renderNotTested(result)];
  const overview = explanation
    ? markup`<div><h2>What happened</h2>${explanation}${errorList}</div><div>${renderTotals(result)}</div>`
    : markup`<div>${errorList}${tested}</div><div>${renderTotals(result)}${notTested}</div>`;
  const body = markup`<header class="${getVerdictClass(verdict)}"><h1>${verdict}</h1><p>${renderHeadline(result)}</p>${renderSystem(result)}</header>
<main><div id="overview" class="columns ${getVerdictClass(verdict)}">${overview}</div>
${result.totals.acked > 0 && renderTimeline(result)}
${checkedRound && evidence?.[0] && markup`<section id="evidence"><h2>Jobs by replica, after ${checkedRound.isClosingRestart && "the "}${formatRoundTitle(checkedRound)}</h2>${evidence}</section>`}
${renderOtherFindings(result, round)}
${rounds.length > 0 && markup`<section id="rounds"><h2>Rounds</h2>${renderRounds(result)}</section>`}
${explanation && markup`<div class="columns">${tested}${notTested}</div>`}
${renderCommands(result, round)}</main>`;
  return renderDocument(`${verdict}: xce_test soak of ${formatSystem(result)}`, body);
}
