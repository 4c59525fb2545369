import type { Entry } from "../journal/format.ts";
import { JournalFollower } from "../journal/reader.ts";
import { getActiveMs, getEpochMs } from "../platform/clock.ts";
import { TimelineRecorder } from "./timeline.ts";

/** An acknowledgement, with its times on the runner's clock. */
export interface Ack {
  id: string;
  sentAt: number;
  ackedAt: number;
  node?: string;
}

/** Follows the journal that the children are writing, and keeps the run's counts. */
export class RunStatistics implements Disposable {
  acked = 0;
  ackedInScope = 0;
  /** The payloads of those jobs. Deleted ones count too, because a store may keep them until it compacts. */
  bytesInScope = 0;
  deletedInScope = 0;
  /** The deletes that have no outcome or an unknown one, and so may yet be applied. */
  uncertainDeletesInScope = 0;
  unknown = 0;
  badReplies = 0;
  lastAckAt = 0;
  readonly timeline: TimelineRecorder;
  readonly #listeners = new Set<(ack: Ack) => void>();
  #follower?: JournalFollower;
  #lastAckSeenMs = 0;
  #clockStepMs = 0;

  constructor(startedAt: number) {
    this.timeline = new TimelineRecorder(Math.floor(startedAt));
  }

  followJournal(path: string): void {
    this.update()[Symbol.dispose]();
    this.#follower = new JournalFollower(path);
    this.ackedInScope = this.bytesInScope = this.deletedInScope = this.uncertainDeletesInScope = 0;
  }

  addAckListener(listener: (ack: Ack) => void): Disposable {
    this.#listeners.add(listener);
    return { [Symbol.dispose]: () => void this.#listeners.delete(listener) };
  }

  /** Call this when a process that writes the journal starts: its times include each step of the wall clock so far. */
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
    for (const entry of this.#follower?.readEntries() ?? []) this.#countEntry(entry);
    if (this.acked > ackedBefore) this.#lastAckSeenMs = getActiveMs();
    return this;
  }

  #countEntry({ id, outcome, kind, start, end, node, payloadBytes = 0 }: Entry): void {
    if (outcome === "unknown") this.unknown++;
    if (kind === "bad-reply") this.badReplies++;
    if (outcome === "deleting") this.uncertainDeletesInScope++;
    if (outcome === "deleted" || outcome === "delete-refused") this.uncertainDeletesInScope--;
    if (outcome === "deleted") this.deletedInScope++;
    if (outcome !== "acked") return;
    const ackedAt = end - this.#clockStepMs;
    this.acked++;
    this.ackedInScope++;
    this.bytesInScope += payloadBytes;
    this.lastAckAt = ackedAt;
    this.timeline.addAck(ackedAt, end - start);
    for (const listener of this.#listeners) listener({ id, sentAt: start - this.#clockStepMs, ackedAt, node });
  }

  [Symbol.dispose](): void {
    this.#follower?.[Symbol.dispose]();
    this.#follower = undefined;
  }
}
