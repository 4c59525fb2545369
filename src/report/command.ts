import { randomUUID } from "node:crypto";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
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
import { readResult } from "./read.ts";
import type { RunResult } from "./result.ts";
import { formatSummary } from "./summary.ts";

const maxRunCount = 12;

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

export const reportCommand = defineCommand({
  meta: { name: "xce_test report", description: "Render a soak's report.html again, or compare several soaks" },
  args: {
    dir: {
      type: "positional",
      required: true,
      multiple: true,
      description: `The --out directory of each soak, up to ${maxRunCount}`,
    },
    out: { type: "string", valueHint: "FILE", description: "Where to write the comparison (default: comparison.html)" },
  },
  async run({ args: { dir, out } }): Promise<number> {
    const directories = dir as unknown as string[];
    if (directories.length > maxRunCount)
      throw createUsageError(`report compares at most ${maxRunCount} runs, not ${directories.length}`);
    if (out && directories.length === 1)
      throw createUsageError("--out is for a comparison, which needs two or more directories");
    const comparisonPath = out ?? "comparison.html";
    if (!comparisonPath.endsWith(".html")) throw createUsageError(`--out must name an .html file, not "${out}"`);
    // A directory may have been moved since its run. Nothing is written until every result has been read.
    const results = directories.map((outputDirectory) => ({ ...readResult(outputDirectory), outputDirectory }));
    for (const { cluster } of results) registerSecretVariables(cluster.settings);
    const runs = results.map((result) => {
      const reportPath = join(result.outputDirectory, "report.html");
      replaceFile(reportPath, renderHtmlReport(result));
      const segments = relative(dirname(comparisonPath), reportPath).split("/");
      return { result, reportUrl: segments.map(encodeURIComponent).join("/") };
    });
    if (runs.length > 1) replaceFile(comparisonPath, renderComparison(runs));
    const lines =
      runs.length > 1
        ? [
            ...results.map((result) => `${result.outputDirectory}: ${formatSummary(result)}`),
            `comparison: ${comparisonPath}`,
          ].map((line) => wrapForTerminal(escapeLine(line)))
        : results.flatMap(formatSavedResult);
    await writeStdout(lines.join("\n"));
    return Status.ok;
  },
});
