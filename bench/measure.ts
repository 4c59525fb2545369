/** Running and timing programs, and printing the ratios. */

import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { compile } from "../scripts/compile.ts";
import { freePorts } from "../src/platform/ports.ts";
import type { RunResult } from "../src/report/result.ts";
import { LocalCluster } from "../src/zx/local-cluster.ts";
import type { Definition, Layout } from "../test/servers/definition.ts";

export const binary = resolve(process.env.XCE_TEST_BINARY ?? "dist/xce_test");

/** Every program runs here, with the binary on its PATH. */
export const scratchDirectory = mkdtempSync(join(tmpdir(), "xce-bench-"));
export const env: Record<string, string | undefined> = {
  ...process.env,
  PATH: `${dirname(binary)}:${process.env.PATH}`,
  XCE_CLUSTER_DIR: join(scratchDirectory, "cluster"),
};

// A reference node stops by itself when its data is gone.
process.on("exit", () => rmSync(scratchDirectory, { recursive: true, force: true, maxRetries: 5 }));
process.on("SIGINT", () => process.exit(130));

export interface Measurement {
  durationMs: number;
  megabytes: number;
  stdout: string;
}

/** Throws unless the program succeeds, because a quick failure would be a good time. */
export function runProgram(command: string[], input = "", stdout: "pipe" | "ignore" = "pipe"): Measurement {
  const stdin = input ? Buffer.from(`${input}\n`) : "ignore";
  const startedAt = performance.now();
  const child = Bun.spawnSync(command, { stdin, stdout, env, cwd: scratchDirectory });
  const durationMs = performance.now() - startedAt;
  if (!child.success) throw new Error(`${command.join(" ")} failed: ${child.stderr}${child.stdout?.subarray(-500)}`);
  return { durationMs, megabytes: child.resourceUsage.maxRSS / 2 ** 20, stdout: child.stdout?.toString() ?? "" };
}

export function runScript(masters: string, text: string): Measurement {
  env.XCE_MASTERS = masters;
  return runProgram([binary], text, "ignore");
}

let fileCount = 0;

/** Runs `load` to a count, and returns its journal too. */
export function runLoad(
  masters: string,
  count: number,
  concurrency = 16,
  deletePercent = 0,
): Measurement & { journal: string } {
  const journal = `journal-${++fileCount}.tsv`;
  const flags = ["--masters", masters, "--journal", journal, "--count", `${count}`, "--concurrency", `${concurrency}`];
  return { ...runProgram([binary, "load", ...flags, "--delete-percent", `${deletePercent}`]), journal };
}

export const readResult = (directory: string): RunResult =>
  JSON.parse(readFileSync(resolve(scratchDirectory, directory, "result.json"), "utf8"));

/** Copies a run out of `scratchDirectory`, which is deleted at exit, and returns the path of the copy. */
export function keepRun(directory: string): string {
  const keptDirectory = join("xce-soak", `${basename(scratchDirectory)}-${basename(directory)}`);
  cpSync(resolve(scratchDirectory, directory), keptDirectory, { recursive: true });
  return keptDirectory;
}

/** Runs a soak that must pass. */
export function runSoak(...flags: (string | number)[]): Measurement & { result: RunResult; directory: string } {
  const directory = `soak-${++fileCount}`;
  return {
    ...runProgram([binary, "soak", "--out", directory, ...flags.map(String)]),
    result: readResult(directory),
    directory,
  };
}

/** Times a soak that must pass, called from a zx script. */
export function timeZxSoak(options: object): number {
  const call = `process.exitCode = (await soak(${JSON.stringify(options)})).exitCode;`;
  writeFileSync(join(scratchDirectory, "soak.ts"), `import { soak } from "xce-test";\n${call}`);
  return runProgram([binary, "zx", "soak.ts"]).durationMs;
}

/** Builds a program of bench/floors as the product is built. */
export function buildFloor(name: string): string {
  compile(join(import.meta.dirname, `floors/${name}.ts`), join(scratchDirectory, name));
  return join(scratchDirectory, name);
}

export async function layOutCluster(definition: Definition): Promise<Layout & { dir: string }> {
  const dir = mkdtempSync(join(scratchDirectory, "servers-"));
  const layout = await definition.layOut({ dir, freePorts });
  Object.assign(env, layout.env);
  return { ...layout, dir };
}

/** Runs a cluster of test/servers on loopback while `measure` runs. */
export async function withCluster(definition: Definition, measure: (masters: string) => unknown): Promise<void> {
  const { masters, nodes, dir } = await layOutCluster(definition);
  await using _cluster = await new LocalCluster(nodes, dir).up();
  runScript(masters, "wait-healthy 60000");
  await measure(masters);
}

export const getMedian = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1] as number;

export const getRate = (count: number, durationMs: number): number => (count / durationMs) * 1000;

/** Alternates the two, so that changes in the machine's speed affect both, and returns their medians. */
export function measureAlternately(runCount: number, first: () => number, second: () => number): [number, number] {
  const pairs = Array.from({ length: runCount }, () => [first(), second()] as const);
  return [getMedian(pairs.map(([a]) => a)), getMedian(pairs.map(([, b]) => b))];
}

export type Target = { atMost: number } | { atLeast: number };

const formatNumber = (value: number): string => Number(value.toPrecision(3)).toLocaleString("en-US");

/** The ratio is the first value over the second, so for a time, less is better. */
export function printRow(
  work: string,
  baseline: string,
  unit: string,
  [value, baselineValue]: [number, number],
  target?: Target,
): void {
  const ratio = value / baselineValue;
  const isMet = !target || ("atMost" in target ? ratio <= target.atMost : ratio >= target.atLeast);
  const bound = !target
    ? ""
    : "atMost" in target
      ? `≤ ${formatNumber(target.atMost)}`
      : `≥ ${formatNumber(target.atLeast)}`;
  const cells = [
    work,
    `${formatNumber(value)} ${unit}`,
    baseline,
    `${formatNumber(baselineValue)} ${unit}`,
    formatNumber(ratio),
    isMet ? bound : `${bound}, **missed**`,
  ];
  console.log(`| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`);
  if (!isMet) process.exitCode = 1;
}

/** Times `work` at `size` and at a tenth of it. A ratio over 10 means more than linear growth. */
export function printGrowthRow(
  work: string,
  size: number,
  unit: string,
  measureMs: (size: number) => number,
  runCount = 3,
  target?: Target,
): void {
  const [large, small] = [size, size / 10].map((count) => `${count.toLocaleString("en-US")} ${unit}`);
  const times = measureAlternately(
    runCount,
    () => measureMs(size),
    () => measureMs(size / 10),
  );
  printRow(`${work}, ${large}`, `${small}`, "ms", times, target);
}
