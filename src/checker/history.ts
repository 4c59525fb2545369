/** What the journals say of each job, in typed arrays: a million jobs take about 50 MB. */

import { getIdBlock } from "../client/ids.ts";
import type { ClusterUrl } from "../client/url.ts";
import { type Entry, Marker } from "../journal/format.ts";
import { type JournalSnapshot, readJournal } from "../journal/reader.ts";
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

/**
 * The numbers of a row. An id has too many digits for one number: `low` is the last 15 digits of its job number, and
 * `high` combines the other digits with its array element.
 */
const Column = { high: 0, low: 1, start: 2, end: 3, attributes: 4 } as const;
const columnCount = 5;
const chunkBits = 13;
const chunkMask = 2 ** chunkBits - 1;
const elementLimit = 1e9;
// From its lowest bit, `attributes` holds the state, whether the job was resent, and the payload's size.
const stateMask = 7;
const resentBit = 8;
const payloadShift = 4;

/** Jobs are addressed by their index, which follows the order of the journals. */
export class History {
  size = 0;
  /** The number of jobs in the state `acked`. */
  ackedCount = 0;
  /** The number of jobs in the state `deleted`. */
  deletedCount = 0;
  hasDeleteAttempts = false;
  isDeleteUnsupported = false;
  hasConfirmedPurge = false;
  /** A replica that has a job whose submit started at this time or later has applied every confirmed purge. */
  purgeBound = 0;
  hasPayloads = false;
  /** False once a journal does not declare its ids, so that a job with no entry may have been sent. */
  declaresIds = true;
  readonly positions: PositionChecker;
  readonly #idBlocks = new Set<number>();
  readonly #chunks: Float64Array[] = [];
  /** An open-addressing hash table of each index plus one. */
  #slots = new Int32Array(1024);
  #isPurgeOrdered = true;
  #firstUnpurgedIndex = 0;
  #firstUnconfirmedIndex = 0;
  /** Some id has two rows. Only the hash table tells which of them is current. */
  #hasRepeatedIds = false;
  /** The result of `#parseId`, kept here so that no object is allocated for each job. */
  #high = 0;
  #low = 0;

  constructor(positions = new PositionChecker()) {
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
  }

  addEntry(entry: Entry): void {
    if (entry.outcome.startsWith("delet")) this.#addDelete(entry);
    else this.#addSubmit(entry);
  }

