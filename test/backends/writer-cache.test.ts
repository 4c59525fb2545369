import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { createWriterCache } from "../../src/backends/writer-cache.ts";

const context = new AbortController();
const getWriter = async (writer) => writer;
const neverResolve = () => new Promise(() => {});

test("writes share one lookup until one of them fails", async () => {
  const findWriter = vi.fn().mockResolvedValueOnce("a").mockResolvedValue("b");
  const withWriter = createWriterCache(findWriter, 60_000);
  expect(await Promise.all([withWriter(context, getWriter), withWriter(context, getWriter)])).toEqual(["a", "a"]);
  await expect(withWriter(context, () => Promise.reject(new Error("closed")))).rejects.toThrow("closed");
  expect(await withWriter(context, getWriter)).toBe("b");
});

test("a lookup that hangs does not hold up later writes", async () => {
  const withWriter = createWriterCache(vi.fn().mockImplementationOnce(neverResolve).mockResolvedValue("b"), 5);
  withWriter(context, getWriter);
  await sleep(20);
  expect(await withWriter(context, getWriter)).toBe("b");
});

test("the result of a slow lookup is used while a newer one is still running", async () => {
  const { promise, resolve } = Promise.withResolvers();
  const withWriter = createWriterCache(vi.fn(neverResolve).mockReturnValueOnce(promise), 200);
  const firstWrite = withWriter(context, getWriter);
  await sleep(220);
  withWriter(context, getWriter);
  resolve("a");
  expect([await firstWrite, await withWriter(context, getWriter)]).toEqual(["a", "a"]);
});
