import { closeSync, openSync, readSync } from "node:fs";
import { type Entry, parseLine } from "../journal/format.ts";
import { getActiveMs, getEpochMs } from "../platform/clock.ts";
import { TimelineRecorder } from "./timeline.ts";

/** An acknowledgement, with its times on the runner's clock. */
export interface Ack {
  sentAt: number;
  ackedAt: number;
  node?: string;
}

/** Follows the journal that the children are writing, and keeps the run's counts. */
export class RunStatistics implements Disposable {
  acked = 0;
  ackedInScope = 0;
  unknown = 0;
  badReplies = 0;
  lastAckAt = 0;
  /** The longest interval between two acknowledgements, since it was last set to zero. */
  longestGapMs = 0;
  readonly timeline = new TimelineRecorder(Math.floor(getEpochMs()));
  readonly #buffer = Buffer.allocUnsafe(2 ** 16);
  readonly #listeners = new Set<(ack: Ack) => void>();
  #fd?: number;
  #position = 0;
  #lastAckSeenMs = 0;
  #clockStepMs = 0;

  followJournal(path: string): void {
    this.update()[Symbol.dispose]();
    this.#fd = openSync(path, "r");
    this.#position = 0;
    this.ackedInScope = 0;
  }

  addAckListener(listener: (ack: Ack) => void): Disposable {
    this.#listeners.add(listener);
    return { [Symbol.dispose]: () => void this.#listeners.delete(listener) };
  }

  /** To be called as a writer starts, because its times include any step of the wall clock since the runner started. */
  synchronizeClock(): void {
    const stepMs = Date.now() - getEpochMs();
    this.update().#clockStepMs = Math.abs(stepMs) < 5 ? 0 : stepMs;
  }

  /** Leaves out the time for which the runner was suspended, since the load pauses with it. */
  getSilenceMs(): number {
    return getActiveMs() - this.update().#lastAckSeenMs;
  }

  /** Reads the complete lines that have been appended. */
  update(): this {
    const ackedBefore = this.acked;
    while (this.#fd !== undefined) {
      const size = readSync(this.#fd, this.#buffer, 0, this.#buffer.length, this.#position);
      const end = this.#buffer.subarray(0, size).lastIndexOf(10);
      if (end < 0) break;
      this.#position += end + 1;
      for (const line of this.#buffer.toString("latin1", 0, end).split("\n")) {
        const row = parseLine(line);
        if (typeof row === "object" && "outcome" in row) this.#countEntry(row);
      }
    }
    if (this.acked > ackedBefore) this.#lastAckSeenMs = getActiveMs();
    return this;
  }

  #countEntry({ outcome, kind, start, end, node }: Entry): void {
    if (outcome === "unknown") this.unknown++;
    if (kind === "bad-reply") this.badReplies++;
    if (outcome !== "acked") return;
    const ackedAt = end - this.#clockStepMs;
    this.acked++;
    this.ackedInScope++;
    this.longestGapMs = Math.max(this.longestGapMs, ackedAt - this.lastAckAt);
    this.lastAckAt = ackedAt;
    this.timeline.addAck(ackedAt, end - start);
    for (const listener of this.#listeners) listener({ sentAt: start - this.#clockStepMs, ackedAt, node });
  }

  [Symbol.dispose](): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }
}
