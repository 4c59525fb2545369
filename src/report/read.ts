/** Opens the files of a run directory, which may come from someone else. */

import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { getDotPath, isValiError, parse } from "valibot";
import { createUsageError, getErrorMessage } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { type HuntResult, huntResultSchema } from "./hunt-result.ts";
import { parseResult, type RunResult } from "./result.ts";

const maxFileMiB = 128;

function readText(directory: string, name: string): string {
  if (!statSync(directory, { throwIfNoEntry: false })?.isDirectory())
    throw new Error(`${directory} is not a directory; expected the --out directory of a soak`);
  const path = join(directory, name);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) {
    const cause = existsSync(join(directory, "report.html"))
      ? "xce_test 0.1 wrote none, so open its report.html as it is"
      : "it is not the --out directory of a soak, or that soak has not finished";
    throw new Error(`${directory} has no ${name}: ${cause}`);
  }
  // Reading a FIFO or a device would never end.
  if (!stats.isFile()) throw new Error(`${path} is not a regular file`);
  if (stats.size > maxFileMiB * 2 ** 20) throw new Error(`${path} exceeds the limit of ${maxFileMiB} MiB`);
  return new TextDecoder().decode(readFileSync(path));
}

function describeReadError(path: string, error: unknown): string {
  // A parser's message quotes the file, which may hold a credential, or be a link to any file of this user's.
  if (error instanceof SyntaxError) return `${path} is truncated or is not JSON`;
  if (!isValiError(error)) return getErrorMessage(error);
  const [issue] = error.issues;
  const field = getDotPath(issue) ?? "its top level";
  if (field === "version" && typeof issue.input === "number" && issue.input > 1)
    return `${path} has format version ${issue.input}, which is newer than this xce_test reads; upgrade xce_test`;
  const problem = issue.input === undefined ? "is missing" : `is invalid: expected ${issue.expected ?? issue.type}`;
  return `${path} is not in xce_test's format: ${formatExcerpt(field)} ${problem}`;
}

/** Throws a usage error that names the cause when the file is absent or `parseText` rejects it. */
export function readRunFile<Content>(directory: string, name: string, parseText: (text: string) => Content): Content {
  try {
    return parseText(readText(directory, name));
  } catch (error) {
    throw createUsageError(describeReadError(join(directory, name), error));
  }
}

export const readResult = (directory: string): RunResult =>
  readRunFile(directory, "result.json", (text) => parseResult(JSON.parse(text)));

export const readSoakOrHuntResult = (directory: string): RunResult | HuntResult =>
  readRunFile(directory, "result.json", (text) => {
    const document = JSON.parse(text);
    return document?.type === "hunt" ? parse(huntResultSchema, document, { abortEarly: true }) : parseResult(document);
  });
