import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

/** An adapter over `serveAdapter` that keeps its jobs in memory. `handlers` replace the defaults. */
function createServedAdapter(handlers = "") {
  const sandbox = createSandbox({ XCE_MASTERS: "stdio:xce_test zx adapter.ts", XCE_SCOPE: "mine" });
  const source = `import { AdapterError, serveAdapter } from "xce-test";
    fs.appendFileSync("starts", "start\\n");
    const jobs = [];
    serveAdapter({
      submit: (job) => ({ node: "a:1", position: BigInt(jobs.push(job)) }),
      list: ({ scope }) => jobs.filter((job) => job.scope === scope),
      purge: () => jobs.splice(0).length,
      members: () => [{ address: "a:1", role: "primary" }, { address: "b:1", role: "follower" }],
      ${handlers}
    });`;
  sandbox.write("adapter.ts", source);
  return sandbox;
}

/** An adapter in sh, which runs `body` for each request with its `$seq`. */
function createShellAdapter(body) {
  const sandbox = createSandbox({ XCE_MASTERS: "stdio:./adapter --key hunter2" });
  const parseSeq = `seq=$(printf %s "$request" | sed 's/.*"seq":\\([0-9]*\\).*/\\1/')`;
  sandbox.write("adapter", `#!/bin/sh\necho start >>starts\nwhile read -r request; do ${parseSeq}; ${body}; done\n`);
  return sandbox;
}

const parseRecords = (stdout) => stdout.trimEnd().split("\n").map(JSON.parse);
const readOutcomes = (sandbox) => [...sandbox.read("j").matchAll(/^0-0-\S+\t(\w+)/gm)].map(([, outcome]) => outcome);

test("one process serves every command, and ends with the script", async () => {
  const sandbox = createServedAdapter();
  const script = "wait-healthy\njobsub sleep 1\njoblist\nexpect-job $jobid\nexpect-acked j\njobpurge\nexpect-jobs 0";
  const { code, out } = await sandbox.runScript(script, "--journal", "j");
  expect([code, out]).toEqual([0, expect.stringMatching(/listed +sleep 1\n.*checked=1.*\n.*removed=1\n$/)]);
  expect(sandbox.read("j")).toMatch(/\tacked\t.*\ta:1\t1\b/);
  expect(sandbox.read("starts")).toBe("start\n");
  await expect.poll(sandbox.listProcesses).toEqual([]);
});

test.for([
  ["", 0, "unreadable"],
  ["listReplica: () => jobs,", 0, "compared"],
  ['listReplica: ({ node }) => jobs.slice(node === "b:1" ? 1 : 0),', 6, "compared"],
])("with `%s` the check has status %i, and the follower is %s", async ([handlers, status, state]) => {
  const { out } = await createServedAdapter(handlers).runScript(
    "jobsub\njobsub\nexpect-acked --full j",
    "--json",
    "--journal",
    "j",
  );
  expect(parseRecords(out)[2]).toMatchObject({ status, result: { replicas: [{ address: "a:1" }, { state }] } });
});

test("a list of many pages and long commands is read once, and arrives complete", async () => {
  const list = `list() {
    console.log("listing");
    return Array.from({ length: 25_000 }, (_, index) => ({ id: "0-0-" + index + "-0", command: "x".repeat(index < 20 ? 1e6 : 1) }));
  }`;
  const { code, err } = await createServedAdapter(list).runScript("expect-job 0-0-24999-0", "--timeout", 30_000);
  expect([code, err]).toEqual([0, "adapter: listing\n"]);
});

test("a thrown error or an exit is unknown, and only no-master is sent again", async () => {
  const sandbox = createServedAdapter(`submit({ command }) {
    fs.appendFileSync("calls", command + " ");
    if (command === "exit") process.exit(1);
    if (command === "throw") throw new Error("connection reset");
    if (command === "error" || (command === "no-master" && jobs.push(0) < 3)) throw new AdapterError(command, "denied");
  }`);
  const script = "set +e\njobsub error\njobsub throw\njobsub exit\njobsub no-master";
  const { err } = await sandbox.runScript(script, "--journal", "j", "--timeout", 20_000);
  expect(err).toMatch(/refused: .*denied\n.*connection reset\n.*exited with status 1\n$/);
  expect(readOutcomes(sandbox)).toEqual(["refused", "unknown", "unknown", "acked"]);
  expect(sandbox.read("calls")).toBe("error throw exit no-master no-master no-master ");
  expect(sandbox.read("starts")).toBe("start\nstart\n");
});

