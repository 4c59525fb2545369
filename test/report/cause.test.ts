import { expect, test } from "vitest";
import { describeCause, findCausingRounds, formatReplayCommand } from "../../src/report/cause.ts";
import { formatResultLines } from "../../src/report/console.ts";
import { createSandbox } from "../support/binary.ts";
import { createAnomaly, createLossRound, createResult, createRound, getPageText } from "./results.ts";

/** Round 3 notices the loss of jobs that were acknowledged between these two offsets into the run. */
function createRun(firstOffsetMs, lastOffsetMs, secondRound = {}, thirdRound = {}) {
  const anomalies = [createAnomaly(firstOffsetMs, lastOffsetMs)];
  const rounds = [
    createRound(1, { fault: "pause-primary" }),
    createRound(2, { fault: "isolate-primary", ...secondRound }),
    createLossRound(3, { anomalies, ...thirdRound }),
  ];
  return { ...createResult(rounds), verdict: "DATA LOSS" };
}

const unhealthy = { verdict: "LIVENESS", missing: 9 };
const withoutFault = { actions: [], nodes: [] };

test.for([
  ["in the noticing round", createRun(22_900, 22_990), [3], "3"],
  ["in every round", createRun(100, 22_990), [3], "3"],
  ["in the round before", createRun(13_100, 14_000), [2, 3], "2-3"],
  ["two rounds before", createRun(3100, 4000), [1, 2, 3], "1-3"],
  ["in a round that already missed them", createRun(13_100, 14_000, unhealthy), [2], "2-3"],
  ["in the last round that had a fault", createRun(13_100, 14_000, {}, withoutFault), [2], "2-3"],
  ["in a noticing round that had no fault", createRun(20_100, 20_200, {}, withoutFault), [2], "2-3"],
])("the cause of a loss of jobs that were acknowledged %s", ([, result, numbers, range]) => {
  const round = result.rounds[2];
  expect(findCausingRounds(result, round).map(({ number }) => number)).toEqual(numbers);
  expect(describeCause(result, round).includes("uncertain")).toBe(numbers.length > 1);
  expect(formatReplayCommand(result, round)).toBe(`xce_test replay out --round ${range}`);
});

test("a round on a cluster that --keep-going replaced is no cause", () => {
  const result = { ...createRun(13_100, 14_000, unhealthy), options: { keepGoing: 1 } };
  expect(findCausingRounds(result, result.rounds[2])).toEqual([result.rounds[2]]);
});

test("the banner, the fault table and the replay command name an earlier round that caused the loss", async () => {
  const text = await getPageText(createRun(13_100, 14_000, unhealthy));
  expect(text).toContain("In round 2 (isolate-primary on node 1), noticed in round 3: 9 of 400");
  expect(text).toMatch(/isolate-primary 1 1,250 411 ms DATA LOSS in 1 of 1 kill-primary 1 1,250 411 ms PASS/);
  expect(text).toContain("xce_test replay out --round 2-3");
});

test("the page and the console say that a cause is uncertain", async () => {
  const result = { ...createRun(13_100, 14_000), options: { keepGoing: 1 } };
  const cause = "round 2 (isolate-primary on node 1) or round 3 (kill-primary on node 1); the cause is uncertain";
  expect(await getPageText(result)).toContain(cause);
  expect((await getPageText(result)).match(/DATA LOSS possibly in 1 of 1/g)).toHaveLength(2);
  expect(formatResultLines(result, true)).toEqual(
    expect.arrayContaining([
      `DATA LOSS in ${cause}:`,
      "repeat: xce_test replay out --round 2-3",
      "pause-primary         1               0",
      "isolate-primary       1               0 (and 1 uncertain)",
    ]),
  );
});

test("no replay is suggested for a zx script's soak, whose plan may lack the script's functions", async () => {
  const text = await getPageText(createResult([createLossRound(1)], { command: "XCE_SEED=7 xce_test zx a.ts" }));
  expect([text.includes("xce_test replay"), text.includes("xce_test zx a.ts")]).toEqual([false, true]);
});

test("the banner of an adapter names its cluster file", async () => {
  const result = createResult();
  Object.assign(result.cluster, { name: "mongo.yaml", system: "stdio adapter", version: undefined });
  expect(await getPageText(result)).toContain("mongo.yaml: stdio adapter, 3 nodes");
});

test("the range of rounds that a soak suggests finds the anomaly again", async () => {
  const sandbox = createSandbox();
  // The scope of round 1 is purged before round 2, whose fault brings its jobs back.
  const flags = ["--defect", "restore-after-purge", "--max-jobs", 20, "--jobs", 20, "--rate", 200, "--settle", 100];
  const [, command] = /^repeat: (.*)/m.exec((await sandbox.run(["soak", ...flags, "--out", "out"])).out);
  expect(command).toBe("xce_test replay out --round 1-2");
  expect((await sandbox.runShell(command)).code).toBe(6);
});
