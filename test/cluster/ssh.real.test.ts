import { expect, onTestFinished, test } from "vitest";
import { SshCluster } from "../../src/cluster/ssh/driver.ts";
import { nodes, startSshHosts } from "./ssh-hosts.ts";

const [node1, node2] = nodes;
const pollOptions = { timeout: 20_000 };
const defaultSsh = {
  pid: "cat /run/node$NODE/pid",
  start: "cd /run/node$NODE && setsid -f ./run",
  logs: "cat /run/node$NODE/log",
};

async function startIdleServers() {
  const hosts = await startSshHosts();
  await hosts.installServer('echo "started $VERSION"; sleep 600 & echo $! >child; wait');
  await hosts.startOnNodes("./run");
  await expect.poll(() => hosts.readState(3), pollOptions).toBe("S");
  return hosts;
}

function createDriver(hosts, ssh = {}, options = {}) {
  const cluster = new SshCluster({
    name: "test",
    url: "etcd://10.78.0.1:2379",
    ssh: { command: hosts.sshCommand, ...defaultSsh, ...ssh },
    isSupervised: false,
    settings: { VERSION: "old" },
    ...options,
  });
  onTestFinished(() => cluster.stop());
  return cluster;
}

async function startDriver(hosts, ssh, options, members = nodes, actionTypes = ["kill", "isolate"]) {
  const cluster = createDriver(hosts, ssh, options);
  await cluster.start({ timeoutMs: 20_000, actionTypes, signal: new AbortController().signal, writeTranscript() {} });
  await cluster.prepareNodes(members);
  return cluster;
}

test("kill, terminate and pause reach the server's tree, and are reverted once", async () => {
  const hosts = await startIdleServers();
  const cluster = await startDriver(hosts);
  const readChildState = async () =>
    (await hosts.runInside("cut -d' ' -f3 /proc/$(cat /run/node1/child)/stat")).out.trim();
  for (const [action, state] of [
    [{ type: "kill", nodes: [node1] }, /^Z?$/],
    [{ type: "terminate", nodes: [node1] }, /^Z?$/],
    [{ type: "pause", nodes: [node1] }, /^T$/],
  ]) {
    await cluster.inject(action);
    expect(await hosts.readState(1)).toMatch(state);
    expect(await readChildState()).toMatch(state);
    expect(await cluster.readEffect(action)).toEqual({ isObserved: true });
    await cluster.revert(action);
    await cluster.revert(action);
    await expect.poll(() => Promise.all([hosts.readState(1), readChildState()]), pollOptions).toEqual(["S", "S"]);
  }
  expect(await cluster.readLogs([node1, node2])).toEqual([
    { node: 1, text: "started \nstarted old\nstarted old\n" },
    { node: 2, text: "started \n" },
  ]);
});

test("network actions drop the right packets, count them, and spare ssh and the client", async () => {
  const hosts = await startIdleServers();
  const cluster = await startDriver(hosts);
  const targets = [["10.78.0.2"], ["fd78::2"], ["10.78.0.3"], ["10.78.0.253"], ["10.78.0.254"]];
  const listReachable = () => Promise.all(targets.map(([address]) => hosts.canReach(1, address)));
  for (const [action, expected] of [
    [{ type: "isolate", nodes: [node1] }, [false, false, false, false, true]],
    [{ type: "partition", nodes: [node1], blockedLinks: [[2, 1]] }, [false, false, true, true, true]],
    [{ type: "packet-loss", nodes: [node1], percent: 100 }, [false, false, false, true, true]],
  ]) {
    await cluster.inject(action);
    if (action.type === "partition") expect(await cluster.readEffect(action)).toMatchObject({ isObserved: false });
    expect(await listReachable()).toEqual(expected);
    expect([await hosts.canReach(2, "10.78.0.1", 22), await hosts.canReach(2, "10.78.0.3")]).toEqual([true, true]);
    expect((await cluster.readEffect(action)).droppedPacketCount).toBeGreaterThan(0);
    await cluster.revert(action);
  }
  expect(await listReachable()).not.toContain(false);
  expect((await hosts.runInside("ip netns exec node1 nft list ruleset")).out).toBe("");
});

