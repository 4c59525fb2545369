import { expect, test } from "vitest";
import { NodeTable } from "../../src/soak/node-table.ts";
import { parseNumericOptions } from "../../src/soak/options.ts";
import { createRoundRandom, expandCrashPoints, getPlannedRound, selectRound } from "../../src/soak/plan.ts";
import { preparePlan } from "../../src/soak/planner.ts";

const external = { masters: "127.0.0.1:1", control: "true" };
const sixFaults = ["kill-primary", "kill-follower", "cold-restart", "pause-primary", "isolate-primary", "power-cut"];
const createPlan = async (options) => (await preparePlan(options)).plan;
const listFaults = (plan) =>
  Array.from({ length: plan.roundCount }, (_, index) => getPlannedRound(plan, index + 1).fault);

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
  [{ set: { A: 1 } }, /need --cluster/],
  [{ duration: "soon" }, /--duration/],
])("%j is refused", async ([options, message]) => {
  await expect(preparePlan(options)).rejects.toMatchObject({ status: 2, message: expect.stringMatching(message) });
});

test("crash sites become two rounds each, in every pass, and no other round is dropped", () => {
  const plan = { rounds: [{ fault: "a" }, { fault: "crash-point" }, { fault: "b" }], roundCount: 5 };
  expandCrashPoints(plan, 1, ["write x", "sync x"]);
  const crashes = Array(4).fill("crash-point");
  expect(listFaults(plan)).toEqual(["a", ...crashes, "b", "a", ...crashes]);
  expect(getPlannedRound(plan, 5).crashPoint).toEqual({ site: "sync x", crash: "power-cut" });
});

test("a round that is replayed alone has its fault and draws its numbers", async () => {
  const plan = await createPlan({ ...external, faults: sixFaults, seed: 7 });
  const single = selectRound(plan, 4);
  const draw = (random) => [random(), random()];
  expect(listFaults(single)).toEqual(["pause-primary"]);
  expect(draw(createRoundRandom(single, 1))).toEqual(draw(createRoundRandom(plan, 4)));
  expect(draw(createRoundRandom(plan, 3))).not.toEqual(draw(createRoundRandom(plan, 4)));
  expect(listFaults(selectRound(plan, 7))).toEqual(["cold-restart"]);
  expect(() => selectRound(plan, 8)).toThrow("the plan has 7 rounds");
});

test.for([
  ["reordered", ["c:1", "a:1", "b:1"]],
  ["renamed", ["b:1", "alias:1", "c:1"]],
])("a member's number and address stay fixed when the rows are %s", ([, addresses]) => {
  const table = new NodeTable();
  const update = (list) => table.update(list.map((address) => ({ address, role: "follower" })));
  const first = update(["a:1", "b:1", "c:1"]);
  expect(update(addresses)).toEqual(first);
});

test("a member that drops out of the list is recorded as down", () => {
  const table = new NodeTable();
  table.reset(["b", "a"]);
  table.update([
    { address: "a:1", role: "primary" },
    { address: "b:1", role: "follower" },
  ]);
  table.update([{ address: "b:1", role: "primary" }]);
  expect(table.roleChanges.map(({ node, role }) => `${node} ${role}`)).toEqual([
    "2 primary",
    "1 follower",
    "1 primary",
    "2 down",
  ]);
});

test("the error for a flag in milliseconds names the unit", () => {
  expect(() => parseNumericOptions({ settle: "10s" })).toThrow("--settle, in milliseconds, must be an integer");
});
