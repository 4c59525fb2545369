import fc from "fast-check";
import { expect, test } from "vitest";
import { builtInFaults, findFault } from "../../src/faults/catalog.ts";
import { findInvalidStep, getInvalidReason } from "../../src/faults/state.ts";
import { actionRules } from "../../src/faults/step.ts";
import { Status } from "../../src/platform/status.ts";
import { createRound, setCrashPoint } from "../../src/soak/plan.ts";
import { simulateRound } from "./simulated-cluster.ts";

// With this seed, the first step's follower is node 1.
const seed = 2;
const runFault = (name, options) =>
  simulateRound(setCrashPoint(createRound(findFault(name), seed), "write wal", "kill"), options);

test.for([
  ["restart-primary", "terminate 2"],
  [
    "rolling-restart",
    "terminate 1, revert terminate 1, terminate 3, revert terminate 3, terminate 2, revert terminate 2",
  ],
  ["crash-restart-primary", "kill 2, revert kill 2"],
  ["isolate-follower", "isolate 1"],
  ["one-way-partition", "partition 1>2 3>2"],
  ["bridge-partition", "partition 2>3 3>2"],
  ["packet-loss", "packet-loss 2"],
  ["lagging-failover", "isolate 2, kill 2, revert isolate 2"],
  ["crash-point", "crash-point 2, revert crash-point 2"],
  ["power-cut-primary", "power-cut 2"],
  ["torn-write", "power-cut 123"],
  ["fsync-error", "fsync-error 2, power-cut 123"],
  ["disk-full", "disk-full 2, revert disk-full 2, kill 123"],
  ["lagging-power-cut", "isolate 1, power-cut 2, isolate 3, revert isolate 1, revert power-cut 2"],
  ["recovery-crash", "kill 1, crash-point 1, revert kill 1, revert crash-point 1"],
  ["flip-bit", "kill 1, corrupt-file 1, revert kill 1"],
  ["wipe-primary", "kill 2, wipe 2, revert kill 2"],
  ["packet-loss+kill-follower", expect.stringMatching(/^packet-loss 2, kill [13]$/)],
  ["kill-primary+kill-primary", "kill 2, kill 1"],
  ["kill-primary+cold-restart", "kill 2, kill 13"],
])("%s is: %s", async ([name, calls]) => expect(await runFault(name)).toMatchObject({ calls, isRestored: true }));

test("on five nodes, a bridge partition leaves one node linked to both sides", async () => {
  expect((await runFault("bridge-partition", { nodeCount: 5 })).calls).toBe(
    "partition 2>4 2>5 3>4 3>5 4>2 4>3 5>2 5>3",
  );
});

test.for(["isolate-follower", "one-way-partition", "bridge-partition", "packet-loss", "lagging-failover"])(
  "%s that drops no packet is an error",
  async (name) => {
    await expect(runFault(name, { effect: { isObserved: false } })).rejects.toMatchObject({ status: Status.failed });
  },
);

test.concurrent.for(["crash-point", "fsync-error", "disk-full", "truncate-file"])(
  "%s with nothing to act on is skipped",
  async (name) => {
    const { events } = await runFault(name, { effect: { isObserved: false, damagedFile: undefined } });
    expect(events.map(({ type }) => type)).toContain("skipped");
  },
);

test("a node that does not rejoin ends a rolling restart, and has its damaged file restored", async () => {
  await expect(runFault("rolling-restart", { isHealthy: false })).rejects.toMatchObject({ status: Status.liveness });
  const { calls, events } = await runFault("flip-bit", { isHealthy: false });
  expect(calls).toBe("kill 1, corrupt-file 1, revert kill 1, kill 1, revert corrupt-file 1, revert kill 1");
  expect(events).toContainEqual({ type: "note", text: expect.stringContaining("the file was restored") });
});

test("a node that catches up only without the load has rejoined, and the load then continues", async () => {
  const steps = [{ action: "kill", target: "follower" }, { action: "start" }, { wait: "health" }];
  const round = createRound({ name: "own", steps }, seed);
  expect(await simulateRound(round, { lagsUnderLoad: true })).toMatchObject({ isLoaded: true, isRestored: true });
});

test("a node that misses one poll before the first step does not cancel the round, unlike one that stays down", async () => {
  expect((await runFault("restart-primary", { missedPollCount: 1 })).calls).toBe("terminate 2");
  await expect(runFault("restart-primary", { missedPollCount: Infinity })).rejects.toThrow("nothing was injected");
});

test("a node whose shutdown hangs under another fault is killed", async () => {
  const { calls, isRestored } = await runFault("isolate-follower+restart-primary", { ignoresSigterm: true });
  expect([calls, isRestored]).toEqual(["isolate 1, terminate 2, kill 2", true]);
});

test("every pair of faults is refused when it is planned, or acts only on nodes in a valid state", async () => {
  const names = Object.keys(builtInFaults);
  const findValidFault = (name) => {
    try {
      return getInvalidReason(findFault(name).steps, 3) ? [] : name;
    } catch {
      return [];
    }
  };
  const pairs = names.flatMap((first) => names.flatMap((second) => findValidFault(`${first}+${second}`)));
  expect(pairs).not.toContain("cold-restart+isolate-primary");
  // A first fault that leaves two nodes alive can be followed by any fault that needs no healthy cluster.
  expect(pairs.filter((pair) => pair.startsWith("kill-primary+"))).toHaveLength(names.length - 7);
  for (const { isRestored } of await Promise.all(pairs.map((pair) => runFault(pair)))) expect(isRestored).toBe(true);
});

const randomStep = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record(
      {
        action: fc.constantFrom(...Object.keys(actionRules), "start", "start", "kill"),
        target: fc.constantFrom("primary", "follower", "any", "all", "a", "b", [1], [2, 3]),
        as: fc.constantFrom("a", "b"),
        site: fc.constant("write wal"),
        crash: fc.constantFrom("kill", "power-cut"),
        seed: fc.nat(),
      },
      { requiredKeys: ["action", "target", "site", "crash", "seed"] },
    ),
  },
  fc.record({ wait: fc.constantFrom("takeover", "effect", "jobs", "health"), ms: fc.constant(1) }),
);

test("the interpreter never acts on a node in the wrong state, even in a sequence that the planner refuses", async () => {
  const property = fc.asyncProperty(
    fc.array(randomStep, { maxLength: 12, size: "max" }),
    fc.integer({ min: 1, max: 5 }),
    async (steps, nodeCount) => {
      // Damage to a node's data needs its own restart, which only the planner can require.
      const isDamage = ({ action }) => actionRules[action]?.injects === "damage";
      const validSteps = findInvalidStep(steps, nodeCount) ? steps.filter((step) => !isDamage(step)) : steps;
      const { isRestored } = await simulateRound(
        { fault: "random", seed: 1, steps: validSteps, isGenerated: true },
        { nodeCount },
      );
      expect(isRestored).toBe(true);
    },
  );
  await fc.assert(property, { seed: 20_270_109, numRuns: 300 });
});

test("removing a step changes no other step's choice of node", async () => {
  for (let roundSeed = 0; roundSeed < 10; roundSeed++) {
    const steps = [
      { action: "pause", target: "follower" },
      { action: "resume" },
      { action: "kill", target: "follower" },
    ];
    const round = createRound({ name: "own", steps }, roundSeed);
    const [whole, shortened] = await Promise.all(
      [0, 2].map((start) => simulateRound({ ...round, steps: round.steps.slice(start) }, { nodeCount: 5 })),
    );
    expect(whole.calls.endsWith(shortened.calls)).toBe(true);
  }
});
