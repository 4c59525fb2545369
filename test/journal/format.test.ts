import fc from "fast-check";
import { expect, test } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { JobState, readHistory } from "../../src/checker/history.ts";
import { formatEntry, isCompleteLine, parseLine } from "../../src/journal/format.ts";
import { formatHeader, verifyHeader } from "../../src/journal/header.ts";
import { createSnapshot, readJournal } from "../../src/journal/reader.ts";
import { createSandbox } from "../support/binary.ts";
import { forAll, forAllAsync, jobNumber } from "../support/property.ts";

const time = fc.integer({ min: 0, max: 2 ** 44 }).map((tenths) => tenths / 10);
const version1Fields = {
  id: jobNumber.map((number) => `0-0-${number}-0`),
  outcome: fc.constantFrom("acked", "refused", "unknown"),
  start: time,
  end: time,
  kind: fc.constantFrom(undefined, "timeout", "bad-reply"),
  isResent: fc.constant(false),
};
const version2Fields = {
  ...version1Fields,
  node: fc.constantFrom(undefined, "ctl", "10.0.0.1:1", "[::1]:1"),
  position: fc.constantFrom(undefined, "1", "0/16B3748"),
  payloadBytes: fc.constantFrom(undefined, 1, 65_536),
  isResent: fc.boolean(),
};
// Only a failure has a kind.
const [version1Entry, entry] = [version1Fields, version2Fields].map((fields) =>
  fc.record(fields).map((entry) => ({ ...entry, kind: entry.outcome === "acked" ? undefined : entry.kind })),
);

const url = { ...parseUrl("h:1/s"), namespace: "n" };
const readRows = async (path) =>
  (await Array.fromAsync(readJournal(createSnapshot(path), url))).flatMap(({ rows }) => rows);

test("a version 1 journal truncated at any byte gives exactly its complete lines", async () => {
  const sandbox = createSandbox();
  await forAllAsync(fc.array(version1Entry), fc.nat(), async (entries, length) => {
    const body = entries.map((entry) => formatEntry(entry, 1)).join("");
    const prefix = body.slice(0, length % (body.length + 1));
    sandbox.write("j", `# xce-journal 1 scope=s namespace=n\n${prefix}`);
    const lineCount = prefix.split("\n").length - 1;
    const lacksOnlyNewline = body[prefix.length] === "\n" && entries[lineCount].outcome === "acked";
    expect(await readRows(sandbox.getPath("j"))).toEqual(entries.slice(0, lineCount + Number(lacksOnlyNewline)));
  });
});

const deleteOutcome = fc.constantFrom("deleting", "deleted", "delete-refused", "delete-unknown");
const deleteEntry = fc.record({ ...version2Fields, outcome: deleteOutcome });

test.for([
  [2, entry],
  [3, fc.oneof(entry, deleteEntry)],
])(
  "a version %i journal truncated at any byte gives its complete lines, and no false value",
  async ([version, entry]) => {
    const sandbox = createSandbox();
    await forAllAsync(fc.array(entry), fc.nat(), async (entries, length) => {
      const body = entries.map((entry) => formatEntry(entry)).join("");
      const prefix = body.slice(0, length % (body.length + 1));
      sandbox.write("j", formatHeader(url).replace("3", version) + prefix);
      const lineCount = prefix.split("\n").length - 1;
      const rows = await readRows(sandbox.getPath("j"));
      expect(rows.slice(0, lineCount)).toEqual(entries.slice(0, lineCount));
      const lastEntry = entries[lineCount];
      if (body[prefix.length] === "\n" && /acked|delet/.test(lastEntry.outcome))
        expect(rows[lineCount]).toEqual(lastEntry);
      for (const { id, outcome, start, end } of rows.slice(lineCount))
        expect(lastEntry).toMatchObject({ id, outcome, start, end });
    });
  },
);

test("a line torn after the first digit of its end time does not count", () => {
  expect(isCompleteLine("0-0-1-0\tacked\t1799093000123.4\t1")).toBe(false);
});

