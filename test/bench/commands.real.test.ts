import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";

// Each runs a short part of its table. The whole tables take too long for every change.
const runBenchScript = (name, ...args) =>
  createSandbox().run([`bench/${name}.ts`, ...args], "", { program: process.execPath, cwd: root });

test("npm run verdicts gets the right verdict for each defect and for the correct cluster", async () => {
  const result = await runBenchScript("verdicts", "--runs", 1);
  expect(result.code, result.err).toBe(0);
  expect(result.out.match(/\| 1 of 1 \|$/gm)).toHaveLength(14);
});

// The other systems' own test files each run one of their rows.
test("npm run findings finds default Redis's loss in a cold restart", async () => {
  const result = await runBenchScript("findings", "--runs", 1, "--only", "redis --faults cold-restart");
  expect(result).toMatchObject({ code: 0, out: expect.stringContaining("| DATA LOSS: 1 of 1 |") });
});

// This group has no targets, so the machine's speed cannot fail the test.
test("npm run bench prints each row beside its baseline", async () => {
  const result = await runBenchScript("main", "slurm");
  expect(result.code).toBe(0);
  expect(result.out.match(/Slurm.*? \| [\d,.]+ ms \| .+? \| [\d,.]+ ms \| [\d.]+ \|/g)).toHaveLength(2);
});
