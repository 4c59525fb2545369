import { expect, test } from "vitest";
import { inspectProcess } from "../../src/platform/processes.ts";
import { getEnding, withDefaults } from "../support/soak.ts";
import { startQueue } from "../workload/queue-server.ts";

const defaults = {
  "--masters": "stdio:xce_test zx adapter.ts",
  "--control": "false",
  "--faults": "kill-worker",
  "--rounds": 1,
  "--jobs": 20,
  "--rate": 100,
  "--settle": 200,
  "--rejoin-settle": 0,
  "--out": "out",
};
const getArgs = (...flags) => ["soak", ...withDefaults(defaults, flags)];

async function runSoak(queueOptions, ...flags) {
  const queue = await startQueue(queueOptions);
  const ending = getEnding(await queue.run(getArgs(...flags)));
  await expect.poll(queue.listProcesses).toEqual([]);
  return { ending, ...JSON.parse(queue.read("out/result.json")) };
}

test("a correct queue passes both faults, although jobs are delivered twice", async () => {
  const { ending, rounds } = await runSoak({}, "--faults", "worker", "--rounds", 2);
  expect(ending).toEqual([0, "PASS"]);
  expect(rounds.map(({ actions }) => actions[0].type)).toEqual(["kill-worker", "pause-worker"]);
  for (const { notes } of rounds) expect(notes).toEqual([expect.stringContaining("delivered more than once")]);
});

test("the output directory may have a space in its name", async () => {
  const queue = await startQueue();
  expect(getEnding(await queue.run(getArgs("--out", "my runs")))).toEqual([0, "PASS"]);
});

test.for([
  ["lost", { removesOnClaim: true }, [4, "DATA LOSS"]],
  ["stalled", { leaseMs: 600_000 }, [5, "LIVENESS"]],
])("the jobs of a killed worker are %s, and the run ends there", async ([kind, queueOptions, expectedEnding]) => {
  const { ending, rounds } = await runSoak(queueOptions, "--redelivery-timeout", 1000, "--rounds", 2);
  expect(ending).toEqual(expectedEnding);
  expect(rounds).toMatchObject([{ anomalies: [{ kind }] }]);
  expect(rounds[0].anomalies[0].jobs[0].events).toMatchObject([{ type: "delivered" }]);
});

test("a queue that forgets its waiting jobs cannot pass, although the load is slow", async () => {
  const queue = await startQueue();
  const soak = queue.start(getArgs("--faults", "pause-worker", "--jobs", 200, "--redelivery-timeout", 1500));
  await expect.poll(() => queue.read("out/transcript.log"), { timeout: 30_000 }).toContain("injected pause-worker");
  const waitingIds = [...queue.jobs.values()].flatMap(({ id, leaseEndsAt }) => (leaseEndsAt === 0 ? id : []));
  expect(waitingIds.length).toBeGreaterThan(10);
  for (const id of waitingIds) queue.jobs.delete(id);
  expect(getEnding(await soak.done)).toEqual([4, "DATA LOSS"]);
});

test.for([
  [[], [6, "INCONSISTENT"]],
  [["--allow-repeats"], [0, "PASS"]],
])("a completed job that runs again, with the flags %j", async ([flags, expectedEnding]) => {
  // The first two completions are those of the adapter's test. The killed worker's lease outlasts this delay.
  const onComplete = (job, { completedIds, jobs }) =>
    completedIds.length === 5 && setTimeout(() => jobs.set(job.id, job), 2500);
  expect((await runSoak({ leaseMs: 3000, onComplete }, ...flags)).ending).toEqual(expectedEnding);
});

test.for([
  ['members: () => [{ address: "a:1", role: "leader" }]', /members failed .*"role":"leader"/],
  ['submit() { throw new Error("no such tube"); }', /submit failed .*no such tube/],
  ["consume: ({ runJob }) => runJob({ id: 7 })", /consume failed .*"id":7/],
  ["purge: () => 'all'", /purge failed .*"removed":"all"/],
  ["consume: undefined, list: () => []", /list or listReplica failed .*2 of 2/],
])("the soak names the function in `%s`, and injects nothing", async ([handlers, pattern]) => {
  const { ending, reason, rounds } = await runSoak({ handlers });
  expect([ending, reason, rounds[0].actions]).toEqual([[1, "ERROR"], expect.stringMatching(pattern), []]);
});

test("a worker that is paused when the soak is killed ends too", async () => {
  const queue = await startQueue({ leaseMs: 600_000 });
  const { child } = queue.start(getArgs("--faults", "pause-worker"));
  const readTranscript = () => queue.read("out/transcript.log");
  await expect.poll(readTranscript, { timeout: 30_000 }).toContain("injected pause-worker");
  expect(queue.listProcesses().some((pid) => inspectProcess(Number(pid))?.stopped)).toBe(true);
  child.kill("SIGKILL");
  await expect.poll(queue.listProcesses, { timeout: 10_000 }).toEqual([]);
});
