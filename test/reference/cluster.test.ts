import { once } from "node:events";
import { mkdirSync, statSync } from "node:fs";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test } from "vitest";
import { Controller } from "../../src/reference/controller.ts";
import { Store } from "../../src/reference/store.ts";
import { createSandbox, root } from "../support/binary.ts";
import { startReferenceCluster } from "../support/cluster.ts";
import { startFakeNode } from "../support/controller.ts";

async function connectToNode(sandbox, role) {
  const [host, port] = (await sandbox.cluster("status")).out.match(new RegExp(`(\\S+) ${role}`))[1].split(":");
  const socket = connect({ host, port });
  onTestFinished(() => socket.destroy());
  const replies = createInterface({ input: socket });
  return async (request) => {
    socket.write(`${JSON.stringify({ seq: 5, scope: "xce-test", ...request })}\n`);
    return JSON.parse((await once(replies, "line"))[0]);
  };
}

test("with no set-up, a one-liner and the example use the default cluster, and say so once", async () => {
  const sandbox = createSandbox({ XCE_CLUSTER_DIR: "" });
  expect((await sandbox.run(["cluster", "up"])).out).toBe("xce://127.0.0.1:7411,127.0.0.1:7412,127.0.0.1:7413\n");
  expect(statSync(sandbox.getPath(".local/state/xce-test/cluster")).mode & 0o777).toBe(0o700);
  const { code, err } = await sandbox.runScript("jobsub\nclient\njobsub");
  expect([code, err.match(/reference cluster/g).length]).toEqual([0, 1]);
  expect(await sandbox.run([`${root}/examples/failover.xce`])).toMatchObject({
    code: 0,
    out: expect.stringContaining("ACKED_JOBID 0-0-"),
  });
  await sandbox.run(["cluster", "down"]);
  expect(sandbox.listProcesses()).toEqual([]);
});

test("jobs survive down and up, and up is harmless on a running cluster", async () => {
  const sandbox = await startReferenceCluster();
  await sandbox.runScript("jobsub -a 3 sleep 1\njobsub", "--journal", "j");
  expect((await sandbox.cluster("up")).out.trim()).toBe(sandbox.url);
  expect((await sandbox.cluster("up", "--defect", "no-rejoin")).err).toContain("running with other settings");
  await sandbox.cluster("down");
  expect(await sandbox.getRoles()).toEqual(["down", "down", "down"]);
  await sandbox.cluster("up");
  const { code, out } = await sandbox.runScript("expect-acked j\nexpect-jobs 4\njoblist");
  expect([code, out.match(/sleep 1/g).length]).toEqual([0, 3]);
});

test("a lone node does not serve, and a second restores service", async () => {
  const sandbox = await startReferenceCluster();
  const primary = (await sandbox.getRoles()).indexOf("primary") + 1;
  for (const node of [1, 2, 3]) if (node !== primary) await sandbox.cluster("kill", node);
  expect(sandbox.listProcesses()).toEqual([String(sandbox.pid(primary))]);
  await expect.poll(sandbox.getRoles, { timeout: 5000 }).not.toContain("primary");
  expect((await sandbox.runScript("jobsub", "--timeout", 300)).code).toBe(3);
  await sandbox.cluster("start", (primary % 3) + 1);
  expect((await sandbox.runScript("jobsub")).code).toBe(0);
});

test("a primary paused under load is replaced, and comes back as a follower", async () => {
  const sandbox = await startReferenceCluster();
  const load = sandbox.start(["load", "--journal", "j"]);
  for (let round = 0; round < 3; round++) {
    const primary = (await sandbox.getRoles()).indexOf("primary");
    await sandbox.cluster("pause", "primary");
    expect((await sandbox.runScript("wait-primary 10000")).code).toBe(0);
    await sandbox.cluster("resume", "all");
    expect((await sandbox.runScript("wait-healthy")).code).toBe(0);
    expect((await sandbox.getRoles())[primary]).toBe("follower");
  }
  load.child.kill();
  await load.done;
  expect((await sandbox.runScript("expect-acked j")).code).toBe(0);
});

