/** A cluster that already runs, whose faults `xce_test node` injects on each host. */

import { lookup } from "node:dns/promises";
import { parseUrl } from "../../backends/registry.ts";
import { splitAddress } from "../../client/url.ts";
import type { ProcessIdentity } from "../../platform/processes.ts";
import { registerCommandSecrets } from "../../platform/secrets.ts";
import { getErrorMessage } from "../../platform/status.ts";
import { rejectOnAbort } from "../../platform/wait.ts";
import {
  type ActionType,
  type Cluster,
  type ClusterConnection,
  type ClusterContext,
  type ClusterNode,
  type FaultAction,
  type FaultEffect,
  isNetworkAction,
  type NodeLog,
} from "../cluster.ts";
import { buildCounterScript, buildRemovalScript, getActionId, parseFilterEffect } from "../packet-filter.ts";
import { ConnectionError } from "../rpc.ts";
import { acquireLease, type Lease } from "./lease.ts";
import { buildNodeScript, type HostNetwork, listLocalAddresses } from "./network.ts";
import { mapNodes, NodeClient, type NodeClientOptions } from "./node-client.ts";

interface SshClusterOptions extends NodeClientOptions {
  name: string;
  url: string;
  /** `command` runs here, and the others on a node. */
  ssh: { command?: string; pid: string; start?: string; logs?: string };
  isSupervised: boolean;
  /** For the client. */
  environment?: Record<string, string>;
  /** A command for the URL's first host. */
  serverVersion?: string;
  /** How long a pause or a partition outlasts its last renewal. */
  leaseMs?: number;
}

interface Injection {
  /** Settles when the requests of `inject` have. */
  completion?: Promise<unknown>;
  /** The server that was signalled, by node number. */
  victims: Map<number, ProcessIdentity>;
  lease?: Lease;
}

export class SshCluster implements Cluster {
  readonly driver = "ssh";
  readonly isOwned = false;
  readonly name: string;
  readonly isSupervised: boolean;
  readonly settings: Record<string, string>;
  readonly #options: SshClusterOptions;
  readonly #client: NodeClient;
  readonly #injections = new Map<string, Injection>();
  #networks: HostNetwork[] = [];

  constructor(options: SshClusterOptions) {
    this.#options = options;
    this.#client = new NodeClient(options);
    this.name = options.name;
    this.isSupervised = options.isSupervised;
    this.settings = options.settings;
    for (const command of Object.values(options.ssh)) registerCommandSecrets(command ?? "");
  }

  getUnsupportedReason(type: ActionType): string | undefined {
    if (["kill", "terminate", "pause"].includes(type) || isNetworkAction({ type })) return undefined;
    if (type === "command") return "ssh has no control command for a fault's own word; use a function instead";
    return `ssh cannot inject ${type}; use a cluster file with ${type === "power-cut" ? "control or " : ""}processes`;
  }

