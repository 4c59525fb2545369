/** The cost of running a queue's jobs through `consume`. It needs BullMQ in XCE_TEST_QUEUE_LIBRARIES. */

import { readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import {
  binary,
  measureAlternately,
  printGrowthRow,
  printRow,
  runProgram,
  runSoak,
  scratchDirectory,
} from "./measure.ts";

export function measureQueues(): void {
  const libraries = process.env.XCE_TEST_QUEUE_LIBRARIES;
  if (!libraries) throw new Error("set XCE_TEST_QUEUE_LIBRARIES to a directory that has bullmq and ioredis installed");
  symlinkSync(resolve(libraries, "node_modules"), join(scratchDirectory, "node_modules"));
  const script = readFileSync(join(import.meta.dirname, "baselines/bullmq-consume.mjs"), "utf8");
  const shell = [binary, "cluster", "shell", "bullmq", "--nodes", "1", "--", binary, "zx", "-"];
  const measureRate = (worker: string): number =>
    Number(runProgram([...shell, worker, `worker-${crypto.randomUUID()}.tsv`], script).stdout);
  const rates = measureAlternately(
    3,
    () => measureRate("xce_test"),
    () => measureRate("library"),
  );
  printRow("`worker` through `consume`, BullMQ", "the library's own worker", "jobs/s", rates, { atLeast: 0.7 });
  const timeWorkerFaults = (jobCount: number): number =>
    runSoak("--cluster", "bullmq", "--faults", "worker", "--jobs", jobCount).durationMs;
  printGrowthRow("both worker faults on BullMQ", 2000, "jobs a phase", timeWorkerFaults, 1, { atMost: 12 });
}
