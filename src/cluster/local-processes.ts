/** The process operations of the action table, for servers that are children of this process. */

import { inspectProcess, type ProcessInfo, pauseProcessTree } from "../platform/processes.ts";
import { ServerProcess } from "../platform/server-process.ts";
import type { ProcessOperations } from "./actions.ts";
import type { ClusterNode } from "./cluster.ts";

interface LocalServers {
  /** The server of the node's latest start. */
  getServer(node: number): ServerProcess | undefined;
  /** Starts whatever is not running on the node. */
  startNode(node: number): Promise<unknown>;
  applySettings?(node: number, settings: Record<string, string>): void;
}

export function createLocalOperations(local: LocalServers, timeoutMs: number): ProcessOperations {
  const listServers = (nodes: ClusterNode[]): ServerProcess[] =>
    nodes.flatMap(({ number }) => local.getServer(number) ?? []);
  const listTree = (nodes: ClusterNode[]): ProcessInfo[] => ServerProcess.listProcesses(listServers(nodes));
  return {
    findServer(node) {
      const server = local.getServer(node.number);
      const info = server?.isRunning ? inspectProcess(server.pid) : undefined;
      return info && { ...info, stopped: info.stopped && listTree([node]).every(({ stopped }) => stopped) };
    },
    stopNodes(nodes, signal, settings = {}) {
      for (const { number } of nodes) local.applySettings?.(number, settings);
      return ServerProcess.stopAll(listServers(nodes), signal, timeoutMs);
    },
    startNodes: (nodes) => Promise.all(nodes.map(({ number }) => local.startNode(number))),
    pauseNodes: (nodes) => pauseProcessTree(() => listTree(nodes)),
    resumeNodes: (nodes) => ServerProcess.signalAll(listServers(nodes), "SIGCONT"),
  };
}