test("a pause and an isolation last while renewed, and expire after SIGKILL of the injecting processes", async () => {
  const hosts = await startIdleServers();
  const cluster = await startDriver(hosts, {}, { leaseMs: 2500 });
  const actions = [
    { type: "pause", nodes: [node1] },
    { type: "isolate", nodes: [node1] },
    { type: "partition", nodes: [node2], blockedLinks: [[2, 3]] },
  ];
  const readFaults = () =>
    Promise.all([hosts.readState(1), hosts.canReach(1, "10.78.0.3"), hosts.canReach(2, "10.78.0.3")]);
  for (const action of actions) await cluster.inject(action);
  await new Promise((resolve) => setTimeout(resolve, 3000));
  expect(await readFaults()).toEqual(["T", false, false]);

  // Without its key, the driver cannot connect again.
  const killAgents = `mv /run/user-key /run/saved-key; for directory in /proc/[0-9]*; do
    [ "$(tr '\\0' ' ' <$directory/cmdline)" = "xce_test node " ] && kill -9 \${directory#/proc/} && echo killed; done`;
  expect((await hosts.runInside(killAgents)).out).toBe("killed\n".repeat(3));
  await expect.poll(readFaults, pollOptions).toEqual(["S", true, true]);
  await hosts.runInside("mv /run/saved-key /run/user-key");
  for (const action of actions) expect(await cluster.readEffect(action)).toEqual({ isObserved: false });
});

test("a new driver reverts what another injected", async () => {
  const hosts = await startIdleServers();
  const cluster = await startDriver(hosts, {}, { leaseMs: 600_000 });
  const actions = [
    { type: "pause", nodes: [node1] },
    { type: "isolate", nodes: [node1] },
    { type: "kill", nodes: [node2] },
  ];
  for (const action of actions) await cluster.inject(action);
  await cluster.stop();
  expect([await hosts.readState(1), await hosts.canReach(1, "10.78.0.3")]).toEqual(["T", false]);
  const successor = createDriver(hosts);
  for (const action of JSON.parse(JSON.stringify(actions))) await successor.revert(action);
  const readHealth = () => Promise.all([hosts.readState(1), hosts.readState(2), hosts.canReach(1, "10.78.0.3")]);
  await expect.poll(readHealth, pollOptions).toEqual(["S", "S", true]);
});

test("a pid that is not one live server is refused, and a failed start is reported", async () => {
  const hosts = await startIdleServers();
  await hosts.runInside("setsid -f sh -c 'sleep 0.1 & echo $! >/run/zombie; exec sleep 600' >/dev/null 2>&1");
  await expect
    .poll(async () => (await hosts.runInside("cat /proc/$(cat /run/zombie)/stat")).out, pollOptions)
    .toContain(") Z ");
  for (const [pid, message] of [
    ["echo 0", "no server is running"],
    ["cat /run/zombie", "no server is running"],
    ["echo 1", "one pid greater than 1"],
    ["echo -1", "one pid greater than 1"],
    ["cat /run/node1/pid /run/node2/pid", "one pid greater than 1"],
    ["cut -d' ' -f4 /proc/$PPID/stat", "ancestor of the ssh session"],
    ["no-such-program", "ssh.pid failed"],
  ]) {
    await expect(startDriver(hosts, { pid }, {}, [node1])).rejects.toThrow(message);
  }
  const cluster = createDriver(hosts, { pid: "true", start: "echo unit not found; exit 5" });
  await expect(cluster.revert({ type: "kill", nodes: [node1] })).rejects.toThrow(/node 1 .*status 5.*unit not found/);
});

test("a login other than root needs sudo for kill and nft, and nothing else", async () => {
  const hosts = await startIdleServers();
  const ssh = { command: `${hosts.sshCommand} -l admin` };
  await expect(startDriver(hosts, ssh, {}, [node1], ["pause"])).rejects.toThrow('allow "sudo kill"');
  await expect(startDriver(hosts, ssh, {}, [node1], ["isolate"])).rejects.toThrow('"sudo nft"');
  await hosts.runInside("printf 'Defaults !fqdn\\nadmin ALL=NOPASSWD: /usr/bin/kill, /usr/sbin/nft\\n' >/run/sudoers");
  const cluster = await startDriver(hosts, ssh);
  for (const type of ["pause", "isolate"]) await cluster.inject({ type, nodes: [node1] });
  expect([await hosts.readState(1), await hosts.canReach(1, "10.78.0.2")]).toEqual(["T", false]);
  for (const type of ["isolate", "pause"]) await cluster.revert({ type, nodes: [node1] });
  expect([await hosts.readState(1), await hosts.canReach(1, "10.78.0.2")]).toEqual(["S", true]);
});

