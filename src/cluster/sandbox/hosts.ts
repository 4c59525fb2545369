/** Creates the sandbox's directories and network, and runs a cluster file's commands on its hosts. */

import { mkdirSync, statfsSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getActiveMs } from "../../platform/clock.ts";
import { readFileTail, ServerProcess } from "../../platform/server-process.ts";
import { waitUntil } from "../../platform/wait.ts";
import type { NodeExit } from "../cluster.ts";
import { runProgram } from "../programs.ts";
import type { SandboxFile } from "../schema.ts";
import { HostProcess, listServers } from "./host-process.ts";
import { getClusterVariables, type Layout } from "./layout.ts";
import { createNetwork, getEnterCommand } from "./network.ts";

export interface SandboxConfig {
  file: SandboxFile;
  settings: Record<string, string>;
  layout: Layout;
  hasDisks: boolean;
  userCommand: string[];
  timeoutMs: number;
}

/** A number is that of a node. */
type Host = number | "service" | "client";

/** Servers read variables of their own, such as ETCD_*, so they inherit only these. */
const inheritedVariables = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH"];
const tmpfsSize = "40%";
const minFreeBytes = 16 * 1024 * 1024;
const retryDelayMs = 100;

export class Hosts {
  /** Every command that was created, including those that run once. */
  readonly commands: HostProcess[] = [];
  /** Each node's processes, the member first. */
  readonly nodeProcesses: HostProcess[][];
  readonly #services: HostProcess[];
  readonly #config: SandboxConfig;
  readonly #stopController = new AbortController();
  readonly #environments = new Map<Host, Record<string, string>>();
  #readyCommand?: HostProcess;
  /** Until `ready` has first succeeded, a server that exits has failed to start. */
  #isStartingUp = true;

  constructor(config: SandboxConfig) {
    this.#config = config;
    const createCommands = (host: Host, scripts: Record<string, string>): HostProcess[] =>
      Object.entries(scripts).map(([name, script]) => this.#createCommand(host, name, script));
    this.nodeProcesses = config.layout.hosts.map((_, index) => createCommands(index + 1, config.file.processes));
    this.#services = createCommands("service", config.file.services);
  }

  /** All commands of a host share this object, so a setting that is assigned to it applies to their next start. */
  getEnvironment(host: Host): Record<string, string> {
    const { layout, settings } = this.#config;
    const isNode = typeof host === "number";
    const environment = this.#environments.get(host) ?? {
      ...Object.fromEntries(
        inheritedVariables.flatMap((name) => (process.env[name] ? [[name, process.env[name]]] : [])),
      ),
      TMPDIR: `${layout.rootDirectory}/tmp`,
      ...settings,
      ...getClusterVariables(layout),
      ...(isNode && { NODE: String(host) }),
      HOST: isNode ? (layout.hosts[host - 1] as string) : layout[`${host}Host`],
      DATA_DIR: `${layout.rootDirectory}/${isNode ? `node-${host}` : host}`,
    };
    this.#environments.set(host, environment);
    return environment;
  }

