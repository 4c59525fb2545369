/** Calls each function of a user's adapter before the first fault, and names the first one that is wrong. */

import { existsSync } from "node:fs";
import type { Member } from "../client/backend.ts";
import { startSelf, waitForResult } from "../cluster/child.ts";
import { Failure, Status } from "../platform/status.ts";
import { formatLastLines } from "../platform/text.ts";
import { waitUntil } from "../platform/wait.ts";
import type { CommandRecord } from "../script/json.ts";
import { quoteScriptWord } from "../script/words.ts";
import { getReadTimeoutMs, type RunContext } from "./context.ts";
import type { Scope } from "./scope.ts";
import { WorkerProcess } from "./worker-process.ts";

/** How long a healthy cluster may take to show a job in its count, or to deliver it. */
const visibilityTimeoutMs = 15_000;

const createAdapterError = (name: string, detail = ""): Failure =>
  new Failure(Status.failed, `the adapter's ${name} failed its test before the first fault: ${detail}`);

/** A reply of the wrong form will not improve while the cluster starts, so it ends the run without that wait. */
export async function assertRepliesAreValid({ scope, signal }: RunContext): Promise<void> {
  if (!scope.url.system.isAdapter) return;
  const { error } = await scope.run("members", signal);
  if (error?.startsWith("members: bad-reply")) throw createAdapterError("members", error);
}

/** For a cluster that never became healthy: what the two functions on which health depends answer now. */
export async function describeReplies({ scope, signal }: RunContext): Promise<string[]> {
  if (!scope.url.system.isAdapter || signal.aborted) return [];
  const { result, error } = await scope.run<{ members: Member[] }>("members", signal);
  const roles = result?.members.map(({ address, role }) => `${address} ${role}`).join(", ");
  const probe = await scope.run("wait-primary 1000", signal);
  return [
    `the adapter's members gives ${roles ?? error}`,
    ...(probe.error ? [`its count or list gives ${probe.error}`] : []),
  ];
}

async function testSubmit(scope: Scope, signal: AbortSignal): Promise<void> {
  const record = await scope.submitJob(signal);
  if (record.status) throw createAdapterError("submit", record.error);
  // Only the jobs of a load have a payload that a check can verify.
  const args = ["load", "--journal", scope.journalPath, "--count", "1", ...scope.timeoutArgs];
  const { status, stderr } = await waitForResult(startSelf(args, scope.childOptions, ""));
  if (status) throw createAdapterError("submit", formatLastLines(stderr));
}

/** Waits until the adapter's count satisfies `isExpected`, and otherwise blames the function `name`. */
async function waitForCount(
  scope: Scope,
  signal: AbortSignal,
  name: string,
  situation: string,
  isExpected: (count: number) => boolean,
): Promise<void> {
  let record: CommandRecord<{ actual: number }> | undefined;
  async function hasExpectedCount(): Promise<boolean> {
    record = await scope.run<{ actual: number }>("expect-jobs 0", signal, true);
    return record.result !== undefined && isExpected(record.result.actual);
  }
  if (await waitUntil(hasExpectedCount, visibilityTimeoutMs, 250)) return;
  throw createAdapterError(name, record?.result ? `the count is ${record.result.actual} ${situation}` : record?.error);
}

async function testList(scope: Scope, context: RunContext): Promise<void> {
  const line = `expect-acked --full --settle 2000 ${quoteScriptWord(scope.journalPath)}`;
  const { status, error } = await scope.runCheck(line, getReadTimeoutMs(context), context.signal);
  // Replicas that differ are a finding about the cluster, which the first round will report.
  if (status !== Status.ok && status !== Status.inconsistent) throw createAdapterError("list or listReplica", error);
}

async function testConsume(scope: Scope, { signal, output }: RunContext): Promise<void> {
  await using worker = new WorkerProcess(scope, output, 1, { workMs: 0, concurrency: 2 });
  const paths = [scope.journalPath, worker.journalPath].map(quoteScriptWord).join(" ");
  const hasReceivedJob = (): boolean => signal.aborted || worker.hasExited || worker.readJournal().length > 0;
  await waitUntil(hasReceivedJob, visibilityTimeoutMs, 20);
  const timeoutMs = worker.hasExited || worker.finishedCount + worker.activeIds.size === 0 ? 1 : visibilityTimeoutMs;
  const { status, error } = await scope.run(`expect-completed --redelivery-timeout ${timeoutMs} ${paths}`, signal);
  if (status) throw createAdapterError("consume", formatLastLines(worker.stderr) || error);
  const { result: count } = await scope.run<{ actual: number }>("expect-jobs 0", signal);
  if (count?.actual)
    throw createAdapterError("consume or count", `every job has run, and the count is still ${count.actual}`);
}

/** The test has a scope of its own, so that its jobs and its purge are no part of any round. */
export async function testAdapterFunctions(context: RunContext): Promise<void> {
  const { signal, hasWorkers } = context;
  if (!context.scope.url.system.isAdapter) return;
  // With --keep-going, the adapter is tested on the first cluster only.
  if (existsSync(context.output.getPath("journal-0.tsv"))) return;
  await using scope = context.scope.createTestScope();
  await testSubmit(scope, signal);
  if (!hasWorkers) await testList(scope, context);
  await waitForCount(scope, signal, "count", "after 2 jobs were acknowledged", (count) => count >= 2);
  if (hasWorkers) await testConsume(scope, context);
  const { status, error } = await scope.purge(signal);
  if (status) throw createAdapterError("purge", error);
}
