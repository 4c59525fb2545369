// The sandbox driver's actions, on shell processes whose state the test reads independently.
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { stringify } from "yaml";
import { createCluster } from "../../src/cluster/create.ts";
import { getStatus } from "../../src/platform/status.ts";
import { createSandbox, findProcesses } from "../support/binary.ts";

const pollOptions = { timeout: 10_000 };
const createAction = (type, numbers, more = {}) => ({ type, nodes: numbers.map((number) => ({ number })), ...more });

async function startCluster(file, timeoutMs = 10_000) {
  const sandbox = createSandbox();
  const settings = { XCE_SANDBOX: sandbox.dir, ...file.settings };
  const text = stringify({ version: 1, nodes: 2, url: "stdio:true", ...file, settings });
  const cluster = await createCluster({ name: "c.yaml", text, directory: sandbox.dir }, { settings: {} });
  onTestFinished(() => cluster.stop());
  const { signal } = new AbortController();
  const connection = await cluster.start({ timeoutMs, actionTypes: [], signal, writeTranscript() {} });
  const [program, ...args] = connection.commandPrefix;
  const env = { ...process.env, ...connection.environment };
  const runClient = (script) =>
    execFileSync(program, [...args, "sh", "-c", script], { env, cwd: sandbox.dir }).toString();
  /** The kernel's state letter of each process that has `ROLE=role` in its environment. */
  const readStates = (role) =>
    findProcesses(`ROLE=${sandbox.dir}/${role}\0`)
      .map((pid) => /\) (\w)/.exec(readFileSync(`/proc/${pid}/stat`, "latin1"))[1])
      .join("");
  return { ...sandbox, cluster, connection, runClient, readStates };
}

const sleeper = "exec sleep 600";

test("commands get their variables and directory, and none of the client's environment", async () => {
  vi.stubEnv("ETCD_NAME", "inherited");
  onTestFinished(() => vi.unstubAllEnvs());
  const { connection, read, runClient } = await startCluster({
    settings: { VALUE: "$(false) 'a'" },
    user: "nobody",
    serverVersion: "echo version 7; echo more",
    env: { ADDRESSES: "{hosts:1}" },
    services: { store: `echo $HOST $SERVICE_HOST >service; ${sleeper}` },
    setup: 'echo "$NODE|$HOST|$HOSTS|$VALUE|$ETCD_NAME|$(id -un)" >"$DATA_DIR/setup"',
    processes: { server: `cp "$DATA_DIR/setup" "$SHARED_DIR/$NODE"; ${sleeper}` },
    init: 'echo attempt >>attempts; [ $(wc -l <attempts) -gt 1 ] && [ -s "$SHARED_DIR/2" ] && [ -s service ]',
  });
  expect(connection).toMatchObject({ serverVersion: "version 7", hosts: ["10.77.0.1", "10.77.0.2"] });
  expect(runClient('cat "$SHARED_DIR/2"')).toBe("2|10.77.0.2|10.77.0.1 10.77.0.2|$(false) 'a'||nobody\n");
  expect(read("service")).toBe("10.77.0.100 10.77.0.100\n");
  expect(runClient(`echo $ADDRESSES $PPID; cat /proc/${process.pid}/comm >/dev/null; ip route`)).toMatch(
    new RegExp(`^10.77.0.1:1,10.77.0.2:1 ${process.pid}\n10.77.0.0/24 dev bridge0 .*\n$`),
  );
});

test("pause and kill reach a daemon that has left the member's tree, and no other process", async () => {
  const { cluster, readStates } = await startCluster({
    processes: {
      server: `export ROLE=$XCE_SANDBOX/server$NODE; setsid -f sleep 600; ${sleeper}`,
      sentinel: `ROLE=$XCE_SANDBOX/sentinel$NODE ${sleeper}`,
    },
  });
  const readAll = () => ["server1", "sentinel1", "server2"].map(readStates).join(" ");
  for (const [type, expected] of Object.entries({ pause: "TT S SS", kill: " S SS", terminate: " S SS" })) {
    await expect.poll(readAll, pollOptions).toBe("SS S SS");
    const action = createAction(type, [1]);
    expect(await cluster.readEffect(action)).toEqual({ isObserved: false });
    await cluster.inject(action);
    expect([readAll(), await cluster.readEffect(action)]).toEqual([expected, { isObserved: true }]);
    expect(await cluster.listExits()).toEqual([]);
    await Promise.all([cluster.revert(action), cluster.revert(action)]);
  }
  await expect.poll(readAll, pollOptions).toBe("SS S SS");
});

