import fc from "fast-check";
import * as v from "valibot";
import { expect, test } from "vitest";
import { builtInFaults } from "../../src/faults/catalog.ts";
import { findInvalidStep } from "../../src/faults/state.ts";
import { Coverage } from "../../src/hunt/coverage.ts";
import { generateScenario } from "../../src/hunt/generator.ts";
import { createPlan, includesActions, listActions } from "../../src/hunt/scenario.ts";
import { shrinkScenario } from "../../src/hunt/shrinker.ts";
import { generateSurvey } from "../../src/hunt/survey.ts";
import { roundSchema } from "../../src/soak/plan.ts";
import { simulateRound } from "../soak/simulated-cluster.ts";

const faultNames = Object.keys(builtInFaults).filter((name) => !name.endsWith("-worker"));
const recoverySteps = [
  { action: "kill", target: "follower", seed: 1 },
  { action: "start", target: "all", seed: 2 },
];
const createTarget = (site, trigger, steps, attemptCount = 0) => ({
  site,
  trigger,
  attemptCount,
  nodeCount: 3,
  variants: [],
  round: { steps, options: { maxPayloadBytes: 32 } },
});

const createSpace = (names = faultNames) => ({
  faults: names.map((name) => builtInFaults[name].steps),
  maintenanceNames: ["compact"],
  nodeCounts: [3, 1],
  variantNames: ["small", "frequent"],
  maxPayloadBytes: 4096,
});

function generate(seed, names = faultNames, guidance = {}) {
  const space = createSpace(names);
  const targets = [createTarget("write wal", "load", []), createTarget("rename snap", "recovery", recoverySteps, 3)];
  return generateScenario(seed, space, { examples: [], targets, knownScenarios: [], ...guidance }).scenario;
}

const listRounds = (count, ...args) =>
  Array.from({ length: count }, (_, seed) => generate(seed, ...args).rounds).flat();

test("a scenario depends only on its inputs, and each of its rounds is valid and uses only the selected actions", () => {
  const property = fc.property(fc.nat(), fc.subarray(faultNames, { minLength: 1 }), (seed, names) => {
    // The default targets include a round that kills a follower, which only a hunt with that fault could have run.
    const guidance = names.includes("kill-follower") ? {} : { targets: [createTarget("write wal", "load", [])] };
    const scenario = generate(seed, names, guidance);
    expect(generate(seed, names, guidance)).toEqual(scenario);
    const allowedActions = [
      "maintenance",
      ...listActions(names.map((name) => builtInFaults[name])).map(({ action }) => action),
    ];
    expect(allowedActions).toEqual(expect.arrayContaining(listActions(scenario.rounds).map(({ action }) => action)));
    for (const round of scenario.rounds) {
      expect(v.parse(roundSchema, JSON.parse(JSON.stringify(round)))).toEqual(round);
      expect(findInvalidStep(round.steps, scenario.nodeCount)).toBeUndefined();
      expect(round.options.maxPayloadBytes).toBeLessThanOrEqual(4096);
      // Liveness is judged only once every fault is reverted.
      expect(
        round.steps.filter(({ wait, ms }) => ["takeover", "effect", "jobs"].includes(wait) && ms === undefined),
      ).toEqual([]);
    }
  });
  fc.assert(property, { seed: 7411, numRuns: 60 });
});

test("generated rounds run on the interpreter, and leave no fault in place", async () => {
  const scenarios = [...Array.from({ length: 25 }, (_, seed) => generate(seed)), ...generateSurvey(1, createSpace())];
  const runs = scenarios.flatMap(({ rounds, nodeCount }) => rounds.map((round) => simulateRound(round, { nodeCount })));
  for (const { isRestored } of await Promise.all(runs)) expect(isRestored).toBe(true);
});

test("most rounds are short, and some overlap their faults or crash in a recovery", () => {
  const rounds = listRounds(100);
  const actionLists = rounds.map((round) => listActions([round]).map(({ action }) => action));
  expect(actionLists.filter(({ length }) => length <= 3).length / rounds.length).toBeGreaterThan(0.7);
  expect(actionLists.some((actions) => actions[0] === "isolate" && actions[1] === "power-cut")).toBe(true);
  const recoveryCrash = rounds.find(({ steps }) => steps.some(({ site }) => site === "rename snap"));
  expect(recoveryCrash.steps.map(({ action, wait }) => action ?? wait)).toEqual([
    "kill",
    "crash-point",
    "start",
    "effect",
  ]);
});

