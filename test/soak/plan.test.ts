import { expect, test } from "vitest";
import { findFault } from "../../src/faults/catalog.ts";
import { findCrashStep } from "../../src/faults/step.ts";
import { NodeTable } from "../../src/soak/node-table.ts";
import { parseNumericOptions } from "../../src/soak/options.ts";
import { createRound } from "../../src/soak/plan.ts";
import { preparePlan } from "../../src/soak/planner.ts";
import { getPlannedRound, Schedule, selectRounds } from "../../src/soak/schedule.ts";

const external = { masters: "127.0.0.1:1", control: "true" };
const sixFaults = ["kill-primary", "kill-follower", "cold-restart", "pause-primary", "isolate-primary", "power-cut"];
const createPlan = async (options) => (await preparePlan(options)).plan;
const listFaults = (plan) => Array.from({ length: plan.roundCount }, (_, index) => getPlannedRound(plan, index).fault);

test("every named fault gets a round", async () => {
  expect(listFaults(await createPlan({ ...external, faults: sixFaults }))).toEqual(sixFaults);
  expect(listFaults(await createPlan({}))).toEqual(Array(5).fill("kill-primary"));
});

test("a group leaves out what is unavailable, and says why", async () => {
  const plan = await createPlan({ ...external, faults: ["network"] });
  expect(plan.rounds.map(({ fault }) => fault)).toEqual(["isolate-primary", "isolate-follower", "lagging-failover"]);
  expect(Object.keys(plan.notTested)).toEqual(["one-way-partition", "bridge-partition", "packet-loss"]);
});

test.for([
  [{}, true],
  [{ faults: ["kill-primary"] }, false],
  [{ faults: ["cold-restart"] }, true],
  [external, false],
  [{ ...external, faults: ["process"] }, true],
])("%j closes with a restart: %s", async ([options, expected]) => {
  expect((await createPlan(options)).hasClosingRestart).toBe(expected);
});

test.for([
  [{ ...external, faults: sixFaults, rounds: 5 }, /too few for the 6 faults/],
  [{ faults: ["packet-loss"] }, /cannot inject packet-loss: .*--cluster/],
  [{ faults: ["disk"] }, /none of the faults is available/],
  [{ faults: ["kill-primary+network"] }, /network is a group/],
  [{ faults: ["kill-follower+rolling-restart"] }, /needs a healthy cluster/],
  [{ ...external, keepGoing: true }, /needs a cluster that xce_test starts/],
  [{ crashAt: "write x", faults: ["kill-primary"] }, /needs crash-point/],
  [
    { masters: "slurm://127.0.0.1", control: "true", payloadBytes: 1025 },
    /^--payload-bytes is 1025, and Slurm takes at most 1024$/,
  ],
  [{ faults: ["cold-restart+kill-follower"] }, /cannot inject cold-restart\+kill-follower: step 2 is invalid/],
  [{ faults: ["kill-follower+kill-follower+kill-follower"] }, /it needs 4 nodes, and the cluster has 3/],
  [{ set: { A: 1 } }, /need --cluster/],
  [{ duration: "soon" }, /--duration/],
])("%j is refused", async ([options, message]) => {
  await expect(preparePlan(options)).rejects.toMatchObject({ status: 2, message: expect.stringMatching(message) });
});

test("a group's faults beyond --rounds are not tested, and a named fault keeps its round", async () => {
  const plan = await createPlan({ ...external, faults: ["process", "power-cut"], rounds: 7 });
  expect([listFaults(plan).slice(-2), Object.keys(plan.notTested)]).toEqual([
    ["rolling-restart", "power-cut"],
    ["crash-restart-primary"],
  ]);
});

test("faults can be a list with commas", async () => {
  expect(listFaults(await createPlan({ faults: "kill-follower,cold-restart", rounds: 2 }))).toEqual([
    "kill-follower",
    "cold-restart",
  ]);
});

/** Takes every round of the plan. Each round that records sites finds `sites`. */
function runSchedule(faults, sites, fields) {
  const events = [];
  const plan = { rounds: faults.map((name) => createRound(findFault(name), 1)), ...fields };
  const before = structuredClone(plan);
  const schedule = new Schedule(plan, events);
  const labels = [];
  for (let round = schedule.takeRound(); round; round = schedule.takeRound()) {
    const { site, crash } = findCrashStep(round.steps) ?? {};
    events.push({ type: "round", round }, { type: "sites", trigger: "load", sites, isDiscovery: !site });
    labels.push(site ? `${crash} at ${site}` : round.fault);
  }
  expect(plan).toEqual(before);
  return labels;
}

