import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { ClusterError } from "../../src/client/errors.ts";
import { CallGroup } from "../../src/client/failover.ts";
import { findMembershipError } from "../../src/client/health.ts";

const answer = async () => "ok";
const neverAnswer = () => new Promise(() => {});
const failWith = (kind, options) => () => Promise.reject(new ClusterError(kind, "detail", options));
const dropConnection = failWith("no-master", { maybeApplied: true });

/** `handlers` has each node's behaviours, one for each attempt; the last repeats. */
function runCall(handlers, options = {}, group = new CallGroup()) {
  const attempts = [];
  const sendRequest = (node) => {
    const attemptCount = attempts.filter((other) => other === node).length;
    attempts.push(node);
    return (handlers[node][attemptCount] ?? handlers[node].at(-1))();
  };
  const nodes = Object.keys(handlers);
  const defaults = { nodes, timeoutMs: 5000, pollIntervalMs: 5, isIdempotent: true };
  return group.start(sendRequest, nodes[0], { ...defaults, ...options }).then(
    ({ node, isResent }) => ({ node, isResent, attempts }),
    ({ kind, maybeApplied }) => ({ kind, maybeApplied, attempts }),
  );
}

test.for([
  ["a redirect is followed", { a: [failWith("redirect", { primary: "c" })], b: [answer], c: [answer] }, "ac", false],
  ["a redirect to an unlisted node is not", { a: [failWith("redirect", { primary: "x" })], b: [answer] }, "ab", false],
  ["a pass repeats", { a: [failWith("no-master"), answer], b: [failWith("not-ready")] }, "aba", false],
  ["a silent node is hedged", { a: [neverAnswer], b: [answer] }, "ab", true],
  ["a dropped connection is retried", { a: [dropConnection], b: [answer] }, "ab", true],
])("%s", async ([, handlers, order, isResent]) => {
  expect(await runCall(handlers)).toEqual({ node: order.at(-1), isResent, attempts: [...order] });
});

test("a slow primary gets the request once, and its answer counts", async () => {
  const handlers = { a: [() => sleep(600)], b: [failWith("redirect", { primary: "a" })] };
  const { node, isResent, attempts } = await runCall(handlers);
  expect([node, isResent, attempts.filter((other) => other === "a").length]).toEqual(["a", false, 1]);
});

test.for([
  ["a refusal", failWith("refused"), {}, "refused", false],
  ["an invalid reply", failWith("bad-reply"), {}, "bad-reply", true],
  ["a dropped connection, if not idempotent", dropConnection, { isIdempotent: false }, "no-master", true],
  ["silence, if not idempotent", neverAnswer, { isIdempotent: false, timeoutMs: 100 }, "timeout", true],
  ["any error, in a single attempt", failWith("not-ready"), { isSingleAttempt: true }, "not-ready", false],
])("%s ends the call at the first node", async ([, handler, options, kind, maybeApplied]) => {
  expect(await runCall({ a: [handler], b: [answer] }, options)).toEqual({ kind, maybeApplied, attempts: ["a"] });
});

test("a refusal is not definite while an earlier attempt on the same node is pending", async () => {
  const result = await runCall({ a: [neverAnswer, failWith("refused")] }, { retryAfterMs: 10 });
  expect(result).toEqual({ kind: "refused", maybeApplied: true, attempts: ["a", "a"] });
});

test("at the deadline, the error with the highest priority is reported", async () => {
  const handlers = { a: [failWith("not-ready")], b: [failWith("no-master")] };
  expect(await runCall(handlers, { timeoutMs: 100 })).toMatchObject({ kind: "not-ready", maybeApplied: false });
});

test("calls that share a timer all time out, and none before its own deadline", async () => {
  const group = new CallGroup();
  const calls = [300, 50, 150].map(async (timeoutMs) => {
    const startedAt = performance.now();
    const { kind } = await runCall({ a: [neverAnswer] }, { timeoutMs, isIdempotent: false }, group);
    expect([kind, performance.now() - startedAt >= timeoutMs]).toEqual(["timeout", true]);
  });
  await Promise.all([...calls, runCall({ a: [answer] }, { timeoutMs: 20 }, group)]);
});

const voters = ["1", "2", "3"].map((id) => ({ id, address: `advertised-${id}:1` }));

test.for([
  ["every voter, by other addresses", ["1", "2", "3"], voters, undefined],
  ["a member that is down", ["1", undefined, "3"], voters, undefined],
  ["a system with no ids", [undefined, undefined], undefined, undefined],
  ["two of three voters", ["1", "3"], voters, /omits the voting member 2 \(advertised-2:1\);/],
  ["a load balancer", ["2"], voters, /members 1 \(.*\), 3 \(/],
  ["one member twice", ["1", "2", "1"], undefined, /member 1 more than once, as h:0 and h:2/],
])("the membership of a URL that reaches %s", ([, ids, voters, message]) => {
  const members = ids.map((id, index) => ({ id, address: `h:${index}`, role: "follower" }));
  expect(findMembershipError(members, voters)).toEqual(message && expect.stringMatching(message));
});
