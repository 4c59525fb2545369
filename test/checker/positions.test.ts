import fc from "fast-check";
import { expect, test } from "vitest";
import { PositionChecker } from "../../src/checker/positions.ts";
import { forAll } from "../support/property.ts";

const submit = fc.record({ start: fc.nat(100), commitDelay: fc.nat(20), replyDelay: fc.nat(20), position: fc.nat(30) });
const submits = fc.array(submit, { maxLength: 30, size: "max" });

/** The acknowledgements in the order of a journal. */
const toEntries = (submits) =>
  submits
    .map(({ start, commitDelay, replyDelay, position }) => ({
      start,
      end: start + commitDelay + replyDelay,
      position: String(position),
    }))
    .sort((a, b) => a.end - b.end);

function findReusedIndexes(entries) {
  const checker = new PositionChecker(BigInt);
  for (const [index, entry] of entries.entries()) checker.addAcknowledgement(entry, index);
  return checker.reusedIndexes;
}

const numberByCommit = (submits, firstPosition = 0) =>
  submits
    .toSorted((a, b) => a.start + a.commitDelay - b.start - b.commitDelay)
    .map((submit, index) => ({ ...submit, position: firstPosition + index }));

test("no load on a correct cluster reuses a position, even if the clock steps between two loads", () => {
  forAll(submits, submits, (first, second) => {
    const entries = [numberByCommit(first), numberByCommit(second, first.length)].flatMap(toEntries);
    expect(findReusedIndexes(entries)).toEqual([]);
  });
});

test("the jobs found are those that a comparison of every pair finds", () => {
  let foundCount = 0;
  forAll(submits, (submits) => {
    const entries = toEntries(submits);
    const expectedIndexes = entries.flatMap(({ start, position }, index) =>
      entries.some((earlier) => earlier.end < start && Number(earlier.position) >= Number(position)) ? index : [],
    );
    foundCount += expectedIndexes.length;
    expect(findReusedIndexes(entries)).toEqual(expectedIndexes);
  });
  expect(foundCount).toBeGreaterThan(100);
});

test("a reuse is found after more jobs than the checker retains", () => {
  const entries = Array.from({ length: 20_000 }, (_, index) => ({ start: index, end: index, position: String(index) }));
  expect(findReusedIndexes([...entries, { start: 20_000, end: 20_001, position: "2" }])).toEqual([20_000]);
});
