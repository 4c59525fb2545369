import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { getLastLine } from "../support/soak.ts";

const readResult = (sandbox, directory = "out") => JSON.parse(sandbox.read(`${directory}/result.json`));

test("a hunt on a correct cluster finds nothing, and leaves only its reports", async () => {
  const sandbox = createSandbox();
  const result = await sandbox.run(["hunt", "--duration", 6, "--parallel", 2, "--seed", 1, "--out", "out"]);
  expect([result.code, getLastLine(result)], result.out).toEqual([
    0,
    expect.stringMatching(/^PASS findings=0 plans=\d+ rounds=[1-9]/),
  ]);
  expect([readdirSync(sandbox.getPath("out")).sort(), sandbox.listProcesses()]).toEqual([
    ["junit.xml", "report.html", "result.json", "transcript.log"],
    [],
  ]);
  expect(readResult(sandbox).coverage.actions.kill).toBeGreaterThan(0);
});

test("a planted bug is shrunk to one action, in a run directory that replays", { timeout: 240_000 }, async () => {
  const sandbox = createSandbox();
  const flags = "--defect truncate-on-cold-start --faults cold-restart,kill-follower --parallel 4 --seed 1 --out out";
  const { code, out } = await sandbox.run(["hunt", ...flags.split(" ")]);
  expect(code, out).toBe(4);
  const [finding] = readResult(sandbox).findings;
  expect(finding, out).toMatchObject({ kind: "lost", actionCount: 1, replayCount: 5, directory: "finding-1" });
  expect([finding.recurrenceCount >= 3, finding.steps[0]]).toEqual([true, "Kill nodes 1, 2 and 3"]);
  expect(sandbox.read("out/finding-1/report.html")).toContain("xce_test replay out/finding-1");
  expect((await sandbox.run(["replay", "out/finding-1", "--out", "again"])).code).toBe(4);
});

test.for([
  ["SIGINT", 130, "out/work/1/run/transcript.log", "scope"],
  ["SIGTERM", 143, "out/work/2/run/transcript.log", "injected"],
])("%s ends every sandbox, and the report is written", async ([signal, code, path, text]) => {
  const sandbox = createSandbox();
  const { child, done } = sandbox.start(["hunt", "--parallel", 2, "--out", "out"]);
  await expect.poll(() => sandbox.read(path), { timeout: 30_000, interval: 10 }).toContain(text);
  child.kill(signal);
  expect([(await done).code, sandbox.listProcesses(), readdirSync(sandbox.dir)]).toEqual([code, [], ["out"]]);
  expect(sandbox.read("out/report.html")).toContain(`nterrupted by ${signal}`);
});

test.for([
  [["--parallel", 0], /--parallel must be an integer from 1 to 64/],
  [["--faults", "power-cut"], /cannot inject power-cut/],
  [["--cluster", "running.yaml"], /needs a cluster that xce_test starts/],
])("%j is refused before anything starts", async ([flags, message]) => {
  const sandbox = createSandbox();
  sandbox.write("running.yaml", "version: 1\nurl: xce://127.0.0.1:1\ncontrol: { kill: 'true', start: 'true' }\n");
  expect(await sandbox.run(["hunt", ...flags])).toMatchObject({ code: 2, err: expect.stringMatching(message) });
  expect(readdirSync(sandbox.dir)).toEqual(["running.yaml"]);
});
