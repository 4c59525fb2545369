/** The journal of one worker: what it received, finished and had confirmed. docs/queues.md describes the format. */

import { appendFileSync, closeSync, existsSync, openSync, readSync, truncateSync } from "node:fs";
import { canonicalizeId } from "../client/ids.ts";
import { createUsageError, Failure, getErrorMessage, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { createLineError } from "./header.ts";

/** Times are from `Date.now`. Unlike a monotonic clock, it has the same origin in every process. */
export interface JobRow {
  type: "delivered" | "finished" | "confirmed";
  at: number;
  id: string;
  /** For a delivery whose command is `createPayload(id, N)`, this is N. It is 0 for any other command. */
  payloadBytes?: number;
}

/** An interval in which deliveries could be delayed on their way to this worker, or with `nodes-paused` to any. */
export interface PauseRow {
  type: "paused" | "nodes-paused";
  at: number;
  endAt: number;
}

export type WorkerRow = JobRow | PauseRow;

const headerPattern = /^# xce-worker-journal 1 scope=(\S+)$/;
const jobPattern = /^(delivered|finished|confirmed)\s+(\d{1,15})\s+(\S+)(?:\s+(\d{1,8}))?$/;
const pausePattern = /^(paused|nodes-paused)\s+(\d{1,15})\s+(\d{1,15})$/;
const blockBytes = 2 ** 16;

function formatRow(row: WorkerRow): string {
  const columns = "id" in row ? [row.id, row.payloadBytes] : [row.endAt];
  return `${[row.type, row.at, ...columns].join("\t").trimEnd()}\n`;
}

function parseRow(line: string): WorkerRow | undefined {
  const [, type, at, subject = "", payloadBytes = 0] = jobPattern.exec(line) ?? pausePattern.exec(line) ?? [];
  if (type === "paused" || type === "nodes-paused") return { type, at: Number(at), endAt: Number(subject) };
  const id = canonicalizeId(subject);
  return id ? { type: type as JobRow["type"], at: Number(at), id, payloadBytes: Number(payloadBytes) } : undefined;
}

/** Follows a journal that may still grow. A last line with no newline is a torn or unfinished write, and is not read. */
export class WorkerJournalReader {
  /** The length in bytes of the lines that have been read. */
  offset = 0;
  readonly #path: string;
  readonly #scope: string;
  #lineNumber = 0;

  constructor(path: string, scope: string) {
    this.#path = path;
    this.#scope = scope;
  }

  /** Yields the rows that were appended since the previous call. */
  *readRows(): Generator<WorkerRow> {
    for (let block = this.#readBlock(); block.length > 0; block = this.#readBlock()) {
      this.offset += block.length;
      for (const line of block.toString().split("\n").slice(0, -1)) {
        const row = this.#parseLine(line.trim());
        if (row) yield row;
      }
    }
  }

  /** Returns whole lines only. */
  #readBlock(): Buffer {
    const buffer = Buffer.allocUnsafe(blockBytes);
    let fd: number | undefined;
    try {
      fd = openSync(this.#path, "r");
      const block = buffer.subarray(0, readSync(fd, buffer, 0, blockBytes, this.offset));
      const length = block.lastIndexOf(10) + 1;
      if (length === 0 && block.length === blockBytes) throw new Error("a line is longer than the limit of 64 KiB");
      if (length === 0 && block.length > 0 && this.offset === 0) throw new Error("it has no header line");
      return block.subarray(0, length);
    } catch (error) {
      throw new Failure(Status.failed, `cannot read the worker journal ${this.#path}: ${getErrorMessage(error)}`);
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
  }

  #parseLine(line: string): WorkerRow | undefined {
    if (++this.#lineNumber > 1) {
      const row = parseRow(line);
      if (row || line === "") return row;
      throw createLineError(this.#path, this.#lineNumber, `not a worker's event: "${formatExcerpt(line, 80)}"`);
    }
    const [, scope] = headerPattern.exec(line) ?? [];
    if (!scope) throw createLineError(this.#path, 1, 'the first line does not start "# xce-worker-journal 1"');
    if (scope === this.#scope) return undefined;
    throw createUsageError(`${this.#path} is a journal of the scope "${formatExcerpt(scope)}", not "${this.#scope}"`);
  }
}

/**
 * Starts the journal or continues it, and returns a function that appends rows. Once that function has returned, the
 * rows survive a SIGKILL. A journal has one writer at a time.
 */
export function openWorkerJournal(path: string, scope: string): (...rows: WorkerRow[]) => void {
  function appendText(text: string): void {
    try {
      appendFileSync(path, text);
    } catch (error) {
      throw new Failure(Status.failed, `cannot write the worker journal ${path}: ${getErrorMessage(error)}`);
    }
  }
  const reader = new WorkerJournalReader(path, scope);
  if (existsSync(path)) {
    // Reading verifies that the file is this scope's journal, and finds the line that a SIGKILL may have torn.
    for (const _row of reader.readRows());
    truncateSync(path, reader.offset);
  }
  if (reader.offset === 0) appendText(`# xce-worker-journal 1 scope=${scope}\n`);
  return (...rows) => {
    if (rows.length > 0) appendText(rows.map(formatRow).join(""));
  };
}
