/** Runs a user's shell command or function on nodes, with a timeout and a record in the transcript. */

import { randomUUID } from "node:crypto";
import { closeSync, openSync, unlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { getActiveMs } from "../platform/clock.ts";
import { runCommand } from "../platform/programs.ts";
import { readFileTail } from "../platform/server-process.ts";
import { Failure, getErrorMessage, Status } from "../platform/status.ts";
import { formatLastLines } from "../platform/text.ts";
import { rejectOnAbort } from "../platform/wait.ts";
import type { ChildOptions } from "./child.ts";
import type { ClusterContext, ClusterNode } from "./cluster.ts";

/** What to run on one node. */
export interface NodeCall extends ChildOptions {
  /** Names the call in messages, so it must not contain the user's arguments, which may be secret. */
  label: string;
  run: string | (() => unknown);
  /** Hides the command's arguments, which its output may repeat. */
  maskOutput?(output: string): string;
}

interface CallOutcome {
  failure?: string;
  output: string;
}

const interruptGraceMs = 2000;
const maxOutputBytes = 2 ** 15;

/**
 * Opens a file for a command's output. With a pipe, a server that the command leaves in the background would get
 * SIGPIPE once the soak ends. The file is unlinked at once, since the output may hold secrets.
 */
function openScratchFile(): number {
  const path = join(tmpdir(), `xce-control-${randomUUID()}`);
  const fd = openSync(path, "ax+", 0o600);
  unlinkSync(path);
  return fd;
}

/** An abort of `signal` leaves the call a moment to finish, so that the revert does not race with it. */
export async function runCall(
  { run, environment, workingDirectory: cwd }: NodeCall,
  { timeoutMs, signal, isSilent = false }: { timeoutMs: number; signal?: AbortSignal; isSilent?: boolean },
): Promise<CallOutcome> {
  const controller = new AbortController();
  const deadline = getActiveMs() + timeoutMs;
  let abortedAt = Number.POSITIVE_INFINITY;
  const timer = setInterval(() => {
    const now = getActiveMs();
    if (signal?.aborted) abortedAt = Math.min(abortedAt, now);
    if (now >= deadline) controller.abort(`did not finish within ${timeoutMs} ms`);
    else if (now >= abortedAt + interruptGraceMs) controller.abort("was interrupted");
  }, 50);
  let outputFd: number | undefined;
  const readOutput = (): string => (outputFd ? readFileTail(`/proc/self/fd/${outputFd}`, maxOutputBytes) : "");
  try {
    if (typeof run !== "string")
      return await rejectOnAbort(Promise.try(run), controller.signal).then(() => ({ output: "" }));
    outputFd = isSilent ? openSync("/dev/null", "r+") : openScratchFile();
    const { status } = await runCommand(["/bin/sh", "-c", run], {
      signal: controller.signal,
      stopSignal: "SIGTERM",
      env: { ...process.env, ...environment },
      cwd,
      outputFd,
      isDetached: true,
    });
    return { failure: status ? `exited with status ${status}` : undefined, output: readOutput() };
  } catch (error) {
    const { aborted, reason } = controller.signal;
    return aborted ? { failure: reason, output: readOutput() } : { failure: "failed", output: getErrorMessage(error) };
  } finally {
    clearInterval(timer);
    if (outputFd) closeSync(outputFd);
  }
}

/** Runs on all the nodes at once. A revert ignores `signal`. If it fails it is tried once more, but is still an error. */
export async function runOnNodes(
  nodes: ClusterNode[],
  createCall: (node: ClusterNode) => NodeCall,
  { timeoutMs, signal, writeTranscript }: Omit<ClusterContext, "actionTypes">,
  isRevert: boolean,
): Promise<void> {
  async function runOnNode(node: ClusterNode, isRetry = false): Promise<string | undefined> {
    const call = createCall(node);
    // The retry writes no output, in case a full disk failed the first attempt.
    const options = { timeoutMs, signal: isRevert ? undefined : signal, isSilent: isRetry };
    const { failure, output } = await runCall(call, options);
    writeTranscript(`control: ${call.label} -> ${failure ?? "exit 0"}`, output);
    if (!failure) return undefined;
    const detail = formatLastLines(call.maskOutput?.(output) ?? output);
    if (isRevert && !isRetry) await runOnNode(node, true);
    return `the control command ${failure}: ${call.label}${detail && ` (output: ${detail})`}`;
  }
  const failures = (await Promise.all(nodes.map((node) => runOnNode(node)))).filter(Boolean);
  if (failures.length) throw new Failure(Status.failed, failures.join("\n"));
}
