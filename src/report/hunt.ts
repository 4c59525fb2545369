/** The reports of a hunt: its console text, junit.xml and report.html. */

import { join, relative } from "node:path";
import { isFinding, verdicts } from "../checker/verdict.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { escapeLine } from "../platform/text.ts";
import { capitalize, formatCount, formatDuration, formatList, formatNumber } from "./format.ts";
import type { HuntFinding, HuntResult } from "./hunt-result.ts";
import { renderTestSuite } from "./junit.ts";
import { type Markup, markup, type Part } from "./markup.ts";
import {
  formatRelease,
  getVerdictClass,
  renderDocument,
  renderReportLink,
  renderSection,
  renderSentence,
  renderSettings,
  renderStep,
  renderTable,
  renderVerdict,
} from "./page/document.ts";

const maxListedSiteCount = 1000;

const formatRecurrence = ({ recurrenceCount, replayCount, sightingCount }: HuntFinding): string =>
  recurrenceCount > 0
    ? `recurred in ${recurrenceCount} of ${formatCount(replayCount, "replay")}`
    : `seen ${sightingCount > 1 ? `${sightingCount} times` : "once"}, and ${replayCount ? `in none of ${formatCount(replayCount, "replay")}` : "not replayed"}`;

const formatConfiguration = ({ nodeCount, variants }: HuntFinding): string =>
  `on ${formatCount(nodeCount, "node")}${variants.length ? `, with ${formatList(variants)}` : ""}`;

const formatReplayCommand = ({ directory }: HuntFinding, outputDirectory: string): string =>
  `xce_test replay ${quoteShellWord(join(outputDirectory, directory))} --repeat 5`;

/** Most severe first, and otherwise in the order in which they were found. */
function sortFindings({ findings }: HuntResult): HuntFinding[] {
  const getRank = ({ verdict }: HuntFinding): number => Object.keys(verdicts).indexOf(verdict);
  return findings.toSorted((a, b) => getRank(a) - getRank(b));
}

const countTestedSites = ({ coverage }: HuntResult): number => coverage.sites.filter(({ isTested }) => isTested).length;

/** Returns escaped lines. */
export function formatHuntFinding(finding: HuntFinding, outputDirectory: string): string[] {
  return [
    `${finding.verdict} in ${finding.directory}: ${finding.reason}`,
    ...finding.steps.map((step, index) => `  ${index + 1}. ${step}`),
    `  ${capitalize(formatConfiguration(finding))}; ${formatRecurrence(finding)}.`,
    `  repeat: ${formatReplayCommand(finding, outputDirectory)}`,
  ].map(escapeLine);
}

function formatSummaryLine(result: HuntResult): string {
  const { planCount, roundCount, untestedRoundCount, sites } = result.coverage;
  return `${result.verdict} findings=${result.findings.length} plans=${planCount} rounds=${roundCount} untested=${untestedRoundCount} sites=${sites.length} crashed-at=${countTestedSites(result)}`;
}

/** Returns the escaped lines that end a hunt's output. The last one starts with the verdict. */
export function formatHuntSummary(
  result: HuntResult,
  reportPath = join(result.outputDirectory, "report.html"),
): string[] {
  const { verdict, reason, outputDirectory } = result;
  return [
    ...sortFindings(result).map(
      (finding) =>
        `${join(outputDirectory, finding.directory)}: ${finding.verdict}${finding.verdict === "INCONSISTENT" ? ` (${finding.kind})` : ""} after ${formatCount(finding.actionCount, "action")}; ${formatRecurrence(finding)}`,
    ),
    ...result.notes.map((note) => `note: ${note}`),
    ...(verdict === "PASS" || isFinding(verdict) ? [] : [reason]),
    `report: ${reportPath}`,
    formatSummaryLine(result),
  ].map(escapeLine);
}

export function renderHuntJunit(result: HuntResult): string {
  const { verdict, reason, notes } = result;
  const findingCases = sortFindings(result).map((finding) => ({
    name: `${finding.directory}: ${finding.kind}`,
    verdict: finding.verdict,
    reason: finding.reason,
    durationMs: finding.foundAfterMs,
    details: formatHuntFinding(finding, result.outputDirectory).slice(1),
    notes: [],
  }));
  const run = { name: "the hunt", verdict, reason, durationMs: result.endedAt - result.startedAt, details: [], notes };
  return renderTestSuite("hunt", run, findingCases, { summary: formatSummaryLine(result), repeat: result.command });
}

