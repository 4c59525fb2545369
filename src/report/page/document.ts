/** The elements that every page shares. */

import { join } from "node:path";
import { isFinding, type Verdict } from "../../checker/verdict.ts";
import { formatCount, formatDuration, formatNumber } from "../format.ts";
import { Markup, markup, type Part } from "../markup.ts";
import type { RoundResult, RunResult } from "../result.ts";
import { type FaultSummary, getFailoverTimesMs } from "../summary.ts";
import pageStyle from "./page.css" with { type: "text" };

export const getVerdictClass = (verdict: Verdict): string => verdict.toLowerCase().replace(" ", "-");

export const renderVerdict = (verdict: Verdict): Markup =>
  markup`<b class="verdict ${getVerdictClass(verdict)}">${verdict}</b>`;

/** The verdict of a fault, and the number of its rounds that had that verdict or caused it. */
export function renderFaultVerdict({ verdict, rounds, findingCount, uncertainCount }: FaultSummary): Markup {
  const count = isFinding(verdict) ? findingCount : rounds.filter((round) => round.verdict === verdict).length;
  const counts = [count && `in ${count}`, uncertainCount && `possibly in ${uncertainCount}`].filter(Boolean);
  return markup`${renderVerdict(verdict)} ${counts.join(", and ") || "in 0"} of ${rounds.length}`;
}

/** Each segment is encoded, so that no name of a directory can make the link absolute or give it a scheme. */
export const renderReportLink = (directory: string, text: string): Markup =>
  markup`<a href="${join(".", directory, "report.html").split("/").map(encodeURIComponent).join("/")}">${text}</a>`;

export const renderSettings = (settings: Record<string, string>): Markup[] =>
  Object.entries(settings).map(([name, value]) => markup` <code>${name}=${value || '""'}</code>`);

/** Returns nothing if `content` is empty. */
export function renderSection(id: string, title: Part, content: Part): Part {
  const body = markup`${content}`;
  return body.text !== "" && markup`<section id="${id}"><h2>${title}</h2>${body}</section>\n`;
}

/** Sets the text between backticks as code. */
export const renderSentence = (text: string): Markup =>
  markup`${text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? markup`<code>${part}</code>` : part))}`;

/** An item of a numbered list of steps. A wait is dimmed, so that the actions stand out. */
export const renderStep = (text: string, number: number, time?: Part): Markup =>
  markup`<li value="${number}"${text.startsWith("Wait") && markup` class="wait"`}>${time}${renderSentence(text)}</li>\n`;

/** A heading that starts with `#` marks a numeric column. Returns nothing if there are no rows. */
export function renderTable(headings: string[], rows: (Part[] | { cells: Part[]; verdict?: Verdict })[]): Part {
  if (rows.length === 0) return undefined;
  const getAttribute = (index: number): Part => headings[index]?.startsWith("#") && markup` class="number"`;
  const headingCells = headings.map(
    (heading, index) => markup`<th${getAttribute(index)}>${heading.replace(/^#/, "")}</th>`,
  );
  const bodyRows = rows.map((row) => {
    const { cells, verdict = "PASS" } = Array.isArray(row) ? { cells: row } : row;
    const attribute = verdict !== "PASS" && markup` class="${getVerdictClass(verdict)}"`;
    return markup`<tr${attribute}>${cells.map((cell, index) => markup`<td${getAttribute(index)}>${cell}</td>`)}</tr>\n`;
  });
  return markup`<div class="scroll"><table><tr>${headingCells}</tr>\n${bodyRows}</table></div>`;
}

/** `values` is in ascending order. */
function formatRange(values: number[], formatValue: (value: number) => string): string {
  const bounds = [values[0], values.at(-1)].flatMap((value) => (value === undefined ? [] : formatValue(value)));
  // A unit that both bounds share is written once.
  return [...new Set(bounds)].join(" – ").replace(/ (\w+) – (?=.* \1$)/, " – ");
}

export const formatFailoverRange = (rounds: RoundResult[]): string =>
  formatRange(getFailoverTimesMs(rounds), formatDuration);

export const formatSubmitRateRange = (rounds: RoundResult[]): string =>
  formatRange(
    rounds.flatMap(({ submitRate }) => submitRate ?? []).sort((a, b) => a - b),
    (rate) => formatNumber(Math.round(rate)),
  );

/** Such as "etcd 3.4.16". A server's version line often names the system itself, which is then not repeated. */
export const formatRelease = (system: string, version = ""): string =>
  version.toLowerCase().includes(system.toLowerCase())
    ? version.replace(/:? (version:? |v=?(?=\d))/i, " ")
    : `${system} ${version}`.trim();

/** Such as "etcd 3.4.16, 1 node". */
export function formatSystem({ cluster: { driver, name, system = name, version, nodes } }: RunResult): string {
  const release = formatRelease(driver === "reference" ? "Reference cluster" : system, version);
  // "stdio adapter" does not say which system was tested, and the name of its cluster file usually does.
  const isAdapterFile = system.endsWith(" adapter") && !/^masters$|:/.test(name);
  return `${isAdapterFile ? `${name}: ` : ""}${release}${nodes.length ? `, ${formatCount(nodes.length, "node")}` : ""}`;
}

export const renderDocument = (title: string, body: Markup): string =>
  markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>${title}</title><style>${new Markup(pageStyle)}</style></head>
<body>${body}</body></html>
`.text;
