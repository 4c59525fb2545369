/** Runs one program on a backend's behalf. */

import { spawn } from "node:child_process";
import type { RequestContext } from "../client/backend.ts";
import { ClusterError } from "../client/errors.ts";
import { terminateProcessTree } from "../platform/processes.ts";
import { getSignalExitCode, installDeferredTraps, isSignalIgnored } from "../platform/signals.ts";
import { getErrorCode } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";

const maxStdoutBytes = 256 * 2 ** 20;
const maxStderrLength = 2 ** 16;
/** How long the pipes must be idle after the exit, when a descendant keeps them open. */
const drainMs = 200;

export interface ChildResult {
  /** As a shell would give it: 128 plus the number of a signal that ended it. */
  status: number;
  stdout: string;
  /** At most its last 64 KiB. */
  stderr: string;
}

interface ChildOptions {
  /** The complete environment. Without it the child inherits ours. */
  env?: NodeJS.ProcessEnv;
  /** The remedy for a missing program. */
  advice?: string;
}

/** Resolves with any exit status. It rejects when the program cannot start, prints too much, or is aborted. */
export function runChild(
  command: string[],
  { signal }: RequestContext,
  options: ChildOptions = {},
): Promise<ChildResult> {
  const [program = "", ...args] = command;
  const { env, advice = "install it, or add its directory to PATH" } = options;
  const createSpawnError = (error: unknown): ClusterError => {
    const code = getErrorCode(error);
    const cause = code === "ENOENT" ? `was not found; ${advice}` : `cannot be run (${code})`;
    return new ClusterError("refused", `${formatExcerpt(program)} ${cause}`);
  };
  return new Promise<ChildResult>((resolve, reject) => {
    if (signal.aborted) throw new ClusterError("timeout", `${program} was not started`, { maybeApplied: false });
    installDeferredTraps();
    // Bun resets ignored signals in a child, so under nohup it gets a session that no hangup reaches.
    const child = spawn(program, args, { env, detached: isSignalIgnored("SIGHUP"), stdio: ["ignore", "pipe", "pipe"] });
    const output: Buffer[] = [];
    let size = 0;
    let stderr = "";
    let status: number | undefined;
    let drainTimer: ReturnType<typeof setTimeout> | undefined;

    function settleResult(error?: ClusterError): void {
      signal.removeEventListener("abort", onAbort);
      clearTimeout(drainTimer);
      if (status === undefined && child.pid) void terminateProcessTree(child.pid, "SIGKILL");
      child.stdout?.destroy();
      child.stderr?.destroy();
      if (error) reject(error);
      else resolve({ status: status as number, stdout: Buffer.concat(output.splice(0)).toString(), stderr });
    }
    const onAbort = (): void => settleResult(new ClusterError("timeout", `${program} did not finish`));

    /** The last check comes after a turn of the event loop, so that a late timer cannot cut off unread output. */
    function waitForDrain(): void {
      const previousSize = size;
      drainTimer = setTimeout(
        () => setImmediate(() => (size === previousSize ? settleResult() : waitForDrain())),
        drainMs,
      );
    }

    signal.addEventListener("abort", onAbort);
    child.on("error", (error) => settleResult(createSpawnError(error)));
    child.on("exit", (code, name) => {
      status = code ?? getSignalExitCode(name as NodeJS.Signals);
      waitForDrain();
    });
    child.on("close", () => status !== undefined && settleResult());
    child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      stderr = (stderr + text).slice(-maxStderrLength);
    });
    child.stdout?.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxStdoutBytes) output.push(chunk);
      else settleResult(new ClusterError("bad-reply", `${program} printed more than 256 MiB, which is the limit`));
    });
  }).catch((error) => Promise.reject(error instanceof ClusterError ? error : createSpawnError(error)));
}
