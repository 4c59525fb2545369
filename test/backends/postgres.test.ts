import fc from "fast-check";
import { DatabaseError } from "pg";
import { expect, test } from "vitest";
import { convertError } from "../../src/backends/postgres/errors.ts";
import { findPrimary, listMembers } from "../../src/backends/postgres/members.ts";
import { parseUrl } from "../../src/backends/registry.ts";
import { ClusterError } from "../../src/client/errors.ts";
import { formatUrl } from "../../src/client/url.ts";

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
