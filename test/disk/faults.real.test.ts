import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createAction, mountTestDisks } from "./mounted-disks.ts";

const armCrash = (disks, site, crash) => disks.injectFault("crash-point", [1], { site, crash, holdMs: 50 });

async function waitForEffect(fault) {
  await expect.poll(fault.readEffect, { timeout: 10_000 }).toMatchObject({ isObserved: true });
  return fault.readEffect();
}

test("a power cut keeps synced data, and leaves no stale page or size", async () => {
  const disks = await mountTestDisks();
  await disks.runShell(`
    printf durable >log; sync log; printf lost >>log
    printf aaaa >page; sync -d page; printf bb | dd of=page conv=notrunc status=none
    printf old >rewritten; sync rewritten; printf n >rewritten
    printf new >temporary; mv temporary renamed
    sync .; cat log page rewritten renamed; ls -l`);
  const cut = await disks.injectFault("power-cut", [1]);
  expect(await cut.readEffect()).toEqual({
    isObserved: true,
    unsyncedFiles: [
      { node: 1, path: "log", byteCount: 4, msSinceSync: expect.any(Number) },
      { node: 1, path: "page", byteCount: 2, msSinceSync: expect.any(Number) },
      { node: 1, path: "rewritten", byteCount: 4, msSinceSync: expect.any(Number) },
      { node: 1, path: "renamed", byteCount: 3 },
    ],
  });
  // The append comes before any stat, which would refresh the size.
  expect(await disks.runShell("printf + >>log; grep -c '' renamed; cat log page rewritten")).toBe("0\ndurable+aaaaold");
  await cut.revert();
  expect(await disks.call("takeStartedNodes")).toEqual([1]);
});

test("the kernel keeps its pages through a power cut, but those of a file that the cut changed", async () => {
  const disks = await mountTestDisks();
  const listCachedPages = "true <clean; true <dirty; fincore --noheadings --raw --output PAGES clean dirty";
  await disks.runShell("head -c 8192 /dev/zero | tee clean >dirty; sync clean dirty; echo >>dirty; cksum clean dirty");
  await disks.injectFault("power-cut", [1]);
  expect(await disks.runShell(listCachedPages)).toBe("2\n0\n");
  await expect.poll(() => disks.runShell(`cksum dirty >/dev/null; ${listCachedPages}`)).toBe("2\n2\n");
});

test("O_SYNC, O_DSYNC, msync and syncDisks make data durable, and sync_file_range does not", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("printf 1 >first");
  await disks.call("syncDisks");
  await disks.runShell(`
    fio --name=range --filename=range --rw=write --size=8k --sync_file_range=wait_before,write,wait_after:1
    printf 2 | dd of=sync oflag=sync status=none; printf 3 | dd of=dsync oflag=dsync status=none
    head -c 4096 /dev/zero | dd of=direct oflag=direct,dsync bs=4096 status=none
    fio --name=mapped --filename=mapped --ioengine=mmap --rw=write --size=8k --fsync=1 --end_fsync=1`);
  const { unsyncedFiles } = await (await disks.injectFault("power-cut", [1])).readEffect();
  expect(unsyncedFiles.map(({ path }) => path)).toEqual(["range"]);
  expect(await disks.runShell("cat first sync dsync")).toBe("123");
});

test.each(["sync", "syncfs(descriptor)"])(
  "%s makes the files, mappings and entries of its node durable",
  async (call) => {
    const disks = await mountTestDisks();
    await disks.runShell("touch file; sync .; printf 2 >file", 2);
    const writer = disks.call(
      "runOnNode",
      1,
      `printf 1 >file; printf s >../shared/file; python3 -c '
import ctypes, mmap, os, time
descriptor = os.open("mapped", os.O_RDWR | os.O_CREAT)
os.ftruncate(descriptor, 1)
mapping = mmap.mmap(descriptor, 1)
mapping[0] = ord("m")
assert ctypes.CDLL(None).${call.replace(/^sync$/, "sync()")} == 0
open("../synced", "w")
time.sleep(60)'`,
    );
    await Promise.race([writer, disks.runShell("until test -e ../synced; do sleep 0.01; done", 2)]);
    const effect = await (await disks.injectFault("power-cut", [1, 2], { directoryModel: "strict" })).readEffect();
    expect(effect).toEqual({ isObserved: true, unsyncedFiles: [{ node: 2, path: "file", byteCount: 1 }] });
    expect(await disks.runShell("cat file mapped ../2/file ../shared/file")).toBe("1ms");
  },
);