function renderFinding(finding: HuntFinding, outputDirectory: string): Markup {
  const { verdict, directory, reason, steps, sightingCount, foundAfterMs } = finding;
  return markup`<section class="finding ${getVerdictClass(verdict)}"><h2>${renderVerdict(verdict)} ${formatConfiguration(finding)}</h2>
<ol class="sequence">${steps.map((step, index) => renderStep(step, index + 1))}<li class="jobs">${renderSentence(capitalize(reason))}</li></ol>
<p><b>${capitalize(formatRecurrence(finding))}.</b> The search saw it in ${formatCount(sightingCount, "plan")}, first after ${formatDuration(foundAfterMs)}.
${renderReportLink(directory, `Explanation, timeline and logs of ${directory}`)}</p><pre>${formatReplayCommand(finding, outputDirectory)}</pre></section>\n`;
}

/** The largest count comes first. */
const renderCounts = (headings: string[], counts: Record<string, number>): Part =>
  renderTable(
    headings,
    Object.entries(counts)
      .sort(([, a], [, b]) => b - a)
      .map(([name, count]) => [formatNumber(count), name]),
  );

function renderCoverage(result: HuntResult): Markup {
  const { planCount, roundCount, untestedRoundCount, actions, variants, nodeCounts, roleChanges, sites } =
    result.coverage;
  const siteRows = sites
    .toSorted((a, b) => Number(a.isTested) - Number(b.isTested))
    .slice(0, maxListedSiteCount)
    .map(({ site, isTested }) => [isTested ? "yes" : markup`<b>no</b>`, markup`<code>${site}</code>`]);
  const extent = sites.length > siteRows.length && `, of which the first ${formatNumber(siteRows.length)} are listed`;
  const siteList = markup`<details id="sites"><summary>The nodes reached ${formatCount(sites.length, "crash site")}${extent}, and were crashed at ${formatNumber(countTestedSites(result))}</summary>
${renderTable(["Crashed at", "Site"], siteRows)}</details>`;
  return markup`<p>The search ran ${formatCount(roundCount, "round")} in ${formatCount(planCount, "plan")}.
${untestedRoundCount > 0 && `${formatCount(untestedRoundCount, "round")} tested nothing.`}</p>${sites.length > 0 && siteList}
<div class="columns">${renderCounts(["#Times", "Action"], actions)}<div>${[
    renderCounts(["#Plans", "Variant"], variants),
    renderCounts(["#Plans", "Number of nodes"], nodeCounts),
    renderCounts(["#Times", "Role change"], roleChanges),
  ]}</div></div>`;
}

function renderHuntList(hunts: HuntResult[], pageDirectory: string): Part {
  const rows = hunts.map((hunt) => [
    renderReportLink(relative(pageDirectory, hunt.outputDirectory), hunt.outputDirectory),
    renderVerdict(hunt.verdict),
    hunt.findings.length,
    formatNumber(hunt.coverage.roundCount),
    formatDuration(hunt.endedAt - hunt.startedAt),
    markup`<code>${hunt.command}</code>`,
  ]);
  return renderTable(["Hunt", "Verdict", "#Findings", "#Rounds", "#Duration", "Command"], rows);
}

/** `mergedHunts` are the hunts that `result` was merged from, if it was. */
export function renderHuntPage(result: HuntResult, mergedHunts: HuntResult[] = []): string {
  const { verdict, reason, cluster, findings, outputDirectory, notes } = result;
  const release = formatRelease(cluster.name, cluster.version);
  const effort = mergedHunts.length
    ? formatCount(mergedHunts.length, "hunt")
    : `a hunt of ${formatDuration(result.endedAt - result.startedAt)}`;
  const outcome = `${findings.length ? formatCount(findings.length, "finding") : "No finding"} in ${effort}.`;
  const origin = mergedHunts.length
    ? renderSection("hunts", "The hunts", renderHuntList(mergedHunts, outputDirectory))
    : renderSection(
        "replay",
        "To repeat this hunt",
        markup`<pre>${result.command}</pre>
<p class="note">Started ${new Date(result.startedAt).toISOString()} with the seed ${result.seed}. Timing affects which plans follow, so a repeat may differ.</p>`,
      );
  const body = markup`<header class="${getVerdictClass(verdict)}"><h1>${verdict}</h1>
<p>${outcome} ${verdict !== "PASS" && !isFinding(verdict) && capitalize(reason)}</p><p class="system"><b>${release}</b>${renderSettings(cluster.settings)}</p></header>
<main>${sortFindings(result).map((finding) => renderFinding(finding, outputDirectory))}
${renderSection("notes", "Notes", notes.length > 0 && markup`<ul>${notes.map((note) => markup`<li>${renderSentence(note)}</li>`)}</ul>`)}
${renderSection("coverage", "Coverage", renderCoverage(result))}${origin}</main>`;
  return renderDocument(`${verdict}: xce_test hunt on ${release}`, body);
}
