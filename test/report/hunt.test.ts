import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { renderHuntJunit } from "../../src/report/hunt.ts";
import { createSandbox } from "../support/binary.ts";
import { getLastLine } from "../support/soak.ts";
import { createFinding, createHuntResult, createResult, getPageText, writeRunDirectory } from "./results.ts";

/** Runs `report` on directories a, b, … that hold `results`. */
async function runReport(results, ...flags) {
  const sandbox = createSandbox();
  const directories = results.map((_, index) => "abc"[index]);
  for (const [index, result] of results.entries()) writeRunDirectory(sandbox, directories[index], result);
  await sandbox.runShell("mkdir pages");
  return { sandbox, ...(await sandbox.run(["report", ...directories, ...flags])) };
}

test("report prints each finding of a hunt with its steps and recurrence, and ends with the verdict", async () => {
  const { code, out } = await runReport([createHuntResult([createFinding(1)], { notes: ["nft is not installed"] })]);
  expect([code, ...out.trimEnd().split("\n")]).toEqual([
    0,
    "DATA LOSS in finding-1: 9 of 400 acknowledged jobs are missing",
    "  1. Isolate node 2",
    "  2. Cut the power of node 1",
    "  3. Start node 1",
    "  On 3 nodes, with small-snapshots; recurred in 4 of 5 replays.",
    "  repeat: xce_test replay a/finding-1 --repeat 5",
    "a/finding-1: DATA LOSS after 2 actions; recurred in 4 of 5 replays",
    "note: nft is not installed",
    "report: a/report.html",
    "DATA LOSS findings=1 plans=10 rounds=40 untested=1 sites=2 crashed-at=1",
  ]);
});

test("a finding that did not recur is reported as seen once", async () => {
  const result = createHuntResult([createFinding(1, { recurrenceCount: 0, sightingCount: 1 })]);
  expect(await getPageText(result)).toContain("Seen once, and in none of 5 replays.");
});

test("a hunt with no finding gives its reason, unless it passed", async () => {
  const inconclusive = createHuntResult([], { verdict: "INCONCLUSIVE", reason: "most rounds tested nothing" });
  expect((await runReport([inconclusive])).out).toMatch(/^most rounds tested nothing\n.*\nINCONCLUSIVE findings=0 /);
  expect(await getPageText(inconclusive)).toContain("No finding in a hunt of 10 min. Most rounds tested nothing");
  expect((await runReport([createHuntResult()])).out).toMatch(/^report: .*\nPASS findings=0 /);
});

test("merging joins findings by key, keeps the copy that recurs best, and adds up the coverage", async () => {
  const diverged = createFinding(1, { verdict: "INCONSISTENT", kind: "diverged", key: "diverged: isolate" });
  const sites = [
    { site: "create snap/#.snap", isTested: true },
    { site: "unlink wal/#.wal", isTested: false },
  ];
  const hunts = [
    createHuntResult([], { seed: 1, cluster: { name: "etcd", settings: { FLAGS: "" } } }),
    createHuntResult([diverged, createFinding(2, { foundAfterMs: 9000 })], { seed: 2 }),
    createHuntResult([createFinding(1, { recurrenceCount: 5 })], { seed: 3 }, { actions: { pause: 1 }, sites }),
  ];
  const result = await runReport(hunts, "--out", "pages/all.html");
  expect(getLastLine(result)).toBe("DATA LOSS findings=2 plans=30 rounds=120 untested=3 sites=3 crashed-at=2");
  expect(result.out).toContain("xce_test replay c/finding-1 --repeat 5");
  const html = result.sandbox.read("pages/all.html");
  expect(html.match(/(?<=<a href=")[^"]*(?=\/report.html)/g)).toEqual([
    "../c/finding-1",
    "../b/finding-1",
    "../a",
    "../b",
    "../c",
  ]);
  const text = html.replace(/(?:<[^>]*>|\s)+/g, " ");
  expect(text).toContain("Recurred in 5 of 5 replays. The search saw it in 4 plans, first after 9.0 s.");
  expect(text).toContain("60 kill 24 isolate 1 pause");
});

test("junit.xml has a failure with the steps of each finding, and otherwise a case with the hunt's verdict", () => {
  const xml = renderHuntJunit(createHuntResult([createFinding(1), createFinding(2, { verdict: "LIVENESS" })]));
  expect(xml).toContain('tests="2" failures="2" errors="0"');
  expect(xml).toMatch(/name="finding-1: lost".*<failure type="DATA LOSS"[^>]*>[^<]*1\. Isolate node 2[^<]*4 of 5/);
  expect(renderHuntJunit(createHuntResult())).toContain('tests="1" failures="0" errors="0"');
  expect(renderHuntJunit(createHuntResult([], { verdict: "INCONCLUSIVE" }))).toContain(
    'tests="1" failures="0" errors="1"',
  );
});

const otherHunt = (cluster) =>
  createHuntResult([], { seed: 8, cluster: { ...createHuntResult().cluster, ...cluster } });

test.for([
  ["a soak", createResult(), "a is a hunt and b is a soak"],
  ["itself", createHuntResult(), "a and b are the same hunt"],
  ["another release", otherHunt({ version: "3.5.30" }), "differ in their cluster"],
  ["other settings", otherHunt({ settings: { FLAGS: "--unsafe-no-fsync" } }), "differ in their cluster"],
  ["a damaged result", { ...otherHunt(), findings: [{}] }, "findings.0.directory is missing"],
])("merging a hunt with %s is refused, and nothing is written", async ([, other, message]) => {
  const { sandbox, code, err } = await runReport([createHuntResult(), other]);
  expect([code, err]).toEqual([2, expect.stringContaining(message)]);
  expect(["hunts.html", "a/report.html"].filter((name) => existsSync(sandbox.getPath(name)))).toEqual([]);
});

test.for(["javascript:alert(1)", "//example.invalid"])("the directory %s gives a relative link", async (directory) => {
  const { sandbox } = await runReport([createHuntResult([createFinding(1, { directory })])]);
  expect(sandbox.read("a/report.html").match(/(?<=<a href=")[^"]*/g)).toEqual([expect.stringMatching(/^[a-z][^:]*$/)]);
});
