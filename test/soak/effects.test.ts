import { describe, expect, test } from "vitest";
import { Failure, Status } from "../../src/platform/status.ts";
import { verifyFailover, verifyIsolation, verifyPause } from "../../src/soak/effects.ts";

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
