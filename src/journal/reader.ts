/** Reads journals: all of one as it was at some moment, or the lines appended since. */

import { closeSync, openSync, readSync, statSync } from "node:fs";
import type { ClusterUrl } from "../client/url.ts";
import { readLines } from "../platform/lines.ts";
import { createUsageError, Failure, getErrorMessage, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { type Entry, isCompleteLine, parseLine, type Row } from "./format.ts";
import { createLineError, type JournalVersion, verifyHeader } from "./header.ts";

/** More than the longest header. */
const blockBytes = 32_768;

export function readBlock(fd: number, offset: number, byteCount = blockBytes): Buffer {
  const buffer = Buffer.allocUnsafe(byteCount);
  return buffer.subarray(0, readSync(fd, buffer, 0, byteCount, offset));
}

/** The offset that follows the last newline in the first `size` bytes, or 0 if they have none. */
export function findLastLineOffset(fd: number, size: number): number {
  for (let end = size; end > 0; end -= blockBytes) {
    const start = Math.max(0, end - blockBytes);
    const newlineIndex = readBlock(fd, start, end - start).lastIndexOf(10);
    if (newlineIndex >= 0) return start + newlineIndex + 1;
  }
  return 0;
}

function isJournal(path: string): boolean {
  let fd: number | undefined;
  try {
    // Opening a pipe or a terminal to read could block.
    if (statSync(path).isFile()) fd = openSync(path, "r");
    return fd !== undefined && /^\s*#\s*xce-(worker-)?journal\s/i.test(readBlock(fd, 0).toString());
  } catch {
    return false;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Throws a usage error when `path`, the output file that `flag` names, is a journal. */
export function assertNotJournal(flag: string, path: string): void {
  if (isJournal(path)) throw createUsageError(`${flag} would overwrite the journal ${path}; name another file`);
}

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

/** Yields a journal's rows a batch at a time, so that memory does not grow with its size. */
export async function* readJournal(
  { path, size }: JournalSnapshot,
  url: ClusterUrl,
): AsyncGenerator<{ version: JournalVersion; rows: Row[] }> {
  const fd = openSync(path, "r");
  let lineNumber = 0;
  let version: JournalVersion | undefined;
  try {
    for await (const { lines, unterminated, validationError } of readLines(fd, size)) {
      // A torn last line may hold any bytes, so it is dropped before it is validated.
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

/** Follows a journal that another process is writing. */
export class JournalFollower implements Disposable {
  readonly #fd: number;
  #offset: number;

  /** Starts with the first line that was not complete when the file had `size` bytes. */
  constructor(path: string, size = 0) {
    this.#fd = openSync(path, "r");
    this.#offset = findLastLineOffset(this.#fd, size);
  }

  /** Yields the entries of the complete lines that no earlier call has read. */
  *readEntries(): Generator<Entry> {
    for (;;) {
      const block = readBlock(this.#fd, this.#offset);
      const end = block.lastIndexOf(10);
      if (end < 0) return;
      this.#offset += end + 1;
      for (const line of block.toString("latin1", 0, end).split("\n")) {
        const row = parseLine(line);
        if (typeof row === "object") yield row;
      }
    }
  }

  [Symbol.dispose](): void {
    closeSync(this.#fd);
  }
}
