import { closeSync, openSync, statSync } from "node:fs";
import type { ClusterUrl } from "../client/url.ts";
import { readLines } from "../platform/lines.ts";
import { Failure, getErrorMessage, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { isCompleteLine, parseLine, type Row } from "./format.ts";
import { createLineError, type JournalVersion, verifyHeader } from "./header.ts";

/** A journal at one moment. What `load` appends later is not part of it. */
export interface JournalSnapshot {
  path: string;
  size: number;
}

export function createSnapshot(path: string): JournalSnapshot {
  try {
    const stats = statSync(path);
    if (!stats.isFile()) throw new Error("it is not a file");
    return { path, size: stats.size };
  } catch (error) {
    throw new Failure(Status.failed, `cannot read the journal ${path}: ${getErrorMessage(error)}`);
  }
}

const expectedColumns = "a job id, its outcome (acked, refused or unknown) and two times, with tabs between";

/** Yields a journal's rows a batch at a time, so that its size does not matter. */
export async function* readJournal(
  { path, size }: JournalSnapshot,
  url: ClusterUrl,
): AsyncGenerator<{ version: JournalVersion; rows: Row[] }> {
  const fd = openSync(path, "r");
  let lineNumber = 0;
  let version: JournalVersion | undefined;
  try {
    for await (const { lines, unterminated, validationError } of readLines(fd, size)) {
      // A torn write may hold anything.
      if (unterminated && version && !lines.some(isCompleteLine)) return;
      const rows: Row[] = [];
      for (const line of lines) {
        lineNumber++;
        if (!version) {
          if (line.trim() !== "") version = verifyHeader(path, line, url);
          continue;
        }
        const row = parseLine(line);
        if (row === "invalid") {
          const excerpt = formatExcerpt(line.replaceAll("\t", " "), 80);
          throw createLineError(path, lineNumber, `expected ${expectedColumns}, not "${excerpt}"`);
        }
        if (row !== undefined) rows.push(row);
      }
      if (validationError) throw createLineError(path, lineNumber + 1, validationError);
      if (version) yield { version, rows };
    }
    if (!version) throw createLineError(path, 1, "not a journal: the file is empty");
  } finally {
    closeSync(fd);
  }
}
