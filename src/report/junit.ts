/** junit.xml: a test case for each round of a soak, or for each finding of a hunt. */

import { isFinding, type Verdict } from "../checker/verdict.ts";
import { formatExplanationLines } from "./explanation.ts";
import { formatCrashPoint, formatRoundTitle, sumBy } from "./format.ts";
import { joinLines, type Markup, markup } from "./markup.ts";
import type { RoundResult, RunResult } from "./result.ts";
import { formatSummary } from "./summary.ts";

interface TestCase {
  name: string;
  verdict: Verdict;
  reason: string;
  isSkipped?: boolean;
  durationMs: number;
  details: string[];
  notes: string[];
}

// INCONCLUSIVE is an error and not a skip, because CI shows a skip as green.
function getElementName({ verdict, isSkipped }: TestCase): string | undefined {
  if (verdict === "PASS") return isSkipped ? "skipped" : undefined;
  return isFinding(verdict) ? "failure" : "error";
}

const formatSeconds = (durationMs: number): string => (durationMs / 1000).toFixed(3);

function renderTestCase(testCase: TestCase, command: string): Markup {
  const { name, verdict, reason, durationMs, details, notes } = testCase;
  const element = getElementName(testCase);
  const message = `${verdict}: ${reason}`;
  // GitLab shows the element's text, and not its `message`.
  const outcome =
    element === "skipped"
      ? markup`<skipped message="${notes.join("; ")}"/>`
      : element &&
        markup`<${element} type="${verdict}" message="${message}">${joinLines([message, ...details])}</${element}>`;
  const output = notes.length > 0 && markup`<system-out>${joinLines(notes)}</system-out>`;
  return markup`    <testcase classname="xce_test.${command}" name="${name}" time="${formatSeconds(durationMs)}">${outcome}${output}</testcase>\n`;
}

function createTestCase(result: RunResult, round: RoundResult): TestCase {
  const idLines = round.anomalies.map(({ kind, count, jobs }) => {
    const ids = jobs.slice(0, 20).map(({ id }) => id);
    return `${kind}: ${ids.join(" ")}${count > ids.length ? " …" : ""}`;
  });
  return {
    ...round,
    name: `${formatRoundTitle(round)}: ${round.fault}${formatCrashPoint(round)}`,
    durationMs: round.endedAt - round.startedAt,
    details: [...formatExplanationLines(result, round), ...idLines],
  };
}

/** `run` becomes a test case of its own if no other has its verdict, so that the file never passes where the run did not. */
export function renderTestSuite(
  command: "soak" | "hunt",
  run: TestCase,
  cases: TestCase[],
  properties: Record<string, string>,
): string {
  const testCases = cases.some(({ verdict }) => verdict === run.verdict) ? cases : [...cases, run];
  const countElements = (name: string): number =>
    testCases.filter((testCase) => getElementName(testCase) === name).length;
  const seconds = formatSeconds(sumBy(testCases, ({ durationMs }) => durationMs));
  const totals = markup`tests="${testCases.length}" failures="${countElements("failure")}" errors="${countElements("error")}" time="${seconds}"`;
  return markup`<?xml version="1.0" encoding="UTF-8"?>
<testsuites ${totals}>
  <testsuite name="xce_test ${command}" ${totals} skipped="${countElements("skipped")}">
    <properties>
${Object.entries(properties).map(([name, value]) => markup`      <property name="${name}" value="${value}"/>\n`)}    </properties>
${testCases.map((testCase) => renderTestCase(testCase, command))}  </testsuite>
</testsuites>
`.text;
}

export function renderJunitReport(result: RunResult): string {
  const { verdict, reason, errors } = result;
  const details = errors.filter((error) => error !== reason);
  return renderTestSuite(
    "soak",
    { name: "the soak", verdict, reason, durationMs: 0, details, notes: [] },
    result.rounds.map((round) => createTestCase(result, round)),
    { summary: formatSummary(result), repeat: result.command, "not-tested": result.notTested.join(", ") },
  );
}
