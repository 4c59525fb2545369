import { execFileSync } from "node:child_process";
import { existsSync, lstatSync, mkdirSync, symlinkSync, truncateSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { registerSecrets } from "../../src/platform/secrets.ts";
import { readResult } from "../../src/report/read.ts";
import { maskResult } from "../../src/report/result.ts";
import { createSandbox } from "../support/binary.ts";
import { createLossRound, createResult, createRound, writeRunDirectory } from "./results.ts";

const lossResult = createResult([createLossRound(1)]);
const lossJson = JSON.stringify(lossResult);

function getReadError(directory) {
  try {
    readResult(directory);
  } catch (error) {
    return `${error.status}: ${error.message}`;
  }
}

test("a stored result reads back as it was written, with a BOM and CRLF too", () => {
  const sandbox = createSandbox();
  writeRunDirectory(sandbox, "run", `\ufeff${JSON.stringify(lossResult, null, "\t").replaceAll("\n", "\r\n")}`);
  expect(readResult(sandbox.getPath("run"))).toEqual(lossResult);
});

test("maskResult masks messages, and keeps identifiers and the fields that exceed their bounds", () => {
  registerSecrets(["hunter2"]);
  const round = createRound(1, { fault: "hunter2", notes: Array(1001).fill("a hunter2") });
  const result = createResult([round], { errors: ["b hunter2"] });
  result.cluster.version = "c hunter2";
  expect(maskResult(result)).toMatchObject({
    cluster: { version: "c [secret]" },
    errors: ["b [secret]"],
    rounds: [{ fault: "hunter2", notes: Array(1001).fill("a [secret]") }],
  });
});

test.for([
  ["truncated", lossJson.slice(0, 500), "is truncated or is not JSON"],
  ["empty", "", "is truncated or is not JSON"],
  ["null", "null", "is not in xce_test's format: its top level is invalid"],
  ["foreign", '{"tests":3}', "is not in xce_test's format: version is missing"],
  ["newer", '{"version":2}', "has format version 2, which is newer than this xce_test reads"],
  ["mistyped", lossJson.replace('"count":9', '"count":"9"'), "rounds.0.anomalies.0.count is invalid: expected number"],
  ["out of range", JSON.stringify({ ...lossResult, startedAt: 1e300 }), "startedAt is invalid"],
])("a result that is %s is status 2", ([, text, expected]) => {
  const sandbox = createSandbox();
  writeRunDirectory(sandbox, "run", text);
  expect(getReadError(sandbox.getPath("run"))).toMatch(new RegExp(`^2: .*result.json .*${expected}`));
});

test("every truncation of a result is refused", () => {
  const sandbox = createSandbox();
  const property = fc.property(fc.nat(lossJson.length - 1), (length) => {
    sandbox.write("result.json", lossJson.slice(0, length));
    expect(getReadError(sandbox.dir)).toMatch(/^2: .* is truncated/);
  });
  fc.assert(property, { seed: 1 });
});

test("a result that is absent, too large or a FIFO is refused without being read", () => {
  const sandbox = createSandbox();
  expect(getReadError(sandbox.getPath("absent"))).toMatch(/^2: .*absent is not a directory/);
  expect(getReadError(sandbox.dir)).toMatch(/^2: .* has no result.json/);
  execFileSync("mkfifo", [sandbox.getPath("result.json")]);
  expect(getReadError(sandbox.dir)).toMatch(/^2: .* is not a regular file/);
  writeRunDirectory(sandbox, "large", "");
  truncateSync(sandbox.getPath("large/result.json"), 2 ** 30);
  expect(getReadError(sandbox.getPath("large"))).toMatch(/^2: .* exceeds the limit of 128 MiB/);
});

test("a run directory of 0.1 is refused, and nothing is written", async () => {
  const sandbox = createSandbox();
  writeRunDirectory(sandbox, "new", lossResult);
  mkdirSync(sandbox.getPath("old"));
  sandbox.write("old/report.html", "original");
  expect(await sandbox.run(["report", "new", "old"])).toMatchObject({
    code: 2,
    err: expect.stringContaining("xce_test 0.1"),
  });
  expect([sandbox.read("old/report.html"), existsSync(sandbox.getPath("new/report.html"))]).toEqual([
    "original",
    false,
  ]);
});

test("report replaces a link in place of writing through it, runs nothing, and names the directory as it is now", async () => {
  const sandbox = createSandbox();
  writeRunDirectory(sandbox, "moved run", { ...lossResult, command: "touch executed", advice: ["$(touch executed)"] });
  sandbox.write("unrelated", "original");
  symlinkSync("../unrelated", sandbox.getPath("moved run/report.html"));
  const { code, out } = await sandbox.run(["report", "moved run"]);
  expect([code, out]).toEqual([0, expect.stringMatching(/\nreport: moved run\/report.html\nDATA LOSS rounds=1 .*\n$/)]);
  expect([sandbox.read("unrelated"), existsSync(sandbox.getPath("executed"))]).toEqual(["original", false]);
  expect(lstatSync(sandbox.getPath("moved run/report.html")).isFile()).toBe(true);
  expect(sandbox.read("moved run/report.html")).toContain("xce_test replay &#39;moved run&#39; --round 1");
});

test("report prints the reason of a verdict that has no explanation", async () => {
  const sandbox = createSandbox();
  const round = createRound(1, { verdict: "INCONCLUSIVE", reason: "interrupted by SIGINT" });
  writeRunDirectory(sandbox, "run", createResult([round]));
  const { out } = await sandbox.run(["report", "run"]);
  expect(out).toMatch(/^round 1: kill-primary on node 1: interrupted by SIGINT\n/);
});

test("the page of 200 rounds stays small, even when each has a finding and full logs", async () => {
  const sandbox = createSandbox();
  const logs = [1, 2, 3].map((node) => ({ node, text: "a line of the log\n".repeat(1800) }));
  const rounds = Array.from({ length: 200 }, (_, index) =>
    createLossRound(index + 1, { fault: `fault-${index % 20}`, logs }),
  );
  writeRunDirectory(sandbox, "run", createResult(rounds, { options: { keepGoing: 1 } }));
  expect((await sandbox.run(["report", "run"])).code).toBe(0);
  expect(sandbox.read("run/report.html").length).toBeLessThan(700_000);
});

test.for([
  [[], "DIR is missing"],
  [["run", "--out", "a.html"], "needs two or more directories"],
  [["run", "run", "--out", "run/result.json"], "--out must name an .html file"],
  [Array(13).fill("run"), "at most 12 runs"],
])("report %j is a usage error", async ([words, expected]) => {
  const sandbox = createSandbox();
  writeRunDirectory(sandbox, "run", createResult([createRound(1)]));
  expect(await sandbox.run(["report", ...words])).toMatchObject({ code: 2, err: expect.stringContaining(expected) });
});
