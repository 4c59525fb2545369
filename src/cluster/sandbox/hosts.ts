/** Creates the sandbox's directories and network, and runs a cluster file's commands on its hosts. */

import { mkdirSync, statfsSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getActiveMs } from "../../platform/clock.ts";
import { runProgram } from "../../platform/programs.ts";
import { self } from "../../platform/runtime.ts";
import { ServerProcess } from "../../platform/server-process.ts";
import { quoteShellWord } from "../../platform/shell.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { waitUntil } from "../../platform/wait.ts";
import type { ActionType, NodeExit } from "../cluster.ts";
import type { SandboxFile } from "../schema.ts";
import { HostProcess, listServers } from "./host-process.ts";
import { getClusterVariables, getHostname, type Host, type Layout, listHostAddresses } from "./layout.ts";
import {
  createPrivateDirectories,
  getPrivateMountCommand,
  getPrivateRoot,
  mountSharedFiles,
  mountTmpfs,
  tmpfsSize,
} from "./mounts.ts";
import { createNetwork, getEnterCommand } from "./network.ts";

export interface SandboxConfig {
  file: SandboxFile;
  settings: Record<string, string>;
  layout: Layout;
  actionTypes: ActionType[];
  /** The real paths of the file's `writable` entries. */
  writablePaths: string[];
  userCommand: string[];
  timeoutMs: number;
}