test("crash sites become two rounds each, in every pass, and no other round is dropped", () => {
  const crashes = ["crash-point", "kill at write x", "power-cut at write x", "kill at sync x", "power-cut at sync x"];
  expect(runSchedule(["kill-primary", "crash-point", "power-cut"], ["sync x", "write x"], { roundCount: 5 })).toEqual([
    ...["kill-primary", ...crashes, "power-cut"],
    ...["kill-primary", ...crashes],
  ]);
});

test.for([
  ["recovery-crash", true, ["kill", "kill", "idle"]],
  ["recovery-crash", false, ["kill", "kill"]],
  ["crash-point", true, ["crash-point", "crash-point", "crash-point"]],
])("when %s misses its site and is named (%s), the rounds start with %j", ([name, isNamed, expected]) => {
  const events = [];
  const schedule = new Schedule({ rounds: [{ ...createRound(findFault(name), 1), isNamed }], roundCount: 1 }, events);
  const firstSteps = [];
  for (let round = schedule.takeRound(); round; round = schedule.takeRound()) {
    const sites = { type: "sites", trigger: "recovery", sites: ["write x"], isDiscovery: true };
    events.push({ type: "round", round }, findCrashStep(round.steps).site ? { type: "skipped" } : sites);
    firstSteps.push(round.steps[0].action ?? round.steps[0].wait);
  }
  expect([firstSteps, schedule.roundCount]).toEqual([expected, expected.length]);
});

test("the number of crash rounds is bounded, and a later pass takes other sites", () => {
  const sites = Array.from({ length: 1000 }, (_, index) => `write ${index}`);
  const labels = runSchedule(["crash-point"], sites, { roundCount: 2 });
  expect([labels.length, new Set(labels).size]).toEqual([34, 33]);
  expect(runSchedule(["crash-point"], sites, { durationMs: 0 })).toHaveLength(3);
});

test("a round that is replayed alone has its fault, its seed and the same kind of disk", async () => {
  const plan = await createPlan({ ...external, faults: sixFaults, rounds: 12, seed: 7 });
  const selectRound = (number) => selectRounds(plan, [], [number, number]);
  expect(selectRound(10)).toMatchObject({
    rounds: [getPlannedRound(plan, 9)],
    roundCount: 1,
    actionTypes: expect.arrayContaining(["power-cut"]),
  });
  expect(listFaults(selectRound(10))).toEqual(["pause-primary"]);
  expect(new Set([3, 4, 10].map((number) => selectRound(number).rounds[0].seed)).size).toBe(3);
  expect([listFaults(selectRound(13)), selectRound(13).hasClosingRestart]).toEqual([["cold-restart"], true]);
  expect(listFaults(selectRounds(plan, [], [2, 3]))).toEqual(["kill-follower", "cold-restart"]);
  expect(() => selectRound(14)).toThrow("the plan has 13 rounds");
});

test.for([
  ["reordered", ["c:1", "a:1", "b:1"]],
  ["renamed", ["b:1", "alias:1", "c:1"]],
])("a member's number and address stay fixed when the rows are %s", ([, addresses]) => {
  const table = new NodeTable(() => {});
  const update = (list) => table.update(list.map((address) => ({ address, role: "follower" })));
  const first = update(["a:1", "b:1", "c:1"]);
  expect(update(addresses)).toEqual(first);
});

test("a member that drops out of the list is recorded as down", () => {
  const roleChanges = [];
  const table = new NodeTable((node, role) => roleChanges.push(`${node} ${role}`), ["b", "a"]);
  table.update([
    { address: "a:1", role: "primary" },
    { address: "b:1", role: "follower" },
  ]);
  table.update([{ address: "b:1", role: "primary" }]);
  expect(roleChanges).toEqual(["2 primary", "1 follower", "1 primary", "2 down"]);
});

test("the error for a flag in milliseconds names the unit", () => {
  expect(() => parseNumericOptions({ settle: "10s" })).toThrow("--settle, in milliseconds, must be an integer");
});
