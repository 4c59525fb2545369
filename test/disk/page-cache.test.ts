import fc from "fast-check";
import { expect, test } from "vitest";
import { PageCache, sectorBytes, writeBackAgeMs } from "../../src/disk/page-cache.ts";
import { forAll } from "../support/property.ts";

const resizeBuffer = (content, size) => Buffer.concat([content, Buffer.alloc(size)], size);

function writeBuffer(content, data, offset) {
  const result = resizeBuffer(content, Math.max(content.length, offset + data.length));
  result.set(data, offset);
  return result;
}

function createCache(maxUnsyncedBytes) {
  const contents = [Buffer.alloc(0), Buffer.alloc(0)];
  const clock = { nowMs: 0 };
  const storage = {
    read: ({ id }, target, offset) => target.set(resizeBuffer(contents[id].subarray(offset), target.length)),
    write: ({ id }, data, offset) => contents.splice(id, 1, writeBuffer(contents[id], data, offset)),
    resize: ({ id }, size) => contents.splice(id, 1, resizeBuffer(contents[id], size)),
  };
  const cache = new PageCache(
    storage,
    () => clock.nowMs,
    () => {},
    maxUnsyncedBytes,
  );
  function readFile(file) {
    const target = Buffer.alloc(file.size + 10);
    return target.subarray(0, cache.read(file, target, 0));
  }
  return { cache, clock, readFile, files: [0, 1].map((id) => ({ id, size: 0 })) };
}

const generateOperations = (...types) =>
  fc.array(
    fc.record({
      type: fc.constantFrom("write", "write", "write", "resize", "sync", "cut", ...types),
      id: fc.nat(1),
      offset: fc.nat(3000),
      length: fc.integer({ min: 1, max: 1500 }),
    }),
    { maxLength: 40, size: "max" },
  );

/**
 * Runs the operations beside a model that keeps each version of a file since its last sync. After a cut, the file must
 * equal one of the versions that `getAllowedVersions` selects.
 */
function checkOperations(operations, { maxUnsyncedBytes, getAllowedVersions }) {
  const { cache, clock, readFile, files } = createCache(maxUnsyncedBytes);
  const histories = files.map(() => [{ content: Buffer.alloc(0) }]);
  for (const [index, { type, id, offset, length }] of operations.entries()) {
    const [file, history] = [files[id], histories[id]];
    const { content } = history.at(-1);
    if (type === "write") {
      const data = Buffer.alloc(length, index + 1);
      cache.write(file, data, offset);
      for (let end = offset + sectorBytes - (offset % sectorBytes); end <= offset + length; end += sectorBytes) {
        history.push({ content: writeBuffer(content, data.subarray(0, end - offset), offset), isTorn: true });
      }
      history.push({ content: writeBuffer(content, data, offset) });
    } else if (type === "resize") {
      cache.resize(file, offset);
      history.push({ content: resizeBuffer(content, offset) });
    } else if (type === "wait") clock.nowMs += offset * 10;
    else if (type === "sync") {
      cache.sync(file);
      histories[id] = [{ content }];
    } else {
      cache.discard(file, type === "tear" ? (count) => offset % count : undefined);
      const survivor = readFile(file);
      expect(getAllowedVersions(history, type).some(({ content }) => content.equals(survivor))).toBe(true);
      expect(cache.getUnsyncedBytes().has(file)).toBe(false);
      histories[id] = [{ content: survivor }];
    }
    expect(files.every((file) => readFile(file).equals(histories[file.id].at(-1).content))).toBe(true);
    const unsyncedBytes = [...cache.getUnsyncedBytes().values()].reduce((sum, count) => sum + count, 0);
    expect(unsyncedBytes).toBeLessThanOrEqual(maxUnsyncedBytes);
  }
}

test("a cut leaves exactly the last sync, and a torn one a prefix up to a sector boundary", () => {
  function getAllowedVersions(history, type) {
    const tornVersions = history.filter(({ isTorn }) => isTorn);
    return type === "tear" && tornVersions.length ? tornVersions : [history[0]];
  }
  forAll(generateOperations("tear"), (operations) =>
    checkOperations(operations, { maxUnsyncedBytes: 2 ** 20, getAllowedVersions }),
  );
});

test("with write-back by age and by the cap, a cut never goes back past the last sync", () => {
  forAll(generateOperations("tear", "wait"), fc.nat(8000), (operations, maxUnsyncedBytes) =>
    checkOperations(operations, { maxUnsyncedBytes, getAllowedVersions: (history) => history }),
  );
});

test.each([
  [writeBackAgeMs - 1, ""],
  [writeBackAgeMs, "data"],
])("a cut %i ms after a write leaves %j", (ageMs, expected) => {
  const { cache, clock, readFile, files } = createCache();
  cache.write(files[0], Buffer.from("data"), 0);
  clock.nowMs = ageMs;
  cache.discard(files[0]);
  expect(String(readFile(files[0]))).toBe(expected);
});

test("the cap writes back the file that became dirty first", () => {
  const { cache, files } = createCache(3000);
  for (const id of [1, 0, 0]) cache.write(files[id], Buffer.alloc(1000), 0);
  expect([...cache.getUnsyncedBytes()]).toEqual([[files[0], 2000]]);
});

test("a failed sync harms no synced data, and a program that repeats its changes loses nothing", () => {
  forAll(generateOperations(), fc.boolean(), (operations, shouldRepeat) => {
    const { cache, readFile, files } = createCache();
    const [file] = files;
    const synced = Buffer.alloc(2000, 255);
    function applyChanges() {
      cache.resize(file, 1000);
      for (const [index, { type, offset, length }] of operations.entries()) {
        if (type === "resize") cache.resize(file, offset);
        else cache.write(file, Buffer.alloc(length, index + 1), offset);
      }
      return readFile(file);
    }
    cache.write(file, synced, 0);
    cache.sync(file);
    const intended = applyChanges();
    cache.failSync(file);
    expect(file.size).toBe(intended.length);
    expect(readFile(file).every((byte) => byte === 0 || byte === 255)).toBe(true);
    if (shouldRepeat) {
      applyChanges();
      cache.sync(file);
    }
    cache.discard(file);
    expect(readFile(file).equals(shouldRepeat ? intended : synced)).toBe(true);
  });
});
