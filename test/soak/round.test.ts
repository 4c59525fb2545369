/** Rounds on an in-process driver, whose nodes each hold their own copy of the jobs. */

import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { findFault } from "../../src/faults/catalog.ts";
import { Failure, Status } from "../../src/platform/status.ts";
import { OutputDirectory } from "../../src/soak/output-directory.ts";
import { createRound } from "../../src/soak/plan.ts";
import { preparePlan } from "../../src/soak/planner.ts";
import { buildResult } from "../../src/soak/result.ts";
import { Runner } from "../../src/soak/runner.ts";
import { RunStatistics } from "../../src/soak/statistics.ts";
import { createSandbox } from "../support/binary.ts";
import { closeConnection, formatMasters, startFakeNode } from "../support/controller.ts";

/** `hooks.onAction(call, state)` runs after each inject and revert; the other hooks replace the driver's methods. */
async function runRounds(faults, { onAction, ...hooks } = {}, options = {}) {
  const state = { calls: [], down: new Set(), nodes: [], exits: [], startCount: 0, scope: "" };
  const getPrimary = () => state.nodes.find((_, index) => !state.down.has(index + 1));
  const handleRequest = (request, socket, node) => {
    if (state.down.has(state.nodes.indexOf(node) + 1)) return closeConnection(socket);
    if (node !== getPrimary() && !request.replica) return { status: "redirect", primary: getPrimary().address };
    state.scope = request.scope;
    if (request.op === "submit") return state.nodes.map((replica) => replica.buildDefaultReply(request))[0];
  };
  while (state.nodes.length < 3) state.nodes.push(await startFakeNode(handleRequest));
  const applyAction =
    (verb) =>
    async ({ type, nodes }) => {
      state.calls.push(`${verb} ${type}`);
      if (type === "kill") for (const { number } of nodes) state.down[verb === "inject" ? "add" : "delete"](number);
      await onAction?.(`${verb} ${type}`, state);
    };
  const cluster = {
    ...{
      driver: "sandbox",
      name: "fake",
      system: parseUrl("127.0.0.1:1").system,
      isOwned: true,
      isSupervised: false,
      nodeCount: 3,
      settings: {},
    },
    start: async () => ++state.startCount && { url: parseUrl(formatMasters(...state.nodes)) },
    inject: applyAction("inject"),
    revert: applyAction("revert"),
    readEffect: async () => ({ isObserved: true }),
    listExits: async () => state.exits,
    stop: async () => {},
    ...hooks,
  };
  const { plan } = await preparePlan({
    jobs: 10,
    settle: 0,
    electTimeout: 5000,
    rate: 2000,
    rounds: faults.length,
    ...options,
  });
  Object.assign(plan, {
    rounds: faults.map((fault) => ({ ...createRound(findFault(fault), 1), isNamed: true })),
    hasClosingRestart: false,
  });
  const output = OutputDirectory.create(createSandbox().getPath("out"));
  const runner = new Runner({ plan, cluster, customFaults: [] }, output, new AbortController().signal);
  await runner.run(() => {});
  const result = buildResult(plan, output.events, runner.statistics);
  return { ...state, ...result, plan, output, result };
}

const deleteJob = ({ nodes, scope }, numbers) => {
  const [id] = nodes[0].jobs(scope).keys();
  for (const number of numbers) nodes[number - 1].jobs(scope).delete(id);
};

test("the load continues while a node rejoins, and a slow rejoin passes", async () => {
  let upAt = 0;
  const onAction = (call, { down }) => {
    if (call !== "revert kill") return;
    down.add(1);
    upAt = Date.now() + 3000;
    setTimeout(() => down.delete(1), 3000);
  };
  const { verdict, timeline } = await runRounds(["kill-primary"], { onAction }, { rate: 200, electTimeout: 20_000 });
  const loadEndedAt = timeline.originAt + timeline.bucketMs * timeline.ackCounts.length;
  expect([verdict, loadEndedAt > upAt - 2000]).toEqual(["PASS", true]);
});

test("two faults at once are reverted last first", async () => {
  const { verdict, calls, rounds } = await runRounds(["lagging-failover+kill-follower"]);
  expect([verdict, rounds[0].nodes]).toEqual(["PASS", [1, 3]]);
  expect(calls).toEqual([
    "inject isolate",
    "inject kill",
    "revert isolate",
    "inject kill",
    "revert kill",
    "revert kill",
  ]);
});

test.for([
  [[3], "INCONSISTENT", "diverged"],
  [[1, 2, 3], "DATA LOSS", "lost"],
])("a job that nodes %j lack is %s, and ends the run", async ([numbers, verdict, kind]) => {
  const onAction = (call, state) => call === "revert kill" && deleteJob(state, numbers);
  const result = await runRounds(["kill-follower", "kill-primary"], { onAction });
  expect(result).toMatchObject({ verdict, rounds: [{ anomalies: [{ kind, count: 1, nodes: numbers }] }] });
  expect(result.notTested).toContain("kill-primary");
});

test("with --keep-going, a finding is followed by a fresh cluster", async () => {
  const onAction = (call, state) => call === "revert kill" && state.startCount === 1 && deleteJob(state, [1, 2, 3]);
  const { verdict, rounds, startCount } = await runRounds(
    ["kill-follower", "kill-primary"],
    { onAction },
    { keepGoing: true },
  );
  expect([verdict, rounds.map((round) => round.verdict), startCount]).toEqual(["DATA LOSS", ["DATA LOSS", "PASS"], 2]);
});

