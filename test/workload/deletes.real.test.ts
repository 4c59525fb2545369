import { resolve } from "node:path";
import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

test("the example's crash in a compaction makes etcd 3.4.23 use its revisions again", async () => {
  const sandbox = createSandbox();
  const cluster = resolve(import.meta.dirname, "../../examples/etcd-compaction.yaml");
  const flags = ["--faults", "compaction-crash", "--delete-percent", 100, "--jobs", 50, "--rate", 500];
  const { code, out } = await sandbox.run(["soak", "--cluster", cluster, ...flags, "--json", "--out", "out"]);
  const { anomalies } = JSON.parse(out).rounds[0];
  expect([code, anomalies.map(({ kind }) => kind)]).toEqual([6, ["position-reused"]]);
  const [{ earlierJob, jobs }] = anomalies;
  // The 500 submits and 500 deletes before the compaction are forgotten.
  expect(earlierJob.position - jobs[0].position).toBeGreaterThan(900);
});
