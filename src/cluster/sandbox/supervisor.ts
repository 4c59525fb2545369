/** The half of the sandbox that runs inside it. The driver calls its public methods by name. */

import type { SiteCount } from "../../disk/actions.ts";
import { mountDisks } from "../../disk/mount.ts";
import type { NodeDisks } from "../../disk/node-disks.ts";
import { ServerProcess } from "../../platform/server-process.ts";
import { ActionRunner } from "../actions.ts";
import type { ClusterNode, FaultAction, FaultEffect, NodeExit, NodeLog } from "../cluster.ts";
import { createLocalOperations } from "../local-processes.ts";
import { type HostProcess, listServers } from "./host-process.ts";
import { Hosts, type SandboxConfig } from "./hosts.ts";
import { removeLoopbackSandbox } from "./loopback.ts";
import { addFilter, readFilterEffect, removeFilter } from "./network.ts";

const maxReportedLogBytes = 32 * 1024;

export class Supervisor {
  #config!: SandboxConfig;
  #hosts!: Hosts;
  #disks?: NodeDisks;
  #actions!: ActionRunner;

  /** The first call. It resolves with the server's version. */
  async start(config: SandboxConfig): Promise<string | undefined> {
    const hosts = new Hosts(config);
    this.#config = config;
    this.#hosts = hosts;
    await hosts.create();
    if (config.hasDisks) {
      const { rootDirectory } = config.layout;
      this.#disks = await mountDisks({
        dataDirectories: config.layout.hosts.map((_, index) => `${rootDirectory}/node-${index + 1}`),
        sharedDirectory: `${rootDirectory}/shared`,
        backingDirectory: `${rootDirectory}/disks`,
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
      network: { addFilter: (action) => addFilter(action, config.layout), removeFilter, readFilterEffect },
      disks: this.#disks,
    });
    return (await Promise.all([hosts.start(), hosts.readServerVersion()]))[1];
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
    await Promise.all(nodes.flatMap((node) => this.#getProcesses(node)).map((target) => target.start()));
  }

  inject = (action: FaultAction): Promise<void> => this.#actions.inject(action);
  revert = (action: FaultAction): Promise<void> => this.#actions.revert(action);
  readEffect = (action: FaultAction): Promise<FaultEffect> => this.#actions.readEffect(action);

  listExits(): NodeExit[] {
    this.#disks?.assertRunning();
    this.#hosts.assertFreeSpace();
    return this.#hosts.listExits();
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
        text: target.readLogSinceMark(maxReportedLogBytes),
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
