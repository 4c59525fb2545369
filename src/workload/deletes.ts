/** Chooses which jobs a load deletes, and when. */

import { comparePositions, type Entry } from "../journal/format.ts";

/** Deletes that are due wait for a burst, so that runs of submits and runs of deletes both occur. */
const burstProbability = 0.25;
const recentJobCount = 12;
const maxCandidates = 8192;

export class DeleteSchedule {
  readonly #percent: number;
  readonly #getRandom: () => number;
  readonly #maxLiveJobs: number;
  /** The number of acknowledged jobs that have not been chosen. */
  #liveCount = 0;
  /** The jobs that may be chosen, oldest first. */
  #candidates: Entry[] = [];
  /** The deletes that are due, in hundredths. */
  #dueHundredths = 0;

  /** Beyond `maxLiveJobs`, jobs are deleted whatever `percent` is. */
  constructor(percent: number, getRandom: () => number, maxLiveJobs = Infinity) {
    this.#maxLiveJobs = maxLiveJobs;
    this.#percent = percent;
    this.#getRandom = getRandom;
  }

  /** Adds an acknowledged job, unless it was resent: a late copy could then arrive after the delete. */
  addJob(job: Entry): void {
    this.#liveCount++;
    if (job.isResent) return;
    this.#dueHundredths += this.#percent;
    if (this.#candidates.push(job) < maxCandidates) return;
    // Thinning the older half bounds the memory, and still leaves jobs of every age.
    this.#candidates = this.#candidates.filter((_, index) => index >= maxCandidates / 2 || index % 2 === 0);
  }

  /** Takes back a job whose delete failed. */
  restoreJob(job: Entry): void {
    this.#liveCount++;
    this.#dueHundredths += 100;
    this.#candidates.push(job);
  }

  /** Yields the jobs to delete after a submit, often none. One delete is always held back for `takeLastJobs`. */
  *takeBurst(): Generator<Entry> {
    const isBurst = this.#getRandom() < burstProbability;
    const isDue = (): boolean => this.#liveCount > this.#maxLiveJobs || (isBurst && this.#dueHundredths > 100);
    while (isDue() && this.#candidates.length > 0) {
      // Storage bugs cluster at the end of the log, so 40% take the newest job, 40% a recent one, and 20% any.
      const draw = this.#getRandom();
      const range = draw < 0.4 ? 1 : draw < 0.8 ? recentJobCount : maxCandidates;
      yield this.#takeJob(Math.floor(this.#getRandom() * Math.min(range, this.#candidates.length)));
    }
  }

  /** Yields the remaining share, highest position first, so that a load ends with the newest job deleted. */
  *takeLastJobs(): Generator<Entry> {
    this.#candidates.sort((a, b) => comparePositions(a.position ?? "", b.position ?? ""));
    while (this.#dueHundredths > 0 && this.#candidates.length > 0) yield this.#takeJob(0);
  }

  #takeJob(indexFromEnd: number): Entry {
    this.#liveCount--;
    // Deletes beyond the share earn no credit, which would cancel the last one.
    this.#dueHundredths = Math.max(0, this.#dueHundredths - 100);
    return this.#candidates.splice(-1 - indexFromEnd, 1)[0] as Entry;
  }
}