test("a journal reads the same with a BOM, CRLF, blank lines, spaces and capitals", async () => {
  const sandbox = createSandbox();
  await forAllAsync(fc.array(entry), async (entries) => {
    const lines = entries.map((entry) => formatEntry(entry));
    const body = lines.join("\n").replaceAll("\t", "  ").replaceAll("acked", "ACKED");
    sandbox.write("j", `\ufeff\n${formatHeader(url)}${body}`.replaceAll("\n", "\r\n"));
    expect(await readRows(sandbox.getPath("j"))).toEqual(entries);
  });
});

test("a line with a field missing is never skipped", () => {
  forAll(entry, fc.nat(3), fc.constantFrom(1, 2), (entry, index, version) => {
    return parseLine(formatEntry(entry, version).trimEnd().split("\t").toSpliced(index, 1).join("\t")) === "invalid";
  });
});

test("a cluster's text cannot add a column or a line", () => {
  const line = formatEntry({ id: "0-0-1-0", outcome: "acked", start: 1, end: 2, node: "a\n# purged", position: "1 2" });
  expect(line).toBe("0-0-1-0\tacked\t1.0\t2.0\t\t-\t-\t-\t0\n");
});

test("the jobs that must exist are those acknowledged since the last purge", async () => {
  const sandbox = createSandbox();
  const row = fc.oneof({ arbitrary: entry, weight: 8 }, fc.constantFrom("# purged\n", "# purging\n"));
  await forAllAsync(fc.array(row), async (rows) => {
    sandbox.write("j", formatHeader(url) + rows.map((row) => (row.id ? formatEntry(row) : row)).join(""));
    const history = await readHistory([createSnapshot(sandbox.getPath("j"))], url);
    const indexes = [...Array(history.size).keys()].filter((index) => history.getState(index) === JobState.acked);
    const lastRows = rows.slice(rows.findLastIndex((row) => !row.id) + 1);
    const expectedIds = new Set(lastRows.flatMap(({ id, outcome }) => (outcome === "acked" ? id : [])));
    expect(new Set(indexes.map((index) => history.getId(index)))).toEqual(expectedIds);
    expect(history.ackedCount).toBe(expectedIds.size);
  });
});

test.for([
  ["a:1,b:1,c:1", "c:1,a:1,b:1", true],
  ["a:1,b:1,c:1", "b:1", true],
  ["localhost:1", "127.0.0.1:1", true],
  ["etcd://a:1", "etcd+https://a:1", true],
  ["slurm://a,b", "slurm://a:6817,b:6817", true],
  ["exec:./adapter one", "exec:./adapter one", true],
  ["a:1,b:1", "a:2,b:2", false],
  ["etcd://a:1", "nomad://a:1", false],
  ["redis-sentinel://a:1?master=one", "redis-sentinel://a:1?master=two", false],
  ["exec:./adapter one", "exec:./adapter two", false],
])("a journal of %s opens with %s: %s", ([writerUrl, readerUrl, isSame]) => {
  const verify = () => verifyHeader("j", formatHeader(parseUrl(writerUrl)), parseUrl(readerUrl));
  if (isSame) expect(verify()).toBe(3);
  else expect(verify).toThrow(expect.objectContaining({ status: 2, message: expect.stringContaining("another") }));
});

test("a Slurm journal of another user, whose jobs PrivateData may hide, is refused", () => {
  const url = parseUrl("slurm://a,b");
  const header = formatHeader(url).replace(`/uid-${process.getuid()}`, `/uid-${process.getuid() + 1}`);
  expect(() => verifyHeader("j", header, url)).toThrow(expect.objectContaining({ status: 2 }));
});

test("a header has no part of an adapter's command", () => {
  expect(formatHeader(parseUrl("exec:./adapter --key placeholder"))).toMatch(
    /^# xce-journal 3 scope=xce-test cluster=exec:\/\/sha256-[\da-f]{6}\n$/,
  );
});