test("terminate waits for the exit, and changes a setting on that node only", async () => {
  const { cluster, read } = await startCluster({
    settings: { RELEASE: "old" },
    processes: { server: "trap 'sleep 0.2; echo stop >>$NODE; exit' TERM; echo $RELEASE >>$NODE; sleep 600 & wait" },
    init: "test -s 1 -a -s 2",
  });
  const upgrade = createAction("terminate", [1], { settings: { RELEASE: "new" } });
  await cluster.inject(upgrade);
  expect(read("1")).toBe("old\nstop\n");
  await cluster.revert(upgrade);
  await cluster.inject(createAction("kill", [2]));
  await cluster.revert(createAction("kill", [2]));
  await expect.poll(() => [read("1"), read("2")], pollOptions).toEqual(["old\nstop\nnew\n", "old\nold\n"]);
});

test("an exit that no action caused is listed until the node starts again, and its kill has no effect", async () => {
  const { cluster } = await startCluster({
    processes: { server: `if [ $NODE = 2 ] && mkdir once; then echo out of memory; exit 7; fi; ${sleeper}` },
  });
  const exit = { node: 2, detail: "server exited with status 7; its log ends: out of memory" };
  await expect.poll(() => cluster.listExits(), pollOptions).toEqual([exit]);
  const kill = createAction("kill", [2]);
  await cluster.inject(kill);
  expect([await cluster.readEffect(kill), await cluster.listExits()]).toEqual([{ isObserved: false }, [exit]]);
  await cluster.revert(kill);
  expect(await cluster.listExits()).toEqual([]);
});

test.each([
  [{ setup: "echo no space; exit 3" }, /setup on node \d exited with status 3; its log ends: no space/],
  [{ init: "echo not yet; false" }, /init did not succeed within 1000 ms; .* not yet/],
  [{ init: sleeper, processes: { server: `${sleeper} &` } }, /status 0; .* must stay in the foreground/],
  [{ init: sleeper, services: { store: "echo bad flag; exit 1" } }, /a service failed at start: store .* bad flag/],
])("%j fails the start", async (file, message) => {
  await expect(startCluster({ processes: { server: sleeper }, ...file }, 1000)).rejects.toThrow(message);
});

test("ready is retried each time that it is waited for", async () => {
  const { cluster, write } = await startCluster({ processes: { server: sleeper }, ready: "rm standby" }, 1000);
  write("standby", "");
  await cluster.waitUntilReady();
  await expect(cluster.waitUntilReady()).rejects.toMatchObject({
    status: 3,
    message: expect.stringMatching(/^ready did not succeed/),
  });
});

test.for([
  { readyCount: 0, status: 1, message: "node 1 failed at start: server exited with status 7; its log is empty" },
  { readyCount: 1, status: 3, message: "node 1: server exited with status 7; its log is empty" },
])("an exit during ready, after $readyCount successes, has status $status", async ({ readyCount, ...expected }) => {
  const { cluster, write, listProcesses } = await startCluster({
    nodes: 1,
    processes: { server: "until [ -e crash ]; do sleep 0.02; done; exit 7" },
    ready: `rm standby || { touch crash; ${sleeper}; }`,
  });
  for (let count = 0; count < readyCount; count++) {
    write("standby", "");
    await cluster.waitUntilReady();
  }
  const error = await cluster.waitUntilReady().catch((reason) => reason);
  expect({ status: getStatus(error), message: error.message }).toEqual(expected);
  expect(listProcesses(), "the abandoned ready command").toEqual([]);
});

