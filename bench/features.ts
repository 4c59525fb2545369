/** How deletes, a queue's check and a merge grow with their input, and a whole hunt through both interfaces. */

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseUrl } from "../src/backends/registry.ts";
import { formatEntry } from "../src/journal/format.ts";
import { formatHeader } from "../src/journal/header.ts";
import { openWorkerJournal } from "../src/journal/worker-journal.ts";
import type { HuntResult } from "../src/report/hunt-result.ts";
import {
  binary,
  printGrowthRow,
  printRow,
  readResult,
  runLoad,
  runProgram,
  runScript,
  scratchDirectory,
} from "./measure.ts";
import { startReference } from "./reference.ts";

/** Writes the journals of a queue that has run each of `jobCount` jobs once, and returns the command that checks them. */
function writeDeliveries(masters: string, jobCount: number): string {
  const url = parseUrl(masters);
  const [journal, workerJournal] = [`queue-${jobCount}.tsv`, `worker-${jobCount}.tsv`];
  const ids = Array.from({ length: jobCount }, (_, index) => `0-0-${index + 1}-0`);
  const payloadBytes = 32;
  const lines = ids.map((id, at) => formatEntry({ id, outcome: "acked", start: at, end: at, payloadBytes }));
  writeFileSync(join(scratchDirectory, journal), formatHeader(url) + lines.join(""));
  const appendRows = openWorkerJournal(join(scratchDirectory, workerJournal), url.scope);
  for (const [at, id] of ids.entries())
    appendRows(
      { type: "delivered", at, id, payloadBytes },
      { type: "finished", at, id },
      { type: "confirmed", at, id },
    );
  return `expect-completed ${journal} ${workerJournal}`;
}

/** Times a hunt that must find and shrink a planted loss. `out` receives its result. */
function timeHunt(out: string, isZx: boolean): number {
  const options = { defect: "ack-before-commit", faults: "kill-primary", seed: 1, out };
  const flags = Object.entries(options).flatMap(([name, value]) => [`--${name}`, `${value}`]);
  const script = `import { hunt } from "xce-test"; process.exitCode = (await hunt(${JSON.stringify(options)})).exitCode;`;
  const expectLoss = ["sh", "-c", '"$@"; [ $? = 4 ]', "sh", binary];
  return runProgram([...expectLoss, ...(isZx ? ["zx", "-"] : ["hunt", ...flags])], isZx ? script : "").durationMs;
}

/** Copies of `hunt` with other seeds, and as many crash sites as a long hunt on NATS reaches. */
function writeHunts(hunt: HuntResult, huntCount: number): string[] {
  const sites = Array.from({ length: 250 }, (_, index) => ({ site: `write file-${index}`, isTested: index % 2 === 0 }));
  return Array.from({ length: huntCount }, (_, seed) => {
    const directory = join(scratchDirectory, `copy-${seed}`);
    mkdirSync(directory);
    const copy = { ...hunt, seed, coverage: { ...hunt.coverage, sites } };
    writeFileSync(join(directory, "result.json"), JSON.stringify(copy));
    return directory;
  });
}

export function measureFeatures(): void {
  const target = { atMost: 12 };
  {
    using cluster = startReference();
    const timeLoad = (count: number): number => runLoad(`${cluster.url}/n${count}`, count, 16, 20).durationMs;
    printGrowthRow("`load --delete-percent 20`", 200_000, "jobs", timeLoad, 1, target);
    // An empty scope stands for a queue that has been drained.
    const commands = new Map([100_000, 1_000_000].map((count) => [count, writeDeliveries(cluster.url, count)]));
    const timeCheck = (count: number): number => runScript(cluster.url, `${commands.get(count)}`).durationMs;
    printGrowthRow("`expect-completed`", 1_000_000, "jobs", timeCheck, 3, target);
  }
  printRow("a hunt that finds and shrinks a loss, from a zx script", "the command line", "ms", [
    timeHunt("zx-hunt", true),
    timeHunt("hunt", false),
  ]);
  const directories = writeHunts(readResult("hunt") as unknown as HuntResult, 250);
  const timeMerge = (count: number): number =>
    runProgram([binary, "report", ...directories.slice(0, count)]).durationMs;
  printGrowthRow("`report`", 250, "hunts", timeMerge, 3, target);
}
