/** junit.xml: a test case for each round. */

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

function renderTestCase(testCase: TestCase): Markup {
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
  return markup`    <testcase classname="xce_test.soak" name="${name}" time="${formatSeconds(durationMs)}">${outcome}${output}</testcase>\n`;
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

export function renderJunitReport(result: RunResult): string {
  const { verdict, reason, errors } = result;
  const testCases = result.rounds.map((round) => createTestCase(result, round));
  // A failure outside any round gets its own case, so that the file never passes where the run did not.
  if (!testCases.some((testCase) => testCase.verdict === verdict)) {
    const details = errors.filter((error) => error !== reason);
    testCases.push({ name: "the soak", verdict, reason, durationMs: 0, details, notes: [] });
  }
  const countElements = (name: string): number =>
    testCases.filter((testCase) => getElementName(testCase) === name).length;
  const seconds = formatSeconds(sumBy(testCases, ({ durationMs }) => durationMs));
  const totals = markup`tests="${testCases.length}" failures="${countElements("failure")}" errors="${countElements("error")}" time="${seconds}"`;
  return markup`<?xml version="1.0" encoding="UTF-8"?>
<testsuites ${totals}>
  <testsuite name="xce_test soak" ${totals} skipped="${countElements("skipped")}">
    <properties>
      <property name="summary" value="${formatSummary(result)}"/>
      <property name="repeat" value="${result.command}"/>
      <property name="not-tested" value="${result.notTested.join(", ")}"/>
    </properties>
${testCases.map(renderTestCase)}  </testsuite>
</testsuites>
`.text;
}
