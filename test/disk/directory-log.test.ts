import { constants } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { commitIntervalMs } from "../../src/disk/directory-log.ts";
import { InodeTable } from "../../src/disk/inodes.ts";
import { writeBackAgeMs } from "../../src/disk/page-cache.ts";
import { forAll } from "../support/property.ts";

const directoryMode = { mode: constants.S_IFDIR };
const fileMode = { mode: constants.S_IFREG };

function createVolume() {
  const clock = { nowMs: 0 };
  const table = new InodeTable({ read() {}, write() {}, resize() {}, remove() {} }, () => clock.nowMs);
  const volume = table.createVolume(directoryMode, 1);
  volume.root.referenceCount = 1;
  function createEntry(parent, name, mode) {
    const inode = table.createInode(volume, mode);
    volume.directoryLog.applyChange("create", name, [{ link: { parent, name }, inode }]);
    return inode;
  }
  return { ...volume, clock, table, createEntry };
}

const listTree = (inode) => [inode, ...[...(inode.children?.values() ?? [])].flatMap(listTree)];
const listDirectories = (root) => listTree(root).filter(({ children }) => children);
const formatEntries = ({ children }) => String([...children].map(([name, { id }]) => `${name}=${id}`).sort());
const readEntries = (root) => new Map(listDirectories(root).map((inode) => [inode, formatEntries(inode)]));

const name = fc.constantFrom("a", "b", "c");
const steps = fc.array(
  fc.record({
    type: fc.constantFrom(
      ..."create create mkdir mkdir link unlink rename rename exchange sync syncDirectory wait".split(" "),
    ),
    source: fc.tuple(fc.nat(5), name),
    target: fc.tuple(fc.nat(5), name),
  }),
  { maxLength: 40, size: "max" },
);

/** Applies the steps that the kernel would allow. Returns the entries of each directory at the start and after each step. */
function runSteps({ root, directoryLog, clock, createEntry }, stepList) {
  const versions = [{ entries: readEntries(root), timeMs: -Infinity }];
  for (const { type, source: from, target: to } of stepList) {
    const directories = listDirectories(root);
    const [source, target] = [from, to].map(([index, name]) => ({
      parent: directories[index % directories.length],
      name,
    }));
    const [inode, replaced] = [source, target].map(({ parent, name }) => parent.children.get(name));
    const isMovable = inode && inode !== replaced && !listTree(inode).includes(target.parent);
    const applyChange = (...edits) => directoryLog.applyChange(type, "", edits);
    if (type === "create" && !inode) createEntry(source.parent, source.name, fileMode);
    if (type === "mkdir" && !inode) createEntry(source.parent, source.name, directoryMode);
    if (type === "link" && inode && !inode.children && !replaced) applyChange({ link: target, inode });
    if (type === "unlink" && inode && !inode.children?.size) applyChange({ link: source });
    if (type === "rename" && isMovable && !replaced?.children?.size)
      applyChange({ link: target, inode }, { link: source });
    if (type === "exchange" && isMovable && replaced && !listTree(replaced).includes(source.parent)) {
      applyChange({ link: target, inode }, { link: source, inode: replaced });
    }
    if (type === "sync") directoryLog.commitJournal();
    if (type === "syncDirectory") directoryLog.syncDirectory(source.parent);
    if (type === "wait") clock.nowMs += 2000;
    const syncedDirectory = type === "syncDirectory" ? source.parent : undefined;
    versions.push({
      entries: readEntries(root),
      timeMs: clock.nowMs,
      isSync: type.startsWith("sync"),
      syncedDirectory,
      inodes: listTree(root),
    });
  }
  return versions.map((version) => ({ ...version, isExpired: clock.nowMs - version.timeMs >= commitIntervalMs }));
}

/** Each inode's links are exactly its entries, and no inode that is out of reach is still allocated. */
function expectConsistentTree({ root, table }) {
  const inodes = listTree(root);
  expect([...table.inodes.keys()].sort()).toEqual([...new Set(inodes)].map(({ id }) => id).sort());
  for (const inode of inodes.slice(1)) {
    expect(inode.links.length).toBe(inodes.filter((other) => other === inode).length);
    expect(inode.links.every(({ parent, name }) => parent.children.get(name) === inode)).toBe(true);
  }
}

const formatTree = (entries) => String([...entries].map(([{ id }, text]) => `${id}: ${text}`).sort());

test("an ordered cut leaves the tree as it was at some moment since the last sync, and exactly then with index 0", () => {
  forAll(steps, fc.nat(3), (stepList, index) => {
    const volume = createVolume();
    const versions = runSteps(volume, stepList);
    volume.directoryLog.undoPending(undefined, (count) => index % count);
    const allowed = versions.slice(versions.findLastIndex(({ isSync, isExpired }) => isSync || isExpired));
    const allowedTrees = allowed.slice(0, index ? undefined : 1).map(({ entries }) => formatTree(entries));
    expect(allowedTrees).toContain(formatTree(readEntries(volume.root)));
    expectConsistentTree(volume);
  });
});

test("a strict cut leaves each directory as it was at some moment since its own last sync, and no rename loses a file", () => {
  forAll(steps, (stepList) => {
    const volume = createVolume();
    const versions = runSteps(volume, stepList);
    volume.directoryLog.undoPending("strict");
    for (const [directory, text] of readEntries(volume.root)) {
      const start = versions.findLastIndex(
        ({ syncedDirectory, isExpired }) => syncedDirectory === directory || isExpired,
      );
      expect(versions.slice(start).map(({ entries }) => entries.get(directory))).toContain(text);
    }
    const durableInodes = versions.findLast(({ isExpired }) => isExpired).inodes ?? [];
    const neverRemoved = durableInodes.filter((inode) => versions.at(-1).inodes.includes(inode));
    // Two hard links can be changed in two directories, of which only one is synced.
    const isLinked = stepList.some(({ type }) => type === "link");
    if (!isLinked) expect(neverRemoved.filter((inode) => !listTree(volume.root).includes(inode)).length).toBe(0);
    expectConsistentTree(volume);
  });
});

test("a strict cut loses a synced directory whose own entry was not synced", () => {
  const { root, directoryLog, createEntry } = createVolume();
  const directory = createEntry(root, "directory", directoryMode);
  createEntry(directory, "file", fileMode);
  directoryLog.syncDirectory(directory);
  expect(directoryLog.undoPending("strict").map(({ path }) => path)).toEqual(["directory"]);
  expect(root.children.size).toBe(0);
});

test.each([
  ["write-back", writeBackAgeMs, undefined, 0],
  ["a torn write", 0, () => 0, 0],
  ["nothing", 0, undefined, 1],
])("a size that %s keeps also keeps the earlier directory changes", (_, dirtyMs, drawIndex, lostCount) => {
  const { root, cache, directoryLog, clock, createEntry } = createVolume();
  const file = createEntry(root, "log", fileMode);
  directoryLog.commitAll();
  cache.write(file, Buffer.alloc(1), 0);
  clock.nowMs += Math.max(0, dirtyMs - 1);
  createEntry(root, "marker", fileMode);
  cache.write(file, Buffer.alloc(1000), 1);
  clock.nowMs++;
  cache.discard(file, drawIndex);
  expect([file.size > 0, directoryLog.undoPending(undefined, () => 0).length]).toEqual([!lostCount, lostCount]);
});
