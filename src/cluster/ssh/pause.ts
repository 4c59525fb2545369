/** Runs on a node: pauses the server. A watchdog process resumes it unless the soak keeps renewing a lease file. */

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { writeStdout } from "../../platform/output.ts";
import { type ProcessIdentity, pauseProcessTree } from "../../platform/processes.ts";
import { self } from "../../platform/runtime.ts";
import { trapSignals } from "../../platform/signals.ts";
import { findTargets, getStatePath, listTree, type NodeContext, signalTree } from "./server.ts";

interface Lease {
  processes: ProcessIdentity[];
  durationMs: number;
}

const readLease = (path: string): Lease | undefined =>
  existsSync(path) ? (JSON.parse(readFileSync(path, "utf8")) as Lease) : undefined;

const watchdogs = new Map<string, ChildProcess>();

/** Resolves once the watchdog runs. It has a session of its own, so it outlives this process and the ssh connection. */
async function startWatchdog(leasePath: string): Promise<void> {
  const [program, ...args] = [...self, "node", "--watch", leasePath];
  const watchdog = spawn(program, args, { detached: true, stdio: ["ignore", "pipe", "ignore"] });
  watchdogs.set(leasePath, watchdog);
  watchdog.once("exit", () => watchdogs.get(leasePath) === watchdog && watchdogs.delete(leasePath));
  const [output] = await Promise.race([once(watchdog.stdout, "data"), once(watchdog, "exit")]);
  if (!Buffer.isBuffer(output)) throw new Error("the watchdog that ends the pause did not start");
}

/** Resolves to whether the process that clients talk to is known to be among the paused ones. */
export async function pauseServer(context: NodeContext, actionId: string, durationMs: number): Promise<boolean> {
  const leasePath = getStatePath(context, actionId);
  const { processes, hasEveryListener } = await findTargets(context);
  writeFileSync(leasePath, JSON.stringify({ processes, durationMs } satisfies Lease));
  await startWatchdog(leasePath);
  await pauseProcessTree(() => listTree(processes), signalTree);
  return hasEveryListener;
}

/** Throws if the lease has expired, since the watchdog has then deleted its file. */
export async function renewPause(context: NodeContext, actionId: string): Promise<void> {
  const leasePath = getStatePath(context, actionId);
  utimesSync(leasePath, new Date(), new Date());
  if (!watchdogs.has(leasePath)) await startWatchdog(leasePath);
}

export const resumeServer = (context: NodeContext, actionId: string): Promise<void> =>
  endLease(getStatePath(context, actionId));

async function endLease(leasePath: string): Promise<void> {
  await signalTree(() => listTree(readLease(leasePath)?.processes ?? []), "SIGCONT");
  rmSync(leasePath, { force: true });
}

/** The watchdog. It resumes the server when the lease expires, and on a signal such as a logout's SIGTERM. */
export async function watchLease(leasePath: string): Promise<void> {
  let isSignalled = false;
  using _signals = trapSignals(() => {
    isSignalled = true;
  });
  const durationMs = readLease(leasePath)?.durationMs ?? 0;
  await writeStdout("ready");
  // Only a change of the modification time counts, so a clock step neither shortens nor extends the lease.
  let lastModifiedMs: number | undefined;
  for (let deadline = Number.POSITIVE_INFINITY; !isSignalled && performance.now() < deadline; await sleep(100)) {
    const modifiedMs = statSync(leasePath, { throwIfNoEntry: false })?.mtimeMs;
    if (modifiedMs === undefined) return;
    if (modifiedMs !== lastModifiedMs) deadline = performance.now() + durationMs;
    lastModifiedMs = modifiedMs;
  }
  await endLease(leasePath);
}
