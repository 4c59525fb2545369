import fc from "fast-check";
import * as v from "valibot";
import { expect, test } from "vitest";
import { parseClusterFile } from "../../src/cluster/file.ts";
import { builtInFaults } from "../../src/faults/catalog.ts";
import { getInvalidReason } from "../../src/faults/state.ts";
import { stepsSchema } from "../../src/faults/step.ts";
import { createSandbox } from "../support/binary.ts";
import { forAll } from "../support/property.ts";
import { startExternalCluster } from "../support/soak.ts";

const header = "version: 1\nurl: xce://{hosts:1}\nprocesses: { server: 'true' }\n";
const parseFaults = (text) => parseClusterFile({ name: "f.yaml", text: header + text, directory: "." }).faults;
const parseSteps = (...steps) =>
  parseFaults(`faults:\n  own:\n    steps:\n${steps.map((step) => `      - ${step}\n`).join("")}`).own.steps;

test.for(["rolling-restart", "lagging-failover", "recovery-crash", "torn-write"])(
  "the printed steps of %s are a cluster file's fault",
  async (name) => {
    const { out } = await createSandbox().run(["faults", name]);
    expect(parseFaults(out)[`my-${name}`]).toEqual({ forEachNode: false, ...builtInFaults[name] });
  },
);

test("words may be in any letter case", () => {
  expect(parseSteps("{ action: Kill, target: PRIMARY }", "{ wait: Time, ms: 5 }")).toEqual([
    { action: "kill", target: "primary" },
    { wait: "time", ms: 5 },
  ]);
});

test.for([
  ["{ action: kil, target: primary }", /action must be one of kill, /],
  ["{ action: kill }", /needs a target/],
  ["{ action: kill, target: primary, site: x }", /has the key site, which kill does not take/],
  ["{ action: kill, taget: primary }", /taget is not a key of this step/],
  ["{ action: kill, target: [10] }", /must be an integer from 1 to 9/],
  ["{ wait: time }", /needs ms/],
  ["{ wait: time, ms: 3s }", /ms must be an integer from 0 to 3600000/],
  ["kill primary", /must be a step/],
])("the step %s is refused with its line", ([step, message]) => {
  expect(() => parseSteps("{ action: pause, target: follower }", step)).toThrow(message);
  expect(() => parseSteps("{ action: pause, target: follower }", step)).toThrow("f.yaml:8: ");
});

test("a fault has at most 100 steps, and not the name of a built-in one", () => {
  expect(() => parseSteps(...Array(101).fill("{ action: kill, target: primary }"))).toThrow("limit of 100 steps");
  expect(() => parseFaults("faults: { disk: { steps: [{ action: start }] } }")).toThrow("is a built-in fault or group");
});

test.for([
  [["{ action: kill, target: primary, as: a }", "{ action: pause, target: a }"], /step 2 .* is running/],
  [["{ action: start }"], /step 1 .* has a fault that start reverts/],
  [["{ action: kill, target: nobody }"], /step 1 .* no earlier step has "as: nobody"/],
  [["{ action: wipe, target: [1] }"], /step 1 .* is stopped/],
  [["{ action: kill, target: follower }", "{ wait: health }"], /step 2 .* needs a healthy cluster/],
  [["{ action: kill, target: [1, 2] }", "{ action: wipe, target: [1] }"], /step 2 .* takes one node/],
  [["{ action: kill, target: [1] }", "{ action: wipe, target: [1] }", "{ action: start }"], /still damaged/],
  [["{ action: kill, target: [4] }"], /it needs 4 nodes, and the cluster has 3/],
])("the sequence %j is refused", ([steps, message]) =>
  expect(getInvalidReason(parseSteps(...steps), 3)).toMatch(message),
);

test("whatever the schema accepts, it accepts again unchanged, and the validation ends without an error", () => {
  const words = fc.constantFrom("kill", "START", "time", "jobs", "primary", "all", "a", "1", "", ["2"], 5);
  const step = fc.dictionary(fc.constantFrom("action", "target", "wait", "ms", "as", "count"), words, { maxKeys: 3 });
  forAll(fc.array(fc.oneof(step, fc.jsonValue()), { maxLength: 2 }), (input) => {
    const { success, output } = v.safeParse(stepsSchema, input);
    if (!success) return;
    expect(v.parse(stepsSchema, output)).toEqual(output);
    expect(["string", "undefined"]).toContain(typeof getInvalidReason(output, 3));
  });
});

test("a cluster file's own fault runs by name, and can start one node of several", async () => {
  const sandbox = await startExternalCluster();
  const steps = "[{ action: kill, target: all }, { action: start, target: [2] }, { wait: time, ms: 100 }]";
  const control = "{ kill: ./control kill $NODE, start: ./control start $NODE }";
  sandbox.write(
    "own.yaml",
    `version: 1\nurl: ${sandbox.url}\ncontrol: ${control}\nfaults: { staggered: { steps: ${steps} } }\n`,
  );
  const flags = "--cluster own.yaml --faults staggered --rounds 1 --jobs 20 --rejoin-settle 0 --out out";
  const { code, out } = await sandbox.run(["soak", ...flags.split(" ")]);
  expect(code, out).toBe(0);
  expect(sandbox.readResult().rounds[0].steps.map(({ text }) => text)).toEqual([
    "Kill nodes 1, 2 and 3",
    "Start node 2",
    "Wait 100 ms",
    "Start nodes 1 and 3",
  ]);
  expect(sandbox.read("calls").match(/^start \d/gm)).toEqual([
    "start 2",
    expect.stringMatching(/[13]/),
    expect.stringMatching(/[13]/),
  ]);
});