/** Node 1's server is a manager. `launch` starts a second process, which listens on the node's port. */
async function startManagedListener(launch) {
  const hosts = await startSshHosts();
  // sshd is a listener that every host has.
  const listen = "$(command -v sshd) -D -f /run/sshd_config -o ListenAddress=10.78.0.$NODE:2379";
  await hosts.installServer(`${launch(`sh -c "echo \\$\\$ >listener; exec ${listen}"`)}; exec sleep 600`);
  await hosts.startOnNodes("./run");
  const readListenerState = async (number = 1) =>
    (await hosts.runInside(`cut -d' ' -f3 /proc/$(cat /run/node${number}/listener)/stat`)).out.trim();
  const countListeners = async () => (await hosts.runInside("ip netns exec node1 ss -Hltn sport 2379 | wc -l")).out;
  const waitForListener = () => expect.poll(countListeners, pollOptions).toBe("1\n");
  await waitForListener();
  return { hosts, readListenerState, waitForListener };
}

test("a pause and a kill reach a listener that has left the server's tree, and no other node's", async () => {
  const { hosts, readListenerState, waitForListener } = await startManagedListener((listen) => `setsid -f ${listen}`);
  const cluster = await startDriver(hosts, {}, {}, [node1]);
  const pause = { type: "pause", nodes: [node1] };
  for (const type of ["kill", "terminate"]) {
    await cluster.inject(pause);
    expect([await readListenerState(), await cluster.readEffect(pause)]).toEqual(["T", { isObserved: true }]);
    const stop = { type, nodes: [node1] };
    await cluster.inject(stop);
    expect([await readListenerState(), await readListenerState(2)]).toEqual([expect.stringMatching(/^Z?$/), "S"]);
    expect(await cluster.readEffect(stop)).toEqual({ isObserved: true });
    await cluster.revert(stop);
    await waitForListener();
    await expect.poll(() => Promise.all([hosts.readState(1), readListenerState()]), pollOptions).toEqual(["S", "S"]);
    await cluster.revert(pause);
  }
});

test("a listener that another program runs is not signalled, and the action then does not count as observed", async () => {
  const { hosts, readListenerState } = await startManagedListener((listen) => `setsid -f timeout 600 ${listen}`);
  const cluster = await startDriver(hosts, {}, {}, [node1]);
  for (const type of ["pause", "kill"]) {
    await cluster.inject({ type, nodes: [node1] });
    expect([await readListenerState(), await cluster.readEffect({ type, nodes: [node1] })]).toEqual(["S", {}]);
  }
});

test("a login other than root finds another user's listener through sudo ss", async () => {
  const { hosts, readListenerState } = await startManagedListener((listen) => `setsid -f ${listen}`);
  const pause = { type: "pause", nodes: [node1] };
  for (const [commands, state, effect] of [
    ["/usr/bin/kill", "S", {}],
    ["/usr/bin/kill, /usr/bin/ss -ltnp", "T", { isObserved: true }],
  ]) {
    await hosts.runInside(`printf 'Defaults !fqdn\\nadmin ALL=NOPASSWD: ${commands}\\n' >/run/sudoers`);
    const cluster = await startDriver(hosts, { command: `${hosts.sshCommand} -l admin` }, {}, [node1], ["pause"]);
    await cluster.inject(pause);
    expect([await readListenerState(), await cluster.readEffect(pause)]).toEqual([state, effect]);
    await cluster.revert(pause);
  }
});

test("a secret setting is in no command line of serverVersion, and is masked before an error is cut short", async () => {
  const hosts = await startIdleServers();
  const settings = { DB_PASSWORD: `opening-${"x".repeat(500)}` };
  const serverVersion = "echo $(printf %s $DB_PASSWORD | wc -c) $(cat /proc/[0-9]*/cmdline | grep -ac 'opening[-]')";
  const ssh = { pid: "true", start: "echo $DB_PASSWORD; exit 5" };
  const cluster = createDriver(hosts, ssh, { settings, serverVersion });
  const context = { timeoutMs: 20_000, signal: new AbortController().signal, writeTranscript() {} };
  expect((await cluster.start(context)).serverVersion).toBe("508 0");
  await expect(cluster.revert({ type: "kill", nodes: [node1] })).rejects.toThrow(/its log ends: \[secret\]$/);
});
