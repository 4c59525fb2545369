import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { getEnding, getLastLine, startExternalCluster } from "../support/soak.ts";

test("a replay brings a loss back and counts it, and a copied run needs --yes", async () => {
  const sandbox = createSandbox();
  const { out } = await sandbox.run([
    "soak",
    "--defect",
    "truncate-on-cold-start",
    "--rounds",
    1,
    "--settle",
    100,
    "--out",
    "out",
    "--json",
  ]);
  expect(JSON.parse(out)).toEqual(JSON.parse(sandbox.read("out/result.json")));
  const replay = await sandbox.run(["replay", "out", "--round", 2, "--repeat", 2, "--out", "again"]);
  expect([replay.code, getLastLine(replay)]).toEqual([4, expect.stringContaining("came back in 2 of 2 runs")]);
  expect(replay.out).toContain("\nrun 2 of 2, with round 2 of the saved plan as round 1\nsoaking ");
  expect(JSON.parse(sandbox.read("again/2/result.json")).seed).toBe(JSON.parse(out).seed);

  cpSync(sandbox.getPath("out"), sandbox.getPath("copy"), { recursive: true });
  for (const command of ["replay", "cleanup"]) {
    expect(await sandbox.run([command, "copy"])).toMatchObject({ code: 2, err: expect.stringContaining("pass --yes") });
  }
  expect((await sandbox.run(["cleanup", "copy", "--yes"])).code).toBe(0);
});

test("cleanup reverts what a killed soak left, and a replay on that cluster needs --yes", async () => {
  const sandbox = await startExternalCluster();
  const { child, done } = sandbox.startSoak("--faults", "kill-follower", "--linger", 60_000);
  await expect.poll(() => sandbox.read("out/transcript.log"), { timeout: 20_000 }).toContain("injected kill");
  child.kill("SIGKILL");
  await done;
  await expect.poll(() => sandbox.listProcesses().length, { timeout: 10_000 }).toBe(2);

  const refusal = await sandbox.run(["replay", "out"]);
  expect(refusal).toMatchObject({ code: 2, err: expect.stringMatching(/control: \.\/control.*did not start/s) });
  const cleanup = await sandbox.run(["cleanup", sandbox.getPath("out")], "", { cwd: "/" });
  expect(cleanup).toMatchObject({
    code: 0,
    out: expect.stringMatching(/^reverted kill on node \d\npurged .* removed=[1-9]/),
  });
  expect([await sandbox.isHealthy(), sandbox.listCalls()]).toEqual([true, ["kill", "start"]]);
  expect((await sandbox.run(["cleanup", "out"])).out).toContain("nothing to clean up");
});

test.for([
  [undefined, /has no plan\.json: it is not the --out directory/],
  ['{"version":1,"se', /truncated/],
  ['{"version":3}', /has format version 3/],
  ["[]", /version is missing/],
])("a plan.json of %j is refused with its cause", async ([content, message]) => {
  const sandbox = createSandbox();
  if (content) sandbox.write("plan.json", content);
  for (const command of ["replay", "cleanup"]) {
    expect(await sandbox.run([command, "."])).toMatchObject({ code: 2, err: expect.stringMatching(message) });
  }
});

test.for([
  [50, 5, "LIVENESS"],
  [30_000, 0, "PASS"],
])("--max-failover %i exits %i", async ([limitMs, ...ending]) => {
  const flags = ["--faults", "kill-primary", "--rounds", 1, "--max-failover", limitMs];
  expect(getEnding(await createSandbox().run(["soak", ...flags]))).toEqual(ending);
});

test("--keep-going numbers each fresh cluster's nodes from 1, and counts the findings of each fault", async () => {
  const sandbox = createSandbox();
  const flags = "--defect follower-skips-job --settle 100 --rounds 3 --faults kill-primary --keep-going --out out";
  const { code, out } = await sandbox.run(["soak", ...flags.split(" ")]);
  expect([code, out.match(/^round \d: kill-primary on node [1-3]: INCONSISTENT/gm)?.length]).toEqual([6, 3]);
  expect(out).toContain("cluster up --dir out/cluster-1");
  expect(sandbox.read("out/report.html")).toContain("listening on");
  expect(out).toMatch(/^\s*kill-primary\s+3\s+3$/m);
});

test("under --duration, a replay of the last round repeats the closing restart", async () => {
  const sandbox = createSandbox();
  const flags = "--defect truncate-on-cold-start --duration 0.1 --settle 200 --rate 200 --jobs 20 --out out";
  const { out } = await sandbox.run(["soak", ...flags.split(" ")]);
  const [, ...replayArgs] = out.match(/xce_test replay out --round \S+/)[0].split(" ");
  expect(await sandbox.run(replayArgs)).toMatchObject({ code: 4, out: expect.stringContaining("cold-restart") });
});

test("--stop-after ends a replay between rounds, and a replay of that run has every round", async () => {
  const sandbox = createSandbox();
  const countRounds = async (args, out) => {
    expect((await sandbox.run([...args, "--out", out])).code).toBe(0);
    return JSON.parse(sandbox.read(`${out}/result.json`)).rounds.length;
  };
  expect([
    await countRounds(["soak", "--faults", "kill-follower", "--rounds", 2, "--jobs", 10], "whole"),
    await countRounds(["replay", "whole", "--stop-after", "0.001s"], "stopped"),
    await countRounds(["replay", "stopped", "--stop-after", "10m"], "again"),
  ]).toEqual([2, 1, 2]);
});
