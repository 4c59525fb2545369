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
import type { Operations } from "./command.ts";
import { acquireLease, type Lease } from "./lease.ts";
import { buildNodeScript, type HostNetwork, listLocalAddresses } from "./network.ts";
import type { NodeContext } from "./server.ts";
import { SshSession } from "./session.ts";

interface SshClusterOptions {
  name: string;
  url: string;
  /** `command` runs on this machine, and the others on a node. */
  ssh: { command?: string; pid: string; start?: string; logs?: string };
  settings: Record<string, string>;
  workingDirectory?: string;
  isSupervised: boolean;
  /** Variables for the client processes. */
  environment?: Record<string, string>;
  /** A command that prints the server's version. It runs on the URL's first host. */
  serverVersion?: string;
  /** How long a pause or a partition outlasts its last renewal. */
  leaseMs?: number;
}

type Arguments<Name extends keyof Operations> =
  Parameters<Operations[Name]> extends [unknown, ...infer Rest] ? Rest : never;
type Result<Name extends keyof Operations> = Awaited<ReturnType<Operations[Name]>>;

/** As `Promise.all`, but it waits for every node even when one fails. */
async function mapNodes<Value>(nodes: ClusterNode[], run: (node: ClusterNode) => Promise<Value>): Promise<Value[]> {
  const results = nodes.map(run);
  await Promise.allSettled(results);
  return Promise.all(results);
}

