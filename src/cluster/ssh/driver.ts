/** A cluster that already runs, whose faults `xce_test node` injects on each host. */

import { lookup } from "node:dns/promises";
import { parseUrl } from "../../backends/registry.ts";
import { splitAddress } from "../../client/url.ts";
import { registerCommandSecrets } from "../../platform/secrets.ts";
import { getErrorMessage, TransportError } from "../../platform/status.ts";
import { rejectOnAbort } from "../../platform/wait.ts";
import { ActionRunner, getActionId, getRequiredOperations } from "../actions.ts";
import type {
  ActionType,
  Cluster,
  ClusterConnection,
  ClusterContext,
  ClusterNode,
  FaultAction,
  FaultEffect,
  NetworkAction,
  NodeLog,
} from "../cluster.ts";
import { buildCounterScript, buildRemovalScript, parseFilterEffect } from "../packet-filter.ts";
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

export class SshCluster implements Cluster {
  readonly driver = "ssh";
  readonly isOwned = false;
  readonly name: string;
  readonly system: Cluster["system"];
  readonly isSupervised: boolean;
  readonly settings: Record<string, string>;
  readonly #options: SshClusterOptions;
  readonly #client: NodeClient;
  /** By action id: each `inject` call, which a revert must not overtake, and each pause's or filter's lease. */
  readonly #injections = new Map<string, Promise<void>>();
  readonly #leases = new Map<string, Lease>();
  readonly #actions = new ActionRunner({
    processes: {
      findServer: (node) => this.#client.call(node, "findServer"),
      stopNodes: (nodes, signal) => mapNodes(nodes, (node) => this.#client.call(node, "stopServer", signal)),
      startNodes: (nodes) =>
        mapNodes(nodes, (node) => this.#client.call(node, "startServer", this.#options.ssh.start ?? "")),
      pauseNodes: (nodes, actionId) =>
        this.#acquireLease(
          actionId,
          () => mapNodes(nodes, (node) => this.#client.call(node, "pauseServer", actionId, this.#leaseMs)),
          () => mapNodes(nodes, (node) => this.#client.call(node, "renewPause", actionId)),
        ),
      resumeNodes: (nodes, actionId) => mapNodes(nodes, (node) => this.#client.call(node, "resumeServer", actionId)),
    },
    network: {
      addFilter: (action) => this.#addFilter(action),
      removeFilter: (action) => this.#runNft(action.nodes, buildRemovalScript("inet", action)),
      readFilterEffect: async (action) =>
        parseFilterEffect(await this.#runNft(action.nodes, buildCounterScript("inet", action))),
    },
  });
  readonly #leaseMs: number;
  #networks: HostNetwork[] = [];

  constructor(options: SshClusterOptions) {
    this.#options = options;
    this.#client = new NodeClient(options);
    this.#leaseMs = options.leaseMs ?? 10_000;
    this.name = options.name;
    this.system = parseUrl(options.url).system;
    this.isSupervised = options.isSupervised;
    this.settings = options.settings;
    for (const command of Object.values(options.ssh)) registerCommandSecrets(command ?? "");
  }

  getUnsupportedReason(type: ActionType): string | undefined {
    if (["processes", "network"].includes(getRequiredOperations(type) ?? "")) return undefined;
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
    const isNetworkType = (type: ActionType): boolean => getRequiredOperations(type) === "network";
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
    const injection = this.#actions.inject(action);
    this.#injections.set(getActionId(action), injection);
    await rejectOnAbort(injection, (this.#client.context as ClusterContext).signal);
  }

  async revert(action: FaultAction): Promise<void> {
    const actionId = getActionId(action);
    await this.#injections.get(actionId)?.catch(() => {});
    await this.#leases.get(actionId)?.release();
    this.#leases.delete(actionId);
    // A connection may have died while it was idle, and the next call connects again.
    await this.#actions
      .revert(action)
      .catch((error: Error) =>
        error.cause instanceof TransportError ? this.#actions.revert(action) : Promise.reject(error),
      );
  }

  async readEffect(action: FaultAction): Promise<FaultEffect> {
    const isExpired = this.#leases.get(getActionId(action))?.isExpired();
    return isExpired ? { isObserved: false } : this.#actions.readEffect(action);
  }

  async #acquireLease(actionId: string, inject: () => Promise<unknown>, renew: () => Promise<unknown>): Promise<void> {
    this.#leases.set(actionId, await acquireLease(this.#leaseMs, inject, renew));
  }

  #runNft(nodes: ClusterNode[], script: string): Promise<string[]> {
    return mapNodes(nodes, (node) => this.#client.call(node, "runNft", script));
  }

  #addFilter(action: NetworkAction): Promise<void> {
    const { nodes } = action;
    const scripts = new Map(
      nodes.map((node) => [node, buildNodeScript(action, node.number, this.#networks, this.#leaseMs)]),
    );
    const loadFilters = (prefix = ""): Promise<unknown> =>
      mapNodes(nodes, (node) => this.#client.call(node, "runNft", prefix + scripts.get(node)));
    // An expired filter of an earlier soak still has its counter, so the first load removes it.
    return this.#acquireLease(getActionId(action), () => loadFilters(buildRemovalScript("inet", action)), loadFilters);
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
    const releases = [...this.#leases.values()].map((lease) => lease.release());
    this.#client.close();
    await Promise.all(releases);
  }
}