  async start(context: ClusterContext): Promise<ClusterConnection> {
    this.#client.context = context;
    const { environment, workingDirectory, serverVersion: command } = this.#options;
    const url = parseUrl(this.#options.url);
    if (url.system.isAdapter) return { url, environment: { ...this.settings, ...environment }, workingDirectory };
    const serverVersion =
      command && (await this.#client.readServerVersion(splitAddress(url.masters[0] as string).host, command));
    return { url, environment, workingDirectory, serverVersion };
  }

  /** Copies the binary and tests each permission that the plan needs, so that no fault fails halfway for lack of one. */
  async prepareNodes(nodes: ClusterNode[]): Promise<void> {
    const { actionTypes, signal } = this.#client.context as ClusterContext;
    const isNetworkType = (type: ActionType): boolean => isNetworkAction({ type });
    const networks = mapNodes(nodes, async (node): Promise<HostNetwork> => {
      if (!actionTypes.every(isNetworkType)) await this.#client.call(node, "checkServer");
      if (actionTypes.some(isNetworkType)) await this.#client.call(node, "runNft", "list tables");
      const { addresses, clientAddresses, sshPort } = await this.#client.call(node, "describeNetwork");
      // Behind NAT, the peers use an address that no interface has. A name may be only an alias in ssh's configuration.
      const resolved = await lookup(node.host, { all: true }).catch(() => []);
      const publicAddresses = resolved.flatMap(({ address }) => (/^(127\.|::1$)/.test(address) ? [] : address));
      return {
        addresses: [...new Set([...addresses, ...publicAddresses])],
        clientAddresses: [...new Set([...clientAddresses, ...listLocalAddresses()])],
        sshPort,
      };
    });
    this.#networks = await rejectOnAbort(networks, signal);
  }

  async inject(action: FaultAction): Promise<void> {
    const injection: Injection = { victims: new Map() };
    this.#injections.set(getActionId(action), injection);
    injection.completion = this.#injectAction(action, injection);
    await rejectOnAbort(injection.completion, (this.#client.context as ClusterContext).signal);
  }

  async #injectAction(action: FaultAction, injection: Injection): Promise<void> {
    const { type, nodes } = action;
    const { leaseMs = 10_000 } = this.#options;
    const id = getActionId(action);
    if (isNetworkAction(action)) {
      const scripts = new Map(
        nodes.map((node) => [node, buildNodeScript(action, node.number, this.#networks, leaseMs)]),
      );
      const loadFilters = (prefix = ""): Promise<unknown> =>
        mapNodes(nodes, (node) => this.#client.call(node, "runNft", prefix + scripts.get(node)));
      // An expired filter of an earlier soak still has its counter.
      injection.lease = await acquireLease(leaseMs, () => loadFilters(buildRemovalScript("inet", action)), loadFilters);
    } else if (type === "pause") {
      const pauseNode = async (node: ClusterNode): Promise<unknown> =>
        injection.victims.set(node.number, await this.#client.call(node, "pauseServer", id, leaseMs));
      const renewPauses = (): Promise<unknown> => mapNodes(nodes, (node) => this.#client.call(node, "renewPause", id));
      injection.lease = await acquireLease(leaseMs, () => mapNodes(nodes, pauseNode), renewPauses);
    } else if (type === "kill" || type === "terminate") {
      const signal = type === "kill" ? "SIGKILL" : "SIGTERM";
      await mapNodes(nodes, async (node) =>
        injection.victims.set(node.number, await this.#client.call(node, "stopServer", signal)),
      );
    } else throw new Error(this.getUnsupportedReason(type));
  }

  async revert(action: FaultAction): Promise<void> {
    const id = getActionId(action);
    const injection = this.#injections.get(id);
    await injection?.completion?.catch(() => {});
    await injection?.lease?.release();
    this.#injections.delete(id);
    const revertNode = async (node: ClusterNode): Promise<unknown> => {
      if (isNetworkAction(action)) return this.#client.call(node, "runNft", buildRemovalScript("inet", action));
      if (action.type === "pause") return this.#client.call(node, "resumeServer", id);
      return this.#client.call(node, "startServer", this.#options.ssh.start ?? "");
    };
    // A connection may have died while it was idle.
    await mapNodes(action.nodes, (node) =>
      revertNode(node).catch((error: Error) =>
        error.cause instanceof ConnectionError ? revertNode(node) : Promise.reject(error),
      ),
    );
  }

  async readEffect(action: FaultAction): Promise<FaultEffect> {
    const injection = this.#injections.get(getActionId(action));
    if (!injection || injection.lease?.isExpired()) return { isObserved: false };
    if (isNetworkAction(action)) {
      const script = buildCounterScript("inet", action);
      return parseFilterEffect(await mapNodes(action.nodes, (node) => this.#client.call(node, "runNft", script)));
    }
    const observations = await mapNodes(action.nodes, async (node) => {
      const victim = injection.victims.get(node.number);
      const server = await this.#client.call(node, "findServer");
      const isVictim = server?.pid === victim?.pid && server?.started === victim?.started;
      // Under a supervisor, another process may already have replaced a killed one.
      return victim !== undefined && (action.type === "pause" ? isVictim && server?.stopped : !isVictim);
    });
    return { isObserved: observations.every(Boolean) };
  }

  async readLogs(nodes: ClusterNode[]): Promise<NodeLog[]> {
    const { logs: command } = this.#options.ssh;
    if (!command) return [];
    return mapNodes(nodes, async (node) => ({
      node: node.number,
      text: await this.#client.call(node, "readLog", command).catch(getErrorMessage),
    }));
  }

  /** A pause or a partition that was not reverted expires on its node. */
  async stop(): Promise<void> {
    const releases = [...this.#injections.values()].map(({ lease }) => lease?.release());
    this.#client.close();
    await Promise.all(releases);
  }
}
