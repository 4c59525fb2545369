import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

test("after cluster up --port 0, a one-liner uses the ports that were chosen", async () => {
  const sandbox = createSandbox();
  const { out } = await sandbox.run(["cluster", "up", "--port", 0]);
  const [firstAddress] = out.match(/127[\d.:]+/);
  expect(await sandbox.runScript("jobsub\nmembers")).toMatchObject({
    code: 0,
    out: expect.stringContaining(firstAddress),
  });
  await sandbox.run(["cluster", "down"]);
});
