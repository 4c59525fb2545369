/** Three reference nodes on this machine: starting, signalling and stopping them. */

import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseUrl } from "../backends/registry.ts";
import { Client } from "../client/client.ts";
import { waitUntilHealthy } from "../client/health.ts";
import { type ProcessInfo, signalProcessTree, stopProcessTree } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { ServerProcess } from "../platform/server-process.ts";
import { Failure, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import type { Defect } from "./defect-names.ts";
import { findNodeProcess, getPidPath } from "./node-files.ts";

export const allNodes = [1, 2, 3];
const timeoutMs = 20_000;

export interface Manifest {
  url: string;
  defect?: Defect;
}

const createFailure = (message: string): Failure => new Failure(Status.failed, message);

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
    if (!this.exists) throw createFailure(`there is no cluster in ${this.dir}; start one with: xce_test cluster up`);
    return JSON.parse(readFileSync(this.#manifestPath, "utf8"));
  }

  connect(): Promise<Client> {
    return Client.open(parseUrl(this.readManifest().url));
  }

  async up(manifest: Manifest): Promise<void> {
    const runningNodes = allNodes.filter((node) => findNodeProcess(this.dir, node));
    if (runningNodes.length === 0) writeFileSync(this.#manifestPath, `${JSON.stringify(manifest)}\n`);
    else if (JSON.stringify(manifest) !== JSON.stringify(this.readManifest())) {
      throw createFailure(
        `the cluster in ${this.dir} is running with other settings; stop it with: xce_test cluster down`,
      );
    }
    try {
      this.resume(runningNodes);
      await this.start(allNodes);
      await waitUntilHealthy(await this.connect(), timeoutMs);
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
    const hint = cause.endsWith("in use") ? "; try cluster up --port N" : "";
    throw createFailure(`node ${node} did not start: ${cause}${hint}`);
  }

  #listProcesses(nodes: number[]): ProcessInfo[] {
    return nodes.flatMap((node) => findNodeProcess(this.dir, node) ?? []);
  }

  kill(nodes: number[], signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
    return stopProcessTree(() => this.#listProcesses(nodes), signal, timeoutMs);
  }

  /** Holds the write lock meanwhile, because a node paused with it would block every election. */
  async pause(nodes: number[]): Promise<void> {
    const stoppedNode = nodes.find((node) => !findNodeProcess(this.dir, node));
    if (stoppedNode) throw createFailure(`node ${stoppedNode} is not running, so it cannot be paused`);
    const { Store } = await import("./store.ts");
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
