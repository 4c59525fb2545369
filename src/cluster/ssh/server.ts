/** Runs on a node: finds, signals and starts its server. */

import { lookup } from "node:dns/promises";
import { existsSync, mkdirSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import {
  inspectProcess,
  listProcessTree,
  type ProcessIdentity,
  type ProcessInfo,
  readProcessFile,
  signalProcessTree,
  stopProcessTree,
} from "../../platform/processes.ts";
import { type CommandResult, runCommand } from "../../platform/programs.ts";
import { registerCommandSecrets, registerSecretVariables } from "../../platform/secrets.ts";
import { ServerProcess } from "../../platform/server-process.ts";
import { getErrorCode } from "../../platform/status.ts";
import { formatExcerpt, formatLastLines } from "../../platform/text.ts";
import { waitUntil } from "../../platform/wait.ts";
import { ConnectionProbe } from "../connection-probe.ts";

/** The first argument of every call to a node. */
export interface NodeContext {
  pidCommand: string;
  /** The environment of the cluster file's commands: NODE, HOST, PORT and the settings. */
  variables: Record<string, string> & { HOST: string; PORT: string };
  timeoutMs: number;
}

/** The path of a file with state of this node's server. Several servers may share a host or a home directory. */
export function getStatePath({ variables }: NodeContext, name: string): string {
  const directory = join(homedir(), ".cache", "xce_test");
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  return join(directory, `${variables.HOST}-${variables.PORT}-${name}`);
}

/** Returns the environment for `command`. Its output is cut short on this host, so its secrets are masked here too. */
function prepareCommand({ variables }: NodeContext, command: string): NodeJS.ProcessEnv {
  registerSecretVariables(variables);
  registerCommandSecrets(command);
  return { ...process.env, ...variables };
}

export const runShell = (context: NodeContext, command: string): Promise<CommandResult> =>
  runCommand(["sh", "-c", command], {
    signal: AbortSignal.timeout(context.timeoutMs),
    env: prepareCommand(context, command),
  });

/** With `asRoot`, a login other than root runs the program through `sudo -n`. */
export function runSystemProgram(command: string[], asRoot = true): Promise<CommandResult> {
  const env = { ...process.env, LC_ALL: "C", PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  const argv = asRoot && process.getuid?.() !== 0 ? ["sudo", "-n", ...command] : command;
  return runCommand(argv, { signal: AbortSignal.timeout(10_000), env, remedy: "install it on the node" });
}

/** The process that `ssh.pid` prints, unless it is a zombie or the pid 0 that systemd prints for a stopped unit. */
export async function findServer(context: NodeContext): Promise<ProcessInfo | undefined> {
  const { status, stdout, stderr } = await runShell(context, context.pidCommand);
  if (status === 126 || status === 127) throw new Error(`ssh.pid failed: ${formatLastLines(stderr)}`);
  const text = stdout.trim();
  if (text === "" || text === "0") return undefined;
  if (!/^\d+$/.test(text) || Number(text) <= 1)
    throw new Error(`ssh.pid printed "${formatExcerpt(text)}"; it must print one pid greater than 1`);
  return inspectProcess(Number(text));
}

/** The pids of the processes that listen on HOST:PORT, or `undefined` if this login may not see them. */
async function listListenerPids({ variables: { HOST, PORT } }: NodeContext): Promise<number[] | undefined> {
  const hostAddresses = (await lookup(HOST, { all: true }).catch(() => [])).map(({ address }) => address);
  const localAddresses = ["*", "0.0.0.0", "::", ...hostAddresses].map((address) => `${address}:${PORT}`);
  const isOnPort = (line: string): boolean =>
    localAddresses.includes(line.split(/\s+/)[3]?.replace(/\[(::ffff:)?|\]|%[^:]*/g, "") ?? "");
  // Only root sees which process has another user's socket, so sudo is the second attempt.
  for (const asRoot of [false, true]) {
    const result = await runSystemProgram(["ss", "-ltnp"], asRoot).catch(() => undefined);
    const lines = result?.status === 0 ? result.stdout.split("\n").filter(isOnPort) : undefined;
    if (lines?.every((line) => line.includes(",pid=")))
      return Array.from(lines.join().matchAll(/,pid=(\d+),/g), ([, pid]) => Number(pid));
  }
  return undefined;
}

/**
 * Whether `listener` is a daemon that `server` has started, as Patroni starts PostgreSQL. Such a process has the
 * server's user and cgroup, and was adopted by process 1 or by a service manager. A proxy that another service runs
 * fails this test and is never signalled, since `ssh.start` would not start it again.
 */
function isDaemonOf(server: ProcessInfo, listener: ProcessInfo): boolean {
  const readCgroup = (pid: number): string => readProcessFile(pid, "cgroup");
  const readUid = (pid: number): string | undefined => /^Uid:\s+(\d+)/m.exec(readProcessFile(pid, "status"))?.[1];
  if (listener.pid === 1 || readUid(listener.pid) !== readUid(server.pid)) return false;
  const cgroup = readCgroup(server.pid);
  return readCgroup(listener.pid) === cgroup && (listener.parentPid === 1 || readCgroup(listener.parentPid) !== cgroup);
}

/** Those of `roots` that still run, and their descendants. */
export const listTree = (roots: ProcessIdentity[]): ProcessInfo[] =>
  listProcessTree((info) => roots.some(({ pid, started }) => pid === info.pid && started === info.started));

interface Targets {
  server: ProcessInfo;
  /** The server, its daemon that listens on the node's port, and their descendants. */
  processes: ProcessInfo[];
  /** No process outside `processes` listens on the node's port. */
  hasEveryListener: boolean;
}

/** The processes that a kill or a pause signals. It throws if no server is running. */
export async function findTargets(context: NodeContext): Promise<Targets> {
  const [server, listenerPids] = await Promise.all([findServer(context), listListenerPids(context)]);
  if (!server) throw new Error("no server is running: ssh.pid printed no pid of a live process");
  const listeners = (listenerPids ?? []).flatMap((pid) => inspectProcess(pid) ?? []);
  const processes = listTree([server, ...listeners.filter((listener) => isDaemonOf(server, listener))]);
  const isTarget = (pid: number): boolean => processes.some((target) => target.pid === pid);
  if (isTarget(process.pid))
    throw new Error(`ssh.pid printed ${server.pid} (${server.name}), which is an ancestor of the ssh session`);
  return { server, processes, hasEveryListener: listenerPids?.every(isTarget) ?? false };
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
  const { status, stderr } = await runSystemProgram(["kill", "-s", String(signal).replace("SIG", ""), ...pids]);
  if (status !== 0 && !stderr.includes("No such process"))
    throw new Error(`cannot signal the server; log in as its user, or allow "sudo kill": ${formatLastLines(stderr)}`);
}

/** Resolves, once the targets have exited, to whether the process that clients talk to is known to have been one. */
export async function stopServer(context: NodeContext, signal: NodeJS.Signals): Promise<boolean> {
  const { variables, timeoutMs } = context;
  const { server, processes, hasEveryListener } = await findTargets(context);
  const probe = hasEveryListener ? undefined : await ConnectionProbe.open(variables.HOST, Number(variables.PORT));
  try {
    if (signal !== "SIGKILL") {
      // The server goes first, so that it can shut down its daemon in its own way. The daemon must not be paused.
      await signalTree(() => listTree(processes).filter(({ stopped }) => stopped), "SIGCONT");
      await stopProcessTree(() => listTree([server]), signal, timeoutMs, signalTree);
    }
    await stopProcessTree(() => listTree(processes), signal, timeoutMs, signalTree);
    // Until a service manager has reaped the server, it ignores a request to start it.
    await waitUntil(() => !existsSync(`/proc/${server.pid}`), 100);
    return probe ? await waitUntil(() => probe.isBroken, 1000) : hasEveryListener;
  } finally {
    probe?.close();
  }
}

/** Resolves once a server is running. With an empty `command`, it waits for a supervisor to start one. */
export async function startServer(context: NodeContext, command: string): Promise<void> {
  if (await findServer(context)) return;
  // A file, unlike a pipe, can stay open in a server that the command leaves in the background.
  const logPath = getStatePath(context, "start.log");
  rmSync(logPath, { force: true });
  const environment = prepareCommand(context, command);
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
