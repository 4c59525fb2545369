/** The lifecycle of a server process, which every cluster that xce_test starts shares. */

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import {
  getTagCommand,
  listProcesses,
  listProcessTree,
  type ProcessInfo,
  readProcessTag,
  signalProcessTree,
  stopProcessTree,
} from "./processes.ts";
import { getErrorCode } from "./status.ts";
import { formatLastLines } from "./text.ts";
import { waitUntil } from "./wait.ts";

/** The last `maxBytes` of a file, or "" if it does not exist. */
export function readFileTail(path: string, maxBytes: number): string {
  let fd: number | undefined;
  try {
    fd = openSync(path, "r");
    const { size } = fstatSync(fd);
    const buffer = Buffer.alloc(Math.min(size, maxBytes));
    const text = buffer.toString("utf8", 0, readSync(fd, buffer, 0, buffer.length, size - buffer.length));
    // A partial first line could hold the end of a secret, which masking would not match.
    return size > maxBytes ? text.replace(/^[^\n]*\n(?=.)/s, "") : text;
  } catch (error) {
    if (getErrorCode(error) === "ENOENT") return "";
    throw error;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

export interface ServerOptions {
  /** The program and its arguments. It must stay in the foreground. */
  command: string[];
  /** Its stdout and stderr are appended to this file. */
  logPath: string;
  /** The complete environment. Without it, the server inherits this process's. */
  environment?: NodeJS.ProcessEnv;
  /** By default the server is killed when this process exits. */
  outlivesParent?: boolean;
  /** Unique to the server. It identifies a daemon that has left both the process group and the tree. */
  tag?: number;
  onUnexpectedExit?(detail: string): void;
}

const serversKilledAtExit = new Set<ServerProcess>();
process.on("exit", () => ServerProcess.signalAll([...serversKilledAtExit], "SIGKILL"));

/** A scan of /proc reads every process, so the static methods take any number of servers, which share each scan. */
export class ServerProcess {
  readonly pid: number;
  /** False once the process that `start` created has exited, even if descendants remain. */
  isRunning = true;
  /** Absent while it runs, and after death by a signal. */
  exitCode?: number;
  /** Set after an exit that no call caused: "exited with status 7; its log ends: …", masked and escaped. */
  unexpectedExit?: string;
  #isExitExpected = false;
  readonly #tag?: number;
  readonly #sentSignals = new Set<NodeJS.Signals>();
  /** The last scan. It keeps track of descendants after their parent has exited. */
  #tree: ProcessInfo[] = [];

  /** Rejects with the system error, such as ENOENT, when the program cannot be run. */
  static async start(options: ServerOptions): Promise<ServerProcess> {
    const { command, tag, logPath, environment: env } = options;
    const [program = "", ...args] = tag ? [...getTagCommand(tag), ...command] : command;
    const logFd = openSync(logPath, "a");
    try {
      // A separate process group does not receive the terminal's Ctrl-C.
      const child = spawn(program, args, { detached: true, stdio: ["ignore", logFd, logFd], env });
      await once(child, "spawn");
      return new ServerProcess(child, options);
    } finally {
      closeSync(logFd);
    }
  }

  private constructor(child: ChildProcess, options: ServerOptions) {
    this.pid = child.pid as number;
    this.#tag = options.tag;
    if (!options.outlivesParent) serversKilledAtExit.add(this);
    child.unref();
    child.once("exit", (status, signal) => {
      // This last scan records the descendants, which are found through the process group only while it runs.
      ServerProcess.listProcesses([this]);
      this.isRunning = false;
      this.exitCode = status ?? undefined;
      if (this.#isExitExpected || (signal && this.#sentSignals.has(signal))) return;
      const cause = signal ? `was killed by ${signal}` : `exited with status ${status}`;
      const logTail = formatLastLines(readFileTail(options.logPath, 8192));
      this.unexpectedExit = `${cause}; ${logTail ? `its log ends: ${logTail}` : "its log is empty"}`;
      options.onUnexpectedExit?.(this.unexpectedExit);
    });
  }

  /** The live processes of the servers: each one's process group, and all descendants, which may have other groups. */
  static listProcesses(servers: ServerProcess[]): ProcessInfo[] {
    const processes = servers.length > 0 ? listProcesses() : [];
    const startTimes = new Map(processes.map(({ pid, started }) => [pid, started]));
    const tags = new Map(
      servers.some((server) => server.#tag) ? processes.map(({ pid }) => [pid, readProcessTag(pid)]) : [],
    );
    return servers.flatMap((server) => {
      // A group id can be reused once the group is empty, so only groups with a known member count.
      const survivors = server.#tree.filter(({ pid, started }) => startTimes.get(pid) === started);
      const groupIds = new Set(survivors.map(({ groupId }) => groupId));
      if (server.isRunning) groupIds.add(server.pid);
      const isRoot = ({ pid, groupId }: ProcessInfo): boolean =>
        groupIds.has(groupId) || (server.#tag !== undefined && tags.get(pid) === server.#tag);
      server.#tree = listProcessTree(isRoot, processes);
      return server.#tree;
    });
  }

  /** Signals all of `listProcesses`. An exit that the signal causes is not reported. */
  static signalAll(servers: ServerProcess[], signal: NodeJS.Signals): void {
    for (const server of servers) {
      server.#sentSignals.add(signal);
      server.#isExitExpected ||= ["SIGKILL", "SIGTERM", "SIGINT"].includes(signal);
    }
    signalProcessTree(() => ServerProcess.listProcesses(servers), signal);
  }

  /** As `stopProcessTree`, for all of `listProcesses`. */
  static async stopAll(servers: ServerProcess[], signal: NodeJS.Signals, timeoutMs: number): Promise<void> {
    for (const server of servers) server.#isExitExpected = true;
    const listTree = (): ProcessInfo[] => ServerProcess.listProcesses(servers);
    if (signal === "SIGTERM") {
      // Each server's own process group goes first, so that the server can shut down its workers in its own order.
      const isInGroup = ({ groupId }: ProcessInfo): boolean => servers.some(({ pid }) => pid === groupId);
      ServerProcess.signalAll(servers, "SIGCONT");
      await stopProcessTree(() => listTree().filter(isInGroup), signal, timeoutMs);
    }
    await stopProcessTree(listTree, signal, timeoutMs);
    await waitUntil(() => servers.every(({ isRunning }) => !isRunning), timeoutMs);
    for (const server of servers) serversKilledAtExit.delete(server);
  }

  sendSignal(signal: NodeJS.Signals): void {
    ServerProcess.signalAll([this], signal);
  }

  stop(signal: NodeJS.Signals = "SIGKILL", timeoutMs = 60_000): Promise<void> {
    return ServerProcess.stopAll([this], signal, timeoutMs);
  }
}
