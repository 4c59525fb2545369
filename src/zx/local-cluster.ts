import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { ActionRunner, getRequiredOperations } from "../cluster/actions.ts";
import type { ClusterNode } from "../cluster/cluster.ts";
import { parseControlWord } from "../cluster/control.ts";
import { createLocalOperations } from "../cluster/local-processes.ts";
import { writeStderr } from "../platform/output.ts";
import { ServerProcess } from "../platform/server-process.ts";

export interface LocalNode {
  /** The program and its arguments. It must stay in the foreground. */
  command: string[];
  env?: Record<string, string>;
}

/** A cluster of processes on this machine. Its `control` can be a soak's, and no node outlives the script. */
export class LocalCluster implements AsyncDisposable {
  readonly #nodes: LocalNode[];
  readonly #logDirectory: string;
  readonly #servers = new Map<number, ServerProcess>();
  readonly #actions = new ActionRunner({
    processes: createLocalOperations(
      { getServer: (node) => this.#servers.get(node), startNode: (node) => this.start(node) },
      60_000,
    ),
  });

  /** `nodes` are in the order of `members`. Each one's output goes to `node-N.log` in `logDirectory`. */
  constructor(nodes: LocalNode[], logDirectory: string) {
    this.#nodes = nodes;
    this.#logDirectory = logDirectory;
    mkdirSync(logDirectory, { recursive: true });
  }

  /** Starts every node. It does not wait for an election; `xce("wait-healthy")` does. */
  async up(): Promise<this> {
    await Promise.all(this.#nodes.map((_, index) => this.start(index + 1)));
    return this;
  }

  /** Does nothing to a node that is running. */
  async start(number: number): Promise<void> {
    const node = this.#nodes[number - 1];
    if (!node) throw new Error(`there is no node ${number}`);
    if (this.#servers.get(number)?.isRunning) return;
    // The children of a crashed node may still hold its ports.
    await this.kill(number);
    const server = await ServerProcess.start({
      command: node.command,
      logPath: join(this.#logDirectory, `node-${number}.log`),
      environment: { ...process.env, ...node.env },
      onUnexpectedExit: (detail) => writeStderr(`node ${number} ${detail}`),
    });
    this.#servers.set(number, server);
  }

  /** Signals a running node's process tree. */
  signal(number: number, signal: NodeJS.Signals): void {
    this.#servers.get(number)?.sendSignal(signal);
  }

  /** Resolves when the node's process tree is gone. */
  async kill(number: number, signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
    await this.#servers.get(number)?.stop(signal);
  }

  readonly control = async (word: string, node: ClusterNode): Promise<void> => {
    const { action, isRevert } = parseControlWord(word, [node]);
    if (getRequiredOperations(action.type) !== "processes")
      throw new Error(`a cluster of local processes cannot ${word}`);
    await (isRevert ? this.#actions.revert(action) : this.#actions.inject(action));
  };

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#servers.keys()].map((number) => this.kill(number)));
  }
}
