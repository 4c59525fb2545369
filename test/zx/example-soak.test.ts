import { expect, test } from "vitest";
import { root } from "../support/binary.ts";
import { startReferenceCluster } from "../support/cluster.ts";
import { getLastLine } from "../support/soak.ts";

const runExample = (sandbox, timeoutMs = 30_000) =>
  sandbox.run(["zx", `${root}/examples/soak.ts`, "--masters", sandbox.url, "--rounds", 2, "--timeout", timeoutMs]);

test("the example passes a sound cluster, and leaves no load running", async () => {
  const sandbox = await startReferenceCluster();
  expect(await runExample(sandbox)).toEqual({
    code: 0,
    out: "killed primary: ok\nkilled primary: ok\nkilled all: ok\nPASS\n",
    err: "",
  });
  await sandbox.cluster("down");
  await expect.poll(sandbox.listProcesses).toEqual([]);
});

test.for([
  ["ack-before-commit", 4, "DATA LOSS"],
  ["truncate-on-cold-start", 4, "DATA LOSS"],
  ["no-election", 5, "LIVENESS"],
])("the example finds %s: exit code %i, %s", async ([defect, code, verdict]) => {
  const result = await runExample(await startReferenceCluster("--defect", defect), code === 5 ? 2000 : undefined);
  expect([result.code, getLastLine(result)]).toEqual([code, verdict]);
});

test("the example is INCONCLUSIVE on a cluster that is unhealthy before any fault", async () => {
  const sandbox = await startReferenceCluster();
  await sandbox.cluster("kill", 3);
  const result = await runExample(sandbox, 300);
  expect([result.code, getLastLine(result)]).toEqual([3, "INCONCLUSIVE"]);
});
