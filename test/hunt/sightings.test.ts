import { expect, test, vi } from "vitest";
import { FindingList } from "../../src/hunt/findings.ts";
import { SightingQueue } from "../../src/hunt/sightings.ts";
import { getActiveMs } from "../../src/platform/clock.ts";

// These trials have no run directory, and vitest cannot import the scripts that a report embeds as text.
vi.mock("../../src/soak/soak.ts", () => ({}));

const createScenario = (action) => ({
  nodeCount: 3,
  variants: [],
  rounds: [{ fault: action, seed: 1, steps: [{ action, target: "primary", seed: 1 }] }],
});
const createTrial = (kind) => ({
  kind,
  verdict: kind ? "DATA LOSS" : "PASS",
  reason: `${kind}`,
  round: { number: 1 },
  [Symbol.dispose]() {},
});

/** Investigates `[action, kind]` sightings. `getKind(action)` is the finding of a replay that has that action. */
async function investigateSightings(sightings, getKind, deadline = Infinity) {
  const limit = { concurrency: 4 };
  const concurrencies = new Set();
  async function run({ rounds }, signal) {
    if (signal.aborted) return { [Symbol.dispose]() {} };
    concurrencies.add(limit.concurrency);
    return createTrial(getKind(rounds[0].steps[0]?.action));
  }
  const list = new FindingList("unused", () => {});
  const notes = [];
  const queue = new SightingQueue({
    runner: { limit, run },
    findings: list,
    keepGoing: true,
    startedMs: 0,
    deadline,
    nodeCounts: [3],
    signal: new AbortController().signal,
    createPlan: (scenario) => scenario,
    hasSearchTime: () => false,
    addNote: (text) => notes.push(text),
    onFinding() {},
    showActivity() {},
  });
  for (const [action, kind] of sightings) queue.add(createScenario(action), createTrial(kind));
  await queue.run(Promise.resolve());
  const findings = list.findings.map(({ key, recurrenceCount, replayCount }) => [key, recurrenceCount, replayCount]);
  return { findings, notes, concurrencies: [...concurrencies] };
}

test.for(["liveness", "stalled"])("%s is a finding only if it recurs with no other cluster running", async (kind) => {
  expect(await investigateSightings([["kill", kind]], () => undefined)).toEqual({
    findings: [],
    notes: [expect.stringContaining("not confirmed")],
    concurrencies: [1],
  });
  expect(await investigateSightings([["kill", kind]], (action) => action && kind)).toEqual({
    findings: [[`${kind}: kill`, 2, 2]],
    notes: [],
    concurrencies: [1],
  });
});

test("an anomaly that never recurs is reported, and so is another one that its replays find", async () => {
  const { findings } = await investigateSightings([["kill", "lost"]], (action) => action && "diverged");
  expect(findings).toEqual([
    ["lost: kill", 0, 5],
    ["diverged: kill", 5, 5],
  ]);
});

test("long after the duration, only the first finding of each kind is replayed", async () => {
  const kinds = { kill: "lost", pause: "lost", isolate: "diverged" };
  const investigateUntil = (deadline) =>
    investigateSightings(Object.entries(kinds), (action) => kinds[action], deadline);
  expect((await investigateUntil(getActiveMs())).findings.at(-1)).toEqual(["lost: pause", 5, 5]);
  expect((await investigateUntil(getActiveMs() - 200_000)).findings).toEqual([
    ["lost: kill", 5, 5],
    ["diverged: isolate", 5, 5],
    ["lost: pause", 0, 0],
  ]);
});
