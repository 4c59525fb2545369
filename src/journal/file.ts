/** A journal as a file: appending to one safely, and keeping other output from replacing one. */

import { closeSync, fstatSync, ftruncateSync, openSync, readSync, statSync, writeFileSync } from "node:fs";
import type { ClusterUrl } from "../client/url.ts";
import { createUsageError, Failure, getErrorMessage, Status } from "../platform/status.ts";
import { isCompleteLine } from "./format.ts";
import { formatHeader, headerPattern, type JournalVersion, verifyHeader } from "./header.ts";

/** More than the longest header. */
const blockBytes = 32_768;

function readBlock(fd: number, offset: number): Buffer {
  const buffer = Buffer.allocUnsafe(blockBytes);
  return buffer.subarray(0, readSync(fd, buffer, 0, blockBytes, offset));
}

function isJournal(path: string): boolean {
  let fd: number | undefined;
  try {
    // Opening a pipe or a terminal to read could block.
    if (statSync(path).isFile()) fd = openSync(path, "r");
    return fd !== undefined && headerPattern.test(readBlock(fd, 0).toString());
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

/** Appends to a journal, which it starts if the file is missing or empty. */
export class JournalFile {
  readonly version: JournalVersion;
  readonly #path: string;
  readonly #fd: number;

  constructor(path: string, url: ClusterUrl) {
    this.#path = path;
    this.#fd = this.#wrapErrors(() => openSync(path, "a+"));
    try {
      this.version = this.#prepareForAppend(url);
    } catch (error) {
      closeSync(this.#fd);
      throw error;
    }
  }

  #prepareForAppend(url: ClusterUrl): JournalVersion {
    const { size } = this;
    const [header = "", secondLine] = readBlock(this.#fd, 0).toString().trimStart().split("\n");
    const version = size > 0 ? verifyHeader(this.#path, header, url) : 2;
    let lastLineOffset = 0;
    for (let end = size; secondLine !== undefined && lastLineOffset === 0; end -= blockBytes) {
      const start = Math.max(0, end - blockBytes);
      const newlineIndex = readBlock(this.#fd, start).lastIndexOf(10);
      if (newlineIndex >= 0) lastLineOffset = start + newlineIndex + 1;
    }
    if (isCompleteLine(readBlock(this.#fd, lastLineOffset).toString())) this.append("\n");
    else if (lastLineOffset < size) this.truncate(lastLineOffset);
    if (lastLineOffset > 0) return version;
    this.append(formatHeader(url));
    return 2;
  }

  get size(): number {
    return fstatSync(this.#fd).size;
  }

  append(text: string): void {
    if (text) this.#wrapErrors(() => writeFileSync(this.#fd, text));
  }

  truncate(size: number): void {
    this.#wrapErrors(() => ftruncateSync(this.#fd, size));
  }

  close(): void {
    closeSync(this.#fd);
  }

  #wrapErrors<Result>(operation: () => Result): Result {
    try {
      return operation();
    } catch (error) {
      throw new Failure(Status.failed, `cannot write the journal ${this.#path}: ${getErrorMessage(error)}`);
    }
  }
}