test("network actions drop the expected directions, overlap, and never affect the client", async () => {
  // Every host sends a datagram to every other each 10 ms, and records the senders of the last 300 ms.
  const peer = `exec ${process.execPath} -e '
    const { HOST, HOSTS, SERVICE_HOST, SHARED_DIR, NODE = "s" } = process.env, seenAt = {}, fs = require("fs");
    const socket = require("dgram").createSocket("udp4").on("message", (name) => { seenAt[name] = Date.now(); });
    socket.on("error", () => {}).bind(9000, () => setInterval(() => {
      for (const host of [...HOSTS.split(" "), SERVICE_HOST]) if (host !== HOST) socket.send(NODE, 9000, host);
      const senders = Object.keys(seenAt).filter((name) => Date.now() - seenAt[name] < 300);
      fs.writeFileSync(SHARED_DIR + "/" + NODE, senders.sort().join(""));
    }, 10));
    require("http").createServer((_, response) => response.end("reachable")).listen(80);'`;
  const { cluster, connection, runClient } = await startCluster({ nodes: 3, processes: { peer }, services: { peer } });
  const readSenders = () =>
    [1, 2, 3, "s"].map((name) => readFileSync(`${connection.environment.SHARED_DIR}/${name}`, "utf8")).join(" ");
  const expectSenders = (expected) => expect.poll(readSenders, pollOptions).toBe(expected);
  await expectSenders("23s 13s 12s 123");

  const isolate = createAction("isolate", [1]);
  const partition = createAction("partition", [3], { blockedLinks: [[2, 3]] });
  await cluster.inject(isolate);
  await expectSenders(" 3s 2s 23");
  const request = `${process.execPath} -e 'fetch("http://10.77.0.1").then((reply) => reply.text()).then(console.log)'`;
  expect(runClient(`env -i ${request}`)).toBe("reachable\n");
  await cluster.inject(partition);
  await expectSenders(" 3s s 23");
  await cluster.revert(isolate);
  await expectSenders("23s 13s 1s 123");
  await cluster.revert(partition);
  await cluster.revert(partition);

  const loss = createAction("packet-loss", [1], { percent: 30 });
  await cluster.inject(loss);
  await expect.poll(async () => (await cluster.readEffect(loss)).droppedPacketCount, pollOptions).toBeGreaterThan(60);
  await expectSenders("23s 13s 12s 123");
});

test("a filter that drops nothing has no observed effect", async () => {
  const { cluster } = await startCluster({ processes: { server: sleeper } });
  await cluster.inject(createAction("isolate", [1]));
  expect(await cluster.readEffect(createAction("isolate", [1]))).toEqual({ isObserved: false, droppedPacketCount: 0 });
});

test("a long log is bounded while it runs and when it is saved, and data is saved as evidence", async () => {
  const { cluster, connection, getPath, read } = await startCluster({
    nodes: 1,
    settings: { DB_PASSWORD: "hunter-4" },
    processes: {
      server: `yes line | head -c 200000000; sleep 0.3; echo last $DB_PASSWORD; echo data >"$DATA_DIR/file"; touch done; ${sleeper}`,
    },
    init: "test -e done",
  });
  const logPath = `${connection.environment.SHARED_DIR}/../logs/node-1-server.log`;
  await expect.poll(() => statSync(logPath).size).toBeLessThan(5_000_000);
  const readLog = async () => (await cluster.readLogs([{ number: 1 }]))[0].text;
  expect((await readLog()).length).toBeLessThanOrEqual(32_768);
  await cluster.markLogs();
  expect(await readLog()).toMatch(/^(line\n){100,500}last hunter-4\n$/);
  await cluster.stop({ directory: getPath("saved"), isEvidence: true });
  expect(statSync(getPath("saved/node-1-server.log")).size).toBeLessThanOrEqual(256 * 1024);
  expect(read("saved/node-1-server.log")).toMatch(/line\nlast \[secret\]\n$/);
  expect(read("saved/data/node-1/file")).toBe("data\n");
  expect(existsSync(logPath)).toBe(false);
});

test("a log with Unicode line separators is read unchanged", async () => {
  const { cluster } = await startCluster({
    nodes: 1,
    processes: { server: `printf 'a\\342\\200\\250b\\342\\200\\251c'; touch done; ${sleeper}` },
    init: "test -e done",
  });
  expect(await cluster.readLogs([{ number: 1 }])).toEqual([{ node: 1, text: "a\u2028b\u2029c" }]);
});

test("orphans are reaped, and a full tmpfs or a dead supervisor is an error", async () => {
  const { cluster, connection, runClient, listProcesses } = await startCluster({
    nodes: 1,
    processes: { server: `setsid -f sh -c 'echo $$ >"$SHARED_DIR/orphan"'; ${sleeper}` },
    init: 'test -s "$SHARED_DIR/orphan"',
  });
  const supervisorPid = /\d+/.exec(connection.environment.SHARED_DIR)[0];
  const orphanPid = runClient('cat "$SHARED_DIR/orphan"').trim();
  await expect.poll(() => readdirSync(`/proc/${supervisorPid}/root/proc`), pollOptions).not.toContain(orphanPid);

  runClient(`nsenter --target=${supervisorPid} --mount mount -n --options-mode ignore -o remount,size=1m tmpfs /run`);
  await expect(cluster.listExits()).rejects.toThrow(/tmpfs .* is full/);
  process.kill(Number(supervisorPid), "SIGKILL");
  await expect.poll(listProcesses, pollOptions).toEqual([]);
  await expect(cluster.listExits()).rejects.toThrow("the sandbox's supervisor exited with SIGKILL");
});
