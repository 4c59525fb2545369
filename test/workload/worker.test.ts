import { appendFileSync, existsSync, truncateSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { listProcessTree, signalProcessTree } from "../../src/platform/processes.ts";
import { createSandbox } from "../support/binary.ts";
import { startQueue } from "./queue-server.ts";

const poll = (read) => expect.poll(read, { timeout: 20_000 });
const startWorker = (queue, journal, ...flags) =>
  queue.start(["worker", "--journal", journal, "--concurrency", 4, ...flags]);
const signalWorker = ({ child }, signal) =>
  signalProcessTree(() => listProcessTree(({ pid }) => pid === child.pid), signal);
const listIds = (queue, journal, type) =>
  existsSync(queue.getPath(journal))
    ? [...queue.read(journal).matchAll(new RegExp(`^${type}\t\\d+\t(\\S+)`, "gm"))].map(([, id]) => id)
    : [];
const submitJobs = (queue, count) => queue.run(["load", "--journal", "j", "--count", count]);

async function runCheck(queue, line) {
  const { code, out } = await queue.runScript(`expect-completed ${line}`, "--json");
  return { code, ...JSON.parse(out).result };
}

test("a worker runs each job, and returns from consume when it is stopped", async () => {
  const queue = await startQueue({ leaseMs: 60_000 });
  await submitJobs(queue, 20);
  const worker = startWorker(queue, "w1", "--work-ms", 0);
  await poll(() => listIds(queue, "w1", "confirmed")).toHaveLength(20);
  expect(await queue.runScript("expect-completed j w1")).toEqual({
    code: 0,
    out: "expect-completed ok: checked=20 redelivered=0\n",
    err: "",
  });
  worker.child.kill();
  expect(await worker.done).toMatchObject({ code: 0, err: "" });
  expect(queue.operations).toContain("goodbye");
  await poll(queue.listProcesses).toEqual([]);
});

test("after SIGKILL, each job that the queue completed has a finished run, and a torn line is dropped", async () => {
  const queue = await startQueue();
  await submitJobs(queue, 200);
  const worker = startWorker(queue, "w1", "--work-ms", 20);
  await poll(() => queue.completedIds.length).toBeGreaterThan(10);
  signalWorker(worker, "SIGKILL");
  await worker.done;
  expect(listIds(queue, "w1", "finished")).toEqual(expect.arrayContaining(queue.completedIds));
  appendFileSync(queue.getPath("w1"), "finished\t1\t0-0-");
  startWorker(queue, "w1", "--work-ms", 0);
  expect(await runCheck(queue, "j w1")).toMatchObject({ code: 0, checked: 200, anomalies: [] });
});

test.for([
  ["lost", 4, (queue) => queue.jobs.clear()],
  ["stalled", 5, () => {}],
])("the jobs of a killed worker are %s", async ([kind, code, changeQueue]) => {
  const queue = await startQueue({ leaseMs: 60_000 });
  await submitJobs(queue, 2);
  const worker = startWorker(queue, "w1", "--work-ms", 60_000);
  await poll(() => listIds(queue, "w1", "delivered")).toHaveLength(2);
  signalWorker(worker, "SIGKILL");
  changeQueue(queue);
  const job = { ackedAt: expect.any(Number), events: [{ type: "delivered", worker: 1 }] };
  expect(await runCheck(queue, "--redelivery-timeout 300 --settle 200 --lost ids j w1")).toMatchObject({
    code,
    anomalies: [{ kind, count: 2, jobs: [job, job] }],
  });
  expect(existsSync(queue.getPath("ids"))).toBe(kind === "lost");
});

test("a completed job that returns is repeated, but not if its worker was paused meanwhile", async () => {
  const queue = await startQueue({ leaseMs: 60_000 });
  const worker = startWorker(queue, "w1", "--work-ms", 0);
  await submitJobs(queue, 1);
  await poll(() => listIds(queue, "w1", "confirmed")).toHaveLength(1);
  const [id] = queue.completedIds;
  const restoreJob = () => queue.jobs.set(id, { id, command: "true ".padEnd(32, id.split("-")[2]), leaseEndsAt: 0 });
  signalWorker(worker, "SIGSTOP");
  restoreJob();
  await sleep(1500);
  signalWorker(worker, "SIGCONT");
  expect(await runCheck(queue, "j w1")).toMatchObject({ code: 0, redelivered: 1 });

  await sleep(2000);
  restoreJob();
  expect(await runCheck(queue, "j w1")).toMatchObject({ code: 6, anomalies: [{ kind: "repeated", count: 1 }] });
  expect(await runCheck(queue, "--allow-repeats j w1")).toMatchObject({
    code: 0,
    notTested: { repeats: expect.any(String) },
  });
});

test("a load slows down at its maximum backlog, and only while the queue holds that many jobs", async () => {
  const queue = await startQueue();
  const flags = ["--journal", "j", "--max-backlog", 50, "--concurrency", 4];
  await queue.run(["load", ...flags, "--duration", 2]);
  // The throttled rate is 25 a second.
  expect(queue.jobs.size).toBeLessThan(50 + 2 * 25 + 10);
  startWorker(queue, "w1", "--work-ms", 0);
  const { out } = await queue.run(["load", ...flags, "--count", 500]);
  expect(Number(/rate=(\d+)/.exec(out)[1])).toBeGreaterThan(2 * 25);
});

test("with no delivery at all, the check has no verdict", async () => {
  const queue = await startQueue();
  await submitJobs(queue, 1);
  queue.write("w1", "\ufeff# xce-worker-journal 1 scope=xce-test\r\npaused\t1\t2\r\n");
  const { code, err } = await queue.runScript("expect-completed --redelivery-timeout 1 j w1");
  expect([code, err]).toEqual([3, expect.stringContaining("no worker received any job")]);
});

test("worker journals that together exceed the limit are refused before they are read", async () => {
  const queue = await startQueue();
  await submitJobs(queue, 1);
  for (const name of ["w1", "w2"]) {
    queue.write(name, "");
    truncateSync(queue.getPath(name), 129 * 2 ** 20);
  }
  const { code, err } = await queue.runScript("expect-completed j w1 w2");
  expect([code, err]).toEqual([2, expect.stringContaining("the limit of 256 MiB")]);
});

test("consume is called again after it fails, and an adapter is started again after it exits", async () => {
  const handlers = `consume() {
    fs.appendFileSync("calls", process.pid + "\\n");
    if (fs.readFileSync("calls", "utf8").split("\\n").length === 3) process.exit(1);
    throw new Error("connection lost");
  }`;
  const queue = await startQueue({ handlers });
  queue.write("calls", "");
  const worker = startWorker(queue, "w1");
  await poll(() => queue.read("calls")).toMatch(/^(\d+\n)\1(?!\1)\d+\n/);
  expect(worker.seen.err).toContain("connection lost");
});

test.for([
  ["consume: undefined, list: () => []", 'answered receive with "unsupported"'],
  ["consume: ({ runJob }) => runJob({ id: 7, command: 'true' })", 'no valid "deliveries"'],
  ["consume: ({ confirmCompletion }) => new Promise(() => confirmCompletion('0-0-1-0'))", 'no valid "confirmed"'],
])("a worker ends on an adapter with `%s`", async ([handlers, message]) => {
  const { code, err } = await startWorker(await startQueue({ handlers }), "w1").done;
  expect([code > 0, err]).toEqual([true, expect.stringContaining(message)]);
});

test.for([
  ["# xce-journal 2 scope=xce-test\n", "w1:1: the first line"],
  ["notes", "it has no header line"],
  ["# xce-worker-journal 1 scope=other\n", 'the scope "other"'],
  ["# xce-worker-journal 1 scope=xce-test\nfinished\tsoon\n", "w1:2: not a worker's event"],
])("a worker does not change the file %j", async ([text, message]) => {
  const sandbox = createSandbox({ XCE_MASTERS: "stdio:cat" });
  sandbox.write("w1", text);
  expect((await sandbox.run(["worker", "--journal", "w1"])).err).toContain(message);
  expect(sandbox.read("w1")).toBe(text);
});
