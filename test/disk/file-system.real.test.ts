import fs from "node:fs";
import { expect, test } from "vitest";
import { createIndexGenerator } from "../../src/disk/corruption.ts";
import { mountTestDisks } from "./mounted-disks.ts";

function describeTree(path) {
  const stats = fs.lstatSync(path);
  if (stats.isSymbolicLink()) return fs.readlinkSync(path);
  if (stats.isFile()) return [stats.mode, stats.nlink, stats.size, fs.readFileSync(path, "latin1")];
  return Object.fromEntries(fs.readdirSync(path).map((name) => [name, describeTree(`${path}/${name}`)]));
}

/** Returns the result or the error code of each operation, and the final tree. */
function runRandomOperations(root, seed) {
  const drawIndex = createIndexGenerator(seed);
  const drawItem = (items) => items[drawIndex(items.length)];
  const drawPath = () => `${root}/${drawItem(["", "", "d/", "e/", "d/e/"])}${drawItem(["a", "b", "é \n", "d", "e"])}`;
  const drawData = () => Buffer.alloc(drawIndex(drawItem([10, 10_000])), String(drawIndex(1000)));
  const descriptors = [0, 1, 2].map((index) => fs.openSync(`${root}/initial${index}`, "w+"));
  const operations = {
    open() {
      const descriptor = fs.openSync(drawPath(), drawItem(["r+", "w+", "a+", "wx+"]));
      fs.closeSync(descriptors.splice(drawIndex(3), 1, descriptor)[0]);
    },
    write(data = drawData()) {
      return fs.writeSync(drawItem(descriptors), data, 0, data.length, drawIndex(20_000));
    },
    read(data = drawData()) {
      return data.toString("latin1", 0, fs.readSync(drawItem(descriptors), data, 0, data.length, drawIndex(20_000)));
    },
    stat({ size, nlink, mode } = fs.fstatSync(drawItem(descriptors))) {
      return [size, nlink, mode];
    },
    truncate: () => fs.ftruncateSync(drawItem(descriptors), drawIndex(20_000)),
    sync: () => fs.fsyncSync(drawItem(descriptors)),
    chmod: () => fs.fchmodSync(drawItem(descriptors), drawItem([0o600, 0o755])),
    utimes(descriptor = drawItem(descriptors)) {
      fs.futimesSync(descriptor, 0, drawIndex(1e9) + 0.5);
      return fs.fstatSync(descriptor).mtimeMs;
    },
    append: () => fs.appendFileSync(drawPath(), drawData()),
    readFile: () => fs.readFileSync(drawPath(), "latin1"),
    mkdir: () => fs.mkdirSync(drawPath()),
    rmdir: () => fs.rmdirSync(drawPath()),
    readdir: () => fs.readdirSync(drawPath()).sort(),
    unlink: () => fs.unlinkSync(drawPath()),
    rename: () => fs.renameSync(drawPath(), drawPath()),
    link: () => fs.linkSync(drawPath(), drawPath()),
    symlink: () => fs.symlinkSync(drawItem(["a", "d"]), drawPath()),
  };
  const results = Array.from({ length: 1500 }, () => {
    const name = drawItem(Object.keys(operations));
    try {
      return [name, operations[name]()];
    } catch (error) {
      return [name, error.code];
    }
  });
  for (const descriptor of descriptors) fs.closeSync(descriptor);
  return { results, tree: describeTree(root) };
}

test("seeded random operations agree with a plain directory", async () => {
  const disks = await mountTestDisks();
  for (let seed = 1; seed <= 8; seed++) {
    const [actual, expected] = [disks.getVolumePath("1"), disks.sandbox.dir].map((parent) => {
      fs.mkdirSync(`${parent}/seed${seed}`);
      return runRandomOperations(`${parent}/seed${seed}`, seed);
    });
    expect(actual).toEqual(expected);
  }
});

test("a large directory is listed and removed, which frees its storage", async () => {
  const disks = await mountTestDisks();
  const command = "mkdir many; for name in $(seq 1500); do echo $name >many/$name; done; cat many/* | sort -u | wc -l";
  expect(await disks.runShell(`${command}; rm -r many; ls -a`)).toBe("1500\n.\n..\n");
  await disks.runShell("sync .");
  await expect.poll(() => fs.readdirSync(disks.sandbox.getPath("backing/storage"))).toEqual([]);
});

