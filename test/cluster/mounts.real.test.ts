// The files and the host names that a sandbox's commands see.
import { existsSync, readdirSync } from "node:fs";
import { basename } from "node:path";
import { describe, expect, test } from "vitest";
import { root } from "../support/binary.ts";
import { createAction, pollOptions, sleeper, startCluster } from "./sandbox.ts";
import { asNobody, createUserSandbox } from "./support.ts";

test.each([
  ["root", ""],
  ["nobody", asNobody],
])("as %s, only writable paths of the machine change, and the error names a refused one", async (_, prefix) => {
  const sandbox = createUserSandbox();
  // The mount has a space in its path, and options that a user namespace does not let a remount drop.
  sandbox.write(
    "c.yaml",
    `version: 1
url: stdio:true
nodes: 1
writable: [~/cache]
setup: touch setup "a mount/setup" cache/setup; true
services:
  store: touch service cache/service; ${sleeper}
processes:
  server: until [ -e cache/service ]; do sleep 0.02; done; mkdir "$PWD/a mount/data"; seq 9; exit 1
`,
  );
  sandbox.write(
    "script",
    `mkdir -m 777 cache 'a mount'; mount -t tmpfs -o nosuid,noexec,noatime tmpfs 'a mount'
    ${prefix} xce_test soak --cluster c.yaml --faults kill-primary --out out; touch 'a mount/still-writable'; ls 'a mount'`,
  );
  const { out } = await sandbox.runShell("unshare --mount sh script");
  expect(out).toMatch(/a mount\/data.: Read-only file system.* keep data in DATA_DIR.*\n(.*\n)*still-writable\n$/);
  expect(readdirSync(sandbox.dir).sort()).toEqual(["a mount", "bin", "c.yaml", "cache", "out", "script"]);
  expect(readdirSync(sandbox.getPath("cache")).sort()).toEqual(["service", "setup"]);
});

test("root cannot change the machine's kernel settings, but can change those of its own network", async () => {
  const paths = "/proc/sys/vm/overcommit_memory /sys/kernel/mm /dev /etc/passwd /proc/sys/net/core/somaxconn /dev/shm";
  const { read } = await startCluster({
    nodes: 1,
    setup: `for path in ${paths}; do [ ! -w $path ] || echo $path; done >writable`,
  });
  expect(read("writable")).toBe("/proc/sys/net/core/somaxconn\n/dev/shm\n");
});

test("a refused write is shown during start-up, even if the server keeps running", async () => {
  const { cluster } = await startCluster({ writable: [], nodes: 1, processes: { server: `mkdir data; ${sleeper}` } });
  await expect.poll(cluster.describeStartup, pollOptions).toMatch(/^server on node 1; .*data.: Read-only .* DATA_DIR/);
});

test("a writable path that does not exist is refused", async () => {
  await expect(startCluster({ writable: ["absent"] })).rejects.toThrow("writable lists absent, which does not exist");
});

test("each node has its own name, /tmp and TMPDIR, which its processes share", async () => {
  const { dir, read } = await startCluster({
    setup: 'name=$(basename $XCE_SANDBOX).lock; set -C; echo $NODE >/tmp/$name && echo $NODE >"$TMPDIR/lock"',
    processes: {
      server: `echo $(uname -n) $TMPDIR $(cat $TMPDIR/lock /tmp/$(basename $XCE_SANDBOX).lock) \\
        $(getent hosts node-1 node-2) >$XCE_SANDBOX/$NODE; ${sleeper}`,
    },
    init: "test -s 1 -a -s 2",
  });
  for (const node of [1, 2])
    expect(read(`${node}`)).toBe(`node-${node} /run/xce/tmp ${node} ${node} 10.77.0.1 node-1 10.77.0.2 node-2\n`);
  expect(existsSync(`/tmp/${basename(dir)}.lock`)).toBe(false);
});

const storeJob = (path) => `echo 0-0-4611686018427387904-0 >"${path}"`;

test.each([
  ["TMPDIR", storeJob("$TMPDIR/jobs"), "/run/xce/tmp/jobs on node 1"],
  ["/tmp", storeJob("/tmp/xce-jobs"), "/tmp/xce-jobs on node 1"],
  ["/dev/shm", storeJob("/dev/shm/jobs"), "/dev/shm/jobs"],
  ["/run", storeJob("/run/jobs"), "/run/jobs"],
  ["a writable path", storeJob("jobs"), "/jobs, which"],
  ["TMPDIR and DATA_DIR", `${storeJob("$TMPDIR/log")}; ${storeJob("$DATA_DIR/jobs")}`, undefined],
  [
    "the log and a compressed store",
    `echo 0-0-4611686018427387904-0 | tee /dev/stderr | gzip >$DATA_DIR/jobs`,
    undefined,
  ],
  ["a soak's journal", `mkdir out; touch out/plan.json; ${storeJob("out/journal-1.tsv")}`, undefined],
])("a power cut is inconclusive only if the jobs are outside the disks: %s", async (_, script, expectedFile) => {
  const { cluster } = await startCluster(
    { nodes: 1, processes: { server: `sleep 0.05; ${script}; touch started; ${sleeper}` }, init: "test -e started" },
    { actionTypes: ["power-cut"] },
  );
  const action = createAction("power-cut", [1]);
  await cluster.syncDisks();
  await cluster.inject(action);
  const { isInconclusive, untestedReason = "" } = await cluster.readEffect(action);
  expect(isInconclusive).toBe(expectedFile && true);
  if (expectedFile) expect(untestedReason).toContain(expectedFile);
});

test("the sandbox also starts under Deno, which keeps its cache open for writing", async () => {
  const sandbox = createUserSandbox();
  sandbox.write("c.yaml", `version: 1\nurl: stdio:false\nstartTimeout: 1\nprocesses: { server: ${sleeper} }\n`);
  const result = await sandbox.runShell(`${root}/scripts/deno/xce_test cluster shell c.yaml -- printenv HOSTS`);
  expect(result).toMatchObject({ code: 0, out: "10.77.0.1 10.77.0.2 10.77.0.3\n" });
});

describe("a soak of a server with its jobs in TMPDIR and a log in DATA_DIR", () => {
  async function runSoak(fault, keys = {}) {
    const sandbox = createUserSandbox();
    const server = `while :; do date >>"$DATA_DIR/log"; sleep 0.1; done &
      DATA_DIR=$TMPDIR exec '${process.execPath}' '${root}/test/disk/planted/server.ts'`;
    const file = { version: 1, nodes: 1, url: "xce://{hosts:7411}", processes: { server }, ...keys };
    sandbox.write("c.yaml", JSON.stringify(file));
    const flags = `--faults ${fault} --rounds 1 --rate 100 --jobs 20 --settle 200 --linger 200 --out out`;
    await sandbox.runShell(`xce_test soak --cluster c.yaml ${flags}`);
    return JSON.parse(sandbox.read("out/result.json"));
  }

  test("is INCONCLUSIVE after a power cut, and names the file", async () => {
    const reason = expect.stringContaining("the jobs are in /run/xce/tmp/log on node 1");
    expect(await runSoak("power-cut")).toMatchObject({ verdict: "INCONCLUSIVE", reason });
  });

  test("says in its result that the logs could not be saved", async () => {
    const reason = expect.stringContaining("logs and data were not saved");
    expect(await runSoak("kill-primary", { writable: ["."], setup: "touch out/cluster" })).toMatchObject({
      verdict: "ERROR",
      reason,
    });
  });
});