test("a power cut names a file whose name has a Unicode line separator", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("printf x >a\u2028b");
  const { unsyncedFiles } = await (await disks.injectFault("power-cut", [1])).readEffect();
  expect(unsyncedFiles).toMatchObject([{ path: "a\u2028b" }]);
});

test("a power cut spares other nodes, and the shared directory unless it reaches all", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("printf 1 >file; printf 2 >../2/file; printf s >../shared/file; sync . ../2 ../shared");
  await disks.injectFault("power-cut", [1]);
  expect(await disks.runShell("cat file ../2/file ../shared/file")).toBe("2s");
  await disks.injectFault("power-cut", [1, 2]);
  expect(await disks.runShell("cat file ../2/file ../shared/file")).toBe("");
});

test("a torn write keeps a prefix that the seed chooses, up to a sector boundary", async () => {
  const disks = await mountTestDisks();
  const sizes = [];
  for (const tornWriteSeed of [1, 2, 3, 1]) {
    await disks.runShell("rm -f log; seq 100000 >log");
    await disks.injectFault("power-cut", [1], { tornWriteSeed });
    sizes.push(Number(await disks.runShell("seq 100000 | cmp -n $(wc -c <log) - log && wc -c <log")));
  }
  expect(sizes.map((size) => size > 0 && size % 512)).toEqual([0, 0, 0, 0]);
  expect(new Set(sizes).size).toBe(3);
});

test("a torn write waits for a sync, so that it tears the data of a writer that syncs each write", async () => {
  const disks = await mountTestDisks();
  disks.call("runOnNode", 1, "dd if=/dev/zero of=log bs=1000 oflag=dsync");
  await disks.runShell("until test -s ../1/log; do sleep 0.01; done", 2);
  const fault = await disks.injectFault("power-cut", [1], { tornWriteSeed: 1 });
  expect(await fault.readEffect()).toMatchObject({ unsyncedFiles: [{ path: "log", byteCount: 1000 }] });
  expect((await disks.runShell("wc -c <log")) % 512).toBe(0);
});

test("the data of a failed sync is lost although a later sync succeeds", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("printf a >log; sync log");
  const fault = await disks.injectFault("fsync-error", [1]);
  await disks.runShell("sync log; printf x >../2/log; sync ../2/log");
  expect(await fault.readEffect()).toEqual({ isObserved: false });
  expect(await disks.runShell("printf b >>log; sync log; printf c >>log; sync log")).toContain("Input/output error");
  expect(await waitForEffect(fault)).toMatchObject({ unsyncedFiles: [{ path: "log", byteCount: 1 }] });
  await disks.injectFault("power-cut", [1, 2]);
  expect(await disks.runShell("cat log")).toBe("a\0c");
});

test("a failed sync is reported once on each descriptor that was open, and on none opened later", async () => {
  const disks = await mountTestDisks();
  await disks.injectFault("fsync-error", [1]);
  const exitCodes = await disks.runShell(`
    sync_descriptor() { dd conv=fsync status=none </dev/null >&$1 2>/dev/null; printf $?; }
    exec 3>>log 4>>log; printf a >&3; printf b >&4
    sync_descriptor 4; exec 5>>log
    for descriptor in 5 3 3 4; do sync_descriptor $descriptor; done`);
  expect(exitCodes).toBe("10100");
});

test("a full disk refuses writes until it is reverted", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("printf a >log");
  const fault = await disks.injectFault("disk-full", [1]);
  expect(await fault.readEffect()).toEqual({ isObserved: false });
  expect(await disks.runShell("! env printf b >>log && printf b >../2/log")).toContain("No space left on device");
  await waitForEffect(fault);
  await fault.revert();
  expect(await disks.runShell("printf c >>log; cat log")).toBe("ac");
});