const listStepNames = ({ steps }) => steps.map(({ action, wait }) => action ?? wait);
const hasLongLag = ({ steps }) => steps.some(({ count }) => count >= 6000);

test("the survey runs each selected fault once, and each maintenance command on one node with no jobs left", () => {
  const [maintenance, ...others] = generateSurvey(1, createSpace(["pause-primary", "recovery-crash", "power-cut"]));
  expect(maintenance).toMatchObject({
    nodeCount: 1,
    variants: ["small", "frequent"],
    rounds: [{ fault: "maintenance", options: { deletePercent: 100 } }],
  });
  expect(others.map(({ nodeCount, rounds }) => [nodeCount, rounds.map(listStepNames)])).toEqual([
    [3, [["kill", "jobs", "start"]]],
    [
      3,
      [
        ["pause", "takeover", "resume"],
        ["power-cut", "start"],
      ],
    ],
  ]);
});

test("with directory-loss, the survey also follows a catch-up and each maintenance command with it", () => {
  const rounds = generateSurvey(1, createSpace(["recovery-crash", "directory-loss"])).flatMap(({ rounds }) => rounds);
  expect(rounds.filter(({ steps }) => steps.some(({ directories }) => directories)).map(listStepNames)).toEqual([
    ["kill", "jobs", "start", "health", "jobs", "power-cut", "start"],
    ["power-cut", "start"],
    ["maintenance", "health", "jobs", "power-cut", "start"],
  ]);
});

test("a long lag is the last round of its scenario, and needs another node that serves", () => {
  const scenarios = Array.from({ length: 200 }, (_, seed) => generate(seed));
  const lagging = scenarios.filter(({ rounds }) => rounds.some(hasLongLag));
  expect(lagging.length).toBeGreaterThan(5);
  for (const { nodeCount, rounds } of lagging)
    expect([nodeCount, rounds.findIndex(hasLongLag)]).toEqual([3, rounds.length - 1]);
});

/** The targets of one run of the survey's maintenance round, whose last command syncs `db` eight times. */
function collectMaintenanceTargets() {
  const [scenario] = generateSurvey(1, createSpace());
  const createSites = (trigger, count) => ({ type: "sites", trigger, sites: ["sync db"], counts: [count] });
  const events = [
    { type: "round", round: scenario.rounds[0] },
    { ...createSites("load", 1), sites: ["create scope"] },
    { type: "steps-start", primary: 1 },
    createSites("load", 30),
    createSites("maintenance compact", 50),
    { type: "action" },
    createSites("maintenance compact", 8),
    { type: "phase", phase: "revert" },
    createSites("maintenance compact", 20),
  ];
  const coverage = new Coverage();
  coverage.addRun(scenario, { crashSites: [], rounds: [] }, events, false);
  return [...coverage.targets.values()];
}

test("a site's visits are counted in the last maintenance command alone", () => {
  expect(collectMaintenanceTargets().map(({ trigger, visitCount }) => [trigger, visitCount])).toEqual([
    ["load", undefined],
    ["maintenance compact", 8],
  ]);
});

test("a sweep repeats a round on its cluster and load, and crashes at a counted site's last visits first", () => {
  const [, target] = collectMaintenanceTargets();
  const scenarios = Array.from({ length: 100 }, (_, seed) => generate(seed, faultNames, { targets: [target] }));
  const sweep = scenarios.find(({ rounds }) => rounds.every(({ options }) => options === target.round.options));
  expect(sweep).toMatchObject({ nodeCount: 1, variants: ["small", "frequent"] });
  expect(sweep.rounds.map(({ steps }) => steps.at(-3))).toMatchObject([
    { site: "sync db", skip: 7, crash: "kill" },
    { site: "sync db", skip: 6, crash: "power-cut" },
  ]);
});

test("a crash in a node's catch-up is armed on that node, just before the heal", () => {
  const steps = [{ action: "isolate", target: "follower", as: "lagging", seed: 1 }];
  const rounds = listRounds(40, faultNames, { targets: [createTarget("rename snap", "recovery", steps)] });
  expect(rounds.find((round) => round.steps[1]?.site).steps).toMatchObject([
    { action: "isolate" },
    { action: "crash-point", target: "lagging" },
    { action: "heal" },
    { wait: "effect" },
  ]);
});