test("a write checks the lease in its own transaction", async () => {
  const { dir } = createSandbox();
  const controller = new Controller({ dir, node: 1, masters: ["h:1"], log: () => {} });
  controller.start();
  const submit = (id) =>
    new Promise((respond) => controller.handleRequest({ op: "submit", scope: "s", id, command: "" }, respond));
  expect(await submit("0-0-1-0")).toEqual({ status: "ok", id: "0-0-1-0" });
  const db = new DatabaseSync(`${dir}/jobs.db`);
  db.exec("UPDATE lease SET term = term + 1, node = 2");
  expect(await submit("0-0-2-0")).toEqual({ status: "no-master" });
  expect(db.prepare("SELECT count(*) AS jobs FROM jobs").get().jobs).toBe(1);
});

test("the controller implements the wire format", async () => {
  const sandbox = await startReferenceCluster();
  const sendRequest = await connectToNode(sandbox, "primary");
  const id = "0-0-9223372036854775807-0";
  for (const command of ["first", "again"])
    expect(await sendRequest({ op: "submit", id, command, extra: 1 })).toEqual({ seq: 5, status: "ok", id });
  await sendRequest({ op: "submit", id: "0-0-7", command: "array", elements: 2 });
  await sendRequest({ op: "submit", id: "0-0-8-0", command: "apart", scope: "xce-test2" });
  expect(await sendRequest({ op: "list", limit: 0 })).toEqual({ seq: 5, status: "ok", jobs: [], total: 3 });
  const page = await sendRequest({ op: "list", limit: 2 });
  expect(page.jobs).toEqual([
    { id, state: "pending", command: "first" },
    { id: "0-0-7[1]", state: "pending", command: "array" },
  ]);
  expect(await sendRequest({ op: "list", limit: 2, after: page.next })).not.toHaveProperty("next");
  const ids = [id, "0-0-9223372036854775806-0", "0-0-7", "0-0-07[2]", "0-0-7[3]", "0-0-8-0"];
  expect((await sendRequest({ op: "find", ids })).found).toEqual([id, "0-0-07[2]"]);
  for (const request of [
    { op: "dance" },
    { op: "submit", id: "x", command: "" },
    { op: "find", ids: Array(10_001).fill(id) },
  ]) {
    expect(await sendRequest(request)).toMatchObject({ status: "error", message: expect.any(String) });
  }
  expect((await sendRequest({ op: "purge" })).removed).toBe(3);
  expect((await sendRequest({ op: "list", limit: 0, scope: "xce-test2" })).total).toBe(1);
  const redirect = await (await connectToNode(sandbox, "follower"))({ op: "find", ids: [] });
  expect((await sandbox.cluster("status")).out).toContain(`${redirect.primary} primary`);
});

test("the controller announces deletes, and deletes one job of one scope", async () => {
  const sendRequest = await connectToNode(await startReferenceCluster(), "primary");
  expect((await sendRequest({ op: "find", ids: [] })).operations).toEqual(["delete"]);
  const ids = ["0-0-9223372036854775807-0", "0-0-9223372036854775806-0"];
  for (const id of ids) await sendRequest({ op: "submit", id, command: "" });
  await sendRequest({ op: "submit", id: ids[0], command: "", scope: "xce-test2" });
  for (const removed of [1, 0])
    expect(await sendRequest({ op: "delete", id: ids[0] })).toEqual({ seq: 5, status: "ok", removed });
  expect(await sendRequest({ op: "list", limit: 9 })).toMatchObject({ total: 1, jobs: [{ id: ids[1] }] });
  expect((await sendRequest({ op: "find", ids, scope: "xce-test2" })).found).toEqual([ids[0]]);
  for (const id of ["x", "0-0-7[1]", undefined])
    expect(await sendRequest({ op: "delete", id })).toMatchObject({ status: "error" });
});

