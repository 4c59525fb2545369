import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { getLastLine } from "../support/soak.ts";

const readResult = (sandbox, directory = "out") => JSON.parse(sandbox.read(`${directory}/result.json`));

test("a hunt on a correct cluster finds nothing, and leaves only its reports", { timeout: 240_000 }, async () => {
  const sandbox = createSandbox();
  const result = await sandbox.run(["hunt", "--duration", 0.001, "--parallel", 2, "--seed", 1, "--out", "out"]);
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
