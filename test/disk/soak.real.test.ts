import { chmodSync, copyFileSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { binary, createSandbox } from "../support/binary.ts";

const commonFlags = ["--out", "out", "--seed", 1, "--jobs", 20, "--rate", 200, "--settle", 500];
/** One fault harms one write. If that write were a delete, or a job that is deleted later, no job would be lost. */
const noDeletes = ["--delete-percent", 0];
const plantedCluster = [
  "--cluster",
  `${import.meta.dirname}/planted/cluster.yaml`,
  "--set",
  `RUNTIME=${process.execPath}`,
];

/** Starts a soak after `prefix`, which ends with the program. The promise gives result.json and the text output. */
async function runSoak(flags, sandbox = createSandbox(), [program, ...prefix] = [binary]) {
  const { out, err } = await sandbox.run([...prefix, "soak", ...commonFlags, ...flags], "", { program });
  expect(out, err).toContain("report: ");
  return { ...JSON.parse(sandbox.read("out/result.json")), out };
}

/** Runs as nobody, in a private mount namespace where `/dev/fuse` is replaced by a device node of mode `deviceMode`. */
function runSoakAsNobody(deviceMode, flags) {
  const sandbox = createSandbox();
  chmodSync(sandbox.dir, 0o777);
  copyFileSync(binary, sandbox.getPath("xce_test"));
  const script = `mkdir dev && mount -t tmpfs tmpfs dev && mknod -m ${deviceMode} dev/fuse c 10 229 &&
    mount --bind dev/fuse /dev/fuse && exec setpriv --reuid=65534 --regid=65534 --clear-groups ./xce_test "$@"`;
  return runSoak(flags, sandbox, ["unshare", "--mount", "sh", "-c", script, "sh"]);
}

const listTestedSites = ({ crashSites }) => crashSites.flatMap(({ site, isTested }) => (isTested ? site : []));

describe("a server with a planted bug", () => {
  test.each([
    ["no-sync", "power-cut"],
    ["no-sync", "power-cut-primary"],
    ["reset-on-torn-tail", "torn-write"],
    ["ignore-sync-error", "fsync-error"],
    ["ignore-write-error", "disk-full"],
  ])("%s loses jobs under %s", async (bug, fault) => {
    const { verdict, rounds, out } = await runSoak([
      ...plantedCluster,
      ...noDeletes,
      "--set",
      `BUG=${bug}`,
      "--faults",
      fault,
    ]);
    expect([verdict, rounds.length], out).toEqual(["DATA LOSS", 1]);
  });

  test.each([
    ["ack-before-write", "write log", "kill"],
    ["rewrite-in-place", "truncate log", "kill"],
    ["rename-before-sync", "rename log", "power-cut"],
  ])("%s loses jobs at the crash site %s, by %s", async (bug, site, crash) => {
    const settings = ["--set", `BUG=${bug}`, "--set", "COMPACTION_MS=300"];
    const { verdict, rounds, out } = await runSoak([...plantedCluster, ...settings, ...noDeletes, "--crash-at", site]);
    expect([verdict, rounds.at(-1).crashPoint], out).toEqual(["DATA LOSS", { site, crash }]);
    expect(out).toMatch(/Node 1 had [\d,]+ unsynced bytes in `log`/);
  });

  test.each([
    ["skip-invalid-record", "flip-bit"],
    ["resume-from-last-sent", "truncate-file"],
  ])("%s leaves a follower without its jobs under %s", async (bug, fault) => {
    const flags = ["--nodes", 2, "--set", `BUG=${bug}`, "--faults", fault, "--rounds", 1];
    const { verdict, rounds, out } = await runSoak([...plantedCluster, ...noDeletes, ...flags]);
    expect([verdict, rounds[0].anomalies[0]?.nodes], out).toEqual(["INCONSISTENT", [2]]);
  });

  test.each([
    ["memory-only-primary", "crash-restart-primary", 3, "DATA LOSS"],
    ["recover-from-first-follower", "lagging-power-cut", 3, "DATA LOSS"],
    ["serve-before-recovery", "wipe-primary", 3, "DATA LOSS"],
    ["resume-from-last-sent", "wipe-follower", 3, "INCONSISTENT"],
    ["rewrite-on-recovery", "recovery-crash", 1, "DATA LOSS"],
  ])("%s is found by %s", async (bug, fault, nodeCount, expected) => {
    const flags = ["--nodes", nodeCount, "--set", `BUG=${bug}`, "--faults", fault, "--rounds", 3];
    const { verdict, out } = await runSoak([...plantedCluster, ...flags]);
    expect(verdict, out).toBe(expected);
  });

  test("delete-not-logged brings deleted jobs back after a restart", async () => {
    const { rounds, out } = await runSoak([
      ...plantedCluster,
      "--set",
      "BUG=delete-not-logged",
      "--faults",
      "cold-restart",
    ]);
    expect(
      rounds[0].anomalies.map(({ kind }) => kind),
      out,
    ).toEqual(["resurrected"]);
  });

  test("no-directory-sync passes a power cut, and loses jobs under directory-loss, which names the entry", async () => {
    const settings = ["--set", "BUG=no-directory-sync", "--set", "COMPACTION_MS=30"];
    const { verdict, rounds, out } = await runSoak([
      ...plantedCluster,
      ...settings,
      "--faults",
      "power-cut,directory-loss",
    ]);
    expect([verdict, rounds.map(({ fault }) => fault)], out).toEqual(["DATA LOSS", ["power-cut", "directory-loss"]]);
    expect(rounds[1].actions[0].effect.lostEntries).toContainEqual({ node: 1, operation: "rename", path: "log" });
  });
});

describe("the correct server", () => {
  function expectAllEffects({ verdict, rounds, out }) {
    expect(verdict, out).toBe("PASS");
    expect(rounds.filter(({ isSkipped }) => isSkipped)).toEqual([]);
  }

  test("passes the disk group, at each site of its log and its compaction", async () => {
    const result = await runSoak([...plantedCluster, "--set", "COMPACTION_MS=300", "--faults", "disk,directory-loss"]);
    expectAllEffects(result);
    const sites = ["create log.tmp", "rename log", "sync log", "sync log.tmp", "write log", "write log.tmp"];
    expect(listTestedSites(result)).toEqual(expect.arrayContaining([...sites, "truncate log"]));
  });

  test("passes a restart, a wipe and a lagging power cut on three nodes", async () => {
    const faults = ["crash-restart-primary", "lagging-power-cut", "wipe-primary", "wipe-follower"];
    const result = await runSoak([...plantedCluster, "--nodes", 3, "--faults", faults.join()]);
    expectAllEffects(result);
    expect(result.rounds.map(({ fault }) => fault)).toEqual(faults);
  });

  test("passes damage to a file, and its file is restored when it refuses to start", async () => {
    const result = await runSoak([
      ...plantedCluster,
      "--nodes",
      2,
      "--faults",
      "flip-bit,truncate-file",
      "--elect-timeout",
      4000,
    ]);
    expectAllEffects(result);
    expect(result.rounds[0].notes.join()).toContain("restored");
  });

  test("is not tested by a power cut when its data is outside DATA_DIR", async () => {
    const sandbox = createSandbox();
    const definition = readFileSync(plantedCluster[1], "utf8").replace(
      'exec "$RUNTIME" server.ts',
      `DATA_DIR=$TMPDIR exec "$RUNTIME" '${import.meta.dirname}/planted/server.ts'`,
    );
    sandbox.write("cluster.yaml", definition);
    const faults = ["power-cut", "power-cut-primary", "torn-write"];
    const flags = [...plantedCluster.with(1, "cluster.yaml"), "--faults", faults.join()];
    const { verdict, notTestedReasons, out } = await runSoak(flags, sandbox);
    expect(verdict, out).toBe("INCONCLUSIVE");
    for (const fault of faults) expect(notTestedReasons[fault]).toContain("keep the server's data in DATA_DIR");
  });

  test("is ERROR when the file system crashes", async () => {
    const sandbox = createSandbox();
    const result = runSoak([...plantedCluster, "--faults", "power-cut", "--rounds", 1000], sandbox);
    const findProcess = (argument) =>
      sandbox.listProcesses().find((pid) => readFileSync(`/proc/${pid}/cmdline`).includes(`\0${argument}\0`));
    await expect.poll(() => findProcess("load"), { timeout: 20_000 }).toBeDefined();
    process.kill(Number(findProcess("disk")), "SIGKILL");
    expect(await result).toMatchObject({ verdict: "ERROR", reason: expect.stringContaining("file system failed") });
    await expect.poll(sandbox.listProcesses).toEqual([]);
  });
});

describe("an ordinary user", () => {
  const etcd = ["--cluster", "etcd", "--nodes", 1, "--set", "FLAGS=--election-timeout 100 --heartbeat-interval 10"];
  const walWrite = "write etcd/member/wal/#-#.wal";

  test("finds the loss in etcd 3.4.16, and none in a release with the fix", async () => {
    expect(process.env.XCE_TEST_OLD_ETCD, "XCE_TEST_OLD_ETCD must name the etcd 3.4.16 program").toBeDefined();
    // The same bug can undo a delete first, which is INCONSISTENT.
    const flags = [...etcd, ...noDeletes, "--crash-at", walWrite];
    const old = await runSoakAsNobody(666, [
      ...flags,
      "--rounds",
      10,
      "--set",
      `ETCD=${process.env.XCE_TEST_OLD_ETCD}`,
    ]);
    expect([old.verdict, old.rounds.at(-1).crashPoint?.site], old.out).toEqual(["DATA LOSS", walWrite]);
    const fixed = await runSoakAsNobody(666, flags);
    expect([fixed.verdict, listTestedSites(fixed)], fixed.out).toEqual(["PASS", [walWrite]]);
  });

  test("who cannot open /dev/fuse gets the other faults, INCONCLUSIVE and the remedy", async () => {
    const { verdict, rounds, notTestedReasons, out } = await runSoakAsNobody(600, [...etcd, "--rounds", 1]);
    expect([verdict, rounds[0].fault], out).toEqual(["INCONCLUSIVE", "kill-primary"]);
    expect(out).toContain("--faults ");
    for (const fault of ["crash-point", "power-cut", "torn-write", "fsync-error", "disk-full"]) {
      expect(notTestedReasons[fault]).toContain("chmod 666 /dev/fuse");
    }
  });
});

test("a power cut of Redis with no append-only file is DATA LOSS, although the load wrote no file", async () => {
  const flags = ["--faults", "power-cut", "--cluster", "redis", "--nodes", 1];
  const { verdict, totals, rounds, notTested, out } = await runSoak(flags);
  expect([verdict, totals.rounds], out).toEqual(["DATA LOSS", 1]);
  expect(rounds[0].actions[0].effect.untestedReason).toMatch(/turn on its persistence$/);
  expect(notTested).not.toContain("power-cut");
});

test.each([
  ["everysec", "DATA LOSS"],
  ["always", "PASS"],
])("a power cut of Redis with appendfsync %s is %s, here and on an ext4 image", async (APPENDFSYNC, expected) => {
  const flags = ["--faults", "power-cut", "--rounds", expected === "PASS" ? 1 : 5];
  const onFuse = await runSoak([...flags, "--cluster", "redis", "--nodes", 1, "--set", `APPENDFSYNC=${APPENDFSYNC}`]);
  expect(onFuse.verdict, onFuse.out).toBe(expected);

  const control = `${import.meta.dirname}/ext4/control.sh`;
  const unshare = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"];
  const onExt4 = await runSoak(
    [...flags, "--masters", "redis-sentinel://127.0.0.1:26379", "--control", control, "--rejoin-settle", 0],
    createSandbox({ APPENDFSYNC }),
    [...unshare, "sh", "-c", '"$0" setup && "$@"; exit', control, binary],
  );
  expect(onExt4.verdict, onExt4.out).toBe(expected);
});
