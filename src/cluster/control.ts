/** The driver for a cluster that already runs, whose nodes are controlled by the user's commands or function. */

import { parseUrl } from "../backends/registry.ts";
import { createArgumentMasker, formatProgramName, registerCommandSecrets } from "../platform/secrets.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { getActionId, getRequiredOperations } from "./actions.ts";
import type {
  ActionType,
  Cluster,
  ClusterConnection,
  ClusterContext,
  ClusterNode,
  FaultAction,
  FaultEffect,
  NodeLog,
} from "./cluster.ts";
import { ConnectionProbe } from "./connection-probe.ts";
import { type NodeCall, runCall, runOnNodes } from "./control-action.ts";

/** A shell command that is given `ACTION NODE HOST PORT`, or a function that does the same. */
export type Control = string | ((word: string, node: ClusterNode) => unknown);

/** For each action, the word that the control command is given to inject it, and the word to revert it. */
const controlWords = {
  kill: ["kill", "start"],
  terminate: ["terminate", "start"],
  pause: ["pause", "resume"],
  isolate: ["isolate", "heal"],
  "power-cut": ["power-cut", "start"],
} as const satisfies Partial<Record<ActionType, [string, string]>>;

/** The action that a control word injects or reverts. */
export function parseControlWord(word: string, nodes: ClusterNode[]): { action: FaultAction; isRevert: boolean } {
  const [type, words] = Object.entries<string[]>(controlWords).find(([, pair]) => pair.includes(word)) ?? [];
  const action = (type ? { type, nodes } : { type: "command", word, nodes }) as FaultAction;
  return { action, isRevert: word === words?.[1] };
}

interface ControlOptions {
  name: string;
  url: string;
  /** `control` serves every word. Without it, `commands` has a shell command for each supported word. */
  control?: Control;
  commands?: Record<string, string>;
  isSupervised: boolean;
  settings: Record<string, string>;
  environment?: Record<string, string>;
  directory?: string;
  /** A shell command that prints a node's log. */
  logs?: string;
}

const getWords = (type: ActionType): readonly [string, string] | undefined =>
  controlWords[type as keyof typeof controlWords];

export class ControlCluster implements Cluster {
  readonly driver = "control";
  readonly isOwned = false;
  readonly name: string;
  readonly system: Cluster["system"];
  readonly isSupervised: boolean;
  readonly settings: Record<string, string>;
  readonly #options: ControlOptions;
  #context!: ClusterContext;
  /** By action id. Under a supervisor a node may restart before `members` shows it down, so a probe verifies a kill. */
  readonly #probes = new Map<string, (ConnectionProbe | undefined)[]>();
  /** The nodes whose latest action was a terminate or a power cut, after which even a supervised node needs `start`. */
  readonly #haltedNodes = new Set<number>();

  constructor(options: ControlOptions) {
    this.#options = options;
    this.name = options.name;
    this.system = parseUrl(options.url).system;
    this.isSupervised = options.isSupervised;
    this.settings = options.settings;
    if (typeof options.control === "string") registerCommandSecrets(options.control);
  }

  getUnsupportedReason(type: ActionType): string | undefined {
    const { commands } = this.#options;
    if (type === "command") return undefined;
    const words = getWords(type);
    const fileKeys = getRequiredOperations(type) === "network" ? "processes or ssh" : "processes";
    if (!words) return `a control command has no ${type} action; use a cluster file with ${fileKeys}`;
    const missing = commands && words.find((word) => !commands[word] && !(word === "start" && this.isSupervised));
    return missing && `the cluster file has no command for control.${missing}; add one`;
  }

  async start(context: ClusterContext): Promise<ClusterConnection> {
    this.#context = context;
    const { url, environment, directory, settings } = this.#options;
    return { url: parseUrl(url), environment: { ...settings, ...environment }, workingDirectory: directory };
  }

  async inject(action: FaultAction): Promise<void> {
    const { type, nodes } = action;
    const word = type === "command" ? action.word : (getWords(type)?.[0] as string);
    if (this.isSupervised && getWords(type)?.[1] === "start") {
      if (type !== "kill") for (const { number } of nodes) this.#haltedNodes.add(number);
      const probes = await Promise.all(nodes.map(({ host, port }) => ConnectionProbe.open(host, port)));
      this.#closeProbes(getActionId(action));
      this.#probes.set(getActionId(action), probes);
    }
    await runOnNodes(nodes, (node) => this.#createCall(word, node), this.#context, false);
  }

  async revert(action: FaultAction): Promise<void> {
    this.#closeProbes(getActionId(action));
    const word = action.type === "command" ? action.word : (getWords(action.type)?.[1] as string);
    const { commands } = this.#options;
    let { nodes } = action;
    if (this.isSupervised && word === "start") {
      if (commands && !commands.start) return;
      // The supervisor starts a killed node, and a second start could race with it.
      nodes = nodes.filter(({ number }) => this.#haltedNodes.delete(number) || action.type !== "kill");
    }
    await runOnNodes(nodes, (node) => this.#createCall(word, node), this.#context, true);
  }

  async readEffect(action: FaultAction): Promise<FaultEffect> {
    const probes = this.#probes.get(getActionId(action));
    return probes?.every(Boolean) ? { isObserved: probes.every((probe) => probe?.isBroken) } : {};
  }

  async readLogs(nodes: ClusterNode[]): Promise<NodeLog[]> {
    const { logs } = this.#options;
    if (!logs) return [];
    const readLog = async (node: ClusterNode): Promise<NodeLog> => {
      const { output } = await runCall(this.#createShellCall(logs, "logs", node), { timeoutMs: 10_000 });
      return { node: node.number, text: output };
    };
    return Promise.all(nodes.map(readLog));
  }

  async stop(): Promise<void> {
    for (const actionId of this.#probes.keys()) this.#closeProbes(actionId);
  }

  #closeProbes(actionId: string): void {
    for (const probe of this.#probes.get(actionId) ?? []) probe?.close();
  }

  #createShellCall(command: string, label: string, { number, host, port }: ClusterNode): NodeCall {
    const { settings, environment, directory } = this.#options;
    const variables = { ...settings, ...environment, NODE: String(number), HOST: host, PORT: String(port) };
    return { label, run: command, environment: variables, workingDirectory: directory };
  }

  #createCall(word: string, node: ClusterNode): NodeCall {
    const { control, commands, directory } = this.#options;
    const args = [word, String(node.number), node.host, String(node.port)].map(quoteShellWord).join(" ");
    if (typeof control === "function")
      return { label: `(the script's control) ${args}`, run: () => control(word, node) };
    if (control) {
      return {
        label: `${formatProgramName(control)} ${args}`,
        run: `${control.trim()} ${args}`,
        maskOutput: createArgumentMasker(control),
        workingDirectory: directory,
      };
    }
    const command = commands?.[word];
    const label = `control.${word} on node ${node.number}`;
    if (command) return this.#createShellCall(command, label, node);
    return { label, run: () => Promise.reject(new Error("no such command is defined")) };
  }
}
