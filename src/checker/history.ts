/** What the journals say of each job: whether it must, may or must not exist. */

import { getIdBlock } from "../client/ids.ts";
import type { ClusterUrl } from "../client/url.ts";
import { type Entry, instancePrefix, Marker } from "../journal/format.ts";
import { type JournalSnapshot, readJournal } from "../journal/reader.ts";
import { Column, JobTable } from "./job-table.ts";
import { PositionChecker } from "./positions.ts";

export const JobState = {
  /** It must exist. */
  acked: 0,
  /** It may exist. */
  unknown: 1,
  /** It was refused or never sent, and must not exist. */
  forbidden: 2,
  /** It was acknowledged, and then a purge or a delete had an unknown outcome. It may exist. */
  maybeRemoved: 3,
  /** It was acknowledged before a confirmed purge, and must not exist. */
  purged: 4,
  /** Its only delete has no outcome so far. It may exist, and it must if the delete turns out to be refused. */
  deleting: 5,
  /** Its delete was acknowledged, and it must not exist. */
  deleted: 6,
} as const;

export type JobState = (typeof JobState)[keyof typeof JobState];

// From its lowest bit, `attributes` holds the state, whether the job was resent, and the payload's size.
const stateMask = 7;
const resentBit = 8;
const payloadShift = 4;

/** Jobs are addressed by their index, which follows the order of the journals. */
export class History extends JobTable {
  /** The number of jobs in the state `acked`. */
  ackedCount = 0;
  /** The number of jobs in the state `deleted`. */
  deletedCount = 0;
  hasDeleteAttempts = false;
  isDeleteUnsupported = false;
  hasConfirmedPurge = false;
  /** A time after the last confirmed purge: the start of the next submit, or infinity if there was none. */
  purgeBound = 0;
  hasPayloads = false;
  /** False once a journal does not declare its ids, so that a job with no entry may have been sent. */
  declaresIds = true;
  /** The cluster's identity, each time that a journal recorded it, with the index of the first job that it applies to. */
  readonly instances: { ids: string[]; startIndex: number }[] = [];
  readonly positions: PositionChecker;
  readonly #idBlocks = new Set<number>();
  #idBlockStartIndex = 0;
  #isPurgeOrdered = true;
  #firstUnpurgedIndex = 0;
  #firstUnconfirmedIndex = 0;

  constructor(positions = new PositionChecker()) {
    super();
    this.positions = positions;
  }

  /** Call it before each journal's rows, because a purge affects only the jobs of its own journal. */
  startJournal(): void {
    this.positions.reset();
    this.#firstUnpurgedIndex = this.#firstUnconfirmedIndex = this.size;
    // A purge has no time of its own, so the jobs of another journal cannot be ordered against it.
    this.#isPurgeOrdered = !this.hasConfirmedPurge;
  }

  addIdBlock(block: number): void {
    this.#idBlocks.add(block);
    this.#idBlockStartIndex = this.size;
  }