export class SshCluster implements Cluster {
  readonly driver = "ssh";
  readonly isOwned = false;
  readonly name: string;
  readonly system: Cluster["system"];
  readonly isSupervised: boolean;
  readonly settings: Record<string, string>;
  readonly #options: SshClusterOptions;
  /** Absent until the cluster is started. A revert works without it. */
  #context?: ClusterContext;
  readonly #sessionsByHost = new Map<string, SshSession>();
  /** By node number: whether the latest kill or pause is known to have reached the process that clients talk to. */
  readonly #isListenerReached = new Map<number, boolean>();
  /** By action id: each `inject` call, which a revert must not overtake, and each pause's or filter's lease. */
  readonly #injections = new Map<string, Promise<void>>();
  readonly #leases = new Map<string, Lease>();
  readonly #actions = new ActionRunner({
    processes: {
      findServer: (node) => this.#call(node, "findServer"),
      stopNodes: (nodes, signal) => this.#signalServers(nodes, (node) => this.#call(node, "stopServer", signal)),
      startNodes: (nodes) => this.#callAll(nodes, "startServer", this.#options.ssh.start ?? ""),
      pauseNodes: (nodes, actionId) =>
        this.#acquireLease(
          actionId,
          () => this.#signalServers(nodes, (node) => this.#call(node, "pauseServer", actionId, this.#leaseMs)),
          () => this.#callAll(nodes, "renewPause", actionId),
        ),
      resumeNodes: (nodes, actionId) => this.#callAll(nodes, "resumeServer", actionId),
    },
    network: {
      addFilter: (action) => this.#addFilter(action),
      removeFilter: (action) => this.#callAll(action.nodes, "runNft", buildRemovalScript("inet", action)),
      readFilterEffect: async (action) =>
        parseFilterEffect(await this.#callAll(action.nodes, "runNft", buildCounterScript("inet", action))),
    },
  });
  readonly #leaseMs: number;
  #networks: HostNetwork[] = [];

  constructor(options: SshClusterOptions) {
    this.#options = options;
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
    this.#context = context;
    const { environment, workingDirectory, serverVersion: command } = this.#options;
    const url = parseUrl(this.#options.url);
    if (url.system.isAdapter) return { url, environment: { ...this.settings, ...environment }, workingDirectory };
    if (!command) return { url, environment, workingDirectory };
    const firstNode = { number: 1, ...splitAddress(url.masters[0] as string) };
    // The version is only for the report, so a failure is ignored.
    const reading = this.#call(firstNode, "readOutput", command).catch(() => undefined);
    const output = await rejectOnAbort(reading, context.signal);
    const serverVersion = (output?.status === 0 && output.text.trim().split("\n")[0]) || undefined;
    return { url, environment, workingDirectory, serverVersion };
  }

  /** Copies the binary and tests each permission that the plan needs, so that no fault fails halfway for lack of one. */
  async prepareNodes(nodes: ClusterNode[]): Promise<void> {
    const { actionTypes, signal } = this.#context as ClusterContext;
    const isNetworkType = (type: ActionType): boolean => getRequiredOperations(type) === "network";
    const networks = mapNodes(nodes, async (node): Promise<HostNetwork> => {
      if (!actionTypes.every(isNetworkType)) await this.#call(node, "checkServer");
      if (actionTypes.some(isNetworkType)) await this.#call(node, "runNft", "list tables");
      const { addresses, clientAddresses, sshPort } = await this.#call(node, "describeNetwork");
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
    await rejectOnAbort(injection, (this.#context as ClusterContext).signal);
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
    if (this.#leases.get(getActionId(action))?.isExpired()) return { isObserved: false };
    const effect = await this.#actions.readEffect(action);
    if (!effect.isObserved || getRequiredOperations(action.type) !== "processes") return effect;
    // If another process may still serve the clients, only `members` can show that the node is down.
    return action.nodes.every(({ number }) => this.#isListenerReached.get(number)) ? effect : {};
  }

  async #acquireLease(actionId: string, inject: () => Promise<unknown>, renew: () => Promise<unknown>): Promise<void> {
    this.#leases.set(actionId, await acquireLease(this.#leaseMs, inject, renew));
  }

  #signalServers(nodes: ClusterNode[], signalServer: (node: ClusterNode) => Promise<boolean>): Promise<unknown> {
    return mapNodes(nodes, async (node) => this.#isListenerReached.set(node.number, await signalServer(node)));
  }

  #addFilter(action: NetworkAction): Promise<void> {
    const { nodes } = action;
    const scripts = new Map(
      nodes.map((node) => [node, buildNodeScript(action, node.number, this.#networks, this.#leaseMs)]),
    );
    const loadFilters = (prefix = ""): Promise<unknown> =>
      mapNodes(nodes, (node) => this.#call(node, "runNft", prefix + scripts.get(node)));
    // An expired filter of an earlier soak still has its counter, so the first load removes it.
    return this.#acquireLease(getActionId(action), () => loadFilters(buildRemovalScript("inet", action)), loadFilters);
  }

  async readLogs(nodes: ClusterNode[]): Promise<NodeLog[]> {
    const { logs: command } = this.#options.ssh;
    if (!command) return [];
    return mapNodes(nodes, async (node) => ({
      node: node.number,
      text: await this.#call(node, "readOutput", command).then(({ text }) => text, getErrorMessage),
    }));
  }

  /** A pause or a partition that was not reverted expires on its node. */
  async stop(): Promise<void> {
    const releases = [...this.#leases.values()].map((lease) => lease.release());
    for (const session of this.#sessionsByHost.values()) session.close();
    await Promise.all(releases);
  }

  /** Runs an operation of `xce_test node` on the node's host, and records it in the transcript. */
  async #call<Name extends keyof Operations>(
    { number, host, port }: Omit<ClusterNode, "role">,
    name: Name,
    ...args: Arguments<Name>
  ): Promise<Result<Name>> {
    const { ssh, workingDirectory } = this.#options;
    const timeoutMs = this.#context?.timeoutMs ?? 60_000;
    const variables = { ...this.settings, NODE: String(number), HOST: host, PORT: String(port) };
    const nodeContext: NodeContext = { pidCommand: ssh.pid, variables, timeoutMs };
    const heading = `ssh node ${number} (${host}): ${name}`;
    try {
      const session = this.#sessionsByHost.get(host) ?? new SshSession(ssh.command ?? "ssh", host, workingDirectory);
      this.#sessionsByHost.set(host, session);
      // The margin lets the node report its own timeout, whose message names the cause.
      const result = await session.call(name, [nodeContext, ...args], timeoutMs + 15_000);
      if (name !== "readOutput") this.#context?.writeTranscript(heading, JSON.stringify(result));
      return result as Result<Name>;
    } catch (error) {
      this.#context?.writeTranscript(heading, getErrorMessage(error));
      throw new Error(`node ${number} (${host}): ${getErrorMessage(error)}`, { cause: error });
    }
  }

  #callAll<Name extends keyof Operations>(nodes: ClusterNode[], name: Name, ...args: Arguments<Name>) {
    return mapNodes(nodes, (node) => this.#call(node, name, ...args));
  }
}
