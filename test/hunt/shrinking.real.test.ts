import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

test("a planted bug is shrunk to one action, in a run directory that replays", { timeout: 480_000 }, async () => {
  const sandbox = createSandbox();
  const flags = "--defect truncate-on-cold-start --faults cold-restart,kill-follower --parallel 4 --seed 1 --out out";
  const { code, out } = await sandbox.run(["hunt", ...flags.split(" ")]);
  expect(code, out).toBe(4);
  const [finding] = JSON.parse(sandbox.read("out/result.json")).findings;
  expect(finding, out).toMatchObject({ kind: "lost", actionCount: 1, replayCount: 5, directory: "finding-1" });
  expect([finding.recurrenceCount >= 3, finding.steps[0]]).toEqual([true, "Kill nodes 1, 2 and 3"]);
  expect(sandbox.read("out/finding-1/report.html")).toContain("xce_test replay out/finding-1");
  expect((await sandbox.run(["replay", "out/finding-1", "--out", "again"])).code).toBe(4);
});
