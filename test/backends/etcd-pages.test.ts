import { expect, test } from "vitest";
import { decodeRangeReply } from "../../src/backends/etcd/grpc.ts";
import { readFirstPage, readPage } from "../../src/backends/etcd/pages.ts";
import { generateId } from "../../src/client/ids.ts";

/** Lists `ids` from a fake etcd, and returns how many keys it had to count. */
async function listIds(ids, value = "") {
  const keys = ids.map((id) => `p/${id}`).sort();
  let counted = 0;
  async function fetch(from, to, limit) {
    const [low, high] = [`p/${from}`, `p/${to}`];
    const inRange = keys.filter((key) => key >= low && key < high);
    counted += inRange.length;
    const kvs = inRange.slice(0, limit).map((key) => ({ key, value }));
    return { kvs, more: inRange.length > limit, count: inRange.length };
  }
  const reader = { prefix: "p/", fetch };
  const pages = [await readFirstPage(reader, !value)];
  while (pages.at(-1).next) pages.push(await readPage(reader, pages.at(-1).next));
  for (const { jobs } of pages) expect(jobs.length * value.length).toBeLessThan(16 * 2 ** 20);
  const found = pages.flatMap(({ jobs }) => jobs.map(({ id }) => `p/${id}`));
  expect(found.length).toBe(keys.length);
  expect(found.every((key, index) => key === keys[index])).toBe(true);
  return counted;
}

const generateArray = (length, make) => Array.from({ length }, (_, index) => make(index));

test.each([0, 1, 2000, 2001, 300_000])(
  "%i random ids are each listed once, and counted about twice at most, or once in a large scope",
  async (size) => {
    expect(await listIds(generateArray(size, () => generateId()))).toBeLessThanOrEqual(
      (size > 10_000 ? 1.1 : 2.02) * size,
    );
  },
);

test.each([
  ["count up from zero", (index) => `0-0-${index}-0`],
  ["share their first digits", (index) => `0-0-5555000${index}-0`],
  ["crowd both ends", (index) => `0-0-${index % 2 ? 9999 : 1000}${index}-0`],
])("ids that %s are each listed once", (_, make) => listIds(generateArray(100_000, make)).then(() => {}));

test.each([
  [10_000, 20_000],
  [200_000, 500],
])("pages of %i-byte payloads stay under 16 MiB", async (payloadBytes, jobCount) => {
  await listIds(
    generateArray(jobCount, () => generateId()),
    "x".repeat(payloadBytes),
  );
});

test("a gRPC reply is decoded completely or rejected", () => {
  const pair = [0x0a, 1, 0x6b, 0x10, 0x81, 0x01, 0x2a, 2, 0xc3, 0xa9];
  const message = [0x0a, 2, 0x18, 5, 0x12, pair.length, ...pair, 0x18, 1, 0x20, 0xac, 0x02];
  const createFrame = (bytes, length = bytes.length) => Buffer.from([0, 0, 0, 0, length, ...bytes]);
  expect(decodeRangeReply(createFrame(message))).toEqual({ kvs: [{ key: "k", value: "é" }], more: true, count: 300 });
  for (const frame of [
    Buffer.alloc(0),
    createFrame([]),
    createFrame(message.slice(0, 9)),
    createFrame(message.slice(0, 4), 21),
  ]) {
    expect(() => decodeRangeReply(frame)).toThrow();
  }
});