test.for([
  ["restore-after-delete", ["0-0-1-0"]],
  [undefined, []],
])("after a failover with the defect %s, the deleted jobs that exist are %j", async ([defect, expectedIds]) => {
  const sandbox = await startReferenceCluster(...(defect ? ["--defect", defect] : []));
  const sendRequest = await connectToNode(sandbox, "primary");
  const ids = ["0-0-1-0", "0-0-2-0"];
  for (const op of ["submit", "delete"]) for (const id of ids) await sendRequest({ op, id, command: "" });
  await sandbox.cluster("kill", "primary");
  await sandbox.runScript("wait-primary");
  expect((await (await connectToNode(sandbox, "primary"))({ op: "find", ids })).found).toEqual(expectedIds);
});

test.for([2, 100])("a purge of %i jobs leaves the other scope's jobs as they were", (jobCount) => {
  using store = new Store(createSandbox().dir);
  const createJobs = (scope, length) =>
    Array.from({ length }, (_, index) => ({ scope, number: `${index}`, command: scope }));
  store.insert([
    ...createJobs("purged", jobCount),
    ...createJobs("kept", 2),
    { scope: "kept", number: "7", elements: 2, command: "array" },
  ]);
  const keptPage = store.list("kept", 0, 3);
  expect(store.runLocked(() => store.purge("purged"))).toBe(jobCount);
  expect([store.list("purged", 0, 9), store.list("kept", 0, 3)]).toEqual([{ jobs: [], total: 0 }, keptPage]);
  expect(store.prepare("SELECT count(*) AS count FROM jobs").get().count).toBe(4);
});

test("the largest array is listed completely", async () => {
  const { out } = await (await startReferenceCluster()).runScript(
    "jobsub -a 100000\nexpect-job $jobid[100000]\njoblist",
  );
  expect(new Set(out.match(/^0-0-\S+/gm)).size).toBe(100_000);
});

test("a pid that now belongs to another process is not signalled", async () => {
  const sandbox = await startReferenceCluster();
  await sandbox.cluster("kill", 1);
  const { child } = sandbox.start(["600"], { program: "sleep" });
  sandbox.write("cluster/node-1.pid", sandbox.read("cluster/node-1.pid").replace(/^\d+/, child.pid));
  await sandbox.cluster("down");
  expect(sandbox.listProcesses()).toEqual([String(child.pid)]);
});

test("a port in use is named, and no node is left running", async () => {
  const sandbox = createSandbox();
  const port = Number((await startFakeNode()).address.split(":")[1]);
  const { code, out, err } = await sandbox.run(["cluster", "up", "--port", port]);
  expect([code, out, err, sandbox.listProcesses()]).toEqual([
    1,
    "",
    expect.stringContaining(`${port}: the port is in use`),
    [],
  ]);
});

test("a fault on a cluster that does not exist is an error", async () => {
  expect(await createSandbox().run(["cluster", "kill", "all"])).toMatchObject({
    code: 1,
    err: expect.stringContaining("cluster up"),
  });
});

test.for([
  [1, /0-0-7\[2\] +pending +kept/],
  [2, /has format 2/],
])("stored data of format %i is opened intact or refused by name", async ([version, message]) => {
  const sandbox = createSandbox();
  mkdirSync(sandbox.getPath("cluster"));
  const db = new DatabaseSync(sandbox.getPath("cluster/jobs.db"));
  db.exec(`
    CREATE TABLE lease (term INTEGER NOT NULL, node INTEGER NOT NULL);
    CREATE TABLE scopes (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, total INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE jobs (serial INTEGER PRIMARY KEY, scope INTEGER NOT NULL, number INTEGER NOT NULL,
      element INTEGER NOT NULL, command TEXT, UNIQUE (scope, number, element));
    CREATE INDEX jobs_in_order ON jobs (scope);
    INSERT INTO lease VALUES (4, 2);
    INSERT INTO scopes VALUES (1, 'xce-test', 2);
    INSERT INTO jobs VALUES (1, 1, 7, 1, 'kept'), (2, 1, 7, 2, NULL);
    PRAGMA user_version = ${version}`);
  db.close();
  const { out, err } = await sandbox.runShell(
    'url=$(xce_test cluster up --port 0) && echo joblist | xce_test --masters "$url"',
  );
  expect(out + err).toMatch(message);
});
