// The sandbox driver's actions, on shell processes whose state the test reads independently.
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { getStatus } from "../../src/platform/status.ts";
import { createAction, createTestCluster, pollOptions, sleeper, startCluster } from "./sandbox.ts";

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
  await expect(startCluster({ processes: { server: sleeper }, ...file }, { timeoutMs: 1000 })).rejects.toThrow(message);
});

test("ready is retried each time that it is waited for", async () => {
  const { cluster, write } = await startCluster(
    { processes: { server: sleeper }, ready: "rm standby" },
    { timeoutMs: 1000 },
  );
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

test("a failure to save the evidence is an error, and the sandbox is still removed", async () => {
  const { cluster, getPath, write, listProcesses } = await startCluster({});
  write("file", "");
  await expect(cluster.stop({ directory: getPath("file/saved"), isEvidence: true })).rejects.toThrow(
    /logs and data were not saved: ENOTDIR/,
  );
  expect(listProcesses()).toEqual([]);
});

test.each([
  ["Go", "panic: tocommit(9) is out of range"],
  ["Go's runtime", "fatal error: concurrent map writes"],
  ["Rust", "thread main panicked at src/log.rs:7:1:\nindex out of bounds"],
  ["PostgreSQL", "2026-01-01 [7] PANIC:  could not locate a valid checkpoint record"],
])("a panic of %s is shown, although a long stack trace follows it", async (_, panic) => {
  const { cluster } = await startCluster({
    nodes: 1,
    settings: { PANIC: panic },
    processes: { server: '[ $START_COUNT = 2 ] || { echo "$PANIC"; seq -f "frame %g" 50000; }; exit 2' },
  });
  const readDetail = async () => (await cluster.listExits())[0]?.detail;
  const logEnd = "its log ends: frame 49998 / frame 49999 / frame 50000";
  await expect
    .poll(readDetail, pollOptions)
    .toBe(`server exited with status 2; it logged "${panic.replace("\n", " / ")}"; ${logEnd}`);
  await cluster.revert(createAction("kill", [1]));
  await expect.poll(readDetail, pollOptions).toBe(`server exited with status 2; ${logEnd}`);
});

test("startTimeout extends start-up, which says what it is waiting for", async () => {
  const init = "test -e open || { echo no quorum; exit 1; }";
  const { cluster, start, write } = await createTestCluster(
    { startTimeout: 20_000, setup: "sleep 1", init },
    { timeoutMs: 200 },
  );
  const started = start();
  await expect.poll(cluster.describeStartup, pollOptions).toBe("the setup command");
  await expect.poll(cluster.describeStartup, pollOptions).toMatch(/^the init command, which last .* no quorum$/);
  write("open", "");
  await started;
  expect([cluster.startTimeoutMs, await cluster.describeStartup()]).toEqual([20_000, undefined]);
});

test("an adapter's environment bypasses proxies, has this xce_test, and has the URL of the base", async () => {
  vi.stubEnv("no_proxy", "corp.example");
  vi.stubEnv("NO_PROXY", "");
  onTestFinished(() => vi.unstubAllEnvs());
  const { runClient } = await startCluster({ extends: "etcd", processes: { etcd: sleeper } });
  const addresses = "corp.example,10.77.0.1,10.77.0.2,10.77.0.100,10.77.0.254";
  expect(runClient("echo $NO_PROXY $no_proxy $XCE_BASE_URL; xce_test --version")).toMatch(
    new RegExp(`^${addresses} ${addresses} etcd://10.77.0.1:2379,10.77.0.2:2379\n.*\\d+\\.\\d+`),
  );
});

test("a maintenance command runs on its node, and a failure or a timeout only leaves it unobserved", async () => {
  const maintenance = { record: "sleep 0.1; echo $NODE $(hostname -i) >>record", fail: "[ $NODE = 1 ]", hang: sleeper };
  const { cluster, read } = await startCluster({ maintenance }, { timeoutMs: 1500 });
  expect(cluster.maintenanceNames).toEqual(["record", "fail", "hang"]);
  for (const [name, nodes, isObserved] of [
    ["record", [2], true],
    ["record", [1], true],
    ["fail", [1, 2], false],
    ["hang", [1], false],
  ]) {
    const action = createAction("maintenance", nodes, { name });
    await cluster.inject(action);
    expect(await cluster.readEffect(action), name).toEqual({ isObserved });
    await cluster.revert(action);
  }
  expect([read("record"), await cluster.listExits()]).toEqual(["2 10.77.0.2\n1 10.77.0.1\n", []]);
  await expect(cluster.inject(createAction("maintenance", [1], { name: "absent" }))).rejects.toThrow(
    "no maintenance command absent",
  );
});

test.each([[["wipe"]], [["wipe", "power-cut"]]])("a wipe leaves what setup wrote, with %j", async (actionTypes) => {
  const { cluster, runClient } = await startCluster(
    {
      setup: 'cd "$DATA_DIR"; mkdir config; echo initial >config/file',
      processes: { server: `cd "$DATA_DIR"; echo changed >config/file; echo job >.log; ${sleeper}` },
    },
    { actionTypes },
  );
  const readData = (node) => runClient(`cd "$SHARED_DIR/../node-${node}"; grep -r . . | sort`);
  const fullData = "./.log:job\n./config/file:changed\n";
  await expect.poll(() => readData(1) + readData(2), pollOptions).toBe(fullData + fullData);
  const [wipe, kill] = [createAction("wipe", [1]), createAction("kill", [1])];
  await expect(cluster.inject(wipe)).rejects.toThrow("node 1 must be stopped");
  const expectDurableData = async (expected) => {
    if (actionTypes.includes("power-cut")) await cluster.inject(createAction("power-cut", [1]));
    expect([readData(1), readData(2)]).toEqual([expected, fullData]);
  };

  await cluster.inject(kill);
  await cluster.inject(wipe);
  expect(await cluster.readEffect(wipe)).toEqual({ isObserved: true });
  await expectDurableData("./config/file:initial\n");
  await cluster.revert(wipe);
  await cluster.revert(wipe);
  await expectDurableData(fullData);
  expect(await cluster.readEffect(kill), "the node is still stopped").toEqual({ isObserved: true });
});

test("every process of a node restarts after a file is damaged, so that none meets the damage rounds later", async () => {
  const { cluster, runClient } = await startCluster(
    { processes: { server: sleeper, sentinel: `echo started >>"$DATA_DIR/state"; ${sleeper}` } },
    { actionTypes: ["corrupt-file"] },
  );
  const countStarts = () => runClient('wc -c <"$SHARED_DIR/../node-1/state"') / "started\n".length;
  await expect.poll(countStarts, pollOptions).toBe(1);
  const kill = createAction("kill", [1]);
  await cluster.inject(kill);
  await cluster.inject(createAction("corrupt-file", [1], { damage: "flip-bit", seed: 1 }));
  await cluster.revert(kill);
  await expect.poll(countStarts, pollOptions).toBe(2);
});

test("a start waits for a power cut that is under way, which would otherwise wait for the new process to exit", async () => {
  // Node 1 holds much memory, so that its exit takes long enough for a start of node 2 to come in between.
  const holdMemory = "[ $NODE = 2 ] || { head -c 300M /dev/zero | tail | sleep 600 & sleep 1; }";
  const { cluster } = await startCluster(
    { processes: { server: `${holdMemory}; while :; do echo >>"$DATA_DIR/log"; sleep 0.1; done` } },
    { actionTypes: ["crash-point"] },
  );
  const crashPoint = createAction("crash-point", [1], { site: "write log", crash: "power-cut", holdMs: 100 });
  for (let crashCount = 0; crashCount < 3; crashCount++) {
    await cluster.inject(crashPoint);
    while (!(await cluster.readEffect(crashPoint)).isObserved) await cluster.revert(createAction("kill", [2]));
    await cluster.revert(crashPoint);
    expect(await cluster.readEffect(crashPoint)).toMatchObject({ crashedNodes: [1, 2] });
    await cluster.revert(createAction("kill", [1, 2]));
  }
  expect(await cluster.listExits()).toEqual([]);
});
