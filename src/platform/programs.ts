/** Runs a program to its end. */

import { spawn } from "node:child_process";
import { terminateProcessTree } from "./processes.ts";
import { maskSecrets } from "./secrets.ts";
import { getSignalExitCode, installDeferredTraps, isSignalIgnored } from "./signals.ts";
import { getErrorCode, TransportError } from "./status.ts";
import { formatExcerpt, formatLastLines } from "./text.ts";

const maxStdoutBytes = 256 * 2 ** 20;
const maxStderrLength = 2 ** 16;
/** How long the pipes must be idle after the exit, when a descendant keeps them open. */
const drainMs = 200;

export interface CommandResult {
  /** As a shell reports it: the exit code, or 128 plus the number of the signal that ended the program. */
  status: number;
  stdout: string;
  /** At most its last 64 KiB. */
  stderr: string;
}

interface CommandOptions {
  /** Aborting it ends the program and its descendants. The default is a timeout of 60 s. */
  signal?: AbortSignal;
  /** What an abort sends first. The default is SIGKILL. */
  stopSignal?: NodeJS.Signals;
  /** The complete environment. Without it, the program inherits this process's. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** A file that receives stdout and stderr in place of the result. */
  outputFd?: number;
  /** Runs the program in a session of its own, which the terminal's Ctrl-C does not reach. */
  isDetached?: boolean;
  /** What to do if the program is not found. */
  remedy?: string;
}

/** Resolves with any exit status. Rejects with a `TransportError` if the program cannot start, or is ended early. */
export function runCommand([program = "", ...args]: string[], options: CommandOptions = {}): Promise<CommandResult> {
  const { signal = AbortSignal.timeout(60_000), stopSignal = "SIGKILL", env, cwd, outputFd = "pipe" } = options;
  const createSpawnError = (error: unknown): TransportError => {
    const { remedy = "install it, or add its directory to PATH" } = options;
    const cause =
      getErrorCode(error) === "ENOENT" ? `was not found; ${remedy}` : `cannot be run (${getErrorCode(error)})`;
    return new TransportError("not-started", `${formatExcerpt(program)} ${cause}`, false);
  };
  return new Promise<CommandResult>((resolve, reject) => {
    if (signal.aborted) throw new TransportError("timeout", `${program} was not started`, false);
    installDeferredTraps();
    // Bun resets ignored signals in a child, so under nohup the child needs a session that no hangup reaches.
    const detached = options.isDetached || isSignalIgnored("SIGHUP");
    const child = spawn(program, args, { env, cwd, detached, stdio: ["ignore", outputFd, outputFd] });
    const stdoutChunks: Buffer[] = [];
    let stdoutBytes = 0;
    let stderr = "";
    let status: number | undefined;
    let drainTimer: ReturnType<typeof setTimeout> | undefined;

    function settleResult(error?: TransportError): void {
      signal.removeEventListener("abort", onAbort);
      clearTimeout(drainTimer);
      child.removeAllListeners("exit").removeAllListeners("close");
      const termination = status === undefined && child.pid && terminateProcessTree(child.pid, stopSignal);
      child.stdout?.destroy();
      child.stderr?.destroy();
      if (error) void Promise.resolve(termination).finally(() => reject(error));
      else resolve({ status: status as number, stdout: Buffer.concat(stdoutChunks.splice(0)).toString(), stderr });
    }
    const onAbort = (): void => settleResult(new TransportError("timeout", `${program} did not finish`, true));

    /** The last check comes after a turn of the event loop, so that a late timer cannot cut off unread output. */
    function waitForDrain(): void {
      const previousBytes = stdoutBytes;
      drainTimer = setTimeout(
        () => setImmediate(() => (stdoutBytes === previousBytes ? settleResult() : waitForDrain())),
        drainMs,
      );
    }

    signal.addEventListener("abort", onAbort);
    child.on("error", (error) => settleResult(createSpawnError(error)));
    child.on("exit", (code, signalName) => {
      status = code ?? getSignalExitCode(signalName as NodeJS.Signals);
      waitForDrain();
    });
    child.on("close", () => status !== undefined && settleResult());
    child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      // It is masked first, so that the cut cannot leave half of a secret.
      stderr = maskSecrets(stderr + text).slice(-maxStderrLength);
    });
    child.stdout?.on("data", (chunk: Buffer) => {
      stdoutBytes += chunk.length;
      if (stdoutBytes <= maxStdoutBytes) stdoutChunks.push(chunk);
      else
        settleResult(new TransportError("malformed", `${program} printed more than 256 MiB, which is the limit`, true));
    });
  }).catch((error) => Promise.reject(error instanceof TransportError ? error : createSpawnError(error)));
}

/** As `runCommand`, for a program that must succeed. It resolves to its stdout, or rejects with the end of its stderr. */
export async function runProgram(command: string[], env?: NodeJS.ProcessEnv): Promise<string> {
  const { status, stdout, stderr } = await runCommand(command, { env });
  if (status === 0) return stdout;
  throw new Error(formatLastLines(stderr) || `${command[0]} exited with status ${status}`);
}
