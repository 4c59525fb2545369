/** The soak's own cost, beside the time that the cluster itself takes. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parseUrl } from "../src/backends/registry.ts";
import { Client } from "../src/client/client.ts";
import { getUnhealthyReason } from "../src/client/health.ts";
import { inspectProcess } from "../src/platform/processes.ts";
import { waitUntil } from "../src/platform/wait.ts";
import type { RoundResult, RunResult } from "../src/report/result.ts";
import { defineEtcd } from "../test/servers/etcd.ts";
import {
  binary,
  env,
  getMedian,
  printGrowthRow,
  printRow,
  readResult,
  runProgram,
  runSoak,
  scratchDirectory,
  withCluster,
} from "./measure.ts";
import { startReference } from "./reference.ts";

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const getMean = (values: number[]): number => sum(values) / values.length;

/** Kills the primary and starts it again, watching from this process with nothing in between. */
async function timeFailover(): Promise<Record<"rejoinedMs" | "electedMs" | "noticedMs", number>> {
  const directory = env.XCE_CLUSTER_DIR as string;
  const { url } = JSON.parse(readFileSync(join(directory, "cluster.json"), "utf8"));
  const client = await Client.open(parseUrl(url));
  const findPrimary = async (): Promise<number> =>
    (await client.listMembers()).findIndex(({ role }) => role === "primary") + 1;
  const node = await findPrimary();
  const pid = Number.parseInt(readFileSync(join(directory, `node-${node}.pid`), "utf8"), 10);
  const startedAt = performance.now();
  const getElapsedMs = (): number => performance.now() - startedAt;
  process.kill(pid, "SIGKILL");
  await waitUntil(() => !inspectProcess(pid), 10_000, 1);
  const waiter = Bun.spawn([binary, "--masters", url], { stdin: Buffer.from("wait-primary") }).exited.then(
    getElapsedMs,
  );
  await waitUntil(async () => (await findPrimary()) > 0, 10_000, 1);
  const electedMs = getElapsedMs();
  Bun.spawn([binary, "controller", "--dir", directory, "--node", `${node}`, "--masters", url], {
    stdio: ["ignore", "ignore", "ignore"],
  }).unref();
  await waitUntil(async () => !getUnhealthyReason(await client.listMembers()), 10_000, 1);
  const rejoinedMs = getElapsedMs();
  client.close();
  return { rejoinedMs, electedMs, noticedMs: await waiter };
}

export async function measureRounds(): Promise<void> {
  const failovers: Awaited<ReturnType<typeof timeFailover>>[] = [];
  {
    using _cluster = startReference();
    while (failovers.length < 15) failovers.push(await timeFailover());
  }
  const getTypicalMs = (phase: keyof (typeof failovers)[number]): number =>
    getMedian(failovers.map((failover) => failover[phase]));
  printRow("`wait-primary`, from the kill", "the election itself", "ms", [
    getTypicalMs("noticedMs"),
    getTypicalMs("electedMs"),
  ]);

  const soak = Bun.spawn([binary, "soak", "--rounds", "200", "--out", join(scratchDirectory, "long")], { env });
  const megabytes: number[] = [];
  for await (const chunk of soak.stdout) {
    if (!Buffer.from(chunk).toString().startsWith("round")) continue;
    megabytes.push(Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${soak.pid}/status`, "utf8"))?.[1]) / 1024);
  }
  if (await soak.exited) throw new Error("the 200-round soak did not pass");
  // From one round's start to the next one's, so that a purge between them counts.
  const starts = readResult("long").rounds.map(({ startedAt }) => startedAt);
  const durations = starts.slice(1).map((startedAt, index) => startedAt - (starts[index] as number));
  const compareEnds = (values: number[]): [number, number] => [
    getMean(values.slice(-50)),
    getMean(values.slice(0, 50)),
  ];
  printRow(
    "a round of the soak",
    "the cluster's own failover and rejoin",
    "ms",
    [getMean(durations), getTypicalMs("rejoinedMs")],
    { atMost: 1.8 },
  );
  printRow("a round, 151 to 200", "rounds 1 to 50", "ms", compareEnds(durations), { atMost: 1.2 });
  printRow("the soak's memory, rounds 151 to 200", "rounds 1 to 50", "MB", compareEnds(megabytes), { atMost: 1.3 });

  const directories = new Map([
    [200, "long"],
    [20, runSoak("--rounds", 20).directory],
  ]);
  printGrowthRow(
    "`report`",
    200,
    "rounds",
    (count) => runProgram([binary, "report", `${directories.get(count)}`]).durationMs,
  );
  const timeReplay = (count: number): number =>
    runProgram([binary, "replay", "long", "--round", "7", "--repeat", `${count}`, "--out", `replay-${count}`])
      .durationMs;
  printRow("`replay` of one round, `--repeat 10`", "`--repeat 1`", "ms", [timeReplay(10), timeReplay(1)]);
}

/** From a round's first injection until its last revert, change of role or gap in the acknowledgements. */
function getClusterMs({ actions, endedAt, failoverMs = 0 }: RoundResult, { roleChanges }: RunResult): number {
  const injectedAt = actions[0]?.injectedAt ?? endedAt;
  const changeTimes = roleChanges.flatMap(({ at }) => (at <= endedAt ? at : []));
  return (
    Math.max(injectedAt + failoverMs, ...actions.map(({ revertedAt = 0 }) => revertedAt), ...changeTimes) - injectedAt
  );
}

export async function measureSandbox(): Promise<void> {
  const getStartMs = ({ startedAt, roleChanges }: RunResult): number => (roleChanges[0]?.at as number) - startedAt;
  const [sandboxTimes, plainTimes]: [number[], number[]] = [[], []];
  // etcd draws each election timeout at random, so the medians need many runs.
  while (plainTimes.length < 11) {
    sandboxTimes.push(getStartMs(runSoak("--cluster", "etcd", "--faults", "kill-follower", "--jobs", 1).result));
    const startedAt = performance.now();
    await withCluster(defineEtcd(), () => plainTimes.push(performance.now() - startedAt));
  }
  printRow(
    "starting three etcd nodes in the sandbox",
    "three plain processes",
    "ms",
    [getMedian(sandboxTimes), getMedian(plainTimes)],
    { atMost: 1.5 },
  );

  const { durationMs, result } = runSoak("--cluster", "etcd");
  const clusterMs = getStartMs(result) + sum(result.rounds.map((round) => getClusterMs(round, result)));
  printRow(
    "the default soak of `--cluster etcd`",
    "etcd's elections and restarts, and the faults' durations",
    "ms",
    [durationMs, clusterMs],
    { atMost: 1.35 },
  );
}
