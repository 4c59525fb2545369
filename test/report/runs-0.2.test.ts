/** Run directories that release 0.2 wrote. Only their working directory and their `origin` were replaced. */

import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";
import { getLastLine, startExternalCluster } from "../support/soak.ts";

function copyRun(name, sandbox = createSandbox()) {
  cpSync(`${root}/test/report/runs-0.2/${name}`, sandbox.getPath("run"), { recursive: true });
  return sandbox;
}

/** Points the stored run of a control command at a new cluster. Its revert of the kill of node 3 had failed. */
async function copyControlRun() {
  const sandbox = copyRun("control", await startExternalCluster());
  const firstPort = Number(/:(\d+)/.exec(sandbox.url)[1]);
  for (const name of ["plan.json", "events.jsonl", "journal-1.tsv"]) {
    const text = sandbox.read(`run/${name}`).replace(/(?<=:)2676[234]\b/g, (port) => firstPort + (port - 26762));
    sandbox.write(`run/${name}`, text.replace("./control-script", "./control"));
  }
  return sandbox;
}

const listRounds = ({ out }) => out.match(/(?<=^round \d+: )\S+/gm);

test.for([
  ["reference", "DATA LOSS rounds=1 acked=157 lost=1 ", "In the closing restart (cold-restart"],
  ["cluster-file", "PASS rounds=3 acked=403 lost=0 ", "packet-loss+kill-follower"],
  ["control", "ERROR rounds=1 acked=86 lost=0 ", "revert failed on node 3"],
])("report renders the stored run %s", async ([name, summary, pageText]) => {
  const sandbox = copyRun(name);
  const result = await sandbox.run(["report", "run"]);
  expect([result.code, getLastLine(result)]).toEqual([0, expect.stringContaining(summary)]);
  expect(sandbox.read("run/report.html")).toContain(pageText);
});

test("replay repeats a stored run of the reference cluster, and cleanup has nothing to do", async () => {
  const sandbox = copyRun("reference");
  const result = await sandbox.run(["replay", "run", "--yes"]);
  expect([result.code, listRounds(result)]).toEqual([4, ["kill-primary"]]);
  expect(await sandbox.run(["cleanup", "run", "--yes"])).toMatchObject({
    code: 0,
    out: expect.stringContaining("nothing to clean up"),
  });
});

test("the replay command that report suggests for a stored loss finds that loss again", async () => {
  const sandbox = copyRun("reference");
  const [, command] = /^repeat: (.*)/m.exec((await sandbox.run(["report", "run"])).out);
  expect((await sandbox.runShell(`${command} --yes`)).code).toBe(4);
  const firstRound = await sandbox.run(["replay", "run", "--round", 1, "--yes"]);
  expect([firstRound.code, listRounds(firstRound)]).toEqual([0, ["kill-primary"]]);
});

test("cleanup reverts the fault that a stored run left in place, and purges its scope", async () => {
  const sandbox = await copyControlRun();
  const scopeUrl = `${sandbox.url}/xce-test-ffa32466-1`;
  expect((await sandbox.runScript("jobsub", "--masters", scopeUrl)).code).toBe(0);
  await sandbox.cluster("kill", 3);
  const { code, out } = await sandbox.run(["cleanup", "run", "--yes"]);
  expect([code, out]).toEqual([0, expect.stringMatching(/kill on node 3\n.*removed=1\n$/)]);
  expect([sandbox.listCalls(), await sandbox.isHealthy()]).toEqual([["start"], true]);
});

test.for([
  [[], ["kill", "start", "kill", "start"]],
  [
    ["--round", 2],
    ["kill", "start"],
  ],
])("replay %j repeats a stored run of a control command", async ([flags, calls]) => {
  const sandbox = await copyControlRun();
  const { code } = await sandbox.run(["replay", "run", "--yes", ...flags]);
  expect([code, sandbox.listCalls()]).toEqual([0, calls]);
});
