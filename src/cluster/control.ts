/** The driver for a cluster that already runs, whose nodes are controlled by the user's commands or function. */

import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { parseUrl } from "../backends/registry.ts";
import { createArgumentMasker, formatProgramName, registerCommandSecrets } from "../platform/secrets.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { getActionId } from "./actions.ts";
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
import { type NodeCall, runCall, runOnNodes } from "./control-action.ts";

/** A shell command that is given `ACTION NODE HOST PORT`, or a function that does the same. */
export type Control = string | ((word: string, node: ClusterNode) => unknown);

/** The control's word that injects each action, and the one that reverts it. */
export const controlWords = {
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
  /** Either one control for every word, or a shell command for each word that is supported. */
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
  /** Under a supervisor, a connection to each victim: only its closing shows a kill that a restart follows at once. */
  readonly #probeSockets = new Map<string, Socket[]>();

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
    if (!words) return `a control command has no ${type} action; use a cluster file with processes or ssh`;
    const missing = commands && words.find((word) => !commands[word] && !(word === "start" && this.isSupervised));
    return missing && `the cluster file has no command for control.${missing}; add one`;
  }

  async start(context: ClusterContext): Promise<ClusterConnection> {
    this.#context = context;
    const { url, environment, directory, settings } = this.#options;
    return { url: parseUrl(url), environment: { ...settings, ...environment }, workingDirectory: directory };
  }

  async inject(action: FaultAction): Promise<void> {
    const word = action.type === "command" ? action.word : (getWords(action.type)?.[0] as string);
    if (this.isSupervised && getWords(action.type)?.[1] === "start") await this.#connectProbeSockets(action);
    await runOnNodes(action.nodes, (node) => this.#createCall(word, node), this.#context, false);
  }

  async revert(action: FaultAction): Promise<void> {
    const word = action.type === "command" ? action.word : (getWords(action.type)?.[1] as string);
    const { commands } = this.#options;
    // The supervisor starts a killed node, and a second start could race with it.
    if (this.isSupervised && word === "start" && (action.type === "kill" || (commands && !commands.start))) return;
    await runOnNodes(action.nodes, (node) => this.#createCall(word, node), this.#context, true);
  }

  async readEffect(action: FaultAction): Promise<FaultEffect> {
    const sockets = this.#probeSockets.get(getActionId(action));
    return sockets ? { isObserved: sockets.every((socket) => socket.destroyed) } : {};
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
    for (const actionId of this.#probeSockets.keys()) this.#closeProbeSockets(actionId);
  }

  #closeProbeSockets(actionId: string): void {
    for (const socket of this.#probeSockets.get(actionId) ?? []) socket.destroy();
    this.#probeSockets.delete(actionId);
  }

  async #connectProbeSockets(action: FaultAction): Promise<void> {
    const actionId = getActionId(action);
    this.#closeProbeSockets(actionId);
    if (action.nodes.some(({ port }) => !port)) return;
    const sockets = action.nodes.map(({ host, port }) =>
      connect({ host, port })
        .on("error", () => {})
        .resume(),
    );
    this.#probeSockets.set(actionId, sockets);
    const signal = AbortSignal.timeout(2000);
    // A connection that never opened would pass for one that the kill broke.
    await Promise.all(sockets.map((socket) => once(socket, "connect", { signal }))).catch(() =>
      this.#closeProbeSockets(actionId),
    );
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