test.each(["flip-bit", "truncate"])("%s damages the range that the load wrote, and is reverted", async (damage) => {
  const disks = await mountTestDisks();
  await disks.runShell("seq 1000 >configuration; fallocate -l 100000 log");
  await disks.call("syncDisks");
  const fields = { damage, seed: 5 };
  expect(await (await disks.injectFault("corrupt-file", [1], fields)).readEffect()).toEqual({ isObserved: false });

  await disks.runShell("seq 10 | dd of=log bs=1000 seek=1 conv=notrunc status=none; cp log ../2/expected");
  const fault = await disks.injectFault("corrupt-file", [1], fields);
  const { damagedFile } = await fault.readEffect();
  expect(damagedFile).toMatchObject({ node: 1, path: "log" });
  expect(damagedFile.offset).toSatisfy((offset) => offset >= 1000 && offset < 1021);
  await disks.injectFault("power-cut", [1]);
  const difference = await disks.runShell("! cmp -l log ../2/expected");
  if (damage === "truncate") expect(difference).toContain(`EOF on log after byte ${damagedFile.offset}`);
  else expect(difference).toMatch(new RegExp(`^ *${damagedFile.offset + 1} +\\d+ +\\d+\n$`));

  await disks.runShell("echo later >journal");
  await fault.revert();
  expect(await disks.runShell("cmp log ../2/expected && cat journal")).toBe("later\n");
  expect((await fault.readEffect()).assumptions).toBeUndefined();
});

test.each([
  ["printf + >>data/log", "old new"],
  ["printf + >data/next; mv data/next data/log", "old old"],
])("after %j, restoring the damaged log leaves %j, and states what it discarded", async (command, expected) => {
  const disks = await mountTestDisks();
  await disks.runShell("mkdir data; printf ' old' >index");
  await disks.call("syncDisks");
  await disks.runShell("printf old >data/log");
  const fault = await disks.injectFault("corrupt-file", [1], { damage: "flip-bit", seed: 1 });
  await disks.runShell(`${command}; printf ' new' >index`);
  await fault.revert();
  expect(await disks.runShell("cat data/* index")).toBe(expected);
  expect((await fault.readEffect()).assumptions).toEqual([expect.stringContaining("discarded those changes")]);
});

test("the sites of a node are masked, and include the shared directory", async () => {
  const disks = await mountTestDisks();
  await disks.runShell(`
    mkdir wal; echo >wal/7.tmp; sync wal/7.tmp wal/7.tmp; mv wal/7.tmp wal/000a-01.wal; ln wal/*.wal copy; : >copy; rm copy
    echo >../shared/state; echo >../2/other`);
  await disks.runShell("echo >>../shared/state");
  expect((await disks.call("takeCrashSites", 1)).map(({ site, count }) => `${count} ${site}`)).toEqual([
    "1 create wal",
    "1 create wal/#.tmp",
    "1 write wal/#.tmp",
    "1 sync wal/#.tmp",
    "1 rename wal/#-#.wal",
    "1 link copy",
    "1 truncate wal/#-#.wal",
    "1 unlink copy",
    "1 create SHARED_DIR/state",
    "2 write SHARED_DIR/state",
  ]);
  expect(await disks.call("takeCrashSites", 1)).toEqual([]);
});

const listSites = async (disks, node = 1) => (await disks.call("takeCrashSites", node)).map(({ site }) => site);

test.each([
  ["tempfile.mkstemp(dir='.')[1]", 1, "tmp#"],
  ["tempfile.mkstemp('.new', 'state-', '.')[1]", 1, "state-#.new"],
  ["''.join(random.choices(string.ascii_lowercase, k=8))", 40, "*"],
])("the random names of %s are one name", async (expression, count, name) => {
  const disks = await mountTestDisks();
  await disks.runShell("touch state");
  await disks.call("syncDisks");
  await disks.runShell(`python3 -c "
import os, random, string, tempfile
for _ in range(${count}):
    path = ${expression}
    with open(path, 'a') as file: file.write('data')
    os.rename(path, 'state')"`);
  const sites = (await listSites(disks)).map((site) => site.split(" after ")[0]);
  expect(new Set(sites)).toEqual(new Set([`create ${name}`, `write ${name}`, "rename state"]));
});

