import { expect, test } from "vitest";
import { DeleteSchedule } from "../../src/workload/deletes.ts";
import { createSandbox } from "../support/binary.ts";
import { formatMasters, noReply, startFakeNode } from "../support/controller.ts";

/** A node that lists `delete` among its operations. `handler` may replace any reply. */
function startDeletingNode(handler = () => undefined) {
  return startFakeNode((request, _, node) => {
    const reply = handler(request, node);
    if (reply) return reply;
    if (request.op === "delete") return { status: "ok", removed: Number(node.jobs().delete(request.id)) };
    return { ...node.buildDefaultReply(request), operations: ["delete"] };
  });
}

function setUp(...nodes) {
  const sandbox = createSandbox({ XCE_MASTERS: formatMasters(...nodes) });
  const load = (...flags) => sandbox.run(["load", "--journal", "j", "--timeout", 60_000, ...flags]);
  const check = async () => JSON.parse((await sandbox.runScript("expect-acked --full j", "--json")).out);
  return { sandbox, load, check };
}

const getRequests = (node, op) => node.requests.filter((request) => request.op === op);

test.for([
  [20, 40],
  [100, 200],
])(
  "--delete-percent %i deletes %i of 200 jobs, in each of two loads, and the check passes",
  async ([percent, count]) => {
    const node = await startDeletingNode();
    const { sandbox, load } = setUp(node);
    for (const _ of [1, 2])
      expect((await load("--count", 200, "--delete-percent", percent)).out).toContain(`unknown=0 deleted=${count} `);
    expect(node.jobs().size).toBe(400 - 2 * count);
    expect(node.jobs().has(getRequests(node, "submit").at(-1).id)).toBe(false);
    expect((await sandbox.runScript("expect-acked --full j")).out).toBe(
      `expect-acked ok: checked=${400 - 2 * count} lagged=0 deleted=${2 * count}\n`,
    );
  },
);

test("a delete that is acknowledged and not applied is found", async () => {
  const node = await startDeletingNode(({ op }) => op === "delete" && { status: "ok", removed: 1 });
  const { load, check } = setUp(node);
  await load("--count", 50, "--delete-percent", 10);
  expect(await check()).toMatchObject({
    status: 6,
    result: { anomalies: [{ kind: "resurrected", count: 5, deletes: [{ address: node.address, count: 5 }] }] },
  });
});

test("a delete that finds no job does not hide its loss", async () => {
  const node = await startDeletingNode(({ op, id }) => op === "submit" && { status: "ok", id });
  const { load, check } = setUp(node);
  await load("--count", 50, "--delete-percent", 100);
  expect(getRequests(node, "delete")).not.toEqual([]);
  expect(await check()).toMatchObject({ status: 4, result: { anomalies: [{ kind: "lost", count: 50 }] } });
});

test.for(["SIGKILL", "SIGTERM"])("after %s, the jobs whose deletes were in flight are not lost", async (signal) => {
  const node = await startDeletingNode(({ op, id }, node) => op === "delete" && node.jobs().delete(id) && noReply);
  const { sandbox, check } = setUp(node);
  const { child, done } = sandbox.start(["load", "--journal", "j", "--timeout", 600_000, "--delete-percent", 20]);
  await expect.poll(() => getRequests(node, "delete").length, { timeout: 5000 }).toBeGreaterThanOrEqual(16);
  child.kill(signal);
  await done;
  expect(await check()).toMatchObject({ status: 0, result: { notTested: { deletes: "no delete was acknowledged" } } });
});

test("a server that lists no operations gets only the requests of 0.2, and deletes are not tested", async () => {
  const node = await startFakeNode();
  const { load, check } = setUp(node);
  expect((await load("--count", 50, "--delete-percent", 100)).code).toBe(0);
  expect(await check()).toMatchObject({
    status: 0,
    result: { checked: 50, notTested: { deletes: expect.any(String) } },
  });
  expect(new Set(node.requests.map(({ op }) => op))).toEqual(new Set(["find", "submit", "list"]));
});

