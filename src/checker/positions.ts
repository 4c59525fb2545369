/** Finds `position-reused`: a job whose position is not above that of one acknowledged before it was sent. */

import type { System } from "../client/url.ts";
import type { Entry } from "../journal/format.ts";

/** An acknowledgement whose position was above all earlier ones. */
interface Maximum {
  position: bigint;
  ackedAt: number;
  entry: Entry;
}

/** Only this many maximums are certain to be kept. A submit that outlasts them all is compared with none. */
const retainedCount = 4096;

export class PositionChecker {
  /** The history's indexes of the jobs that reused a position, ascending. */
  readonly reusedIndexes: number[] = [];
  /** The job whose position the first of those failed to exceed. */
  earlierJob?: Entry;
  readonly #parsePosition: System["parsePosition"];
  /** Ascending in both `position` and `ackedAt`. */
  #maximums: Maximum[] = [];

  /** Without `parsePosition`, which only a system that promises increasing positions has, nothing is found. */
  constructor(parsePosition?: System["parsePosition"]) {
    this.#parsePosition = parsePosition;
  }

  /** Call it at a purge, which may restart the positions, and between journals, whose clocks may differ. */
  reset(): void {
    this.#maximums = [];
  }

  /** Takes acknowledgements in the order of the journal. Only earlier lines count, so a clock step misleads nothing. */
  addAcknowledgement(entry: Entry, index: number): void {
    const position = entry.position === undefined ? undefined : this.#parsePosition?.(entry.position);
    if (position === undefined) return;
    const maximums = this.#maximums;
    const highest = maximums.at(-1);
    if (!highest || position > highest.position) {
      maximums.push({ position, ackedAt: Math.max(entry.end, highest?.ackedAt ?? 0), entry });
      if (maximums.length === 2 * retainedCount) maximums.splice(0, retainedCount);
      return;
    }
    // Submits that overlap in time may be stored in either order.
    const earlier = maximums.findLast(({ ackedAt }) => ackedAt < entry.start);
    if (!earlier || position > earlier.position) return;
    this.reusedIndexes.push(index);
    this.earlierJob ??= earlier.entry;
  }
}
