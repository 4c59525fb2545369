/** The cost of the fault-injecting file system: a server's rate on it, and its own growth. It needs root. */

import { mkdtempSync } from "node:fs";
import { binary, getMedian, measureAlternately, printRow, runProgram, runSoak, scratchDirectory } from "./measure.ts";

/** Only a run with a disk fault mounts the file system. The rate is that before the fault. */
function measureRate(cluster: string, jobCount: number, fault: string): number {
  const { rounds } = runSoak("--cluster", cluster, "--faults", fault, "--rounds", 1, "--jobs", jobCount).result;
  return rounds[0]?.submitRate as number;
}

/** Overwrites a 50 MB file with no sync, which is the worst case for memory, and prints the time and the peak. */
const overwriteScript = `
  set -e; mount -t tmpfs tmpfs "$1"; cd "$1"; mkdir root storage shared
  "$0" disk --root root --storage storage shared >/dev/null &
  until [ -e root/0 ]; do kill -0 $!; sleep 0.05; done
  start=$(date +%s%3N)
  for pass in $(seq $(($2 / 50))); do dd if=/dev/zero of=root/0/file bs=62500 count=800 conv=notrunc status=none; done
  echo $(($(date +%s%3N) - start)) $(grep VmHWM /proc/$!/status | tr -dc 0-9)`;

function measureOverwrite(writtenMegabytes: number): { durationMs: number; megabytes: number } {
  const unshare = ["unshare", "--pid", "--mount-proc", "--fork", "--kill-child"];
  const parameters = [binary, mkdtempSync(`${scratchDirectory}/disk-`), String(writtenMegabytes)];
  const [durationMs, kilobytes] = runProgram([...unshare, "sh", "-c", overwriteScript, ...parameters]).stdout.split(
    " ",
  );
  return { durationMs: Number(durationMs), megabytes: Number(kilobytes) / 1024 };
}

export function measureDisk(): void {
  for (const [cluster, name, jobCount] of [
    ["etcd", "etcd", 8000],
    ["postgres", "PostgreSQL", 15_000],
  ] as const) {
    const rates = measureAlternately(
      3,
      () => measureRate(cluster, jobCount, "power-cut"),
      () => measureRate(cluster, jobCount, "kill-follower"),
    );
    printRow(`\`load\` on ${name}, on the fault-injecting disk`, "on tmpfs", "jobs/s", rates, {
      atLeast: name === "etcd" ? 0.7 : 0.8,
    });
  }

  const runs = [1, 2, 3].map(() => [measureOverwrite(2000), measureOverwrite(200)] as const);
  const getMedians = (key: "durationMs" | "megabytes"): [number, number] => [
    getMedian(runs.map(([large]) => large[key])),
    getMedian(runs.map(([, small]) => small[key])),
  ];
  printRow("the disk's memory, 2 GB written", "200 MB written", "MB", getMedians("megabytes"), { atMost: 1.5 });
  printRow("the disk's time, 2 GB written", "200 MB written", "ms", getMedians("durationMs"), { atMost: 12 });
}
