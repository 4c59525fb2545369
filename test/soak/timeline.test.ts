import fc from "fast-check";
import { expect, test } from "vitest";
import { TimelineRecorder } from "../../src/soak/timeline.ts";
import { forAll } from "../support/property.ts";

function buildTimeline(ackTimes) {
  const recorder = new TimelineRecorder(0);
  for (const ackedAt of ackTimes) recorder.addAck(ackedAt, 5);
  return recorder.buildTimeline();
}

test("a slow, steady load is drawn without gaps", () => {
  const { ackCounts, meanLatenciesMs } = buildTimeline(Array.from({ length: 160 }, (_, index) => index * 62));
  expect(ackCounts).not.toContain(0);
  expect(new Set(meanLatenciesMs)).toEqual(new Set([5]));
});

test("every acknowledgement stays in its bucket as the buckets widen", () => {
  forAll(fc.array(fc.nat(86_400_000), { maxLength: 20 }), (times) => {
    const { ackCounts, bucketMs } = buildTimeline(times);
    const indexes = ackCounts.flatMap((count, index) => Array(count).fill(index));
    expect(indexes).toEqual(times.map((ackedAt) => Math.floor(ackedAt / bucketMs)).sort((a, b) => a - b));
  });
});
