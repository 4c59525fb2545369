import { appendFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { checkJournals } from "../../src/checker/check.ts";
import { Client } from "../../src/client/client.ts";
import { ClusterError } from "../../src/client/errors.ts";
import { formatEntry } from "../../src/journal/format.ts";
import { formatHeader } from "../../src/journal/header.ts";
import { createSandbox } from "../support/binary.ts";

const createJobs = (...numbers) => numbers.map((number) => ({ id: `0-0-${number}-0`, state: "", command: "" }));
const formatAcks = (...numbers) =>
  numbers
    .map((n) =>
      formatEntry({ id: `0-0-${n}-0`, outcome: "acked", start: 10 * n, end: 10 * n + 5, node: "a", position: `p${n}` }),
    )
    .join("");

/** `nodes` maps each address to `{ role, jobs, position }`. `onRead` runs before each read of a copy. */
async function runCheck(
  nodes,
  { journal = formatAcks(1, 2, 3), onRead, replicas, backend, parsePosition, ...options } = {},
) {
  const readPage = async (address) => {
    onRead?.(address, sandbox.getPath("j"));
    const { jobs, total } = nodes[address];
    return jobs && { jobs: structuredClone(jobs), total };
  };
  const getPosition = async (address) => nodes[address].position ?? Promise.reject(new ClusterError("timeout", ""));
  const openBackend = () => ({
    nodes: ["cluster"],
    probe: async () => {},
    listMembers: async () => Object.entries(nodes).map(([address, node]) => ({ address, role: "follower", ...node })),
    readPage: () => readPage(Object.keys(nodes).find((address) => nodes[address].role === "primary")),
    replicas: { readPage, getPosition, ...replicas },
    ...backend,
  });
  const system = {
    name: "Mock",
    schemes: ["mock"],
    pollIntervalMs: 1,
    parsePosition,
    load: async () => ({ openBackend }),
  };
  const url = { scheme: "mock", system, masters: ["a:1"], scope: "s", options: {} };
  const sandbox = createSandbox();
  sandbox.write("j", formatHeader(url) + journal);
  const client = await Client.open(url, 300);
  const outcome = await checkJournals(client, {
    journals: [sandbox.getPath("j")],
    settleMs: 0,
    isFull: true,
    ...options,
  });
  return { ...outcome, ...outcome.result, states: outcome.result.replicas.map(({ state }) => state) };
}

const createPrimary = (jobs = createJobs(1, 2, 3)) => ({ role: "primary", jobs, position: 3n });

test("the positions of a loss span the lowest to the highest, whatever the order of the replies", async () => {
  const journal = formatAcks(1, 2, 3).replace("p1", "p10").replace("p3", "p9");
  const { anomalies } = await runCheck({ a: createPrimary([]) }, { journal });
  expect(anomalies[0].acknowledgements).toMatchObject([{ firstPosition: "p2", lastPosition: "p10" }]);
});

test("a loss names its jobs, who acknowledged them and who still has them", async () => {
  const { status, anomalies } = await runCheck({ a: { jobs: createJobs(1, 2) }, b: createPrimary(createJobs(1)) });
  expect([status, anomalies]).toEqual([
    4,
    [
      {
        kind: "lost",
        count: 2,
        addresses: ["a", "b"],
        holders: [{ address: "a", count: 1 }],
        acknowledgements: [
          { address: "a", count: 2, firstAckedAt: 25, lastAckedAt: 35, firstPosition: "p2", lastPosition: "p3" },
        ],
        jobs: [2, 3].map((n) => ({ id: `0-0-${n}-0`, ackedAt: 10 * n + 5, ackedBy: "a", position: `p${n}` })),
      },
    ],
  ]);
});

describe.for([true, false])("with isFull %s, a follower that", (isFull) => {
  const incompleteStatus = isFull ? 3 : 0;
  test.for([
    ["lacks a job at the primary's position", { jobs: createJobs(1, 2), position: 3n }, 6, "compared"],
    ["lacks a job and shows a later one", { jobs: createJobs(1, 3) }, 6, "compared"],
    ["stays behind", { jobs: createJobs(1, 2), position: 2n }, incompleteStatus, "lagging"],
    ["is unhealthy", { jobs: createJobs(1, 3), unhealthyReason: "is resyncing" }, incompleteStatus, "lagging"],
    ["is down", { role: "down" }, incompleteStatus, "down"],
    ["has no readable copy", {}, 0, "unreadable"],
    ["is exempt", { jobs: [], position: 3n, isExempt: true }, 0, "exempt"],
  ])("%s", async ([, follower, status, state]) => {
    const result = await runCheck({ a: createPrimary(), b: follower }, { isFull });
    expect([result.status, result.states]).toEqual([status, ["compared", state]]);
    expect("replicas" in result.notTested).toBe(state !== "compared" && state !== "exempt");
  });
});

test("a follower that catches up within the settle time passes, and the primary is read once", async () => {
  const nodes = { a: createPrimary(), b: { jobs: createJobs(1, 3), position: 3n } };
  const reads = [];
  const onRead = (address) => reads.push(address) === 5 && nodes.b.jobs.push(...createJobs(2));
  expect(await runCheck(nodes, { onRead, settleMs: 60_000 })).toMatchObject({ status: 0, lagged: 0 });
  expect(reads.join("")).toBe("abbbb");
});

test.for([1, 2, 3])("a stale primary that is replaced during read %i has lost nothing", async (readNumber) => {
  const nodes = { a: createPrimary(createJobs(1)), b: { jobs: createJobs(1, 2, 3) } };
  let readCount = 0;
  const onRead = () => {
    if (++readCount === readNumber) [nodes.a.role, nodes.b.role] = ["follower", "primary"];
  };
  expect(await runCheck(nodes, { onRead, isFull: false })).toMatchObject({
    status: 0,
    states: ["lagging", "compared"],
  });
});

test("a primary that answers no real request has lost nothing", async () => {
  const backend = { probe: () => Promise.reject(new ClusterError("no-master", "no quorum")) };
  await expect(runCheck({ a: createPrimary([]) }, { backend })).rejects.toMatchObject({ status: 3 });
});

test("two primaries are noted, and give no verdict while they differ", async () => {
  const notes = ["a and b each claim to be primary"];
  expect(await runCheck({ a: createPrimary(), b: createPrimary() })).toMatchObject({ status: 0, notes });
  const nodes = { a: createPrimary(createJobs(1, 3)), b: createPrimary() };
  expect(await runCheck(nodes, { isFull: false })).toMatchObject({ status: 3, notes, anomalies: [] });
});

test.for([
  [4, 6],
  [3, 0],
])("a repeated id in a list whose total is %i gives status %i", async ([total, status]) => {
  expect((await runCheck({ a: { ...createPrimary(createJobs(1, 2, 2, 3)), total } })).status).toBe(status);
});

test("a list that stays short of its total shows a loss only when a lookup confirms it", async () => {
  const nodes = { a: { ...createPrimary(createJobs(1, 3)), total: 3 } };
  const checkWith = (among) => runCheck(nodes, { replicas: { find: among && { limit: 10, among } } });
  expect(await checkWith(async () => [])).toMatchObject({ status: 4, anomalies: [{ kind: "lost", count: 1 }] });
  for (const among of [async (_, ids) => ids, undefined])
    await expect(checkWith(among)).rejects.toMatchObject({ status: 3, message: expect.stringContaining("2 of 3") });
});

test("without replicas, a cancelled job is noted and the replicas are not tested", async () => {
  const jobs = createJobs(1, 2, 3).map((job, index) => ({ ...job, isCancelled: index === 0 }));
  expect(await runCheck({ a: createPrimary(jobs) }, { backend: { replicas: undefined } })).toMatchObject({
    status: 0,
    notes: [expect.stringMatching(/^1 .*cancelled/)],
    notTested: { replicas: "the replicas cannot be read on Mock" },
  });
});

test.for([
  ["confirmed, and the scope is empty", "# purging\n# purged\n", [], 0],
  ["confirmed, and a job is back", "# purging\n# purged\n", [1], 6],
  ["unconfirmed, and applied in part", `# purging\n${formatAcks(3)}`, [1, 3], 0],
])("after a purge that is %s", async ([, tail, numbers, status]) => {
  const result = await runCheck({ a: createPrimary(createJobs(...numbers)) }, { journal: formatAcks(1, 2) + tail });
  expect([result.status, result.anomalies.map(({ kind }) => kind)]).toEqual([status, status ? ["resurrected"] : []]);
});

test.for([
  ["most of the scope is listed", 60_000, true],
  ["a small part of the scope is looked up", 200_000, false],
])("a large journal that names %s, and its loss is found", async ([, total, isListed]) => {
  const numbers = Array.from({ length: 60_000 }, (_, index) => index + 1);
  const jobs = createJobs(...numbers.slice(1), 60_001);
  let lookedUpCount = 0;
  const among = async (_, ids) => {
    lookedUpCount += ids.length;
    return ids.filter((id) => id !== "0-0-1-0");
  };
  const { status, anomalies } = await runCheck(
    { a: { ...createPrimary(jobs), total } },
    { journal: formatAcks(...numbers), isFull: false, replicas: { find: { limit: 10_000, among } } },
  );
  expect([status, anomalies[0].jobs.map(({ id }) => id)]).toEqual([4, ["0-0-1-0"]]);
  expect(lookedUpCount < 10).toBe(isListed);
});

const formatDelete = (n, outcome) =>
  formatEntry({ id: `0-0-${n}-0`, outcome: "deleting", start: 100, end: 100 }) +
  formatEntry({ id: `0-0-${n}-0`, outcome, start: 100, end: 100 + n, node: "b" });

test("a job that is back names the time and the node of its delete", async () => {
  const journal = formatAcks(1, 2, 3) + formatDelete(2, "deleted") + formatDelete(3, "deleted");
  const result = await runCheck({ a: createPrimary(createJobs(1, 3)) }, { journal });
  expect(result).toMatchObject({
    status: 6,
    message: "resurrected: 1 job is back on a after an acknowledged delete:\n  0-0-3-0",
    checked: 1,
    deleted: 2,
    anomalies: [
      {
        deletes: [{ address: "b", count: 1, firstAckedAt: 103, lastAckedAt: 103 }],
        jobs: [{ id: "0-0-3-0", ackedAt: 35, ackedBy: "a", deletedAt: 103, deletedBy: "b" }],
      },
    ],
  });
});

test.for([
  [formatAcks(3) + formatDelete(3, "deleted"), true, undefined],
  [formatAcks(3) + formatDelete(3, "deleted"), false, "only --full checks that deleted jobs are absent"],
  [formatAcks(3) + formatDelete(3, "delete-unknown"), true, "no delete was acknowledged"],
  ["# no-deletes\n", true, "the system or its adapter has no delete operation"],
])("deletes that the check cannot cover are listed (case %#)", async ([tail, isFull, reason]) => {
  const result = await runCheck({ a: createPrimary(createJobs(1, 2)) }, { journal: formatAcks(1, 2) + tail, isFull });
  expect([result.status, result.notTested.deletes]).toEqual([0, reason]);
});

test("a job that a running load deletes during the check is not lost, and another is", async () => {
  const nodes = { a: createPrimary(createJobs(1)) };
  const onRead = (_, path) => appendFileSync(path, formatDelete(3, "deleted"));
  const { anomalies } = await runCheck(nodes, { onRead });
  expect(anomalies).toMatchObject([{ kind: "lost", jobs: [{ id: "0-0-2-0" }] }]);
});

describe("a position that is used again", () => {
  const parsePosition = (text) => BigInt(text.slice(1));
  const journal = formatAcks(1, 2) + formatDelete(2, "deleted") + formatAcks(3).replace("p3", "p2");
  const nodes = { a: createPrimary(createJobs(1, 3)) };

  test("names both jobs", async () => {
    expect(await runCheck(nodes, { journal, parsePosition })).toMatchObject({
      status: 6,
      anomalies: [
        {
          kind: "position-reused",
          earlierJob: { id: "0-0-2-0", position: "p2" },
          jobs: [{ id: "0-0-3-0", position: "p2" }],
        },
      ],
    });
  });

  test("gives way to a loss", async () => {
    const { status, anomalies } = await runCheck({ a: createPrimary(createJobs(3)) }, { journal, parsePosition });
    expect([status, anomalies.map(({ kind }) => kind)]).toEqual([4, ["lost"]]);
  });

  test.for([
    ["on a system that promises nothing", { journal }],
    ["without --full", { journal, parsePosition, isFull: false }],
    ["after a purge", { journal: journal.replace("0-0-3", "# purging\n0-0-3"), parsePosition }],
  ])("is no anomaly %s", async ([, options]) => {
    expect((await runCheck(nodes, options)).status).toBe(0);
  });
});
