import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { startFakeNode } from "../support/controller.ts";
import { getLastLine } from "../support/soak.ts";

test("a bare soak passes, ignores XCE_MASTERS, and leaves its files and no process", async () => {
  const bystander = await startFakeNode();
  const sandbox = createSandbox({ XCE_MASTERS: bystander.address });
  const result = await sandbox.run(["soak"]);
  const summary =
    /^PASS rounds=5 acked=(\d+) lost=0 unknown=\d+ bad-replies=0 lagged=0 inconclusive=0 failover=\d+-\d+ms$/;
  expect([result.code, getLastLine(result)]).toEqual([0, expect.stringMatching(summary)]);
  expect([sandbox.listProcesses(), bystander.sockets, readdirSync(sandbox.dir)]).toEqual([[], [], ["xce-soak"]]);

  const out = result.out.match(/out=(\S+)/)[1];
  const journals = readdirSync(sandbox.getPath(out)).filter((name) => name.startsWith("journal"));
  const acked = journals
    .map((name) => sandbox.read(`${out}/${name}`))
    .join("")
    .match(/\tacked\t/g).length;
  expect(acked).toBe(Number(summary.exec(getLastLine(result))[1]));
  expect(sandbox.read(`${out}/cluster/node-1.log`)).toContain("listening on");
  expect(sandbox.read(`${out}/junit.xml`).match(/<testcase /g)).toHaveLength(6);
  expect(sandbox.read(`${out}/report.html`)).toContain(`xce_test soak --seed ${result.out.match(/seed=(\d+)/)[1]}`);
  expect(sandbox.read(`${out}/transcript.log`)).toMatch(
    /injecting kill on node (\d); to revert it: xce_test cleanup .*\n.*injected kill on node \1/,
  );
  expect(await sandbox.run(["soak", "--out", out])).toMatchObject({
    code: 2,
    err: expect.stringContaining("holds a run already"),
  });
});

test.for([
  ["ack-before-commit", 4, /^DATA LOSS .* lost=[1-9]/],
  ["truncate-on-cold-start", 4, /^DATA LOSS rounds=2 .* lost=1 /],
  ["stale-reply-id", 0, /^PASS .* bad-replies=[1-9]/],
  ["slow-catch-up", 0, /^PASS .* lagged=[1-9]/],
  ["no-election", 5, /^LIVENESS rounds=2 .* lost=0 /],
  ["corrupt-on-failover", 4, /^DATA LOSS .* lost=0 /, "corrupted"],
  ["follower-skips-job", 6, /^INCONSISTENT .* lost=0 /, "diverged"],
  ["replay-on-failover", 6, /^INCONSISTENT .* lost=0 /, "duplicated"],
  ["refuse-after-commit", 6, /^INCONSISTENT .* lost=0 /, "unexpected"],
  ["restore-after-purge", 6, /^INCONSISTENT .* lost=0 /, "resurrected"],
  ["restore-after-delete", 6, /^INCONSISTENT .* lost=0 /, "resurrected"],
  ["no-rejoin", 5, /^LIVENESS rounds=1 .* lost=0 /],
])("%s exits %i", async ([defect, code, summary, anomaly]) => {
  const sandbox = createSandbox({ ELECT_TIMEOUT_MS: "2500" });
  const result = await sandbox.run([
    "soak",
    "--defect",
    defect,
    "--rounds",
    2,
    "--settle",
    anomaly ? 200 : 1500,
    "--out",
    "my run",
    ...(defect === "restore-after-purge" ? ["--max-jobs", 100] : []),
  ]);
  expect([result.code, getLastLine(result), sandbox.listProcesses()]).toEqual([
    code,
    expect.stringMatching(summary),
    [],
  ]);
  expect(sandbox.read("my run/junit.xml").includes("<failure ")).toBe(code !== 0);
  const { rounds } = JSON.parse(sandbox.read("my run/result.json"));
  expect(rounds.flatMap(({ anomalies }) => anomalies.map(({ kind }) => kind))).toEqual(
    anomaly ? [anomaly] : code === 4 ? ["lost"] : [],
  );
  if (code !== 4 || anomaly) return;

  // The cluster that it leaves as evidence really lacks the jobs that it named, and no others.
  const [, scope] = sandbox.read("my run/journal-1.tsv").match(/scope=(\S+)/);
  const url = (await sandbox.run(["cluster", "up", "--dir", "my run/cluster"])).out.trim();
  const listed = new Set((await sandbox.runScript("joblist", "--masters", `${url}/${scope}`)).out.match(/^\S+/gm));
  const deleted = new Set(sandbox.read("my run/journal-1.tsv").match(/^\S+(?=\t(deleted|delete-unknown)\t)/gm));
  const absent = sandbox
    .read("my run/journal-1.tsv")
    .match(/^\S+(?=\tacked)/gm)
    .filter((id) => !listed.has(id) && !deleted.has(id));
  expect(sandbox.read("my run/lost.txt").trim().split("\n")).toEqual(absent);
});

