import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { readCodeBlocks, runDocumentedCommand } from "../support/docs.ts";

test("the Redis adapter of the docs passes a restart, and finds the loss of an isolation", async () => {
  const sandbox = createSandbox();
  const command = readCodeBlocks("exec.md", "sh").find((block) => block.includes("redis-adapter"));
  const { code, out, err } = await runDocumentedCommand(sandbox, command);
  expect([code, out + err]).toEqual([4, expect.stringMatching(/^DATA LOSS rounds=1 /m)]);

  const flags = ["--faults", "kill-follower", "--out", "passed", "--json"];
  const result = JSON.parse((await sandbox.run(["soak", "--cluster", "mine.yaml", ...flags])).out);
  expect(result).toMatchObject({ verdict: "PASS", notTested: expect.not.arrayContaining(["replicas"]) });
}, 180_000);
