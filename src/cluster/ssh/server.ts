/** Runs on a node: finds, signals and starts its server. */

import { existsSync, mkdirSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import {
  inspectProcess,
  listProcessTree,
  type ProcessIdentity,
  type ProcessInfo,
  signalProcessTree,
  stopProcessTree,
} from "../../platform/processes.ts";
import { type CommandResult, runCommand } from "../../platform/programs.ts";
import { ServerProcess } from "../../platform/server-process.ts";
import { getErrorCode } from "../../platform/status.ts";
import { formatExcerpt, formatLastLines } from "../../platform/text.ts";
import { waitUntil } from "../../platform/wait.ts";

/** What every request to a node carries. */
export interface NodeContext {
  pidCommand: string;
  /** NODE, HOST, PORT and the settings. */
  variables: Record<string, string>;
  timeoutMs: number;
}

/** A file for the state of one server. Several may share a host, or a home directory. */
export function getStatePath({ variables }: NodeContext, name: string): string {
  const directory = join(homedir(), ".cache", "xce_test");
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  return join(directory, `${variables.HOST}-${variables.PORT}-${name}`);
}

export const runShell = ({ variables, timeoutMs }: NodeContext, command: string): Promise<CommandResult> =>
  runCommand(["sh", "-c", command], { signal: AbortSignal.timeout(timeoutMs), env: { ...process.env, ...variables } });

/** Runs a program as root, through `sudo -n` for any other login. */
export function runAsRoot(command: string[]): Promise<CommandResult> {
  const env = { ...process.env, LC_ALL: "C", PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  const argv = process.getuid?.() === 0 ? command : ["sudo", "-n", ...command];
  return runCommand(argv, { signal: AbortSignal.timeout(10_000), env, remedy: "install it on the node" });
}

/** The running server. A zombie is not one, nor is the pid 0 that systemd prints for a stopped unit. */
export async function findServer(context: NodeContext): Promise<ProcessInfo | undefined> {
  const { status, stdout, stderr } = await runShell(context, context.pidCommand);
  if (status === 126 || status === 127) throw new Error(`ssh.pid failed: ${formatLastLines(stderr)}`);
  const text = stdout.trim();
  if (text === "" || text === "0") return undefined;
  if (!/^\d+$/.test(text) || Number(text) <= 1)
    throw new Error(`ssh.pid printed "${formatExcerpt(text)}"; it must print one pid greater than 1`);
  return inspectProcess(Number(text));
}

export const listTree = (roots: ProcessIdentity[]): ProcessInfo[] =>
  listProcessTree((info) => roots.some(({ pid, started }) => pid === info.pid && started === info.started));

/** The running server, followed by its descendants. */
export async function listServerTree(context: NodeContext): Promise<[ProcessInfo, ...ProcessInfo[]]> {
  const server = await findServer(context);
  if (!server) throw new Error("no server is running: ssh.pid printed no pid of a live process");
  const descendants = listTree([server]).filter(({ pid }) => pid !== server.pid);
  if (descendants.some(({ pid }) => pid === process.pid))
    throw new Error(`ssh.pid printed ${server.pid} (${server.name}), which is an ancestor of the ssh session`);
  return [server, ...descendants];
}

function maySignal({ pid }: ProcessIdentity): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return getErrorCode(error) !== "EPERM";
  }
}

/** As `signalProcessTree`, through sudo if necessary. Signal 0 only tests the permission. */
export async function signalTree(listTargets: () => ProcessInfo[], signal: NodeJS.Signals | 0): Promise<void> {
  const targets = listTargets();
  if (targets.every(maySignal)) return signal ? signalProcessTree(listTargets, signal) : undefined;
  const pids = targets.map(({ pid }) => String(pid));
  const { status, stderr } = await runAsRoot(["kill", "-s", String(signal).replace("SIG", ""), ...pids]);
  if (status !== 0 && !stderr.includes("No such process"))
    throw new Error(`cannot signal the server; log in as its user, or allow "sudo kill": ${formatLastLines(stderr)}`);
}

export async function stopServer(context: NodeContext, signal: NodeJS.Signals): Promise<void> {
  const tree = await listServerTree(context);
  await stopProcessTree(() => listTree(tree), signal, context.timeoutMs, signalTree);
  // Until a service manager has reaped the server, it ignores a request to start it.
  await waitUntil(() => !existsSync(`/proc/${tree[0].pid}`), 100);
}

/** Resolves once a server is running. Without `command`, it waits for a supervisor to start one. */
export async function startServer(context: NodeContext, command?: string): Promise<void> {
  if (await findServer(context)) return;
  // A file, unlike a pipe, can stay open in a server that the command leaves in the background.
  const logPath = getStatePath(context, "start.log");
  rmSync(logPath, { force: true });
  const environment = { ...process.env, ...context.variables };
  const launcher = command
    ? await ServerProcess.start({ command: ["sh", "-c", command], logPath, environment, outlivesParent: true })
    : undefined;
  const isStarted = async (): Promise<boolean> => {
    if (await findServer(context)) return true;
    if (launcher?.unexpectedExit && launcher.exitCode !== 0) throw new Error(`ssh.start ${launcher.unexpectedExit}`);
    return false;
  };
  if (await waitUntil(isStarted, context.timeoutMs, 50)) return;
  const cause = launcher ? `ssh.start ${launcher.unexpectedExit ?? "has not exited"}` : "no supervisor restarted it";
  throw new Error(`ssh.pid shows no running server after ${context.timeoutMs} ms; ${cause}`);
}