test("holes, extended attributes, O_TMPFILE, renameat2 and copy_file_range behave as on a local file system", async () => {
  const disks = await mountTestDisks();
  const output = await disks.runShell(`set -e
    printf abcdef >file; fallocate --punch-hole -o 1 -l 2 file; fallocate --zero-range -o 5 -l 2 file
    python3 -c '
import ctypes, os
libc, directory = ctypes.CDLL(None), os.open(".", os.O_RDONLY)
descriptor = os.open(".", os.O_TMPFILE | os.O_RDWR)
os.copy_file_range(os.open("file", os.O_RDONLY), descriptor, 1)
os.link(f"/proc/self/fd/{descriptor}", "linked", dst_dir_fd=directory)
print([libc.renameat2(directory, b"file", directory, b"linked", flags) for flags in (1, 2)])
for name in ("user.kept", "user.removed"): os.setxattr("file", name, bytes([0, 255]))
os.removexattr("file", "user.removed")
print(os.listxattr("file"), list(os.getxattr("file", "user.kept")))'
    chmod 640 file; cp -a file copy; stat -c %a copy; cat file linked`);
  expect(output).toBe("[-1, 0]\n['user.kept'] [0, 255]\n640\naa\0\0de\0\0");
  await disks.call("assertNoUnsupportedExit", [{ node: 1, detail: "exited" }]);
});

test.each([
  ["chattr +S file", "ioctl 0x"],
  [`python3 -c 'import os; os.preadv(0, [bytearray(1)], 0, os.RWF_NOWAIT)' <file`, "RWF_NOWAIT"],
])("after %s fails, an exit of that node is an error that names the operation", async (command, operation) => {
  const disks = await mountTestDisks();
  await disks.runShell(`echo >file; ! ${command}`);
  await disks.call("assertNoUnsupportedExit", [{ node: 2, detail: "exited" }]);
  await expect(disks.call("assertNoUnsupportedExit", [{ node: 1, detail: "exited" }])).rejects.toThrow(operation);
});

test("a sparse file of 100 GB is copied, damaged and restored without reading its holes", async () => {
  const disks = await mountTestDisks();
  await disks.runShell("printf a >file; printf b | dd of=file bs=1G seek=50 status=none; truncate -s 100G file");
  await (await disks.injectFault("corrupt-file", [1], { damage: "flip-bit", seed: 1 })).revert();
  const readBytes = "head -c 1 ../copy; dd if=../copy bs=1 skip=50G count=1 status=none";
  const output = await disks.runShell(`timeout 5 cp --sparse=always file ../copy; stat -c %s ../copy; ${readBytes}`);
  expect(output).toBe(`${100 * 2 ** 30}\nab`);
});

test("locks, FIFOs, owners and long names behave as on a local file system", async () => {
  const disks = await mountTestDisks();
  const output = await disks.runShell(`
    flock lock flock -n lock echo unlocked || echo locked
    mkfifo pipe; echo piped >pipe & cat pipe
    chown 12:34 lock; stat -c %u:%g lock
    unshare --user --map-user=70 --map-group=70 sh -c 'mkdir -m 750 own; stat -c "%u %a" . own'
    touch ${"n".repeat(256)} 2>&1 | grep -o 'File name too long'`);
  expect(output).toBe("locked\npiped\n12:34\n70 700\n70 750\nFile name too long\n");
});

test.each(["psync", "mmap", "psync --direct=1"])("fio verifies random writes by %s", async (engine) => {
  const disks = await mountTestDisks();
  const fio = `fio --name=job --size=8m --rw=randwrite --bsrange=4k-256k --numjobs=2 --verify=crc32c --ioengine=${engine}`;
  await disks.runShell(`${fio} --end_fsync=1`);
  await disks.injectFault("power-cut", [1]);
  await disks.runShell(`${fio} --verify_only`);
});

test("git commits, packs and checks a repository", async () => {
  const disks = await mountTestDisks();
  const output = await disks.runShell(`
    set -e; git init -q -b main; git config user.name Test; git config user.email test@example.invalid
    for count in 1 2 3 4 5; do seq \${count}000 >file$count; git add .; git commit -qm $count; done
    git gc -q; git clone -q . copy; git -C copy fsck --strict; git -C copy log --format=%s`);
  expect(output).toBe("5\n4\n3\n2\n1\n");
});

test.each(["wal", "delete"])("SQLite in %s mode keeps each commit through a power cut", async (mode) => {
  const disks = await mountTestDisks();
  await disks.runShell(`sqlite3 db 'pragma journal_mode=${mode}; create table jobs(id integer primary key, body)'`);
  const insert = "insert into jobs(body) values(randomblob(3000)); select max(id) from jobs;";
  const writer = disks.call("runOnNode", 1, `yes '${insert}' | stdbuf -oL sqlite3 -cmd 'pragma synchronous=full' db`);
  await expect.poll(() => fs.statSync(`${disks.getVolumePath("1")}/db`).size, { timeout: 20_000 }).toBeGreaterThan(1e5);
  await disks.injectFault("power-cut", [1], { tornWriteSeed: 1 });
  const lastId = Number((await writer).output.trim().split("\n").at(-1));
  const query = `pragma integrity_check; select count(*) from jobs where id <= ${lastId}`;
  expect(await disks.runShell(`sqlite3 db '${query}'`)).toBe(`ok\n${lastId}\n`);
});
