/** Other processes, as Linux's /proc shows them. */

import { readdirSync, readFileSync } from "node:fs";
import { getActiveMs } from "./clock.ts";
import { waitUntil } from "./wait.ts";

export interface ProcessInfo {
  pid: number;
  parentPid: number;
  groupId: number;
  /** The start time, in clock ticks since boot. Pids are reused, so only the pid and this identify a process. */
  started: number;
  stopped: boolean;
  name: string;
  /** It is in the foreground of its terminal. */
  foreground: boolean;
}

export type ProcessIdentity = Pick<ProcessInfo, "pid" | "started">;

/** The text of `/proc/PID/NAME`, or "" if the process has ended. */
export function readProcessFile(pid: number, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "latin1");
  } catch {
    return "";
  }
}

/** Describes a process, unless it has ended. */
export function inspectProcess(pid: number): ProcessInfo | undefined {
  const stat = readProcessFile(pid, "stat");
  if (!stat) return undefined;
  const end = stat.lastIndexOf(")");
  const fields = stat.slice(end + 2).split(" ");
  // A zombie counts as running while it has other threads (field 20), since those still hold its sockets and locks.
  // The state X follows Z for the moment in which the parent reaps the process.
  if (fields[0] === "X" || (fields[0] === "Z" && Number(fields[17]) <= 1)) return undefined;
  return {
    pid,
    parentPid: Number(fields[1]),
    groupId: Number(fields[2]),
    started: Number(fields[19]),
    stopped: fields[0] === "T",
    name: stat.slice(stat.indexOf("(") + 1, end),
    foreground: fields[2] === fields[5],
  };
}

export const isAlive = ({ pid, started }: ProcessIdentity): boolean => inspectProcess(pid)?.started === started;

/** Signals a process, unless it has ended or its pid now belongs to another. */
export function signalProcess(target: ProcessIdentity, signal: NodeJS.Signals): void {
  try {
    if (isAlive(target)) process.kill(target.pid, signal);
  } catch (error) {
    // ESRCH: the process has just ended. EPERM: it is a setuid program such as sudo, which forwards signals itself.
    if (!["ESRCH", "EPERM"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
  }
}

/**
 * The command prefix that tags a process. Linux does not enforce RLIMIT_LOCKS, and every descendant inherits it, so it
 * identifies even a daemon that has left its session, lost its parent and overwritten its environment, as PostgreSQL
 * does under Patroni.
 */
export const getTagCommand = (tag: number): string[] => ["prlimit", `--locks=${tag}:`];

/** NaN for a process that has no tag, or has ended. */
export const readProcessTag = (pid: number): number =>
  Number(/^Max file locks +(\d+)/m.exec(readProcessFile(pid, "limits"))?.[1]);

export const listProcesses = (): ProcessInfo[] =>
  readdirSync("/proc").flatMap((name) => (/^\d/.test(name) && inspectProcess(Number(name))) || []);

/** The processes that satisfy `isRoot`, followed by all of their descendants. */
export function listProcessTree(isRoot: (info: ProcessInfo) => boolean, processes = listProcesses()): ProcessInfo[] {
  const childrenByPid = Map.groupBy(processes, ({ parentPid }) => parentPid);
  const tree = new Set(processes.filter(isRoot));
  for (const { pid } of tree) for (const child of childrenByPid.get(pid) ?? []) tree.add(child);
  return [...tree];
}

/** Sends `signal` to a process and its descendants, and SIGKILL to those that remain a second later. */
export async function terminateProcessTree(pid: number, signal: NodeJS.Signals): Promise<void> {
  let tree: ProcessInfo[] = [];
  // The tree is paused first. Otherwise a child that is forked after the listing would be missed.
  signalProcessTree(() => (tree = listProcessTree((info) => info.pid === pid)), "SIGSTOP");
  for (const member of tree) signalProcess(member, signal);
  for (const member of tree.toReversed()) signalProcess(member, "SIGCONT");
  if (await waitUntil(() => !tree.some(isAlive), 1000)) return;
  for (const member of tree) signalProcess(member, "SIGKILL");
}

/** Signals each process of `listTree` once. SIGKILL and SIGSTOP also reach children that were forked meanwhile. */
export function signalProcessTree(listTree: () => ProcessInfo[], signal: NodeJS.Signals): void {
  const signalledPids = new Set<number>();
  for (let targets = listTree(); targets.length > 0; ) {
    for (const target of targets) {
      signalledPids.add(target.pid);
      signalProcess(target, signal);
    }
    if (signal !== "SIGKILL" && signal !== "SIGSTOP") return;
    targets = listTree().filter(({ pid }) => !signalledPids.has(pid));
  }
}

/** As `signalProcessTree`. The ssh driver has one that uses sudo. */
type SendSignal = (listTree: () => ProcessInfo[], signal: NodeJS.Signals) => unknown;

/** Sends `signal` before it returns, and resolves once `listTree` is empty. It rejects after `timeoutMs`. */
export async function stopProcessTree(
  listTree: () => ProcessInfo[],
  signal: NodeJS.Signals,
  timeoutMs: number,
  sendSignal: SendSignal = signalProcessTree,
): Promise<void> {
  const deadline = getActiveMs() + timeoutMs;
  await sendSignal(listTree, signal);
  // A paused process handles no signal but SIGKILL until it continues.
  if (signal !== "SIGKILL") await sendSignal(() => listTree().filter(({ stopped }) => stopped), "SIGCONT");
  for (let tree = listTree(); tree.length > 0; tree = listTree()) {
    let survivor: ProcessInfo | undefined;
    const haveAllEnded = (): boolean => {
      survivor = tree.find(isAlive);
      return !survivor;
    };
    await waitUntil(haveAllEnded, deadline - getActiveMs());
    if (survivor)
      throw new Error(`process ${survivor.pid} (${survivor.name}) is still running ${timeoutMs} ms after ${signal}`);
  }
}

/** Sends SIGSTOP, and waits briefly for it to take effect, since a process stops only once it is scheduled. */
export async function pauseProcessTree(
  listTree: () => ProcessInfo[],
  sendSignal: SendSignal = signalProcessTree,
): Promise<void> {
  await sendSignal(listTree, "SIGSTOP");
  const tree = listTree();
  await waitUntil(() => tree.every(({ pid }) => inspectProcess(pid)?.stopped !== false), 2000);
}

/** A child of this program that gets these variables ends when its parent does, even if the parent gets SIGKILL. */
export const parentPidEnvironment = { XCE_PARENT_PID: String(process.pid) };

let watchedParent: ProcessInfo | undefined;

/** Whether the watched parent was stopped at the last poll. */
export const isParentSuspended = (): boolean => watchedParent?.stopped ?? false;

/** The child's half of `parentPidEnvironment`: sends SIGTERM to this process once the parent has ended. */
export function watchParent(): void {
  const parentPid = Number(process.env.XCE_PARENT_PID);
  if (!parentPid) return;
  delete process.env.XCE_PARENT_PID;
  const timer = setInterval(() => {
    watchedParent = inspectProcess(parentPid);
    if (watchedParent) return;
    clearInterval(timer);
    process.kill(process.pid, "SIGTERM");
  }, 100).unref();
}
