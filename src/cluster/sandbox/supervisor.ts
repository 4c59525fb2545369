/** The half of the sandbox that runs inside it. The driver calls its public methods by name. */

import { mountDisks } from "../../disk/mount.ts";
import type { NodeDisks } from "../../disk/node-disks.ts";
import { ServerProcess } from "../../platform/server-process.ts";
import { waitUntil } from "../../platform/wait.ts";
import {
  type ClusterNode,
  type FaultAction,
  type FaultEffect,
  getNodeNumbers,
  isDiskAction,
  isNetworkAction,
  type NodeExit,
  type NodeLog,
} from "../cluster.ts";
import { getActionId } from "../packet-filter.ts";
import { type HostProcess, listServers } from "./host-process.ts";
import { Hosts, type SandboxConfig } from "./hosts.ts";
import { removeLoopbackSandbox } from "./loopback.ts";
import { addFilter, readFilterEffect, removeFilter } from "./network.ts";

const maxReportedLogBytes = 32 * 1024;

const arePaused = (members: HostProcess[]): boolean =>
  members.every(({ isRunning }) => isRunning) &&
  ServerProcess.listProcesses(listServers(members)).every(({ stopped }) => stopped);

export class Supervisor {
  #config!: SandboxConfig;
  #hosts!: Hosts;
  #disks?: NodeDisks;
  /** The actions whose every target was running when they were injected. */
  readonly #effectiveActionIds = new Set<string>();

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
    return (await Promise.all([hosts.start(), hosts.readServerVersion()]))[1];
  }

  #getProcesses(node: number): HostProcess[] {
    const processes = this.#hosts.nodeProcesses[node - 1];
    if (!processes) throw new Error(`the sandbox has no node ${node}`);
    return processes;
  }

  #getMembers(action: FaultAction): HostProcess[] {
    return getNodeNumbers(action).map((node) => this.#getProcesses(node)[0] as HostProcess);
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

  async inject(action: FaultAction): Promise<void> {
    if (isDiskAction(action)) return this.#getDisks().inject(action);
    if (isNetworkAction(action)) return addFilter(action, this.#config.layout);
    const members = this.#getMembers(action);
    if (members.every(({ isRunning }) => isRunning)) this.#effectiveActionIds.add(getActionId(action));
    if (action.type === "kill") await this.#kill(members);
    else if (action.type === "terminate") {
      for (const node of getNodeNumbers(action)) Object.assign(this.#hosts.getEnvironment(node), action.settings);
      await Promise.all(members.map((member) => member.terminate(this.#config.timeoutMs)));
    } else if (action.type === "pause") {
      ServerProcess.signalAll(listServers(members), "SIGSTOP");
      // A process stops only once it is scheduled.
      await waitUntil(() => arePaused(members.filter(({ isRunning }) => isRunning)), 2000);
    } else throw new Error(`the sandbox cannot inject ${action.type}`);
  }

  async revert(action: FaultAction): Promise<void> {
    if (isDiskAction(action)) return this.#getDisks().revert(action);
    if (isNetworkAction(action)) return removeFilter(action);
    this.#effectiveActionIds.delete(getActionId(action));
    if (action.type === "pause") ServerProcess.signalAll(listServers(this.#getMembers(action)), "SIGCONT");
    else if (action.type !== "command") await this.#startNodes(getNodeNumbers(action));
  }

  async readEffect(action: FaultAction): Promise<FaultEffect> {
    if (isDiskAction(action)) return this.#getDisks().readEffect(action);
    if (isNetworkAction(action)) return readFilterEffect(action);
    const members = this.#getMembers(action);
    if (action.type === "pause") return { isObserved: arePaused(members) };
    const areGone = ServerProcess.listProcesses(listServers(members)).length === 0;
    return { isObserved: areGone && this.#effectiveActionIds.has(getActionId(action)) };
  }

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

  takeCrashSites(node: number): Promise<string[]> {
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
