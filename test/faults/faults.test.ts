import { describe, expect, test } from "vitest";
import { findFault } from "../../src/faults/catalog.ts";
import { parseControlWord } from "../../src/faults/custom.ts";
import { verifyFailover, verifyIsolation, verifyPause } from "../../src/faults/effects.ts";
import { FaultSkipped } from "../../src/faults/fault.ts";
import { Failure, Status } from "../../src/platform/status.ts";

const roleNames = { P: "primary", F: "follower", D: "down" };
const buildNodes = (roles) =>
  [...roles].map((letter, index) => ({ number: index + 1, host: "h", port: index + 1, role: roleNames[letter] }));
const unavailable = new Failure(Status.unavailable, "no answer");

/** A scene whose victim is node 1, and whose `members` always returns `roles`. */
const buildScene = (roles, fields = {}) => ({
  victims: buildNodes("P"),
  electTimeout: 60,
  duringStrike: [],
  silence: () => 0,
  members: async (primaryWithin) =>
    primaryWithin && (!roles.includes("P") || fields.isUnreachable) ? Promise.reject(unavailable) : buildNodes(roles),
  ...fields,
});

describe("the failover rules", () => {
  const verifiers = { kill: verifyFailover, pause: verifyPause, isolate: verifyIsolation };
  test.for([
    ["kill", "DPF", {}, Status.ok],
    ["kill", "DFF", {}, Status.liveness],
    ["kill", "DFF", { takeover: "optional" }, Status.ok],
    ["kill", "DFF", { takeover: "impossible" }, Status.ok],
    ["kill", "PFF", {}, Status.failed],
    ["kill", "FPF", {}, Status.unavailable],
    ["kill", "FPF", { isSupervised: true }, Status.ok],
    ["kill", "PFF", { isSupervised: true }, Status.failed],
    ["kill", "PFF", { isSupervised: true, isEffectVerified: true }, Status.ok],
    ["pause", "DPF", {}, Status.ok],
    ["pause", "DFF", {}, Status.liveness],
    ["pause", "DPF", { isUnreachable: true }, Status.liveness],
    ["pause", "PFF", {}, Status.failed],
    ["isolate", "PPF", {}, Status.ok],
    ["isolate", "PFF", {}, Status.failed],
    ["isolate", "PFF", { silence: () => 60 }, Status.liveness],
    ["isolate", "PFF", { isEffectVerified: true }, Status.liveness],
    ["isolate", "PFF", { isEffectVerified: true, takeover: "impossible" }, Status.ok],
  ])("%s, then %s with %j, has status %i", async ([action, roles, fields, status]) => {
    const outcome = verifiers[action](buildScene(roles, fields)).then(
      () => Status.ok,
      (error) => error.status,
    );
    expect(await outcome).toBe(status);
  });
});

/** Runs a fault against a driver that only records, and returns its steps. */
async function runFault(name, { roles = "FPF", effect = {}, ...overrides } = {}) {
  const steps = [];
  const inject = async ({ type, nodes, blockedLinks }) => {
    const label = `${type} ${blockedLinks?.map((link) => link.join(">")).join(" ") ?? nodes.map(({ number }) => number).join("")}`;
    steps.push(label);
    return {
      scene: buildScene("PDF", { victims: nodes, isEffectVerified: true }),
      waitForEffect: async () => ({ isObserved: true, damagedFile: { node: 1, path: "wal" }, ...effect }),
      revert: async () => steps.push(`revert ${label}`),
      skipRevert: () => steps.push(`keep ${label}`),
    };
  };
  await findFault(name).run({
    nodes: buildNodes(roles),
    timeoutMs: 60,
    random: () => 0,
    inject,
    injectCustom: ({ strike }, victims) => inject(parseControlWord(strike, victims).action),
    listNodes: async () => buildNodes(roles),
    waitUntilHealthy: async () => {},
    waitForAcks: async () => {},
    takeCrashSites: async () => ["write wal"],
    planCrashPoints: ([site]) => ({ site, crash: "kill" }),
    sleep: async () => {},
    addNote: () => steps.push("note"),
    ...overrides,
  });
  return steps.join(", ");
}

test.for([
  ["restart-primary", "terminate 2"],
  [
    "rolling-restart",
    "terminate 1, revert terminate 1, terminate 3, revert terminate 3, terminate 2, revert terminate 2",
  ],
  ["isolate-follower", "isolate 1"],
  ["one-way-partition", "partition 1>2 3>2"],
  ["bridge-partition", "partition 2>3 3>2"],
  ["packet-loss", "packet-loss 2"],
  ["lagging-failover", "isolate 2, kill 2, revert isolate 2"],
  ["crash-point", "crash-point 2"],
  ["power-cut-primary", "power-cut 2"],
  ["torn-write", "power-cut 123"],
  ["fsync-error", "fsync-error 2, power-cut 123"],
  ["disk-full", "disk-full 2, revert disk-full 2, kill 123"],
  ["flip-bit", "kill 1, corrupt-file 1, revert kill 1, keep corrupt-file 1"],
  ["packet-loss+kill-follower", "packet-loss 2, kill 1"],
])("%s is: %s", async ([name, steps]) => expect(await runFault(name)).toBe(steps));

test("on five nodes, a bridge partition leaves one node linked to both sides", async () => {
  expect(await runFault("bridge-partition", { roles: "FPFFF" })).toBe("partition 2>4 2>5 3>4 3>5 4>2 4>3 5>2 5>3");
});

test.for(["isolate-follower", "one-way-partition", "bridge-partition", "packet-loss", "lagging-failover"])(
  "%s that drops no packet is an error",
  async (name) => {
    await expect(runFault(name, { effect: { isObserved: false } })).rejects.toMatchObject({ status: Status.failed });
  },
);

test.for(["crash-point", "fsync-error", "disk-full", "truncate-file"])(
  "%s with nothing to act on is skipped",
  async (name) => {
    await expect(runFault(name, { effect: { isObserved: false, damagedFile: undefined } })).rejects.toBeInstanceOf(
      FaultSkipped,
    );
  },
);

test("a node that does not rejoin ends a rolling restart, and has its damaged file restored", async () => {
  const waitUntilHealthy = () => Promise.reject(unavailable);
  await expect(runFault("rolling-restart", { waitUntilHealthy })).rejects.toMatchObject({ status: Status.liveness });
  expect(await runFault("flip-bit", { waitUntilHealthy })).toBe("kill 1, corrupt-file 1, revert kill 1, note");
});