  #createCommand(host: Host, name: string, script: string): HostProcess {
    const { layout, userCommand } = this.#config;
    const environment = this.getEnvironment(host);
    const node = typeof host === "number" ? host : undefined;
    const enterCommand = layout.hasNamespaces && host !== "client" ? getEnterCommand(environment.HOST as string) : [];
    const command = new HostProcess({
      node,
      name,
      command: [...enterCommand, ...userCommand, "sh", "-c", script],
      logPath: `${layout.rootDirectory}/logs/${node ? `node-${node}` : host}-${name}.log`,
      environment,
      tag: layout.firstTag + 1 + this.commands.length,
      signal: this.#stopController.signal,
    });
    this.commands.push(command);
    return command;
  }

  async create(): Promise<void> {
    const { layout, userCommand } = this.#config;
    const { hasNamespaces, rootDirectory } = layout;
    if (hasNamespaces) {
      // These also hide the sockets and pid files of the machine's own servers.
      const script = `for path in /run /dev/shm; do mount -n -t tmpfs -o size=${tmpfsSize} tmpfs $path || exit; done`;
      await runProgram(["sh", "-c", script]);
    }
    mkdirSync(rootDirectory, 0o700);
    const nodeNames = layout.hosts.map((_, index) => `node-${index + 1}`);
    for (const name of [...nodeNames, "shared", "service", "client", "tmp", "logs", "disks"])
      mkdirSync(`${rootDirectory}/${name}`, 0o700);
    const uid = userCommand.find((word) => word.startsWith("--reuid="))?.split("=")[1];
    if (uid) await runProgram(["chown", "-R", uid, rootDirectory]);
    const hosts = this.#services.length > 0 ? [...layout.hosts, layout.serviceHost] : layout.hosts;
    if (hasNamespaces) await createNetwork(hosts, layout.clientHost);
    setInterval(() => this.commands.forEach((command) => void command.trimLog()), 50);
  }

  /** Runs a command until it or a server exits, and returns why it failed. During start-up, a server's exit rejects. */
  async #runOnce(command: HostProcess): Promise<string | undefined> {
    const { timeoutMs } = this.#config;
    const run = await command.start();
    const hasEnded = await waitUntil(() => !run.isRunning || this.listExits().length > 0, timeoutMs, 5);
    if (run.isRunning) await run.stop();
    const [exit] = this.listExits();
    if (exit) {
      const subject = exit.node ? `node ${exit.node}` : "a service";
      if (this.#isStartingUp) throw new Error(`${subject} failed at start: ${exit.detail}`);
      return `${subject}: ${exit.detail}`;
    }
    if (!hasEnded) return `did not end within ${timeoutMs} ms`;
    return run.exitCode === 0 ? undefined : (run.unexpectedExit ?? "was killed");
  }

  /** Runs a command until it succeeds. After the timeout or a server's exit, it returns why it failed. */
  async #retryCommand(command: HostProcess): Promise<string | undefined> {
    const { timeoutMs } = this.#config;
    for (const deadline = getActiveMs() + timeoutMs; ; await sleep(retryDelayMs)) {
      const failure = await this.#runOnce(command);
      if (!failure || this.listExits().length > 0) return failure;
      if (getActiveMs() > deadline)
        return `${command.options.name} did not succeed within ${timeoutMs} ms; it last ${failure}`;
    }
  }

  async start(): Promise<void> {
    const { setup, init } = this.#config.file;
    await Promise.all(this.#services.map((service) => service.start()));
    await Promise.all(
      this.nodeProcesses.map(async (_, index) => {
        const failure = setup && (await this.#runOnce(this.#createCommand(index + 1, "setup", setup)));
        if (failure) throw new Error(`setup on node ${index + 1} ${failure}`);
      }),
    );
    await Promise.all(this.nodeProcesses.flat().map((command) => command.start()));
    const failure = init && (await this.#retryCommand(this.#createCommand("client", "init", init)));
    if (failure) throw new Error(failure);
  }

  /** Returns why the cluster is not ready. */
  async waitUntilReady(): Promise<string | undefined> {
    const { ready } = this.#config.file;
    if (!ready) return undefined;
    this.#readyCommand ??= this.#createCommand("client", "ready", ready);
    const failure = await this.#retryCommand(this.#readyCommand);
    if (!failure) this.#isStartingUp = false;
    return failure;
  }

  /** The first line that `serverVersion` prints. A failure leaves the version unknown. */
  async readServerVersion(): Promise<string | undefined> {
    const { serverVersion } = this.#config.file;
    if (!serverVersion) return undefined;
    const command = this.#createCommand("client", "version", serverVersion);
    if (await this.#runOnce(command).catch(String)) return undefined;
    return readFileTail(command.options.logPath, 65_536).trim().split("\n")[0]?.slice(0, 200) || undefined;
  }

  listExits(): NodeExit[] {
    return [...this.nodeProcesses.flat(), ...this.#services].flatMap(({ options: { node, name }, server }) => {
      if (!server?.unexpectedExit) return [];
      const isDaemonized = server.exitCode === 0 && ServerProcess.listProcesses([server]).length > 0;
      const hint = isDaemonized ? "; a process must stay in the foreground" : "";
      return { node, detail: `${name} ${server.unexpectedExit}${hint}` };
    });
  }

  /** A server that runs out of space here has not failed by itself, so no verdict may rest on what it did. */
  assertFreeSpace(): void {
    const { hasNamespaces, rootDirectory } = this.#config.layout;
    const { bavail, bsize } = statfsSync(rootDirectory);
    if (bavail * bsize >= minFreeBytes) return;
    const storage = hasNamespaces ? `tmpfs (${tmpfsSize} of the memory)` : `directory in ${dirname(rootDirectory)}`;
    throw new Error(`the sandbox's ${storage} is full; use fewer rounds, jobs or nodes`);
  }

  /** A `start` that is still in progress starts nothing afterwards. */
  async killAll(): Promise<void> {
    this.#stopController.abort(new Error("the sandbox has stopped"));
    await ServerProcess.stopAll(listServers(this.commands), "SIGKILL", 5000).catch(() => {});
  }
}
