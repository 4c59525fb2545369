// What a soak in the sandbox leaves on the machine, with and without namespaces. All but one run as `nobody`.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { asNobody, createUserSandbox, expectPassed } from "./support.ts";

const pollOptions = { timeout: 60_000, interval: 10 };
const fastEtcd = "--cluster etcd --set 'FLAGS=--heartbeat-interval 50 --election-timeout 500' --rate 200 --settle 500";

// A private loopback, on which the limit of user namespaces is already reached.
const forbidNamespaces = `${asNobody} unshare --user --map-root-user --net sh -c '
  PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; echo 1 >/proc/sys/user/max_user_namespaces
  exec unshare --user --map-user=65534 --map-group=65534 "$@"' sh`;

function startSoak(sandbox, prefix, flags) {
  return sandbox.start(["-c", `exec ${prefix} xce_test soak ${flags} --out out`], {
    program: "/bin/sh",
    detached: true,
  });
}

const hasInjected = (sandbox) =>
  existsSync(sandbox.getPath("out/events.jsonl")) && sandbox.read("out/events.jsonl").includes('"inject"');

async function expectNothingLeft(sandbox) {
  const listRemains = () => [sandbox.listProcesses(), readdirSync(sandbox.dir).filter((name) => name !== "out")];
  await expect.poll(listRemains, pollOptions).toEqual([[], ["bin"]]);
}

/** Servers inherit no variable of the test, so a cluster file passes on the one by which they are found. */
async function writeTrackedEtcd(sandbox) {
  const { out } = await sandbox.run(["cluster", "show", "etcd"]);
  sandbox.write("bin/etcd.yaml", out.replace("settings:\n", `settings:\n  XCE_SANDBOX: ${sandbox.dir}\n`));
  return fastEtcd.replace("etcd", "bin/etcd.yaml");
}

test.each([
  ["SIGINT", 130, asNobody],
  ["SIGTERM", 143, asNobody],
  ["SIGHUP", 129, asNobody],
  ["SIGKILL", "SIGKILL", ""],
])(
  "the machine's network and mounts never change, and %s to the group leaves nothing",
  async (signal, code, prefix) => {
    const sandbox = createUserSandbox();
    const inspection = "PATH=$PATH:/usr/sbin; ip -brief address; ip netns; nft list ruleset; cat /proc/mounts";
    const inspectMachine = async () => (await sandbox.runShell(inspection)).out;
    const before = await inspectMachine();
    // A wait that outlived the signal would last longer than the test may.
    const flags = `${await writeTrackedEtcd(sandbox)} --faults isolate-primary --linger 600000 --elect-timeout 600000`;
    const { child, done } = startSoak(sandbox, prefix, flags);
    await expect.poll(() => hasInjected(sandbox), pollOptions).toBe(true);
    expect(await inspectMachine()).toBe(before);

    process.kill(-child.pid, signal);
    expect((await done).code).toBe(code);
    await expectNothingLeft(sandbox);
    expect(await inspectMachine()).toBe(before);
    for (const name of ["report.html", "cluster/node-1-etcd.log"]) {
      expect(existsSync(sandbox.getPath(`out/${name}`))).toBe(signal !== "SIGKILL");
    }
  },
);

describe.each([
  ["with namespaces", asNobody],
  ["without namespaces", forbidNamespaces],
])("%s", (_, prefix) => {
  test.each(["start-up", "a pause"])("SIGKILL during %s leaves nothing", async (moment) => {
    const sandbox = createUserSandbox();
    const flags = `${await writeTrackedEtcd(sandbox)} --faults pause-primary --linger 600000`;
    const { child, done } = startSoak(sandbox, prefix, flags);
    const isDue = () => (moment === "a pause" ? hasInjected(sandbox) : sandbox.listProcesses().length > 3);
    await expect.poll(isDue, pollOptions).toBe(true);
    child.kill("SIGKILL");
    await done;
    await expectNothingLeft(sandbox);
  });
});

test("two soaks with the same addresses run side by side", async () => {
  const startOne = () => startSoak(createUserSandbox(), asNobody, `${fastEtcd} --faults isolate-primary`).done;
  for (const result of await Promise.all([startOne(), startOne()])) expectPassed(result);
});

describe("where user namespaces are forbidden", () => {
  test("process faults run, and the others make the run inconclusive", async () => {
    const sandbox = createUserSandbox();
    const flags = `${await writeTrackedEtcd(sandbox)} --faults kill-primary,network`;
    const result = await startSoak(sandbox, forbidNamespaces, flags).done;
    expect(result).toMatchObject({ code: 3, out: expect.stringMatching(/kill-primary on node \d: ok/) });
    expect(result.out).toMatch(/^INCONCLUSIVE rounds=1 acked=[1-9]\d* lost=0 /m);
    expect(result.out).toMatch(/^not tested: .*isolate-primary/m);
    expect(sandbox.read("out/result.json")).toContain("namespaces are forbidden");
    await expectNothingLeft(sandbox);
  });

  test("after SIGKILL of the supervisor, the soak ends the servers and removes their directory", async () => {
    const sandbox = createUserSandbox();
    const flags = `${await writeTrackedEtcd(sandbox)} --faults pause-primary --linger 1000 --elect-timeout 10000`;
    const { child, done } = startSoak(sandbox, forbidNamespaces, flags);
    await expect.poll(() => hasInjected(sandbox), pollOptions).toBe(true);
    const childPids = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").trim().split(" ");
    const supervisorPid = childPids.find((pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").endsWith("sandbox\0"));
    process.kill(Number(supervisorPid), "SIGKILL");
    const { code, out } = await done;
    expect([code, out]).toEqual([1, expect.stringContaining("the sandbox's supervisor exited with SIGKILL")]);
    expect(readdirSync(sandbox.dir).sort()).toEqual(["bin", "out"]);
    await expectNothingLeft(sandbox);
  });

  test("a named network fault is refused with the remedy", async () => {
    const result = await startSoak(createUserSandbox(), forbidNamespaces, "--cluster etcd --faults isolate-primary")
      .done;
    expect(result).toMatchObject({ code: 2, err: expect.stringMatching(/forbidden.*allow user namespaces/) });
  });

  test("a server that already answers on the nodes' addresses stops the soak", async () => {
    const sandbox = createUserSandbox();
    const script = `redis-server --port 6379 --save "" >/dev/null & trap "kill $!" EXIT
      until redis-cli ping >/dev/null 2>&1; do sleep 0.05; done; xce_test soak --cluster redis`;
    const { code, out, err } = await sandbox.runShell(`${forbidNamespaces} sh -c '${script}'`);
    expect([code, out + err]).toEqual([1, expect.stringMatching(/a server already answers on 127\.[\d.]+:6379/)]);
  });
});

test("a missing server is named, with how to install it", async () => {
  const sandbox = createUserSandbox();
  const { code, err } = await sandbox.runShell("PATH=$PWD/bin xce_test soak --cluster etcd");
  expect([code, err]).toEqual([
    2,
    expect.stringContaining("etcd is not installed; install it with: apt install etcd-server"),
  ]);
});
