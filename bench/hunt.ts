/** A hunt's throughput, its share of the CPU time, and its memory. */

import { setTimeout as sleep } from "node:timers/promises";
import { listProcessTree, readProcessFile } from "../src/platform/processes.ts";
import type { HuntResult } from "../src/report/hunt-result.ts";
import { binary, env, keepRun, printRow, readResult, scratchDirectory } from "./measure.ts";

interface HuntMeasurement {
  roundsPerHour: number;
  totalSeconds: number;
  serverSeconds: number;
  /** The mean resident memory of the hunt's own process, for each minute. */
  megabytesByMinute: number[];
}

const ticksPerSecond = 100;
let huntCount = 0;

/** The CPU time of the whole machine, which must be otherwise idle. Most of a hunt's processes are too brief to sample. */
async function readBusyTicks(): Promise<number> {
  const [user = 0, nice = 0, system = 0, , , irq = 0, softirq = 0] = (await Bun.file("/proc/stat").text())
    .split(/\s+/)
    .slice(1, 8)
    .map(Number);
  return user + nice + system + irq + softirq;
}

async function runHunt(cluster: string, program: string, flags: string[]): Promise<HuntMeasurement> {
  const directory = `hunt-${++huntCount}`;
  const ticksBefore = await readBusyTicks();
  const command = [binary, "hunt", "--cluster", cluster, "--seed", "1", "--out", directory, ...flags];
  const child = Bun.spawn(command, { env, cwd: scratchDirectory, stdout: "ignore" });
  const serverTicks = new Map<string, number>();
  const samples: number[][] = [];
  for (const startedAt = performance.now(); child.exitCode === null; await sleep(500)) {
    for (const { pid, started } of listProcessTree((info) => info.pid === child.pid)) {
      const [, name, fields = ""] = /\((.*)\) (.*)/.exec(readProcessFile(pid, "stat")) ?? [];
      const [userTicks = 0, systemTicks = 0] = fields.split(" ").slice(11, 13).map(Number);
      if (name === program) serverTicks.set(`${pid} ${started}`, userTicks + systemTicks);
    }
    const minute = Math.floor((performance.now() - startedAt) / 60_000);
    samples[minute] ??= [];
    samples[minute].push(Number(/VmRSS:\s*(\d+)/.exec(readProcessFile(child.pid, "status"))?.[1] ?? 0) / 1024);
  }
  const { coverage, startedAt, endedAt, verdict, reason } = readResult(directory) as unknown as HuntResult;
  if (verdict !== "PASS")
    throw new Error(
      `the hunt on ${cluster} ended as ${verdict}, so it has no rate: ${reason}; see ${keepRun(directory)}`,
    );
  const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
  return {
    roundsPerHour: (coverage.roundCount * 3_600_000) / (endedAt - startedAt),
    totalSeconds: ((await readBusyTicks()) - ticksBefore) / ticksPerSecond,
    serverSeconds: sum([...serverTicks.values()]) / ticksPerSecond,
    megabytesByMinute: samples.map((values) => sum(values) / values.length),
  };
}

export async function measureHunt(): Promise<void> {
  // A finding would end the search, so each system gets faults that it usually survives. A hunt finds a bug in Debian 12's NATS at once.
  const newNats = process.env.XCE_TEST_NEW_NATS;
  if (!newNats) throw new Error("set XCE_TEST_NEW_NATS to the path of nats-server 2.15 or later");
  const systems = [
    ["etcd", "etcd", ["--faults", "process,network,power-cut"], "10m"],
    [
      "nats",
      "nats-server",
      ["--faults", "kill-follower,restart-primary,isolate-follower", "--set", `NATS=${newNats}`],
      "3m",
    ],
  ] as const;
  for (const [cluster, program, flags, duration] of systems) {
    const parallel = await runHunt(cluster, program, [...flags, "--duration", duration]);
    const serial = await runHunt(cluster, program, [...flags, "--duration", "3m", "--parallel", "1"]);
    printRow(
      `rounds of a hunt on ${cluster}`,
      "one at a time",
      "an hour",
      [parallel.roundsPerHour, serial.roundsPerHour],
      { atLeast: 3 },
    );
    const { totalSeconds, serverSeconds, megabytesByMinute } = parallel;
    printRow(`xce_test's CPU time in that hunt`, "the whole hunt", "s", [totalSeconds - serverSeconds, totalSeconds], {
      atMost: 0.25,
    });
    const [secondMinute, tenthMinute] = [megabytesByMinute[1], megabytesByMinute[9]];
    if (secondMinute && tenthMinute)
      printRow("the hunt's memory in its tenth minute", "its second minute", "MB", [tenthMinute, secondMinute], {
        atMost: 1.5,
      });
  }
}
