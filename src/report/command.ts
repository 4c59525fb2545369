import { randomUUID } from "node:crypto";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { defineCommand } from "citty";
import { writeStdout } from "../platform/output.ts";
import { registerSecretVariables } from "../platform/secrets.ts";
import { createUsageError, Failure, getErrorCode, Status } from "../platform/status.ts";
import { wrapForTerminal } from "../platform/terminal.ts";
import { escapeLine } from "../platform/text.ts";
import { findDecidingRound } from "./cause.ts";
import { renderComparison } from "./comparison.ts";
import { formatConsoleLine, formatResultLines } from "./console.ts";
import { formatRoundFault, formatRoundTitle } from "./format.ts";
import { renderHtmlReport } from "./html.ts";
import { formatHuntFinding, formatHuntSummary, renderHuntPage } from "./hunt.ts";
import { type HuntResult, mergeHunts } from "./hunt-result.ts";
import { readSoakOrHuntResult } from "./read.ts";
import type { RunResult } from "./result.ts";
import { formatSummary } from "./summary.ts";

const maxSoakCount = 12;
const maxHuntCount = 256;

/** Writes through a rename, which replaces a symbolic link at `path`. A plain write would follow the link. */
function replaceFile(path: string, text: string): void {
  const temporaryPath = `${path}.${randomUUID()}.tmp`;
  try {
    writeFileSync(temporaryPath, text, { flag: "wx" });
    renameSync(temporaryPath, path);
  } catch (error) {
    rmSync(temporaryPath, { force: true });
    throw new Failure(Status.failed, `cannot write ${path}: ${getErrorCode(error)}`);
  }
}

/** Returns the end of a soak's output. It starts with the deciding round's reason, which a soak prints earlier. */
function formatSavedResult(result: RunResult): string[] {
  const round = findDecidingRound(result);
  const reason = round ? [`${formatRoundTitle(round)}: ${formatRoundFault(round)}: ${round.reason}`] : [];
  const lines = [...reason, ...formatResultLines({ ...result, advice: [] }, true)];
  return [...lines.map((line) => formatConsoleLine(line, result)), formatSummary(result)];
}

/** Writes each soak's page, and a comparison if there are several. Returns the lines to print. */
function reportSoaks(results: RunResult[], comparisonPath = "comparison.html"): string[] {
  if (results.length > maxSoakCount)
    throw createUsageError(`report compares at most ${maxSoakCount} runs, not ${results.length}`);
  for (const result of results) replaceFile(join(result.outputDirectory, "report.html"), renderHtmlReport(result));
  if (results.length === 1) return results.flatMap(formatSavedResult);
  replaceFile(comparisonPath, renderComparison(results, dirname(comparisonPath)));
  return [
    ...results.map((result) => `${result.outputDirectory}: ${formatSummary(result)}`),
    `comparison: ${comparisonPath}`,
  ].map((line) => wrapForTerminal(escapeLine(line)));
}

/** Writes each hunt's page, and a merged page if there are several. Returns the lines to print. */
function reportHunts(hunts: HuntResult[], mergedPath = "hunts.html"): string[] {
  const merged = hunts.length > 1 ? mergeHunts(hunts, dirname(mergedPath)) : undefined;
  for (const hunt of hunts) replaceFile(join(hunt.outputDirectory, "report.html"), renderHuntPage(hunt));
  if (merged) replaceFile(mergedPath, renderHuntPage(merged, hunts));
  const result = merged ?? (hunts[0] as HuntResult);
  return [
    ...result.findings.flatMap((finding) => formatHuntFinding(finding, result.outputDirectory)),
    ...formatHuntSummary(result, merged && mergedPath),
  ];
}

export const reportCommand = defineCommand({
  meta: {
    name: "xce_test report",
    description: "Render a report.html again, compare several soaks, or merge several hunts",
  },
  args: {
    dir: {
      type: "positional",
      required: true,
      multiple: true,
      description: `The --out directories of up to ${maxSoakCount} soaks, or of up to ${maxHuntCount} hunts`,
    },
    out: {
      type: "string",
      valueHint: "FILE",
      description: "The page for several directories (comparison.html for soaks, hunts.html for hunts)",
    },
  },
  async run({ args: { dir, out } }): Promise<number> {
    const directories = dir as unknown as string[];
    if (directories.length > maxHuntCount)
      throw createUsageError(`report takes at most ${maxHuntCount} directories, not ${directories.length}`);
    if (out && directories.length === 1)
      throw createUsageError("--out is for a comparison or a merge, which needs two or more directories");
    if (out && !out.endsWith(".html")) throw createUsageError(`--out must name an .html file, not "${out}"`);
    // A directory may have been moved since its run. Nothing is written until every result has been read.
    const results = directories.map((outputDirectory) => ({
      ...readSoakOrHuntResult(outputDirectory),
      outputDirectory,
    }));
    // Release 0.2 left some credentials in the settings of its results.
    for (const { cluster } of results) registerSecretVariables(cluster.settings);
    const hunts = results.filter((result) => "findings" in result);
    const soaks = results.filter((result) => "rounds" in result);
    if (hunts[0] && soaks[0]) {
      throw createUsageError(
        `${hunts[0].outputDirectory} is a hunt and ${soaks[0].outputDirectory} is a soak; give only hunts or only soaks`,
      );
    }
    await writeStdout((hunts.length ? reportHunts(hunts, out) : reportSoaks(soaks, out)).join("\n"));
    return Status.ok;
  },
});
