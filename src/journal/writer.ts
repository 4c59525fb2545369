/** Sends submits, deletes and purges, and records them so that the journal is true even if this process is killed. */

import { closeSync, fstatSync, ftruncateSync, openSync, writeFileSync } from "node:fs";
import type { Submission } from "../client/backend.ts";
import type { Client, DeleteResult } from "../client/client.ts";
import { ClusterError } from "../client/errors.ts";
import { getIdBlock, getListedIds } from "../client/ids.ts";
import type { ClusterUrl } from "../client/url.ts";
import { getEpochMs } from "../platform/clock.ts";
import { Failure, getErrorMessage, Status } from "../platform/status.ts";
import {
  deleteOutcomes,
  type Entry,
  formatEntry,
  formatIdBlock,
  instancePrefix,
  isCompleteLine,
  Marker,
  type Outcome,
} from "./format.ts";
import { formatHeader, type JournalVersion, verifyHeader } from "./header.ts";
import { findLastLineOffset, readBlock } from "./reader.ts";

type SubmitEntry = Entry & { outcome: Outcome; error?: ClusterError };

export class JournalWriter {
  /** An existing journal is appended to in its own format. */
  readonly version: JournalVersion;
  readonly #path: string;
  readonly #fd: number;
  /** Entries are formatted at a flush, so that formatting does not delay the next submit. */
  #bufferedEntries: Entry[] = [];
  #declaredIdBlock?: number;
  #isInstanceRecorded = false;

  /** Starts a journal if the file is missing or empty. */
  constructor(path: string, url: ClusterUrl) {
    this.#path = path;
    this.#fd = this.#wrapErrors(() => openSync(path, "a+"));
    try {
      this.version = this.#prepareForAppend(url);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** The entry reaches the file at the next `flush`. Give `payloadBytes` when the command is from `createPayload`. */
  async submit(client: Client, job: Submission, payloadBytes?: number): Promise<SubmitEntry> {
    const { id, elements } = job;
    const idBlock = getIdBlock(id);
    if (idBlock !== this.#declaredIdBlock && this.version > 1) this.#append(formatIdBlock(idBlock));
    this.#declaredIdBlock = idBlock;
    const start = getEpochMs();
    let entry: SubmitEntry;
    try {
      const { node, position, isResent } = await client.submit(job);
      entry = { id, outcome: "acked", start, end: getEpochMs(), node, position, payloadBytes, isResent };
    } catch (error) {
      if (!(error instanceof ClusterError)) throw error;
      const outcome = error.maybeApplied ? "unknown" : "refused";
      entry = { id, outcome, start, end: getEpochMs(), kind: error.kind, payloadBytes, error };
    }
    if (!elements) this.#bufferedEntries.push(entry);
    else for (const elementId of getListedIds(id, elements)) this.#bufferedEntries.push({ ...entry, id: elementId });
    if (entry.outcome === "acked" && !this.#isInstanceRecorded) await this.#recordInstance(client);
    return entry;
  }

  /** Lets a later check tell a new cluster on the same addresses from a loss. Without the line, it reports a loss. */
  async #recordInstance(client: Client): Promise<void> {
    this.#isInstanceRecorded = true;
    const ids = this.version > 2 ? await client.getInstanceIds().catch(() => []) : [];
    if (/^[\w,-]{1,4000}$/.test(ids.join())) this.#append(`${instancePrefix}${ids.join()}\n`);
  }

  /** Deletes a job that `submit` returned. The outcome reaches the file at the next `flush`. */
  async deleteJob(client: Client, { id, position, payloadBytes }: Entry): Promise<DeleteResult> {
    const start = getEpochMs();
    // This line is written before the request is sent. Otherwise a SIGKILL in between would make the job seem lost.
    this.#bufferedEntries.push({ id, outcome: "deleting", start, end: start });
    this.flush();
    const result = await client.deleteJob(id, position);
    const { node, isResent, error } = result;
    const outcome = deleteOutcomes[result.outcome];
    const kind = error?.kind ?? (outcome === "deleted" ? undefined : "not-found");
    this.#bufferedEntries.push({ id, outcome, start, end: getEpochMs(), kind, node, payloadBytes, isResent });
    return result;
  }

  markDeletesUnsupported(): void {
    this.#append(`${Marker.noDeletes}\n`);
  }

  /** Resolves to the number of jobs removed. The marker comes first, and is removed if no node applied the purge. */
  async purge(client: Client): Promise<number> {
    this.flush();
    const unmarkedSize = this.#size;
    this.#append(`${this.version > 1 ? Marker.purging : Marker.purged}\n`);
    const markedSize = this.#size;
    try {
      const removedCount = await client.purge();
      if (this.version > 1) this.#append(`${Marker.purged}\n`);
      return removedCount;
    } catch (error) {
      if (error instanceof ClusterError && !error.maybeApplied && this.#size === markedSize)
        this.#truncate(unmarkedSize);
      throw error;
    }
  }

  flush(): void {
    const lines = this.#bufferedEntries.splice(0).map((entry) => formatEntry(entry, this.version));
    this.#append(lines.join(""));
  }

  close(): void {
    closeSync(this.#fd);
  }

  /** Verifies the header, and then completes or drops a last line that has no newline. */
  #prepareForAppend(url: ClusterUrl): JournalVersion {
    const size = this.#size;
    const [header = "", secondLine] = readBlock(this.#fd, 0).toString().trimStart().split("\n");
    const version = size > 0 ? verifyHeader(this.#path, header, url) : 3;
    const lastLineOffset = secondLine === undefined ? 0 : findLastLineOffset(this.#fd, size);
    if (isCompleteLine(readBlock(this.#fd, lastLineOffset).toString())) this.#append("\n");
    else if (lastLineOffset < size) this.#truncate(lastLineOffset);
    if (lastLineOffset > 0) return version;
    this.#append(formatHeader(url));
    return 3;
  }

  get #size(): number {
    return fstatSync(this.#fd).size;
  }

  #append(text: string): void {
    if (text) this.#wrapErrors(() => writeFileSync(this.#fd, text));
  }

  #truncate(size: number): void {
    this.#wrapErrors(() => ftruncateSync(this.#fd, size));
  }

  #wrapErrors<Result>(operation: () => Result): Result {
    try {
      return operation();
    } catch (error) {
      throw new Failure(Status.failed, `cannot write the journal ${this.#path}: ${getErrorMessage(error)}`);
    }
  }
}