  addInstance(ids: string[]): void {
    this.instances.push({ ids, startIndex: this.#idBlockStartIndex });
  }

  addEntry(entry: Entry): void {
    if (entry.outcome.startsWith("delet")) this.#addDelete(entry);
    else this.#addSubmit(entry);
  }

  #addSubmit(entry: Entry): void {
    const { id, outcome, start, end, payloadBytes = 0, isResent } = entry;
    const previousIndex = this.findIndex(id);
    if (previousIndex >= 0) {
      // The later entry counts, except that `refused` replaces nothing and `unknown` does not replace `acked`.
      if (outcome === "refused" || (outcome === "unknown" && this.getState(previousIndex) === JobState.acked)) return;
      this.#setState(previousIndex, JobState.unknown);
    }
    const state = outcome === "acked" ? JobState.acked : outcome === "refused" ? JobState.forbidden : JobState.unknown;
    if (state === JobState.acked) {
      this.ackedCount++;
      this.positions.addAcknowledgement(entry, this.size);
    }
    if (payloadBytes) this.hasPayloads = true;
    if (this.#isPurgeOrdered && this.purgeBound === Infinity) this.purgeBound = start;
    const resent = isResent || previousIndex >= 0 ? resentBit : 0;
    this.appendRow(start, end, state | resent | (payloadBytes << payloadShift));
  }

  #addDelete({ id, outcome, end }: Entry): void {
    this.hasDeleteAttempts = true;
    const index = this.findIndex(id);
    if (index < 0 || !this.#isRemovable(index)) return;
    const state = this.getState(index);
    if (outcome === "delete-refused") {
      if (state === JobState.deleting) this.#setState(index, JobState.acked);
    } else if (outcome === "deleted" && !this.isResent(index)) {
      this.#setState(index, JobState.deleted);
      this.setValue(index, Column.end, end);
      this.deletedCount++;
    } else {
      const isFirstAttempt = outcome === "deleting" && state === JobState.acked;
      this.#setState(index, isFirstAttempt ? JobState.deleting : JobState.maybeRemoved);
    }
  }

  /** Whether the job was acknowledged, and no removal of it has been. */
  #isRemovable(index: number): boolean {
    const state = this.getState(index);
    return state === JobState.acked || state === JobState.deleting || state === JobState.maybeRemoved;
  }

  addPurge(isConfirmed: boolean): void {
    this.positions.reset();
    for (let index = isConfirmed ? this.#firstUnconfirmedIndex : this.#firstUnpurgedIndex; index < this.size; index++) {
      if (!this.#isRemovable(index)) continue;
      // An earlier attempt of a resent job can still be in transit, and arrive after the purge.
      this.#setState(index, isConfirmed && !this.isResent(index) ? JobState.purged : JobState.maybeRemoved);
    }
    this.#firstUnpurgedIndex = this.size;
    if (!isConfirmed) return;
    this.#firstUnconfirmedIndex = this.size;
    this.hasConfirmedPurge = true;
    this.purgeBound = Infinity;
  }

  /** As `findIndex`, but an id that no entry has gets a new row. So call this after the last submit is added. */
  resolveIndex(id: string, expectedIndex?: number): number {
    const index = this.findIndex(id, expectedIndex);
    if (index >= 0) return index;
    const mayBeSent = !this.declaresIds || this.#idBlocks.has(getIdBlock(id));
    return this.appendRow(0, 0, mayBeSent ? JobState.unknown : JobState.forbidden);
  }

  getState(index: number): JobState {
    return (this.getValue(index, Column.attributes) & stateMask) as JobState;
  }

  isResent(index: number): boolean {
    return (this.getValue(index, Column.attributes) & resentBit) !== 0;
  }

  /** Zero when the payload is not known. */
  getPayloadBytes(index: number): number {
    return this.getValue(index, Column.attributes) >> payloadShift;
  }

  getStart(index: number): number {
    return this.getValue(index, Column.start);
  }

  /** When the submit ended or, in the state `deleted`, when the delete did. */
  getEnd(index: number): number {
    return this.getValue(index, Column.end);
  }

  #setState(index: number, state: JobState): void {
    if (this.getState(index) === JobState.acked) this.ackedCount--;
    if (state === JobState.acked) this.ackedCount++;
    this.setValue(index, Column.attributes, (this.getValue(index, Column.attributes) & ~stateMask) | state);
  }
}

const minHistorySize = 100_000;
const collectionInterval = 90_000;
let uncollectedCount = 0;

/**
 * Call it after processing `jobCount` jobs, to bound the memory of a large check. Bun lets garbage grow to three times
 * the live data, typed arrays included. A history has few pointers to trace, so a collection takes a few milliseconds.
 */
export function collectGarbage(historySize: number, jobCount: number): void {
  uncollectedCount += jobCount;
  if (historySize < minHistorySize || uncollectedCount < collectionInterval) return;
  uncollectedCount = 0;
  // Unlike `Bun.gc`, this keeps the freed pages, which the next batch would only fault in again.
  (process.getBuiltinModule("bun:jsc") as typeof import("bun:jsc") | undefined)?.gcAndSweep();
}

export async function readHistory(
  journals: JournalSnapshot[],
  url: ClusterUrl,
  checksPositions = false,
): Promise<History> {
  const history = new History(new PositionChecker(checksPositions ? url.system.parsePosition : undefined));
  for (const journal of journals) {
    history.startJournal();
    for await (const { version, rows } of readJournal(journal, url)) {
      if (version === 1) history.declaresIds = false;
      for (const row of rows) {
        if (typeof row === "object") history.addEntry(row);
        else if (typeof row === "number") history.addIdBlock(row);
        else if (row === Marker.noDeletes) history.isDeleteUnsupported = true;
        else if (row.startsWith(instancePrefix)) history.addInstance(row.slice(instancePrefix.length).split(","));
        else history.addPurge(row === Marker.purged && version > 1);
      }
      collectGarbage(history.size, rows.length);
    }
  }
  return history;
}
