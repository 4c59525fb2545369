/** `xce_test cluster shell`: runs a shell or a command on the client's host of a cluster, which ends with it. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { isatty } from "node:tty";
import { getUrlEnvironment } from "../client/url.ts";
import { writeStderr } from "../platform/output.ts";
import { terminateProcessTree } from "../platform/processes.ts";
import { getSignalExitCode, trapSignals } from "../platform/signals.ts";
import { escapeLine } from "../platform/text.ts";
import { rejectOnAbort, waitUntil } from "../platform/wait.ts";
import { createChildError, startSelf, stopChild, waitForResult } from "./child.ts";
import type { Cluster, ClusterConnection } from "./cluster.ts";

/** The user may be here to repair the adapter, so its `members` delays the shell by no more than this. */
const adapterTimeoutMs = 5000;

/** A server's exit rejects. An unhealthy cluster only gets a warning, since the shell is the means to examine it. */
async function waitForStartup(cluster: Cluster, connection: ClusterConnection, timeoutMs: number, signal: AbortSignal) {
  const baseUrl = connection.environment?.XCE_BASE_URL;
  const isAdapter = cluster.system.isAdapter;
  const healthTimeoutMs = cluster.startTimeoutMs ?? (isAdapter && !baseUrl ? adapterTimeoutMs : timeoutMs);
  const environment = { ...connection.environment, ...(isAdapter && baseUrl && { XCE_MASTERS: baseUrl }) };
  const child = startSelf([], { ...connection, environment }, `wait-healthy ${healthTimeoutMs}`);
  async function hasEnded(): Promise<boolean> {
    signal.throwIfAborted();
    const [exit] = (await cluster.listExits?.()) ?? [];
    if (exit) throw new Error(`${exit.node ? `node ${exit.node}` : "a service"} failed at start: ${exit.detail}`);
    return child.stage !== "running";
  }
  await waitUntil(hasEnded, Number.POSITIVE_INFINITY, 50).finally(() => stopChild(child));
  const result = await waitForResult(child);
  if (result.status === 0) await rejectOnAbort(Promise.resolve(cluster.waitUntilReady?.()), signal);
  else await writeStderr(`warning: ${escapeLine(createChildError(result).message)}`);
}

/** Returns the exit code of `command`, or of the user's shell if `command` is empty. */
export async function runClusterShell(cluster: Cluster, command: string[]): Promise<number> {
  const controller = new AbortController();
  const { signal } = controller;
  let isInteractive = false;
  using _traps = trapSignals((name) => {
    // The terminal sends these two to the command as well, which decides whether they end it.
    if (!isInteractive || (name !== "SIGINT" && name !== "SIGQUIT")) controller.abort(name);
  });
  try {
    const timeoutMs = cluster.system.electTimeoutMs ?? 60_000;
    if (isatty(2)) await writeStderr(`starting ${escapeLine(cluster.name)}; it ends when the shell or command exits`);
    const connection = await cluster.start({ timeoutMs, actionTypes: [], signal, writeTranscript() {} });
    const environment = { ...connection.variables, ...connection.environment, ...getUrlEnvironment(connection.url) };
    await waitForStartup(cluster, { ...connection, environment }, timeoutMs, signal);

    const words = command.length > 0 ? command : [process.env.SHELL || "/bin/sh"];
    const [program = "", ...args] = [...(connection.commandPrefix ?? []), "env", "--", ...words];
    const env = { ...process.env, ...environment };
    const child = spawn(program, args, { env, cwd: connection.workingDirectory, stdio: "inherit" });
    isInteractive = isatty(0);
    const [exitCode, exitSignal] = await rejectOnAbort(once(child, "exit"), signal).catch(async (error) => {
      if (signal.aborted) await terminateProcessTree(child.pid as number, signal.reason);
      throw error;
    });
    return exitCode ?? getSignalExitCode(exitSignal);
  } catch (error) {
    if (signal.aborted) return getSignalExitCode(signal.reason);
    throw error;
  } finally {
    await cluster.stop();
  }
}