  #addSubmit(entry: Entry): void {
    const { id, outcome, start, end, payloadBytes = 0, isResent } = entry;
    this.#parseId(id);
    const slot = this.#findSlot();
    const previousIndex = (this.#slots[slot] as number) - 1;
    if (previousIndex >= 0) {
      // A later entry replaces an earlier one, except that `refused` replaces nothing and `unknown` does not replace `acked`.
      if (outcome === "refused" || (outcome === "unknown" && this.getState(previousIndex) === JobState.acked)) return;
      this.#setState(previousIndex, JobState.unknown);
      this.#hasRepeatedIds = true;
    }
    const state = outcome === "acked" ? JobState.acked : outcome === "refused" ? JobState.forbidden : JobState.unknown;
    if (state === JobState.acked) {
      this.ackedCount++;
      this.positions.addAcknowledgement(entry, this.size);
    }
    if (payloadBytes) this.hasPayloads = true;
    if (this.#isPurgeOrdered && this.purgeBound === Infinity) this.purgeBound = start;
    const resent = isResent || previousIndex >= 0 ? resentBit : 0;
    this.#appendRow(slot, start, end, state | resent | (payloadBytes << payloadShift));
  }

  #addDelete({ id, outcome, end }: Entry): void {
    this.hasDeleteAttempts = true;
    this.#parseId(id);
    const index = (this.#slots[this.#findSlot()] as number) - 1;
    if (index < 0 || !this.#isRemovable(index)) return;
    const state = this.getState(index);
    if (outcome === "delete-refused") {
      if (state === JobState.deleting) this.#setState(index, JobState.acked);
    } else if (outcome === "deleted" && !this.isResent(index)) {
      this.#setState(index, JobState.deleted);
      this.#setValue(index, Column.end, end);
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

  /**
   * Returns the index of a canonical id. An id that no entry has gets a new row, so call this after the last submit is
   * added. If `expectedIndex` is right, the hash table and its cache misses are avoided.
   */
  resolveIndex(id: string, expectedIndex = this.size): number {
    this.#parseId(id);
    if (expectedIndex < this.size && this.#hasParsedId(expectedIndex) && !this.#hasRepeatedIds) return expectedIndex;
    const slot = this.#findSlot();
    const index = (this.#slots[slot] as number) - 1;
    if (index >= 0) return index;
    const mayBeSent = !this.declaresIds || this.#idBlocks.has(getIdBlock(id));
    this.#appendRow(slot, 0, 0, mayBeSent ? JobState.unknown : JobState.forbidden);
    return this.size - 1;
  }

  getId(index: number): string {
    const high = this.#getValue(index, Column.high);
    const low = String(this.#getValue(index, Column.low));
    const number = high < elementLimit ? low : `${Math.floor(high / elementLimit)}${low.padStart(15, "0")}`;
    return high % elementLimit ? `0-0-${number}[${high % elementLimit}]` : `0-0-${number}-0`;
  }

  getState(index: number): JobState {
    return (this.#getValue(index, Column.attributes) & stateMask) as JobState;
  }

  isResent(index: number): boolean {
    return (this.#getValue(index, Column.attributes) & resentBit) !== 0;
  }

  /** Zero when the payload is not known. */
  getPayloadBytes(index: number): number {
    return this.#getValue(index, Column.attributes) >> payloadShift;
  }

  getStart(index: number): number {
    return this.#getValue(index, Column.start);
  }

  /** When the submit ended or, in the state `deleted`, when the delete did. */
  getEnd(index: number): number {
    return this.#getValue(index, Column.end);
  }

  #getValue(index: number, column: number): number {
    return (this.#chunks[index >> chunkBits] as Float64Array)[(index & chunkMask) * columnCount + column] as number;
  }

  #setValue(index: number, column: number, value: number): void {
    (this.#chunks[index >> chunkBits] as Float64Array)[(index & chunkMask) * columnCount + column] = value;
  }

  #setState(index: number, state: JobState): void {
    if (this.getState(index) === JobState.acked) this.ackedCount--;
    if (state === JobState.acked) this.ackedCount++;
    this.#setValue(index, Column.attributes, (this.#getValue(index, Column.attributes) & ~stateMask) | state);
  }

  #appendRow(slot: number, start: number, end: number, attributes: number): void {
    const index = this.size++;
    if ((index & chunkMask) === 0) this.#chunks.push(new Float64Array((chunkMask + 1) * columnCount));
    this.#setValue(index, Column.high, this.#high);
    this.#setValue(index, Column.low, this.#low);
    this.#setValue(index, Column.start, start);
    this.#setValue(index, Column.end, end);
    this.#setValue(index, Column.attributes, attributes);
    this.#slots[slot] = index + 1;
    if (this.size * 2 <= this.#slots.length) return;
    this.#slots = new Int32Array(this.#slots.length * 2);
    for (let row = 0; row < this.size; row++) {
      this.#high = this.#getValue(row, Column.high);
      this.#low = this.#getValue(row, Column.low);
      this.#slots[this.#findSlot()] = row + 1;
    }
  }

  #parseId(id: string): void {
    const isElement = id.charCodeAt(id.length - 1) === 93;
    const numberEnd = isElement ? id.indexOf("[") : id.length - 2;
    let high = 0;
    let low = 0;
    let offset = 4;
    for (; offset < numberEnd - 15; offset++) high = high * 10 + id.charCodeAt(offset) - 48;
    for (; offset < numberEnd; offset++) low = low * 10 + id.charCodeAt(offset) - 48;
    this.#high = high * elementLimit + (isElement ? Number(id.slice(numberEnd + 1, -1)) : 0);
    this.#low = low;
  }

  #hasParsedId(index: number): boolean {
    return this.#getValue(index, Column.low) === this.#low && this.#getValue(index, Column.high) === this.#high;
  }

  /** The slot that has the parsed id, or the empty one where it belongs. */
  #findSlot(): number {
    const slots = this.#slots;
    const low = this.#low;
    const hash = Math.imul(Math.imul(this.#high | 0, 0x85ebca6b) ^ (low | 0) ^ (low / 2 ** 32), 0x9e3779b1);
    for (let slot = hash >>> Math.clz32(slots.length - 1); ; slot = (slot + 1) & (slots.length - 1)) {
      const index = (slots[slot] as number) - 1;
      if (index < 0 || this.#hasParsedId(index)) return slot;
    }
  }
}

const minHistorySize = 100_000;
const collectionInterval = 90_000;
let uncollectedCount = 0;

/**
 * Call it after processing `jobCount` jobs. Bun lets garbage grow to three times the live data, typed arrays included.
 * A history has no pointers to trace, so a full collection takes a few milliseconds.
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
        else history.addPurge(row === Marker.purged && version > 1);
      }
      collectGarbage(history.size, rows.length);
    }
  }
  return history;
}
