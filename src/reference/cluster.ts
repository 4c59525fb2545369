/** Three reference nodes on this machine: starting, signalling and stopping them. */

import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseUrl } from "../backends/registry.ts";
import { defaultMasters } from "../backends/xce/system.ts";
import { Client } from "../client/client.ts";
import { waitUntilHealthy } from "../client/health.ts";
import { freePorts } from "../platform/ports.ts";
import { type ProcessInfo, signalProcessTree, stopProcessTree } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { ServerProcess } from "../platform/server-process.ts";
import { Failure, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import type { Defect } from "./defects.ts";
import { findNodeProcess, getPidPath } from "./node-files.ts";
import { Store } from "./store.ts";

export const allNodes = [1, 2, 3];
const timeoutMs = 20_000;

/** The content of `cluster.json`. */
interface Manifest {
  url: string;
  defect?: Defect;
}

export class ReferenceCluster {
  readonly dir: string;
  readonly #manifestPath: string;

  constructor(dir: string) {
    this.dir = dir;
    this.#manifestPath = join(dir, "cluster.json");
  }

  get exists(): boolean {
    return existsSync(this.#manifestPath);
  }

  readManifest(): Manifest {
    if (!this.exists) throw new Error(`there is no cluster in ${this.dir}; start one with: xce_test cluster up`);
    return JSON.parse(readFileSync(this.#manifestPath, "utf8"));
  }

  connect(): Promise<Client> {
    return Client.open(parseUrl(this.readManifest().url));
  }

  /** Starts the nodes that are not running, and resolves to the URL once all are healthy. Port 0 finds free ports. */
  async up(firstPort?: number, defect?: Defect): Promise<string> {
    const manifest = { url: this.exists ? this.readManifest().url : defaultMasters, defect };
    if (firstPort !== undefined) {
      const ports = firstPort ? allNodes.map((node) => firstPort + node - 1) : await freePorts(allNodes.length);
      manifest.url = `xce://${ports.map((port) => `127.0.0.1:${port}`)}`;
    }
    mkdirSync(this.dir, { recursive: true, mode: 0o700 });
    const runningNodes = allNodes.filter((node) => findNodeProcess(this.dir, node));
    if (runningNodes.length === 0) writeFileSync(this.#manifestPath, `${JSON.stringify(manifest)}\n`);
    else if (JSON.stringify(manifest) !== JSON.stringify(this.readManifest())) {
      throw new Error(`the cluster in ${this.dir} is running with other settings; stop it with: xce_test cluster down`);
    }
    try {
      this.resume(runningNodes);
      await this.start(allNodes);
      await waitUntilHealthy(await this.connect(), timeoutMs);
      return manifest.url;
    } catch (error) {
      if (runningNodes.length === 0) await this.down();
      throw error;
    }
  }

  async down(): Promise<void> {
    await this.kill(allNodes);
    for (const node of allNodes) rmSync(getPidPath(this.dir, node), { force: true });
  }

  async start(nodes: number[]): Promise<void> {
    const stoppedNodes = nodes.filter((node) => !findNodeProcess(this.dir, node));
    // Every node is waited for, so that a failure leaves none half-started.
    for (const outcome of await Promise.allSettled(stoppedNodes.map((node) => this.#startNode(node)))) {
      if (outcome.status === "rejected") throw outcome.reason;
    }
  }

  async #startNode(node: number): Promise<void> {
    const { url, defect } = this.readManifest();
    const command = [...self, "controller", "--dir", this.dir, "--node", String(node), "--masters", url];
    if (defect) command.push("--defect", defect);
    const logPath = join(this.dir, `node-${node}.log`);
    const server = await ServerProcess.start({ command, logPath, outlivesParent: true });
    // A node writes its pid file once it is listening.
    await waitUntil(() => !server.isRunning || Boolean(findNodeProcess(this.dir, node)), timeoutMs);
    if (findNodeProcess(this.dir, node)) return;
    const cause = server.unexpectedExit ?? `it is not listening after ${timeoutMs} ms`;
    await server.stop();
    const remedy = cause.endsWith("in use") ? "; try cluster up --port N" : "";
    throw new Error(`node ${node} did not start: ${cause}${remedy}`);
  }

  #listProcesses(nodes: number[]): ProcessInfo[] {
    return nodes.flatMap((node) => findNodeProcess(this.dir, node) ?? []);
  }

  kill(nodes: number[], signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
    return stopProcessTree(() => this.#listProcesses(nodes), signal, timeoutMs);
  }

  /** It holds the database's write lock while it signals, since a node paused with that lock would block every election. */
  async pause(nodes: number[]): Promise<void> {
    const stoppedNode = nodes.find((node) => !findNodeProcess(this.dir, node));
    if (stoppedNode) throw new Error(`node ${stoppedNode} is not running, so it cannot be paused`);
    using store = new Store(this.dir);
    store.runLocked(() => {
      signalProcessTree(() => this.#listProcesses(nodes), "SIGSTOP");
      const deadline = performance.now() + timeoutMs;
      while (this.#listProcesses(nodes).some(({ stopped }) => !stopped) && performance.now() < deadline);
    });
  }

  resume(nodes: number[]): void {
    signalProcessTree(() => this.#listProcesses(nodes), "SIGCONT");
  }

  async findPrimary(): Promise<number> {
    const client = await this.connect();
    await client.probe();
    const node = (await client.listMembers()).findIndex(({ role }) => role === "primary") + 1;
    if (!node) throw new Failure(Status.unavailable, "no node is primary; see xce_test cluster status");
    return node;
  }
}