test("an older node that takes over gets no delete", async () => {
  const oldNode = await startFakeNode();
  const newNode = await startDeletingNode(({ seq }) => seq > 20 && { status: "redirect", primary: oldNode.address });
  await setUp(newNode, oldNode).load("--count", 100, "--delete-percent", 100, "--concurrency", 1);
  expect(getRequests(newNode, "delete")).not.toEqual([]);
  expect(new Set(oldNode.requests.map(({ op }) => op))).toEqual(new Set(["find", "submit"]));
});

test("a version 2 journal is appended to in its own format, and takes no deletes", async () => {
  const node = await startDeletingNode();
  const { sandbox, load, check } = setUp(node);
  sandbox.write("j", `# xce-journal 2 scope=xce-test cluster=xce://${node.address}\n`);
  expect(await load("--count", 5, "--delete-percent", 20)).toMatchObject({
    code: 2,
    err: expect.stringContaining("version 2"),
  });
  await load("--count", 5);
  expect(await check()).toMatchObject({ status: 0, result: { checked: 5 } });
});

test("--seed fixes the payloads' sizes and the deletes, and the sizes span their range", async () => {
  async function recordLoad(seed) {
    const node = await startDeletingNode();
    const { load, check } = setUp(node);
    await load("--count", 100, "--concurrency", 1, "--delete-percent", 30, "--payload-bytes", "40-43", "--seed", seed);
    expect((await check()).status).toBe(0);
    const submits = getRequests(node, "submit");
    const sizes = submits.map(({ command }) => command.length);
    return { sizes, deletes: getRequests(node, "delete").map(({ id }) => submits.findIndex((job) => job.id === id)) };
  }
  const [first, second, other] = await Promise.all([7, 7, 8].map(recordLoad));
  expect(second).toEqual(first);
  expect(other.deletes).not.toEqual(first.deletes);
  expect(new Set(first.sizes)).toEqual(new Set([40, 41, 42, 43]));
});

test.for([
  ["--payload-bytes", "9-8", "smaller size first"],
  ["--payload-bytes", "1-65537", "65536"],
  ["--payload-bytes", "1-2-3", '"1-2-3"'],
  ["--delete-percent", "101", "0 to 100"],
])("%s %s is refused", async ([flag, value, message]) => {
  const result = await setUp(await startFakeNode()).load(flag, value);
  expect(result).toMatchObject({ code: 2, err: expect.stringContaining(message) });
});

test("most deletes take a recent job, some an old one, and none a resent job or one job twice", () => {
  const schedule = new DeleteSchedule(20, Math.random);
  const deletes = [];
  for (let index = 0; index < 50_000; index++) {
    schedule.addJob({ index, isResent: index % 2 === 1 });
    for (const job of schedule.takeBurst()) deletes.push({ index: job.index, age: index - job.index });
  }
  const getShare = (isIncluded) => deletes.filter(isIncluded).length / deletes.length;
  expect(getShare(({ age }) => age < 50)).toBeGreaterThan(0.7);
  expect(getShare(({ age }) => age === 0)).toBeGreaterThan(0.05);
  expect(getShare(({ age }) => age > 20_000)).toBeGreaterThan(0);
  expect(getShare(({ index }) => index % 2 === 1)).toBe(0);
  expect(new Set([...deletes, ...schedule.takeLastJobs()].map(({ index }) => index)).size).toBe(5000);
});

test("in a bounded scope, jobs are deleted beyond their share", () => {
  const schedule = new DeleteSchedule(20, Math.random, 10);
  let liveCount = 0;
  for (let index = 0; index < 1000; index++) {
    schedule.addJob({ index });
    liveCount += 1 - [...schedule.takeBurst()].length;
    expect(liveCount).toBeLessThanOrEqual(10);
  }
  expect(liveCount).toBeGreaterThan(5);
});
