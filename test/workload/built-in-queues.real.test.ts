import { cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";
import { readCodeBlocks } from "../support/docs.ts";
import { getEnding } from "../support/soak.ts";

/** Runs a soak in a directory that has the queues' libraries, and returns its ending and its result. */
async function runSoak(command) {
  const libraries = process.env.XCE_TEST_QUEUE_LIBRARIES;
  expect(libraries, "XCE_TEST_QUEUE_LIBRARIES must name a directory with the libraries of .ci/run").toBeTruthy();
  const sandbox = createSandbox();
  symlinkSync(join(libraries, "node_modules"), sandbox.getPath("node_modules"));
  cpSync(join(root, "examples"), sandbox.getPath("examples"), { recursive: true });
  const output = await sandbox.runShell(`${command.trim()} --out out`);
  return { ending: getEnding(output), out: output.out, ...JSON.parse(sandbox.read("out/result.json")) };
}

test("BullMQ repeats the jobs that an isolated primary completed, although WAIT=1 loses none", async () => {
  const settings = "--set WAIT=1 --set APPENDFSYNC=always";
  const { ending, rounds } = await runSoak(
    `xce_test soak --cluster bullmq ${settings} --faults isolate-primary --linger 3000 --rate 100`,
  );
  expect([ending, rounds[0].anomalies.map(({ kind }) => kind)]).toEqual([[6, "INCONSISTENT"], ["repeated"]]);
  const eventTypes = rounds[0].anomalies[0].jobs[0].events.map(({ type }) => type);
  expect(eventTypes.slice(0, 4)).toEqual(["delivered", "finished", "confirmed", "delivered"]);
});

test.for(["pg-boss --set SYNCHRONOUS_MODE=true", "nats-queue", "rabbitmq"])(
  "%s runs the jobs of a killed worker again",
  async (cluster) => {
    const { ending, rounds } = await runSoak(`xce_test soak --cluster ${cluster} --faults kill-worker --rate 100`);
    expect([ending, rounds[0].notes]).toEqual([[0, "PASS"], [expect.stringContaining("delivered more than once")]]);
  },
);

test("the documented soak of beanstalkd passes", async () => {
  const command = readCodeBlocks("queues.md", "sh").find((block) => block.includes("beanstalkd"));
  expect((await runSoak(command)).ending).toEqual([0, "PASS"]);
});
