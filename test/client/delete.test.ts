import { expect, test } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { Client } from "../../src/client/client.ts";
import { ClusterError } from "../../src/client/errors.ts";

const replyWith = (removed) => async () => ({ removed });
const failWith = (kind, maybeApplied) => () => Promise.reject(new ClusterError(kind, "detail", { maybeApplied }));

const openClient = (backend) =>
  Client.open({ masters: [], system: { pollIntervalMs: 1, load: async () => ({ openBackend: () => backend }) } });

test.for([
  ["removes the job", [replyWith(1)], true, "acked"],
  ["finds no job", [replyWith(0)], true, "refused"],
  ["finds no job after an attempt that was not applied", [failWith("no-master", false), replyWith(0)], true, "refused"],
  ["finds no job after an uncertain attempt", [failWith("no-master", true), replyWith(0)], true, "unknown"],
  ["removes the job after an uncertain attempt", [failWith("no-master", true), replyWith(1)], true, "acked"],
  ["is refused", [failWith("refused", false)], true, "refused"],
  ["is refused after an uncertain attempt", [failWith("no-master", true), failWith("refused", false)], true, "unknown"],
  ["is uncertain, where writes are not retried", [failWith("no-master", true), replyWith(1)], false, "unknown"],
])("the outcome of a delete that %s", async ([, attempts, isSubmitIdempotent, outcome]) => {
  const client = await openClient({ nodes: ["a"], isSubmitIdempotent, delete: () => attempts.shift()() });
  expect(await client.deleteJob("0-0-1-0")).toMatchObject({ outcome });
});

test.for([
  [{}, false],
  [{ delete: replyWith(1) }, true],
  [{ delete: replyWith(1), supportsDelete: async () => false }, false],
])("a backend with %o supports deletes: %s", async ([methods, expected]) => {
  expect(await (await openClient({ nodes: ["a"], ...methods })).supportsDelete()).toBe(expected);
});

test.for([
  ["etcd://h:1", "9", "10"],
  ["nats://h", "9", "10"],
  ["nomad://h:1", "9", "10"],
  ["postgres://h", "0/FFFFFFF8", "1/28"],
])("the positions of %s are compared as numbers", ([url, earlier, later]) => {
  const { parsePosition } = parseUrl(url).system;
  expect(parsePosition(earlier)).toBeLessThan(parsePosition(later));
  expect(parsePosition("-")).toBeUndefined();
});
