import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";

const site = "sync etcd/member/wal/#-#.wal";
const rounds = [
  { fault: "packet-loss+kill-follower" },
  { fault: "crash-point", crashPoint: { site, crash: "kill" } },
  { fault: "crash-point", crashPoint: { site, crash: "power-cut" } },
];

test.for([
  [[], rounds],
  [["--round", 3], rounds.slice(2)],
])("replay %j repeats the pair of faults and the crash points of a run of 0.2", async ([flags, expectedRounds]) => {
  const sandbox = createSandbox();
  cpSync(`${root}/test/report/runs-0.2/cluster-file`, sandbox.getPath("run"), { recursive: true });
  const { code } = await sandbox.run(["replay", "run", "--yes", "--out", "out", ...flags]);
  const result = JSON.parse(sandbox.read("out/result.json"));
  expect([code, result.totals.rounds, result.rounds]).toMatchObject([0, expectedRounds.length, expectedRounds]);
});
