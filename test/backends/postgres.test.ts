import { once } from "node:events";
import { createServer } from "node:net";
import fc from "fast-check";
import { DatabaseError } from "pg";
import { expect, onTestFinished, test } from "vitest";
import { findPrimary, listMembers } from "../../src/backends/postgres/members.ts";
import { convertError } from "../../src/backends/postgres/server.ts";
import { parseUrl } from "../../src/backends/registry.ts";
import { ClusterError } from "../../src/client/errors.ts";
import { formatUrl } from "../../src/client/url.ts";
import { createSandbox } from "../support/binary.ts";

test("a libpq URL is read as users paste it", () => {
  expect(parseUrl("postgresql://me%40corp@DB1,[::1]:6432/my%20db?sslmode=require&scope=a")).toMatchObject({
    masters: ["db1:5432", "[::1]:6432"],
    scope: "a",
    options: { user: "me@corp", database: "my db", sslmode: "require" },
  });
});

test("any user and database survive formatting and parsing", () => {
  const name = fc.string({ minLength: 1, maxLength: 63 });
  const property = fc.property(name, name, fc.constantFrom("xce-test", "a"), (user, database, scope) => {
    const url = { ...parseUrl("postgres://a,b:1"), scope, options: { user, database } };
    expect(parseUrl(formatUrl(url))).toEqual(url);
  });
  fc.assert(property, { seed: 1 });
});

test.for([
  ["postgres://me:hunter2@db/app", /^a cluster URL takes no password; set PGPASSWORD instead$/],
  ["postgres://db/app?password=hunter2", /^a cluster URL takes no password; set PGPASSWORD instead$/],
  ["postgres://db/%zz", /database "%zz"/],
  ["postgres://db?scope=a'b", /scope/],
  ["postgres://db?sslmode=yes", /sslmode/],
  ["postgres:///app", /HOST:PORT/],
])("%s is a usage error", ([url, message]) => expect(() => parseUrl(url)).toThrow(message));

test.for([
  ["53100", "ERROR", { kind: "refused", maybeApplied: false, detail: expect.stringContaining("disk is full") }],
  ["53100", "PANIC", { kind: "refused", maybeApplied: true, detail: expect.stringContaining("disk is full") }],
  ["25006", "ERROR", { kind: "not-ready", maybeApplied: false }],
  ["42501", "FEHLER", { kind: "refused", maybeApplied: false }],
  ["57P01", "FATAL", { kind: "not-ready", maybeApplied: true }],
  ["08P01", "ERROR", { kind: "not-ready", maybeApplied: true }],
])("SQLSTATE %s with the severity %s is unapplied only when that is certain", ([code, severity, expected]) => {
  const error = Object.assign(new DatabaseError("text", 0, "error"), { code, severity });
  expect(convertError("db:5432", error, true)).toMatchObject(expected);
});

const context = new AbortController();
const createPrimary = (timeline) => ({ isStandby: false, timeline, position: 2 ** 24 });
const createStandby = (timeline, changes) => ({
  ...createPrimary(timeline),
  isStandby: true,
  isStreaming: true,
  ...changes,
});
const createServers = (...replies) =>
  replies.map((reply, index) => ({
    address: `db${index + 1}`,
    read: async () =>
      reply instanceof Error ? Promise.reject(reply) : [{ port: "1", startTime: String(index), ...reply }],
  }));
const [unreachable, refusal] = ["no-master", "refused"].map((kind) => new ClusterError(kind, kind));

test.for([
  ["a standby follows a newer one", [createPrimary(1), createStandby(2), unreachable], "no-master"],
  ["two are writable on one timeline", [createPrimary(2), createPrimary(2), createStandby(2)], "not-ready"],
  ["most servers refuse", [createPrimary(1), refusal, refusal], "refused"],
])("a writable server is not read when %s", ([, replies, kind]) =>
  expect(findPrimary(createServers(...replies), context)).rejects.toMatchObject({ kind }),
);

test("one server's refusal does not outvote the others", async () => {
  const servers = createServers(refusal, createPrimary(1), createStandby(null));
  expect(await findPrimary(servers, context)).toBe(servers[1]);
});

test.for([
  ["has all of the primary's WAL", [2 ** 24], undefined],
  ["is receiving WAL", [100, 200], undefined],
  ["receives nothing", [100, 100], "is not streaming from a primary"],
])("a standby whose receiver's status is hidden, and which %s", async ([, positions, reason]) => {
  const read = async () => [createStandby(null, { isStreaming: null, receivedPosition: positions.shift() })];
  const members = await listMembers([...createServers(createPrimary(2)), { address: "db2", read }], context);
  expect(members[1].unhealthyReason).toBe(reason);
});

test.for([
  ["", false],
  ["*", false],
  ["ANY 1 (*)", false],
  ["__patroni_strict_sync_replica_placeholder__", false],
  ["ANY 1 (__patroni_strict_sync_replica_placeholder__)", false],
  ["node2", true],
  ["ANY 1 (node2,node3)", true],
])("synchronous_standby_names = '%s' names a standby: %s", async ([standbyNames, isNamed]) => {
  const [member] = await listMembers(createServers({ ...createPrimary(1), standbyNames }), context);
  expect(member.synchronousStandbys).toBe(isNamed ? standbyNames : undefined);
});

test.for([
  "PGREQUIREAUTH=scram-sha-256",
  "PGCHANNELBINDING=require",
  "PGGSSENCMODE=require",
  "PGSERVICE=production",
  "PGSSLCRL=root.crl",
  "PGSSLCRLDIR=lists",
  "PGSSLCERTMODE=disable",
  "PGSSLSNI=0",
  "PGSSLMINPROTOCOLVERSION=TLSv1.3",
  "PGSSLMAXPROTOCOLVERSION=TLSv1.2",
])("%s is refused by name, before any connection", async (assignment) => {
  const server = createServer((socket) => socket.destroy());
  let connectionCount = 0;
  await once(server.on("connection", () => connectionCount++).listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const sandbox = createSandbox(Object.fromEntries([assignment.split("=")]));
  const result = await sandbox.runScript("jobsub", "--masters", `postgres://me@127.0.0.1:${server.address().port}`);
  expect({ ...result, connectionCount }).toMatchObject({
    code: 2,
    err: expect.stringContaining(`cannot enforce ${assignment.split("=")[0]};`),
    connectionCount: 0,
  });
});

test("a standby is healthy only while it streams the primary's timeline with little lag", async () => {
  const standbys = [createStandby(2), createStandby(null), createStandby(1), createStandby(2, { position: 0 })];
  const servers = createServers(createPrimary(2), ...standbys, createStandby(null, { isStreaming: false }));
  expect((await listMembers(servers, context)).map(({ unhealthyReason }) => unhealthyReason)).toEqual([
    undefined,
    undefined,
    undefined,
    "is on the old timeline 1",
    "is 16777216 bytes of WAL behind the primary",
    "is not streaming from a primary",
  ]);
});