test.for([
  ["expect-jobs 0", '"status":"ok","total":0', 'no valid "jobs"'],
  ["expect-jobs 0", '"status":"fine"', 'no valid "status"'],
  ["expect-jobs 0", '"status":"unknown"', 'answered list with "unknown"'],
  ["expect-job 0-0-1-0", '"status":"ok","jobs":[],"total":5', "ended its list at 0 of 5"],
  ["joblist", '"status":"ok","jobs":[{"id":"0-0-1-0"}],"total":1', 'no valid "jobs"'],
  ["jobsub", '"status":"ok","id":"0-0-1-0"', "other than the one sent"],
  ["jobsub", '"status":"ok","id":"0-0-1-0","position":"a b"', 'no valid "position"'],
  ["jobsub", '"status":"ok","id":"0-0-1-0","node":"a"', 'no valid "node"'],
  ["members", '"status":"ok","members":[]', 'no valid "members"'],
  ["members", '"status":"ok","members":[{"address":"a:1","role":"leader"}]', 'no valid "members"'],
  ["joblist", "banner", "not JSON"],
])("%s gets no answer from the reply {%s}", async ([command, fields, message]) => {
  const result = await createShellAdapter(`echo '{"seq":'$seq',${fields}}'`).runScript(command, "--timeout", 1000);
  expect(result).toMatchObject({ code: 3, err: expect.stringContaining(message) });
});

test("the adapter's stderr is passed on, escaped and without its arguments", async () => {
  const sandbox = createShellAdapter(`printf 'usage: %s \\033[2J\\n' "$*" >&2; exit 127`);
  const { code, err } = await sandbox.runScript("joblist");
  expect([code, err.split("\n")[0]]).toEqual([1, "adapter: usage: --key [argument] \\x1b[2J"]);
  expect(err).toContain("refused: the adapter exited with status 127");
});

test("an adapter that always exits is not started in a tight loop", async () => {
  const sandbox = createShellAdapter("exit 1");
  expect((await sandbox.runScript("joblist", "--timeout", 900)).code).toBe(3);
  expect(sandbox.read("starts")).toBe("start\n");
});

test("an adapter that hangs gives unknown, and is killed with its children", async () => {
  const sandbox = createShellAdapter("sleep 600 | cat");
  expect((await sandbox.runScript("jobsub", "--journal", "j", "--timeout", 300)).code).toBe(3);
  expect(readOutcomes(sandbox)).toEqual(["unknown"]);
  await expect.poll(sandbox.listProcesses).toEqual([]);
});

test("a members call that hangs is repeated within a wait for health", async () => {
  const members = `() => (globalThis.wasCalled ? [{ address: "a:1", role: "primary" }] : new Promise(() => (globalThis.wasCalled = true)))`;
  const sandbox = createServedAdapter(`members: ${members},`);
  expect(await sandbox.runScript("wait-healthy 20000", "--timeout", 500)).toMatchObject({ code: 0, err: "" });
});

test("an adapter that takes longer than the timeout to start is not killed at every start", async () => {
  const sandbox = createServedAdapter();
  sandbox.write("adapter.ts", `await sleep(6500);\n${sandbox.read("adapter.ts")}`);
  expect(await sandbox.runScript("wait-healthy 25000", "--timeout", 500)).toMatchObject({ code: 0, err: "" });
});

const loadWithDeletes = (sandbox) => sandbox.run(["load", "--journal", "j", "--count", 20, "--delete-percent", 50]);

test.for([
  ["({ id }) => jobs.splice(jobs.findIndex((job) => job.id === id), 1).length", "deleted\t.*\t\t-"],
  ['() => ({ removed: 1, node: "b:1" })', "deleted\t.*\tb:1"],
  ["() => false", "delete-refused\t.*\tnot-found"],
  ["() => {}", "delete-unknown\t.*\tbad-reply"],
  ['() => Promise.reject(new Error("connection reset"))', "delete-unknown\t.*\tno-master"],
])("the delete handler `%s` is journalled as %j", async ([handler, line]) => {
  const sandbox = createServedAdapter(`delete: ${handler},`);
  expect((await loadWithDeletes(sandbox)).code).toBe(0);
  expect(sandbox.read("j")).toMatch(new RegExp(line));
});

test("an adapter that lists no operations gets only the requests of 0.2", async () => {
  const reply = '"status":"ok","members":[{"address":"a:1","role":"primary"}]';
  const sandbox = createShellAdapter(`echo "$request" >>requests; echo "$request" | sed 's/}$/,${reply}}/'`);
  expect(await loadWithDeletes(sandbox)).toMatchObject({
    code: 0,
    err: expect.stringContaining("no delete operation"),
  });
  expect(new Set(parseRecords(sandbox.read("requests")).map(({ op }) => op))).toEqual(new Set(["members", "submit"]));
});
