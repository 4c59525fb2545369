/** Every default fault on etcd, at two sizes and through both interfaces. */

import type { RunResult } from "../src/report/result.ts";
import { printGrowthRow, printRow, runSoak, timeZxSoak } from "./measure.ts";

/** The mean duration of each fault's rounds. */
function getRoundDurations({ rounds }: RunResult): Map<string, number> {
  const groups = Map.groupBy(
    rounds.filter(({ isClosingRestart }) => !isClosingRestart),
    ({ fault }) => fault,
  );
  return new Map(
    [...groups].map(([fault, group]) => [
      fault,
      group.reduce((total, { startedAt, endedAt }) => total + endedAt - startedAt, 0) / group.length,
    ]),
  );
}

export function measureFaults(): void {
  const large = runSoak("--cluster", "etcd", "--jobs", 2000);
  const small = runSoak("--cluster", "etcd", "--jobs", 200);
  const smallDurations = getRoundDurations(small.result);
  const rows = [...getRoundDurations(large.result)].map(([fault, largeMs]) => {
    const smallMs = smallDurations.get(fault) as number;
    return { fault, largeMs, smallMs, ratio: largeMs / smallMs };
  });
  const { fault, largeMs, smallMs } = rows.reduce((worst, row) => (row.ratio > worst.ratio ? row : worst));
  printRow("every default fault on etcd, 2,000 jobs a phase", "200 jobs a phase", "ms", [
    large.durationMs,
    small.durationMs,
  ]);
  printRow(`the fault that grows most, \`${fault}\``, "200 jobs a phase", "ms", [largeMs, smallMs], { atMost: 12 });
  const timeDataLoss = (jobCount: number): number =>
    runSoak("--cluster", "etcd", "--faults", "directory-loss,wipe-primary,wipe-follower", "--jobs", jobCount)
      .durationMs;
  printGrowthRow("`directory-loss` and both wipes on etcd", 2000, "jobs a phase", timeDataLoss, 1, { atMost: 12 });
  printRow("every default fault on etcd, from a zx script", "the command line", "ms", [
    timeZxSoak({ cluster: "etcd", jobs: 200 }),
    small.durationMs,
  ]);
}
