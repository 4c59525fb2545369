/** Runs a round's steps through the real interpreter, on a driver that only keeps each node's state. */

import { setTimeout as sleep } from "node:timers/promises";
import { Failure, Status } from "../../src/platform/status.ts";
import { Interpreter } from "../../src/soak/interpreter.ts";
import { NodeTable } from "../../src/soak/node-table.ts";

const validStates = {
  kill: ["running", "paused"],
  terminate: ["running", "paused"],
  pause: ["running"],
  maintenance: ["running"],
  "fsync-error": ["running"],
  "disk-full": ["running"],
  "corrupt-file": ["stopped"],
  wipe: ["stopped"],
};

/**
 * Node 2 is the first primary. While a majority runs and is not isolated, its first node succeeds it. The driver throws
 * when an action meets a node in the wrong state. `calls` has the actions of the steps, without the final reverts.
 */
export async function simulateRound(
  round,
  {
    nodeCount = 3,
    effect = {},
    isHealthy = true,
    ignoresSigterm = false,
    lagsUnderLoad = false,
    missedPollCount = 0,
  } = {},
) {
  const numbers = Array.from({ length: nodeCount }, (_, index) => index + 1);
  const states = new Map(numbers.map((number) => [number, "running"]));
  const [isolated, calls, events, crashes] = [new Set(), [], [], new Map()];
  let primary = Math.min(2, nodeCount);
  let isLoaded = true;
  const canServe = (number) => states.get(number) === "running" && !isolated.has(number);
  const listMembers = () => {
    if (!canServe(primary) && numbers.filter(canServe).length > nodeCount / 2) primary = numbers.find(canServe);
    const getRole = (number) =>
      states.get(number) !== "running" ? "down" : number === primary ? "primary" : "follower";
    return numbers.map((number) => ({ address: `h:${number}`, role: getRole(number) }));
  };
  const formatAction = ({ type, nodes, blockedLinks }) =>
    `${type} ${blockedLinks?.map((link) => link.join(">")).join(" ") ?? nodes.map(({ number }) => number).join("")}`;
  const getKey = ({ nodes, site }) => JSON.stringify([nodes.map(({ number }) => number), site]);
  const setStates = (nodes, state) => nodes.forEach(({ number }) => void states.set(number, state));
  const cluster = {
    isOwned: true,
    async inject(action) {
      const { type, nodes } = action;
      calls.push(formatAction(action));
      const invalidNode = nodes.find(({ number }) => validStates[type]?.includes(states.get(number)) === false);
      if (invalidNode)
        throw new Error(`${type} on node ${invalidNode.number}, which is ${states.get(invalidNode.number)}`);
      while (type === "terminate" && ignoresSigterm && states.get(nodes[0].number) !== "stopped") await sleep(1);
      if (["kill", "terminate", "power-cut"].includes(type)) setStates(nodes, "stopped");
      if (type === "pause") setStates(nodes, "paused");
      if (type === "isolate") for (const { number } of nodes) isolated.add(number);
      if (type === "crash-point") crashes.set(getKey(action), undefined);
    },
    async revert(action) {
      const { type, nodes } = action;
      calls.push(`revert ${formatAction(action)}`);
      const selectNodes = (state) => nodes.filter(({ number }) => states.get(number) === state);
      if (["kill", "terminate", "power-cut"].includes(type)) setStates(selectNodes("stopped"), "running");
      if (type === "pause") setStates(selectNodes("paused"), "running");
      if (type === "isolate") for (const { number } of nodes) isolated.delete(number);
      if (type === "crash-point") crashes.set(getKey(action), crashes.get(getKey(action)) ?? []);
    },
    async readEffect(action) {
      const defaults = { isObserved: true, damagedFile: { node: 1, path: "wal" }, ...effect };
      if (action.type !== "crash-point" || !defaults.isObserved) return defaults;
      // An armed crash point is reached as soon as one of its nodes runs.
      const node = action.nodes.find(({ number }) => states.get(number) === "running");
      if (node && !crashes.get(getKey(action))) {
        crashes.set(getKey(action), action.crash === "kill" ? [node.number] : numbers);
        for (const number of crashes.get(getKey(action))) states.set(number, "stopped");
      }
      const crashedNodes = crashes.get(getKey(action)) ?? [];
      return { isObserved: crashedNodes.length > 0, crashedNodes };
    },
  };
  const scope = {
    url: { system: { needsMajority: true } },
    async run() {
      const members = listMembers();
      if (missedPollCount-- > 0) members[0].role = "down";
      return { status: 0, result: { members } };
    },
    async runWait(formatLine) {
      if ((!isHealthy || (lagsUnderLoad && isLoaded)) && formatLine(1).startsWith("wait-healthy"))
        throw new Failure(Status.unavailable, "no answer");
    },
  };
  const context = {
    cluster,
    scope,
    plan: { actionTypes: [], rounds: [round] },
    options: { rejoinSettle: 0 },
    customFaults: [],
    output: { path: "out", writeEvent: (event) => events.push(event), writeTranscript() {}, throwIfFailed() {} },
    statistics: { getSilenceMs: () => 0 },
    nodeTable: new NodeTable(() => {}),
    signal: new AbortController().signal,
    electTimeoutMs: 20,
  };
  context.nodeTable.update(listMembers());
  const workload = {
    async beginSteps() {},
    async endSteps() {},
    async waitForJobs() {
      isLoaded = true;
    },
    async waitUntilIdle() {
      isLoaded = false;
    },
  };
  const steps = round.steps.map((step) => (step.wait === "time" ? { ...step, ms: 0 } : step));
  const interpreter = new Interpreter(context, { ...round, steps }, workload);
  await interpreter.runSteps();
  const stepCalls = calls.join(", ");
  await interpreter.revertAll();
  return { calls: stepCalls, events, isLoaded, isRestored: numbers.every(canServe) };
}