test("a probe file is no site, and a file that was synced before its removal is one", async () => {
  const disks = await mountTestDisks();
  await disks.runShell(`python3 -c "
import os
for name in ['.touch', 'journal']:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b'x')
    if name == 'journal': os.fsync(descriptor)
    os.unlink(name)"`);
  expect(await listSites(disks)).toEqual(["create journal", "write journal", "sync journal", "unlink journal"]);
});

test("a site that is reached in two contexts has two names, and a crash point tells them apart", async () => {
  const disks = await mountTestDisks();
  const site = "create #.snap after rename #.received";
  await disks.runShell("touch 1.snap download; mv download 1.received; touch 2.snap");
  expect(await listSites(disks)).toEqual(["create #.snap", "create download", "rename #.received", site]);
  await armCrash(disks, site, "kill");
  const { code } = await disks.call("runOnNode", 1, "touch 3.snap; mv 1.received 2.received; touch 4.snap 5.snap");
  expect([code, await disks.runShell("echo *.snap")]).toEqual(["SIGKILL", "1.snap 2.snap 3.snap 4.snap\n"]);
});

test("rewriteDisk applies no fault, records no site, and makes only its node durable", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("echo >other", 2);
  await disks.injectFault("disk-full", [1]);
  await armCrash(disks, "write log", "kill");
  await disks.call("rewriteByShell", 1, "printf new >log");
  expect(await listSites(disks)).toEqual([]);
  await disks.injectFault("power-cut", [1, 2], { directoryModel: "strict" });
  expect(await disks.runShell("cat log; ls ../2")).toBe("new");
});

test.each([
  ["write log", "kill", "old", 3],
  ["write log", "power-cut", "old", 3],
  ["sync log", "kill", "oldnew", 3],
  ["sync log", "power-cut", "old", 3],
  ["rename log", "kill", "next", 4],
  ["rename log", "power-cut", "", 4],
  ["truncate log", "kill", "", 8],
])("a crash at %s by %s leaves %j", async (site, crash, expected, byteCount) => {
  const disks = await mountTestDisks();
  await disks.runShell("printf old >log; sync log");
  const startedAt = Date.now();
  const fault = await armCrash(disks, site, crash);
  const command = "printf new >>log; sync log; printf next >new; mv new log; : >log; touch done";
  expect(await disks.call("runOnNode", 1, command)).toEqual({ code: "SIGKILL", output: "" });
  const { unsyncedFiles, reachedAt, crashedNodes } = await waitForEffect(fault);
  expect(reachedAt).toSatisfy((time) => time > startedAt - 10 && time < Date.now());
  expect(unsyncedFiles).toMatchObject([{ node: 1, path: "log", byteCount }]);
  await fault.revert();
  expect([crashedNodes, await disks.call("takeStartedNodes")]).toEqual([crash === "kill" ? [1] : [1, 2], []]);
  expect(await disks.runShell("test ! -e done && cat log")).toBe(expected);
});

test("a held write blocks no other file, and succeeds if its process is not among those killed", async () => {
  const disks = await mountTestDisks();
  const fault = await armCrash(disks, "write SHARED_DIR/log", "kill");
  const writer = disks.runShell("printf kept >../shared/log", 2);
  await disks.runShell("until test -e ../shared/log; do sleep 0.01; done; echo >../shared/other", 2);
  expect(await fault.readEffect()).toEqual({ isObserved: false });
  await writer;
  expect(await disks.runShell("cat ../shared/log", 2)).toBe("kept");
});

