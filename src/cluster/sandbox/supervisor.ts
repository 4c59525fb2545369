/** The half of the sandbox that runs inside it. The driver calls its public methods by name. */

import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { defineCommand } from "citty";
import type { SiteCount } from "../../disk/actions.ts";
import { NodeDisks } from "../../disk/node-disks.ts";
import { runProgram } from "../../platform/programs.ts";
import { serveCalls } from "../../platform/rpc.ts";
import { registerSecretVariables } from "../../platform/secrets.ts";
import { ServerProcess } from "../../platform/server-process.ts";
import { trapSignals } from "../../platform/signals.ts";
import { Status } from "../../platform/status.ts";
import { waitUntil } from "../../platform/wait.ts";
import { ActionRunner, getRequiredOperations } from "../actions.ts";
import type { ClusterNode, FaultAction, FaultEffect, NodeExit, NodeLog } from "../cluster.ts";
import { createLocalOperations } from "../local-processes.ts";
import { registerFileSecrets } from "../schema.ts";
import { type HostProcess, listServers } from "./host-process.ts";
import { Hosts, type SandboxConfig } from "./hosts.ts";
import { getHostname } from "./layout.ts";
import { removeLoopbackSandbox } from "./loopback.ts";
import { findJobsOutsideDisks } from "./mounts.ts";
import { addFilter, readFilterEffect, removeFilter } from "./network.ts";

const maxReportedLogBytes = 32 * 1024;

/** Makes the contents of `target` equal those of `source`. It keeps `target` itself, which may be a mount point. */
const copyDirectory = (source: string, target: string): Promise<string> =>
  runProgram(["sh", "-ec", 'mkdir -p "$2"; find "$2" -mindepth 1 -delete; cp -a "$1/." "$2"', "sh", source, target]);

export class Supervisor {
  #config!: SandboxConfig;
  #hosts!: Hosts;
  #disks?: NodeDisks;
  #actions!: ActionRunner;

