import type { Timeline } from "../report/result.ts";

const bucketCount = 4096;

/** Acknowledgements and their latency over time. Its buckets widen as the run grows, so its size is fixed. */
export class TimelineRecorder {
  readonly #originAt: number;
  #bucketMs = 20;
  readonly #ackCounts = new Float64Array(bucketCount);
  readonly #totalLatenciesMs = new Float64Array(bucketCount);
  readonly #maxLatenciesMs = new Float64Array(bucketCount);

  constructor(originAt: number) {
    this.#originAt = originAt;
  }

  addAck(ackedAt: number, latencyMs: number): void {
    while (ackedAt - this.#originAt >= this.#bucketMs * bucketCount) this.#widenBuckets();
    this.#addToBucket(Math.max(0, Math.floor((ackedAt - this.#originAt) / this.#bucketMs)), 1, latencyMs, latencyMs);
  }

  /** First widens the buckets until a slow load shows as its rate, and not as a spike for each job. */
  buildTimeline(): Timeline {
    const countUsedBuckets = (): number => this.#ackCounts.filter(Boolean).length;
    const total = this.#ackCounts.reduce((sum, count) => sum + count);
    while (countUsedBuckets() > 20 && total / countUsedBuckets() < 4) this.#widenBuckets();
    const ackCounts = [...this.#ackCounts.subarray(0, this.#ackCounts.findLastIndex(Boolean) + 1)];
    const roundMs = (value = 0): number => Math.round(value * 100) / 100;
    return {
      originAt: this.#originAt,
      bucketMs: this.#bucketMs,
      ackCounts,
      meanLatenciesMs: ackCounts.map(
        (count, index) => count && roundMs((this.#totalLatenciesMs[index] as number) / count),
      ),
      maxLatenciesMs: ackCounts.map((_, index) => roundMs(this.#maxLatenciesMs[index])),
    };
  }

  #addToBucket(index: number, ackCount: number, totalLatencyMs: number, maxLatencyMs: number): void {
    (this.#ackCounts[index] as number) += ackCount;
    (this.#totalLatenciesMs[index] as number) += totalLatencyMs;
    this.#maxLatenciesMs[index] = Math.max(this.#maxLatenciesMs[index] as number, maxLatencyMs);
  }

  #widenBuckets(): void {
    this.#bucketMs *= 2;
    const series = [this.#ackCounts, this.#totalLatenciesMs, this.#maxLatenciesMs];
    for (let index = 1; index < bucketCount; index++) {
      const [ackCount = 0, totalLatencyMs = 0, maxLatencyMs = 0] = series.map((values) => values[index]);
      for (const values of series) values[index] = 0;
      this.#addToBucket(index >> 1, ackCount, totalLatencyMs, maxLatencyMs);
    }
  }
}