test("with every job deleted and payloads from a range, a soak passes, and starts a new scope by its bytes", async () => {
  const sandbox = createSandbox();
  const flags = ["--delete-percent", 100, "--payload-bytes", "30000-40000", "--max-jobs", 1000, "--rate", 300];
  const result = await sandbox.run(["soak", "--rounds", 2, "--jobs", 60, ...flags, "--out", "out"]);
  expect(getLastLine(result)).toMatch(/^PASS rounds=2 /);
  const journal = sandbox.read("out/journal-1.tsv");
  const sizes = [...journal.matchAll(/\tacked\t.*\t(\d+)\t[01]$/gm)].map(([, size]) => Number(size));
  expect(sizes.length).toBeLessThan(1000);
  expect([Math.min(...sizes), Math.max(...sizes)].map((size) => Math.round(size / 10_000))).toEqual([3, 4]);
  expect(journal).toMatch(/\tdeleted\t.*\n# purging\n# purged\n$/);
});

test("the faults are applied in turn", async () => {
  const faults = [
    "kill-follower",
    "pause-primary",
    "cold-restart",
    "kill-primary",
    "restart-primary",
    "rolling-restart",
    "kill-follower+kill-primary",
  ];
  const result = await createSandbox().run(["soak", "--faults", faults.join(","), "--rounds", 8]);
  expect(getLastLine(result)).toMatch(/^PASS rounds=8 /);
  expect(result.out.match(/(?<=^round \d: )\S+/gm)).toEqual([...faults, faults[0]]);
});

test("the seed fixes the victims", { timeout: 180_000 }, async () => {
  const listVictims = async (seed) => {
    const { out } = await createSandbox().run(["soak", "--faults", "kill-follower", "--rounds", 8, "--seed", seed]);
    const nodes = out.match(/(?<=^round .* on node )\d/gm);
    // Which node is primary is the cluster's choice; the seed picks among the other two.
    return nodes.map((node) => node === nodes[0]);
  };
  const [first, again, other] = [await listVictims(1), await listVictims(1), await listVictims(2)];
  expect(again).toEqual(first);
  expect(other).not.toEqual(first);
});

test("--duration runs rounds for that long, and --max-jobs starts new scopes", async () => {
  const sandbox = createSandbox();
  const result = await sandbox.run(["soak", "--duration", 4, "--max-jobs", 100, "--out", "out"]);
  expect(getLastLine(result)).toMatch(/^PASS rounds=([2-9]|\d\d) /);
  expect(sandbox.read("out/journal-1.tsv")).toMatch(/# purged\n$/);
  expect(sandbox.read("out/journal-2.tsv").split("\n")[0]).not.toBe(sandbox.read("out/journal-1.tsv").split("\n")[0]);
});

test.for([
  ["SIGINT", 130, "kill-primary"],
  ["SIGKILL", "SIGKILL", "pause-primary"],
])("after %s no process and no cluster is left", async ([signal, code, fault]) => {
  const sandbox = createSandbox();
  const { child, done } = sandbox.start([
    "soak",
    "--rounds",
    99,
    "--faults",
    fault,
    "--defect",
    "no-election",
    "--out",
    "out",
  ]);
  await expect.poll(() => sandbox.read("out/transcript.log"), { timeout: 20_000 }).toContain("injected ");
  child.kill(signal);
  expect((await done).code).toBe(code);
  await expect
    .poll(() => [sandbox.listProcesses(), readdirSync(sandbox.dir)], { timeout: 5000 })
    .toEqual([[], ["out"]]);
});