test("a held sync in the shared directory succeeds if another node is killed", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("touch ../shared/other");
  await disks.injectFault("crash-point", [1], { site: "write SHARED_DIR/log", crash: "kill", holdMs: 700 });
  const writer = disks.call("runOnNode", 1, "echo >../shared/log");
  await disks.runShell("cd ../shared; until test -e log; do sleep 0.01; done; sleep 0.1; sync other", 2);
  expect((await writer).code).toBe("SIGKILL");
});

test.each([
  ["sync log", "kill", "", "synced"],
  ["sync log", "power-cut", "", "synced"],
  ["write log", "power-cut", "", ""],
  ["write log", "power-cut", "dirty", "synced"],
])("while %s is held for a %s, a sync of a file that held %j leaves %j", async (site, crash, initial, expected) => {
  const disks = await mountTestDisks();
  await disks.runShell(`printf '${initial}' >other`);
  const fault = await disks.injectFault("crash-point", [1], { site, crash, holdMs: 700 });
  const command = "(echo >log; sync log) & sleep 0.1; printf synced >other; sync other; touch done; sync .; wait";
  expect(await disks.call("runOnNode", 1, command)).toEqual({ code: "SIGKILL", output: "" });
  await waitForEffect(fault);
  expect(await disks.runShell("sync other; cat other; ls")).toBe(`${expected && `${expected}done\n`}log\nother\n`);
});

test("a crash point on two nodes lets skipCount writes pass, and kills only the node that makes the next", async () => {
  const disks = await mountTestDisks();
  const fault = await disks.injectFault("crash-point", [1, 2], {
    site: "write log",
    crash: "kill",
    holdMs: 0,
    skipCount: 2,
  });
  await disks.runShell("printf a >>log");
  expect((await disks.call("runOnNode", 2, "printf b >>log; printf c >>log")).code).toBe("SIGKILL");
  expect(await waitForEffect(fault)).toMatchObject({ crashedNodes: [2] });
  expect(await disks.runShell("printf d >>log; cat log ../2/log")).toBe("adb");
});

test("two crash points that hold requests at once each have their own effect", async () => {
  const disks = await mountTestDisks();
  const slow = await disks.injectFault("crash-point", [1], { site: "write a", crash: "kill", holdMs: 700 });
  const fast = await disks.injectFault("crash-point", [2], { site: "write b", crash: "kill", holdMs: 0 });
  const writer = disks.call("runOnNode", 1, "echo >a; touch done");
  await disks.call("runOnNode", 2, "until test -e ../1/a; do sleep 0.01; done; echo >b");
  expect(await waitForEffect(fast)).toMatchObject({ crashedNodes: [2], unsyncedFiles: [{ path: "b" }] });
  expect((await writer).code).toBe("SIGKILL");
  expect(await waitForEffect(slow)).toMatchObject({ crashedNodes: [1], unsyncedFiles: [{ path: "a" }] });
});

test("a reverted crash point does not fire", async () => {
  const disks = await mountTestDisks();
  const fault = await armCrash(disks, "write log", "kill");
  await fault.revert();
  await disks.runShell("echo >log");
  expect(await fault.readEffect()).toEqual({ isObserved: false });
});

test("after a crash of the file system each call fails, and a held writer is released", async () => {
  const disks = await mountTestDisks();
  await disks.injectFault("crash-point", [1], { site: "write log", crash: "kill", holdMs: 60_000 });
  const writer = disks.call("runOnNode", 1, "env printf a >log");
  await disks.runShell("until test -e ../1/log; do sleep 0.01; done", 2);
  const pid = disks.sandbox.listProcesses().find((pid) => readFileSync(`/proc/${pid}/cmdline`).includes("\0disk\0"));
  process.kill(Number(pid), "SIGKILL");
  expect((await writer).code).toBe(1);
  const failure = "the fault-injecting file system failed";
  await expect(disks.call("syncDisks")).rejects.toThrow(`${failure}: it exited with SIGKILL`);
  await expect(disks.call("assertRunning")).rejects.toThrow(failure);
  for (const method of ["inject", "readEffect"]) {
    await expect(disks.call(method, createAction("power-cut", [1]))).rejects.toThrow(failure);
  }
});