  /** Must be called first. It resolves with the server's version once `init` has succeeded. */
  async start(config: SandboxConfig): Promise<string | undefined> {
    const { layout, actionTypes } = config;
    // This process shortens lines of the logs, and a secret that is cut in two could not be masked later.
    registerFileSecrets(config.file);
    registerSecretVariables(config.settings);
    const hosts = new Hosts(config);
    this.#config = config;
    this.#hosts = hosts;
    await hosts.create();
    const nodes = layout.hosts.map((_, index) => index + 1);
    if (actionTypes.some((type) => getRequiredOperations(type) === "disks")) {
      this.#disks = await NodeDisks.mountDisks({
        dataDirectories: nodes.map((node) => this.#getDataPath(node)),
        sharedDirectory: `${layout.rootDirectory}/shared`,
        networkNamespaces: layout.hosts.map((host) => `/run/netns/${host}`),
        backingDirectory: `${layout.rootDirectory}/disks`,
        killNodes: (nodes) => this.#kill(nodes.flatMap((node) => this.#getProcesses(node))),
        startNodes: (nodes) => this.#startNodes(nodes),
      });
    }
    const processes = createLocalOperations(
      {
        getServer: (node) => this.#getProcesses(node)[0]?.server,
        startNode: (node) => this.#startNodes([node]),
        applySettings: (node, settings) => Object.assign(hosts.getEnvironment(node), settings),
      },
      config.timeoutMs,
    );
    this.#actions = new ActionRunner({
      processes,
      network: { addFilter: (action) => addFilter(action, layout), removeFilter, readFilterEffect },
      disks: this.#disks,
      sandbox: {
        runMaintenance: (node, name) => this.#runMaintenance(node, name),
        wipeData: (node) => this.#wipeData(node),
        restoreData: (node) => this.#restoreData(node),
      },
    });
    const startCluster = async (): Promise<void> => {
      await hosts.setUp();
      for (const node of actionTypes.includes("wipe") ? nodes : [])
        await copyDirectory(this.#getDataPath(node), this.#getDataPath(node, "setup"));
      await hosts.start();
    };
    const started = startCluster().catch((error) => {
      this.#disks?.assertNoUnsupportedExit(hosts.listExits());
      throw error;
    });
    return (await Promise.all([started, hosts.readServerVersion()]))[1];
  }

  /** The node's DATA_DIR, or its copy from just after `setup` or from just before a wipe. */
  #getDataPath(node: number, copy?: "setup" | "wiped"): string {
    return join(this.#config.layout.rootDirectory, copy ?? "", getHostname(node));
  }

  /** Returns whether the command succeeded within the timeout. */
  async #runMaintenance(node: number, name: string): Promise<boolean> {
    const { file, timeoutMs } = this.#config;
    if (!Object.hasOwn(file.maintenance, name)) throw new Error(`the cluster file has no maintenance command ${name}`);
    const run = await this.#hosts.getCommand(node, `maintenance.${name}`, file.maintenance[name] as string).start();
    if (!(await waitUntil(() => !run.isRunning, timeoutMs, 5))) await run.stop();
    return run.exitCode === 0;
  }

  /** Makes a stopped node's DATA_DIR a durable copy of `source`, after saving its contents in `backup`. */
  async #replaceData(node: number, source: string, backup?: string): Promise<void> {
    const processes = this.#getProcesses(node);
    if (processes[0]?.server?.isRunning) throw new Error(`node ${node} must be stopped before its data is replaced`);
    // A kill stops only the member, and another process of the node, such as a sentinel, may have files here too.
    await this.#kill(processes);
    if (backup) await copyDirectory(this.#getDataPath(node), backup);
    const replaceFiles = (): Promise<string> => copyDirectory(source, this.#getDataPath(node));
    await (this.#disks?.rewriteDisk(node, replaceFiles) ?? replaceFiles());
  }

  #wipeData(node: number): Promise<void> {
    return this.#replaceData(node, this.#getDataPath(node, "setup"), this.#getDataPath(node, "wiped"));
  }

  async #restoreData(node: number): Promise<void> {
    const backup = this.#getDataPath(node, "wiped");
    if (!existsSync(backup)) return;
    await this.#replaceData(node, backup);
    rmSync(backup, { recursive: true });
  }

  #getProcesses(node: number): HostProcess[] {
    const processes = this.#hosts.nodeProcesses[node - 1];
    if (!processes) throw new Error(`the sandbox has no node ${node}`);
    return processes;
  }

  #getDisks(): NodeDisks {
    if (!this.#disks) throw new Error("the sandbox was started without the fault-injecting disk");
    return this.#disks;
  }

  #kill(processes: HostProcess[]): Promise<void> {
    return ServerProcess.stopAll(listServers(processes), "SIGKILL", this.#config.timeoutMs);
  }

  async #startNodes(nodes: number[]): Promise<void> {
    const startProcesses = (): Promise<unknown> =>
      Promise.all(nodes.flatMap((node) => this.#getProcesses(node)).map((target) => target.start()));
    await (this.#disks?.runExclusively(startProcesses) ?? startProcesses());
  }

  inject = (action: FaultAction): Promise<void> => this.#actions.inject(action);
  revert = (action: FaultAction): Promise<void> => this.#actions.revert(action);
  describeStartup = (): string | undefined => this.#hosts?.describeStartup();

  async readEffect(action: FaultAction): Promise<FaultEffect> {
    const effect = await this.#actions.readEffect(action);
    if (!effect.isObserved || getRequiredOperations(action.type) !== "disks") return effect;
    const { layout, writablePaths } = this.#config;
    const diskPaths = [
      `${layout.rootDirectory}/shared`,
      ...layout.hosts.map((_, index) => this.#getDataPath(index + 1)),
    ];
    const file = await findJobsOutsideDisks(layout, diskPaths, writablePaths);
    if (!file) return effect;
    const untestedReason = `the jobs are in ${file}, which no disk fault affects; keep the server's data in DATA_DIR`;
    return { ...effect, untestedReason, isInconclusive: true };
  }

  listExits(): NodeExit[] {
    this.#disks?.assertRunning();
    this.#hosts.assertFreeSpace();
    const exits = this.#hosts.listExits();
    this.#disks?.assertNoUnsupportedExit(exits);
    return exits;
  }

  waitUntilReady(): Promise<string | undefined> {
    return this.#hosts.waitUntilReady();
  }

  async syncDisks(): Promise<void> {
    await this.#disks?.syncDisks();
  }

  takeCrashSites(node: number): Promise<SiteCount[]> {
    return this.#getDisks().takeCrashSites(node);
  }

  markLogs(): void {
    for (const command of this.#hosts.commands) command.markLog();
  }

  readLogs(nodes: ClusterNode[]): NodeLog[] {
    return nodes.flatMap(({ number: node }) =>
      this.#getProcesses(node).map((target, _, { length }) => ({
        node,
        ...(length > 1 && { name: target.options.name }),
        text: target.readLog("mark", maxReportedLogBytes),
      })),
    );
  }

  /** Kills every server, and leaves the logs and the data. */
  stop(): Promise<void> {
    return this.#hosts.killAll();
  }

  /** With namespaces, the kernel removes everything when this process exits. */
  async dispose(): Promise<void> {
    if (!this.#config || this.#config.layout.hasNamespaces) return;
    await this.stop();
    await removeLoopbackSandbox(this.#config.layout);
  }
}

export const sandboxCommand = defineCommand({
  meta: { name: "xce_test sandbox", description: "Supervise a soak's sandbox (internal)", hidden: true },
  args: {},
  async run(): Promise<number> {
    const supervisor = new Supervisor();
    await Promise.race([new Promise(trapSignals), serveCalls(supervisor)]).finally(() => supervisor.dispose());
    return Status.ok;
  },
});