test("the search steers away from a known finding", () => {
  const known = { nodeCount: 1, variants: [], rounds: [{ steps: [{ action: "power-cut", target: "all" }] }] };
  const countKnown = (rounds) => rounds.filter((round) => includesActions([round], known.rounds)).length;
  expect(countKnown(listRounds(40))).toBeGreaterThan(40);
  expect(countKnown(listRounds(40, faultNames, { knownScenarios: [known] }))).toBeLessThan(10);
});

test("a variant never replaces a setting of the user's", () => {
  const basePlan = { cluster: { type: "file", settings: { SIZE: "9" } } };
  const plan = createPlan(
    basePlan,
    { small: { SIZE: "1", COUNT: "2" } },
    { nodeCount: 1, variants: ["small"], rounds: [] },
  );
  expect(plan.cluster).toMatchObject({ nodeCount: 1, settings: { SIZE: "9", COUNT: "2" } });
});

test("shrinking keeps what a finding needs, removes every other action, and tries only valid scenarios", async () => {
  const property = fc.asyncProperty(
    fc.nat(),
    fc.nat(),
    fc.integer({ min: 1, max: 4 }),
    async (seed, choice, batchSize) => {
      const original = generate(seed, ["kill-primary", "pause-primary", "isolate-follower", "torn-write"]);
      const actions = listActions(original.rounds).filter(({ target }) => ["primary", "all"].includes(target));
      fc.pre(actions.length > 0);
      const culprit = actions[choice % actions.length];
      const neededVariants = original.variants.slice(0, 1);
      const countRecurrences = async ({ rounds, variants, nodeCount }) => {
        for (const { steps } of rounds) expect(findInvalidStep(steps, nodeCount)).toBeUndefined();
        return Number(listActions(rounds).includes(culprit) && neededVariants.every((name) => variants.includes(name)));
      };
      const shrunk = await shrinkScenario(original, {
        nodeCounts: [3, 1],
        batchSize,
        countRecurrences,
        isOver: () => false,
      });
      expect([listActions(shrunk.rounds), shrunk.rounds.length, shrunk.variants]).toEqual([
        [culprit],
        1,
        neededVariants,
      ]);
    },
  );
  await fc.assert(property, { seed: 7411, numRuns: 60 });
});

test("shrinking keeps a step without which the finding is rare", async () => {
  const [pause, wait, kill] = [
    { action: "pause", target: "follower", seed: 1 },
    { wait: "time", ms: 1000 },
    { action: "kill", target: "primary", seed: 2 },
  ];
  const rounds = [[kill], [pause, wait, kill]].map((steps, seed) => ({ seed, steps }));
  const countRecurrences = async (scenario) => {
    const { steps } = scenario.rounds.at(-1);
    return steps.includes(kill) ? 1 + Number(steps.includes(wait)) : 0;
  };
  const options = { nodeCounts: [3], batchSize: 1, countRecurrences, isOver: () => false };
  const shrunk = await shrinkScenario({ nodeCount: 3, variants: [], rounds }, options);
  expect(shrunk.rounds.map(({ steps }) => steps)).toEqual([[wait, kill]]);
});

test("shrinking replaces earlier rounds with a heavier load if the finding needs only their jobs", async () => {
  const steps = [{ action: "kill", target: "all", seed: 1 }];
  const rounds = [1, 2, 3].map((seed) => ({ seed, steps: structuredClone(steps), options: { rate: 30, jobs: 30 } }));
  const countRecurrences = async (scenario) =>
    Number(
      listActions(scenario.rounds.filter(({ options }) => options.jobs >= 90 / scenario.rounds.length)).length > 0,
    );
  const options = { nodeCounts: [1], batchSize: 1, countRecurrences, isOver: () => false };
  const shrunk = await shrinkScenario({ nodeCount: 1, variants: [], rounds }, options);
  expect(shrunk.rounds).toMatchObject([{ seed: 3, steps, options: { jobs: 100 } }]);
});

test("shrinking stops when its budget is spent", async () => {
  let attemptCount = 0;
  const countRecurrences = async () => Number(++attemptCount === 0);
  const original = generate(1);
  const shrunk = await shrinkScenario(original, {
    nodeCounts: [3],
    batchSize: 1,
    countRecurrences,
    isOver: () => attemptCount >= 3,
  });
  expect([shrunk, attemptCount]).toEqual([original, 3]);
});
