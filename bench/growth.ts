/** The script language and the other runtime. */

import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import {
  binary,
  measureAlternately,
  printGrowthRow,
  printRow,
  runLoad,
  runProgram,
  runScript,
  runSoak,
  scratchDirectory,
  timeZxSoak,
} from "./measure.ts";
import { startReference } from "./reference.ts";

export function measureGrowth(): void {
  using cluster = startReference();
  const timeLines = (line: string, count: number, ...flags: string[]): number => {
    writeFileSync(join(scratchDirectory, "script.xce"), `${line}\n`.repeat(count));
    return runProgram([binary, "script.xce", "--masters", cluster.url, ...flags], "", "ignore").durationMs;
  };
  printGrowthRow("`--check`", 1_000_000, "lines", (size) =>
    timeLines("jobsub -a 3 sleep 1\nexpect-job $jobid[2]", size / 2, "--check"),
  );
  printGrowthRow("a script of `echo`", 1_000_000, "lines", (size) => timeLines("echo one $? three", size));
  printGrowthRow(
    "the same with `--json`",
    1_000_000,
    "lines",
    (size) => timeLines("echo one $? three", size, "--json"),
    1,
  );
  printGrowthRow("a script of `jobsub`", 20_000, "lines", (size) => timeLines("jobsub", size), 1);
  const timeShellLoop = (): number => runProgram(["sh", "-c", "for i in $(seq 1000); do sh -c true; done"]).durationMs;
  printRow(
    "1,000 `!true` lines",
    "`sh -c true` in a shell loop",
    "ms",
    measureAlternately(3, () => timeLines("!true", 1000), timeShellLoop),
  );
  printGrowthRow("`jobsub -a`", 100_000, "elements", (size) => runScript(cluster.url, `jobsub -a ${size}`).durationMs);
  const timeSoak = (...flags: (string | number)[]): number =>
    runSoak("--faults", "kill-primary", "--rounds", 2, ...flags).durationMs;
  printGrowthRow("a soak of two rounds", 20_000, "jobs a phase", (size) => timeSoak("--jobs", size), 1);
  printGrowthRow("a soak of two rounds", 50_000, "bytes a payload", (size) => timeSoak("--payload-bytes", size), 1);
  printRow(
    "`soak()` in a zx script",
    "the command line",
    "ms",
    measureAlternately(5, () => timeZxSoak({ faults: ["kill-primary"], rounds: 2 }), timeSoak),
  );

  const deno = resolve("scripts/deno/xce_test");
  const oneLiners = measureAlternately(
    21,
    () => runProgram([deno, "--masters", cluster.url], "jobsub").durationMs,
    () => runScript(cluster.url, "jobsub").durationMs,
  );
  printRow("the one-liner under Deno", "the binary", "ms", oneLiners);
  const timeDenoLoad = (): number =>
    runProgram([deno, "load", "--masters", cluster.url, "--journal", "deno.tsv", "--count", "50000"]).durationMs;
  printRow(
    "`load` of 50,000 under Deno",
    "the binary",
    "ms",
    measureAlternately(3, timeDenoLoad, () => runLoad(cluster.url, 50_000).durationMs),
  );
}
