/** From the submits and the workers' journals to the anomalies of a job queue, with no clock, file or cluster. */

import type { JobRow, PauseRow, WorkerRow } from "../journal/worker-journal.ts";
import { Status } from "../platform/status.ts";
import type { AnomalyKind } from "./check-result.ts";
import { type History, JobState } from "./history.ts";

/** A delivery that was sent before a confirmation can arrive after it, but is not expected to take longer than this. */
const repeatMarginMs = 1000;

export interface JobEvent {
  type: JobRow["type"];
  at: number;
  worker: number;
}

export interface DeliveryAnomaly {
  /** Job indexes, ascending. For `lost` and `stalled` they are the candidates, of which there may be more than `count`. */
  indexes: number[];
  count: number;
}

export interface DeliveryComparison {
  status: Status;
  anomalies: Map<AnomalyKind, DeliveryAnomaly>;
  /** The jobs that were delivered more than once, and are not an anomaly. */
  redeliveredCount: number;
}

/** In descending severity. */
const statusesByKind = [
  ["lost", Status.untrue],
  ["corrupted", Status.untrue],
  ["repeated", Status.inconsistent],
  ["unexpected", Status.inconsistent],
  ["stalled", Status.liveness],
] as const;

/** What the workers saw of each job. The order in which the rows are added does not affect the result. */
export class DeliveryLog {
  /** The indexes of the acknowledged jobs that have not finished a run. */
  readonly unfinishedIndexes = new Set<number>();
  readonly rowCounts = { delivered: 0, finished: 0, confirmed: 0 };
  readonly #history: History;
  readonly #eventsByIndex = new Map<number, JobEvent[]>();
  readonly #corruptedIndexes = new Set<number>();
  readonly #pauses: (PauseRow & { worker: number })[] = [];

  constructor(history: History) {
    this.#history = history;
    for (let index = 0; index < history.size; index++)
      if (history.getState(index) === JobState.acked) this.unfinishedIndexes.add(index);
  }

  addRow(worker: number, row: WorkerRow): void {
    if (!("id" in row)) {
      this.#pauses.push({ ...row, worker });
      return;
    }
    const { type, at, id, payloadBytes } = row;
    const history = this.#history;
    const index = history.resolveIndex(id);
    this.rowCounts[type]++;
    const events = this.#eventsByIndex.get(index);
    if (events) events.push({ type, at, worker });
    else this.#eventsByIndex.set(index, [{ type, at, worker }]);
    if (type === "finished") this.unfinishedIndexes.delete(index);
    const expectedBytes = history.getState(index) === JobState.acked && history.getPayloadBytes(index);
    if (type === "delivered" && expectedBytes && payloadBytes !== expectedBytes) this.#corruptedIndexes.add(index);
  }

  /** In the order of time. */
  listEvents(index: number): JobEvent[] {
    return this.#eventsByIndex.get(index)?.toSorted((a, b) => a.at - b.at) ?? [];
  }

  /**
   * `heldCount` is the queue's count of the jobs that are not completed. It must have been read before the last rows
   * were, because a job that finishes in between would otherwise be neither finished nor held.
   */
  findAnomalies(heldCount: number, allowsRepeats: boolean): DeliveryComparison {
    const history = this.#history;
    const unfinished = [...this.unfinishedIndexes];
    const deliveredIndexes = [...this.#eventsByIndex.keys()];
    const countDeliveries = (index: number): number =>
      this.#eventsByIndex.get(index)?.filter(({ type }) => type === "delivered").length ?? 0;
    const redelivered = deliveredIndexes.filter((index) => countDeliveries(index) > 1);
    this.#pauses.sort((a, b) => a.at - b.at);
    const indexesByKind = {
      lost: unfinished,
      stalled: unfinished,
      corrupted: [...this.#corruptedIndexes],
      repeated: allowsRepeats ? [] : redelivered.filter((index) => this.#isRepeated(index)),
      unexpected: deliveredIndexes.filter((index) => history.getState(index) === JobState.forbidden),
    };
    // A count does not say which jobs the queue holds, so only those that it cannot cover are certainly lost.
    const stalledCount = Math.min(heldCount, unfinished.length);
    const counts: Record<string, number> = { stalled: stalledCount, lost: unfinished.length - stalledCount };

    const anomalies = new Map<AnomalyKind, DeliveryAnomaly>();
    for (const [kind] of statusesByKind) {
      const count = counts[kind] ?? indexesByKind[kind].length;
      if (count > 0) anomalies.set(kind, { count, indexes: indexesByKind[kind].toSorted((a, b) => a - b) });
    }
    const status = statusesByKind.find(([kind]) => anomalies.has(kind))?.[1] ?? Status.ok;
    return { status, anomalies, redeliveredCount: redelivered.length - indexesByKind.repeated.length };
  }

  #isRepeated(index: number): boolean {
    // A submit that was sent twice, or whose outcome is unknown, may have made two jobs with one id.
    if (this.#history.getState(index) !== JobState.acked || this.#history.isResent(index)) return false;
    const events = this.listEvents(index);
    const confirmedAt = events.find(({ type }) => type === "confirmed")?.at ?? Infinity;
    return events.some(
      ({ type, at, worker }) => type === "delivered" && this.#getUnpausedMs(worker, confirmedAt, at) > repeatMarginMs,
    );
  }

  /** The time from `startAt` to `endAt` in which neither `worker` nor any node was paused. */
  #getUnpausedMs(worker: number, startAt: number, endAt: number): number {
    let unpausedMs = 0;
    let resumedAt = startAt;
    for (const pause of this.#pauses) {
      if (pause.at >= endAt) break;
      if (pause.type === "paused" && pause.worker !== worker) continue;
      unpausedMs += Math.max(0, pause.at - resumedAt);
      resumedAt = Math.max(resumedAt, pause.endAt);
    }
    return unpausedMs + Math.max(0, endAt - resumedAt);
  }
}
