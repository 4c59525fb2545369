import fc from "fast-check";
import { expect, test } from "vitest";
import { computeRoundVerdict, computeRunVerdict } from "../../src/checker/verdict.ts";
import { forAll } from "../support/property.ts";

/** Reads "health load fault:5" as phases with their statuses. */
const parsePhases = (text) =>
  text.split(" ").map((word) => ({ phase: word.split(":")[0], status: Number(word.split(":")[1] ?? 0), detail: word }));

const passingPhases = "health load fault revert recover load rejoin check";
const buildRun = (rounds, rest = {}) => ({
  rounds: rounds.map((outcomes) => ({ outcomes })),
  runErrors: [],
  isComplete: true,
  ...rest,
});

test.for([
  [passingPhases, "PASS"],
  ["health load fault revert rejoin check:4", "DATA LOSS"],
  ["health load fault:5 revert rejoin check:4", "DATA LOSS"],
  ["health load:3 check:4", "DATA LOSS"],
  ["health load fault revert rejoin:3 check:4", "LIVENESS"],
  ["health:3 check:4", "INCONCLUSIVE"],
  ["health load fault:5 revert rejoin check", "LIVENESS"],
  ["health load fault revert recover:3 rejoin:3 check:3", "LIVENESS"],
  ["health load fault revert rejoin check:3", "INCONCLUSIVE"],
  ["health load fault:3 revert rejoin check", "INCONCLUSIVE"],
  ["health load fault revert rejoin", "INCONCLUSIVE"],
  [`${passingPhases} recount:4`, "INCONCLUSIVE"],
  ["health load fault:1 revert", "ERROR"],
  ["health load fault:5 revert:1", "ERROR"],
  ["health:4", "ERROR"],
  ["health load fault revert rejoin check:6", "INCONSISTENT"],
  ["health load fault:6 revert rejoin check", "INCONSISTENT"],
  ["health load fault:6 revert rejoin check:4", "DATA LOSS"],
  ["health load fault revert rejoin:3 check:6", "LIVENESS"],
  ["health load fault revert recover load recover:5 rejoin check", "LIVENESS"],
  ["health load fault revert restore rejoin:3 check", "INCONCLUSIVE"],
  ["health load fault revert restore rejoin check:6", "INCONCLUSIVE"],
  ["health load fault revert restore rejoin check:4", "DATA LOSS"],
  ["health load fault revert restore rejoin check", "PASS"],
  // Only the check of a job queue has status 5, for a stalled job.
  ["health load fault revert rejoin check:5", "LIVENESS"],
  ["health:3 check:5", "INCONCLUSIVE"],
  ...[1, 2, 137].map((status) => [`health load fault revert rejoin check:${status}`, "ERROR"]),
])("%s is %s", ([text, verdict]) => {
  expect(computeRoundVerdict(parsePhases(text)).verdict).toBe(verdict);
});

test("a run has its most severe round's verdict and reason", () => {
  const rounds = [passingPhases, "health:3", "health load fault:5 revert rejoin check", passingPhases].map(parsePhases);
  expect(computeRunVerdict(buildRun(rounds))).toEqual({ verdict: "LIVENESS", reason: "fault:5" });
});

test("a run that is empty, or stopped early, does not pass", () => {
  expect(computeRunVerdict(buildRun([])).verdict).toBe("INCONCLUSIVE");
  expect(computeRunVerdict(buildRun([parsePhases(passingPhases)], { isComplete: false })).verdict).toBe("INCONCLUSIVE");
});

// Mostly passing rounds with a few phases changed or dropped, because wholly random ones would never come near a PASS.
const status = fc.oneof(
  { arbitrary: fc.constant(0), weight: 20 },
  { arbitrary: fc.constantFrom(1, 2, 3, 4, 5, 6, 137, null), weight: 2 },
);
const round = fc.array(status, { minLength: 8, maxLength: 8 }).map((statuses) =>
  parsePhases(passingPhases)
    .map((outcome, index) => ({ ...outcome, status: statuses[index] }))
    .filter((outcome) => outcome.status !== null),
);
const rounds = fc.array(round, { maxLength: 3 });
const staysMissing = ({ phase, status }) => phase === "check" && status === 4;

test("no history without a job that stayed missing is DATA LOSS", () => {
  forAll(rounds, fc.boolean(), (all, isComplete) => {
    const clean = all.map((phases) => phases.filter((outcome) => !staysMissing(outcome)));
    return computeRunVerdict(buildRun(clean, { isComplete })).verdict !== "DATA LOSS";
  });
});

test("no history with a job that stayed missing is PASS", () => {
  forAll(rounds, round, fc.nat(8), (others, one, index) => {
    return (
      computeRunVerdict(buildRun([...others, one.toSpliced(index, 0, ...parsePhases("check:4"))])).verdict !== "PASS"
    );
  });
});

test("a PASS has a fault that took effect and a check that passed in every round, and no phase that failed", () => {
  let passes = 0;
  forAll(rounds, (all) => {
    if (computeRunVerdict(buildRun(all)).verdict !== "PASS") return;
    passes++;
    for (const phases of all) {
      expect(phases.map(({ phase }) => phase)).toEqual(expect.arrayContaining(["fault", "check"]));
      expect(phases.filter((outcome) => outcome.status)).toEqual([]);
    }
  });
  expect(passes).toBeGreaterThan(20);
});

test("rewording the messages changes no verdict", () => {
  forAll(rounds, fc.string(), (all, detail) => {
    const reworded = all.map((phases) => phases.map((outcome) => ({ ...outcome, detail })));
    return computeRunVerdict(buildRun(reworded)).verdict === computeRunVerdict(buildRun(all)).verdict;
  });
});