test("a failed revert is an ERROR even if the node is back", async () => {
  const onAction = (call) => call === "revert kill" && Promise.reject(new Error("no route"));
  expect(await runRounds(["kill-follower"], { onAction })).toMatchObject({
    verdict: "ERROR",
    reason: expect.stringMatching(/no route; revert failed on node/),
  });
});

test("a driver that has failed makes a loss an ERROR", async () => {
  let hasFailed = false;
  const onAction = (call, state) => {
    hasFailed = call === "revert kill";
    if (hasFailed) deleteJob(state, [1, 2, 3]);
  };
  const listExits = async () => (hasFailed ? Promise.reject(new Error("the file system crashed")) : []);
  expect(await runRounds(["kill-follower"], { onAction, listExits })).toMatchObject({
    verdict: "ERROR",
    totals: { lost: 0 },
  });
});

test("jobs that an unhealthy cluster lacks are missing, not lost, and the node's exit is named", async () => {
  const onAction = (call, state) => {
    if (call !== "revert kill") return;
    deleteJob(state, [1, 2, 3]);
    state.down.add(3);
    state.exits = [{ node: 3, detail: "exited with status 2" }];
  };
  expect(await runRounds(["kill-follower"], { onAction })).toMatchObject({
    verdict: "LIVENESS",
    reason: expect.stringContaining("node 3: exited with status 2"),
    totals: { lost: 0, missing: 1 },
  });
});

test("a node that exits on a full disk is restarted", async () => {
  const onAction = (call, state) => {
    // It exits once more after the restart that ends the fault.
    if (call === "revert kill" && state.calls.length === 4) state.down.add(1);
    state.exits = [...(state.down.size === 1 ? state.down : [])].map((node) => ({
      node,
      detail: "exited with status 2",
    }));
  };
  const { verdict, calls } = await runRounds(["disk-full"], { onAction });
  expect([verdict, calls]).toEqual([
    "PASS",
    ["inject disk-full", "revert disk-full", "inject kill", "revert kill", "revert kill"],
  ]);
});

test("a cluster that never becomes ready gets no fault", async () => {
  const waitUntilReady = () => Promise.reject(new Failure(Status.unavailable, "no standby"));
  expect(await runRounds(["kill-primary"], { waitUntilReady })).toMatchObject({ verdict: "INCONCLUSIVE", calls: [] });
});

test("a named fault that had nothing to act on is no PASS", async () => {
  const result = await runRounds(["kill-follower", "flip-bit"]);
  expect(result).toMatchObject({
    verdict: "INCONCLUSIVE",
    totals: { rounds: 1 },
    notTested: expect.arrayContaining(["flip-bit"]),
  });
});

test("acknowledgements that are later lost do not shorten the failover", async () => {
  let idsBefore = new Set();
  const onAction = (call, { nodes, scope }) => {
    if (call === "inject isolate") idsBefore = new Set(nodes[0].jobs(scope).keys());
    if (call !== "revert isolate") return;
    for (const jobs of nodes.map((node) => node.jobs(scope)))
      for (const id of jobs.keys()) if (!idsBefore.has(id)) jobs.delete(id);
  };
  const { verdict, rounds } = await runRounds(["isolate-follower"], { onAction }, { rate: 200 });
  expect([verdict, rounds[0].failoverMs > 2900]).toEqual(["DATA LOSS", true]);
});

test("the result follows from the plan, the events and the journals alone", async () => {
  const onAction = (call, state) => call === "revert kill" && state.calls.length > 2 && deleteJob(state, [3]);
  const { plan, output, result } = await runRounds(["kill-primary", "kill-follower"], { onAction });
  const events = readFileSync(output.getPath("events.jsonl"), "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  using statistics = new RunStatistics(events[0].at);
  statistics.followJournal(output.getPath("journal-1.tsv"));
  const rebuilt = buildResult(JSON.parse(JSON.stringify(plan)), events, statistics.update());
  expect([result.verdict, result.rounds.length]).toEqual(["INCONSISTENT", 2]);
  expect(JSON.stringify(rebuilt)).toBe(JSON.stringify(result));
});

test("a run lists the faults that it did not select", async () => {
  const { notSelected } = await runRounds(["kill-primary", "power-cut"]);
  expect(notSelected).toEqual(expect.arrayContaining(["kill-follower", "network", "torn-write", "corruption"]));
  expect(notSelected).not.toContain("power-cut");
});

test("a failure to save the evidence is in the result, and does not replace a finding", async () => {
  const onAction = (call, state) => call === "revert kill" && deleteJob(state, [1, 2, 3]);
  const stop = () => Promise.reject(new Error("could not save"));
  expect(await runRounds(["kill-follower"], { onAction, stop })).toMatchObject({
    verdict: "DATA LOSS",
    errors: ["could not save"],
  });
});

test("the driver starts with the system's own timeout", async () => {
  let timeoutMs = 0;
  const start = async (context) => {
    ({ timeoutMs } = context);
    throw new Error("not started");
  };
  await runRounds(
    ["kill-primary"],
    { start, system: parseUrl("slurm://127.0.0.1").system },
    { electTimeout: undefined },
  );
  expect(timeoutMs).toBe(180_000);
});