/** Servers read variables of their own, such as ETCD_*, so they inherit only these. */
const inheritedVariables = ["HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH"];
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
  /** Until `ready` has first succeeded, a server that exits has failed to start. */
  #isStartingUp = true;
  /** The `setup`, `init` or `ready` command that start-up is waiting for. */
  #pendingStep?: string;

  constructor(config: SandboxConfig) {
    this.#config = config;
    const createCommands = (host: Host, scripts: Record<string, string>): HostProcess[] =>
      Object.entries(scripts).map(([name, script]) => this.getCommand(host, name, script));
    this.nodeProcesses = config.layout.hosts.map((_, index) => createCommands(index + 1, config.file.processes));
    this.#services = createCommands("service", config.file.services);
  }

  /** All commands of a host share this object, so a setting that is assigned to it applies to their next start. */
  getEnvironment(host: Host): Record<string, string> {
    const { layout, settings } = this.#config;
    const { rootDirectory, hasNamespaces } = layout;
    const isNode = typeof host === "number";
    const environment = this.#environments.get(host) ?? {
      ...Object.fromEntries(
        inheritedVariables.flatMap((name) => (process.env[name] ? [[name, process.env[name]]] : [])),
      ),
      PATH: `${rootDirectory}/bin:${process.env.PATH}`,
      TMPDIR: `${hasNamespaces ? rootDirectory : getPrivateRoot(layout, getHostname(host))}/tmp`,
      ...settings,
      ...getClusterVariables(layout),
      ...(isNode && { NODE: String(host) }),
      HOST: isNode ? (layout.hosts[host - 1] as string) : layout[`${host}Host`],
      DATA_DIR: `${rootDirectory}/${getHostname(host)}`,
    };
    this.#environments.set(host, environment);
    return environment;
  }

  /** Returns the command `name` of a host, and creates it from `script` at the first call. */
  getCommand(host: Host, name: string, script: string): HostProcess {
    const { layout, userCommand, writablePaths } = this.#config;
    const logPath = `${layout.rootDirectory}/logs/${getHostname(host)}-${name}.log`;
    const existing = this.commands.find(({ options }) => options.logPath === logPath);
    if (existing) return existing;
    const environment = this.getEnvironment(host);
    const namespaceCommand = [
      ...(host === "client" ? [] : getEnterCommand(environment.HOST as string)),
      ...getPrivateMountCommand(layout, getHostname(host), writablePaths),
    ];
    const command = new HostProcess({
      node: typeof host === "number" ? host : undefined,
      name,
      command: [...(layout.hasNamespaces ? namespaceCommand : []), ...userCommand, "sh", "-c", script],
      logPath,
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
    if (hasNamespaces) await mountTmpfs();
    mkdirSync(rootDirectory, 0o700);
    const hostnames = listHostAddresses(layout).map(([hostname]) => hostname);
    for (const name of [...hostnames, "shared", "tmp", "logs", "disks", "bin", "setup", "wiped"])
      mkdirSync(`${rootDirectory}/${name}`, 0o700);
    for (const hostname of hostnames) createPrivateDirectories(layout, hostname);
    const selfScript = `#!/bin/sh\nexec ${self.map(quoteShellWord).join(" ")} "$@"\n`;
    writeFileSync(`${rootDirectory}/bin/xce_test`, selfScript, { mode: 0o755 });
    const uid = userCommand.find((word) => word.startsWith("--reuid="))?.split("=")[1];
    if (uid) await runProgram(["chown", "-Rh", uid, rootDirectory]);
    const hosts = this.#services.length > 0 ? [...layout.hosts, layout.serviceHost] : layout.hosts;
    if (hasNamespaces) await Promise.all([createNetwork(hosts, layout.clientHost), mountSharedFiles(layout)]);
    setInterval(() => this.commands.forEach((command) => void command.trimLog()), 50);
  }

  #getTimeoutMs(): number {
    const { file, timeoutMs } = this.#config;
    return this.#isStartingUp ? Math.max(file.startTimeout ?? 0, timeoutMs) : timeoutMs;
  }

  /** Runs a command until it or a server exits, and returns why it failed. During start-up, a server's exit rejects. */
  async #runOnce(command: HostProcess): Promise<string | undefined> {
    const timeoutMs = this.#getTimeoutMs();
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
    return run.exitCode === 0 ? undefined : (command.describeExit() ?? "was killed");
  }

  /** Runs `init` or `ready` until it succeeds. After the timeout or a server's exit, it returns why it failed. */
  async #retryCommand(name: "init" | "ready"): Promise<string | undefined> {
    const script = this.#config.file[name];
    if (!script) return undefined;
    const timeoutMs = this.#getTimeoutMs();
    this.#pendingStep = `the ${name} command`;
    for (const deadline = getActiveMs() + timeoutMs; ; await sleep(retryDelayMs)) {
      const failure = await this.#runOnce(this.getCommand("client", name, script));
      this.#pendingStep = failure && `the ${name} command, which last ${failure}`;
      if (!failure || this.listExits().length > 0) return failure;
      if (getActiveMs() > deadline) return `${name} did not succeed within ${timeoutMs} ms; it last ${failure}`;
    }
  }

  /** Starts the services, and runs `setup` on each node. */
  async setUp(): Promise<void> {
    const { setup } = this.#config.file;
    await Promise.all(this.#services.map((service) => service.start()));
    this.#pendingStep = "the setup command";
    await Promise.all(
      this.nodeProcesses.map(async (_, index) => {
        const failure = setup && (await this.#runOnce(this.getCommand(index + 1, "setup", setup)));
        if (failure) throw new Error(`setup on node ${index + 1} ${failure}`);
      }),
    );
    this.#pendingStep = undefined;
  }

  /** Starts the nodes, and runs `init`. */
  async start(): Promise<void> {
    await Promise.all(this.nodeProcesses.flat().map((command) => command.start()));
    const failure = await this.#retryCommand("init");
    if (failure) throw new Error(failure);
  }

  /** Returns why the cluster is not ready. */
  async waitUntilReady(): Promise<string | undefined> {
    const failure = await this.#retryCommand("ready");
    if (!failure) this.#isStartingUp = false;
    return failure;
  }

  describeStartup(): string | undefined {
    for (const command of [...this.nodeProcesses.flat(), ...this.#services]) {
      const { name, node } = command.options;
      const writeError = command.describeWriteError();
      if (writeError) return `${name} on ${node ? `node ${node}` : "the services' host"}; ${writeError}`;
    }
    return this.#pendingStep;
  }

  /** The first line that `serverVersion` prints. A failure leaves the version unknown. */
  async readServerVersion(): Promise<string | undefined> {
    const { serverVersion } = this.#config.file;
    if (!serverVersion) return undefined;
    const command = this.getCommand("client", "version", serverVersion);
    if (await this.#runOnce(command).catch(String)) return undefined;
    return formatExcerpt(command.readLog("start", 65_536).trim().split("\n")[0] ?? "") || undefined;
  }

  listExits(): NodeExit[] {
    return [...this.nodeProcesses.flat(), ...this.#services].flatMap((command) => {
      const { options, server } = command;
      if (!server?.unexpectedExit) return [];
      const isDaemonized = server.exitCode === 0 && ServerProcess.listProcesses([server]).length > 0;
      const hint = isDaemonized ? "; a process must stay in the foreground" : "";
      return { node: options.node, detail: `${options.name} ${command.describeExit()}${hint}` };
    });
  }

  /** A server that fails because the sandbox is out of space is not at fault, so that must be an error and no finding. */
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
