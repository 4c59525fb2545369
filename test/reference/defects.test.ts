import { expect, test } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { checkJournals } from "../../src/checker/check.ts";
import { Client } from "../../src/client/client.ts";
import { startReferenceCluster } from "../support/cluster.ts";

async function checkAfterFailover(defect, shouldPurge = false, loadFlags = []) {
  const sandbox = await startReferenceCluster(...(defect ? ["--defect", defect] : []));
  const runLoad = () => sandbox.run(["load", "--journal", "j", "--count", 40, ...loadFlags]);
  await runLoad();
  if (shouldPurge) await sandbox.runScript("jobpurge", "--journal", "j");
  await sandbox.cluster("kill", "primary");
  await sandbox.runScript("wait-primary");
  await sandbox.cluster("start", "all");
  await sandbox.runScript("wait-healthy");
  if (!shouldPurge) await runLoad();
  const client = await Client.open(parseUrl(sandbox.url));
  const options = { journals: [sandbox.getPath("j")], settleMs: 0, isFull: true };
  const { status, result } = await checkJournals(client, options).finally(() => client.close());
  expect(result.replicas.map(({ state }) => state)).toEqual(["compared", "compared", "compared"]);
  return [status, result.anomalies.map(({ kind, addresses }) => `${kind} on ${addresses.length}`)];
}

test.for([
  ["no defect", undefined, 0, []],
  ["corrupted", "corrupt-on-failover", 4, ["corrupted on 3"]],
  ["diverged", "follower-skips-job", 6, ["diverged on 1"]],
  ["duplicated", "replay-on-failover", 6, ["duplicated on 3"]],
  ["unexpected", "refuse-after-commit", 6, ["unexpected on 3"]],
  ["resurrected", "restore-after-purge", 6, ["resurrected on 3"]],
])("the full check after a failover finds %s", async ([name, defect, status, anomalies]) => {
  expect(await checkAfterFailover(defect, name === "resurrected")).toEqual([status, anomalies]);
});

test.for([
  [undefined, 0, []],
  ["restore-after-delete", 6, ["resurrected on 3"]],
])("with deletes and the defect %s, the full check has status %i", async ([defect, status, anomalies]) => {
  expect(await checkAfterFailover(defect, false, ["--delete-percent", 50])).toEqual([status, anomalies]);
});
