/** Runs this same program through zx. */

import { $, type ProcessPromise, type Shell } from "zx";
import { inspectProcess, parentPidEnvironment, signalProcess, terminateProcessTree } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { getSignalExitCode } from "../platform/signals.ts";
import { Failure, Status } from "../platform/status.ts";
import type { ClusterConnection } from "./cluster.ts";

/** zx on plain `sh`. Each child has its own session, so that Ctrl-C reaches only the soak, which then cleans up. */
const sh: Shell = $({
  shell: "/bin/sh",
  prefix: "",
  postfix: "",
  quote: quoteShellWord,
  detached: true,
  nothrow: true,
  quiet: true,
  verbose: false,
});

export interface Result {
  /** From the status table, or 128 plus a signal's number. */
  status: number;
  stdout: string;
  stderr: string;
}

export type ChildOptions = Pick<ClusterConnection, "commandPrefix" | "environment" | "workingDirectory">;

/** Starts xce_test. Without `input`, its stdin stays open. */
export function startSelf(args: string[], options: ChildOptions = {}, input?: string): ProcessPromise {
  const { commandPrefix = [], environment, workingDirectory: cwd } = options;
  const env = { ...process.env, ...parentPidEnvironment, ...environment };
  return sh({ input, env, cwd })`exec ${[...commandPrefix, ...self, ...args]}`.run();
}

export async function waitForResult(child: ProcessPromise): Promise<Result> {
  const { exitCode, signal, stdout, stderr } = await child;
  return { status: exitCode ?? (signal ? getSignalExitCode(signal) : 1), stdout, stderr };
}

/** Sends SIGTERM. After `ChildProcess.kill`, Deno would report the signal in place of the child's own exit code. */
export function requestExit(child: ProcessPromise): void {
  const running = child.pid && child.stage === "running" && inspectProcess(child.pid);
  if (running) signalProcess(running, "SIGTERM");
}

/** Ends the child and its descendants. zx's own `kill` needs `ps`, which a minimal host may not have. */
export async function stopChild(child: ProcessPromise): Promise<void> {
  if (child.pid && child.stage === "running") await terminateProcessTree(child.pid, "SIGTERM");
}

/** The error for a child that failed. A status outside the status table is a crash. */
export function createChildError({ status, stderr }: Result): Failure {
  const detail = stderr.replace(/^(stdin:\d+|xce_test): /gm, "").trim();
  if (detail && status > 0 && status <= Status.inconsistent) return new Failure(status as Status, detail);
  return new Failure(Status.failed, `a child process crashed with status ${status}${detail && `: ${detail}`}`);
}
