import type { Submission } from "../client/backend.ts";
import type { Client } from "../client/client.ts";
import { ClusterError } from "../client/errors.ts";
import { getIdBlock, getListedIds } from "../client/ids.ts";
import type { ClusterUrl } from "../client/url.ts";
import { getEpochMs } from "../platform/clock.ts";
import { JournalFile } from "./file.ts";
import { type Entry, formatEntry, formatIdBlock, purgeMarker, purgeStartMarker } from "./format.ts";

/** Sends submits and purges, and records them so that the journal is true even if this process is killed. */
export class JournalWriter {
  readonly #file: JournalFile;
  /** Entries are formatted only at a flush, not between an acknowledgement and the next submit. */
  #bufferedEntries: Entry[] = [];
  #declaredIdBlock?: number;

  constructor(path: string, url: ClusterUrl) {
    this.#file = new JournalFile(path, url);
  }

  /** The entry reaches the file at the next `flush`. Give `payloadBytes` when the command is from `createPayload`. */
  async submit(client: Client, job: Submission, payloadBytes?: number): Promise<Entry & { error?: ClusterError }> {
    const idBlock = getIdBlock(job.id);
    if (idBlock !== this.#declaredIdBlock && this.#file.version > 1) this.#file.append(formatIdBlock(idBlock));
    this.#declaredIdBlock = idBlock;
    const { id, elements } = job;
    const start = getEpochMs();
    let entry: Entry & { error?: ClusterError };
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
    return entry;
  }

  /** Resolves to the number of jobs removed. Jobs that may have been deleted on purpose are never reported as lost. */
  async purge(client: Client): Promise<number> {
    const file = this.#file;
    this.flush();
    const { size } = file;
    file.append(`${file.version > 1 ? purgeStartMarker : purgeMarker}\n`);
    const markedSize = file.size;
    try {
      const removedCount = await client.purge();
      if (file.version > 1) file.append(`${purgeMarker}\n`);
      return removedCount;
    } catch (error) {
      if (error instanceof ClusterError && !error.maybeApplied && file.size === markedSize) file.truncate(size);
      throw error;
    }
  }

  flush(): void {
    const lines = this.#bufferedEntries.splice(0).map((entry) => formatEntry(entry, this.#file.version));
    this.#file.append(lines.join(""));
  }

  close(): void {
    this.#file.close();
  }
}
