/** One read of one replica, compared with the history as it streams in. It keeps a byte for each job. */

import type { Job } from "../client/backend.ts";
import type { JobSink } from "../client/list.ts";
import { createPayload } from "../journal/format.ts";
import { type History, JobState } from "./history.ts";

/** How a replica's copy of a job differs from the history. These are bits. */
export const Mismatch = { missing: 1, corrupted: 2, duplicated: 4, unexpected: 8, resurrected: 16 } as const;
const presentBit = 32;
const cancelledBit = 64;

export interface SnapshotOptions {
  /** Look for every mismatch, and not only for missing jobs. */
  isFull: boolean;
  mayRepeatJobs?: boolean;
  omitsPayloads?: boolean;
}

export class ReplicaSnapshot implements JobSink {
  readonly countsRepeats: boolean;
  jobCount = 0;
  /** The acknowledged jobs that are listed as cancelled. */
  cancelledCount = 0;
  /** The latest time at which the submit of any listed job started. */
  latestStart = 0;
  readonly #history: History;
  readonly #options: SnapshotOptions;
  #flags: Uint8Array;
  /** The index that the next job probably has, since many systems list jobs in the order of the journal. */
  #nextIndex = 0;

  constructor(history: History, options: SnapshotOptions) {
    this.#history = history;
    this.#options = options;
    this.#flags = new Uint8Array(history.size);
    this.countsRepeats = !options.mayRepeatJobs;
  }

  addJob({ id, command, isCancelled }: Job): boolean {
    const history = this.#history;
    const index = history.resolveIndex(id, this.#nextIndex);
    this.#nextIndex = index + 1;
    const state = history.getState(index);
    const previousFlags = this.#flags[index] ?? 0;
    if (isCancelled) {
      if (!previousFlags && state === JobState.acked) this.cancelledCount++;
      this.#setFlags(index, cancelledBit);
      return !previousFlags;
    }
    if (!(previousFlags & presentBit)) this.markPresent(index);
    if (!this.#options.isFull) return !previousFlags;
    if (state === JobState.forbidden) this.#setFlags(index, Mismatch.unexpected);
    if (state === JobState.purged || state === JobState.deleted) this.#setFlags(index, Mismatch.resurrected);
    if (previousFlags & presentBit && state === JobState.acked && this.countsRepeats && !history.isResent(index))
      this.#setFlags(index, Mismatch.duplicated);
    const payloadBytes = this.#options.omitsPayloads ? 0 : history.getPayloadBytes(index);
    if (payloadBytes && state === JobState.acked && command !== createPayload(id, payloadBytes))
      this.#setFlags(index, Mismatch.corrupted);
    return !previousFlags;
  }

  markPresent(index: number): void {
    this.jobCount++;
    this.latestStart = Math.max(this.latestStart, this.#history.getStart(index));
    this.#setFlags(index, presentBit);
  }

  discardRepeats(): void {
    if (this.countsRepeats) this.#flags = this.#flags.map((flags) => flags & ~Mismatch.duplicated);
  }

  /** The `Mismatch` bits of each job of the history, by index. */
  getMismatches(): Uint8Array {
    const mismatches = new Uint8Array(this.#history.size);
    for (let index = 0; index < mismatches.length; index++) {
      const flags = this.#flags[index] ?? 0;
      const isMissing = flags === 0 && this.#history.getState(index) === JobState.acked;
      mismatches[index] = isMissing ? Mismatch.missing : flags & (presentBit - 1);
    }
    return mismatches;
  }

  #setFlags(index: number, bits: number): void {
    if (index >= this.#flags.length) {
      const flags = new Uint8Array(2 * index + 1024);
      flags.set(this.#flags);
      this.#flags = flags;
    }
    this.#flags[index] = (this.#flags[index] as number) | bits;
  }
}
