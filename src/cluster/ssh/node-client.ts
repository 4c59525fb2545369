/** Calls the operations of `xce_test node`, over one ssh session for each host. */

import { quoteShellWord } from "../../platform/shell.ts";
import { getErrorMessage } from "../../platform/status.ts";
import type { ClusterContext, ClusterNode } from "../cluster.ts";
import type { Operations } from "./command.ts";
import type { NodeContext } from "./server.ts";
import { SshSession } from "./session.ts";

export interface NodeClientOptions {
  ssh: { command?: string; pid: string };
  settings: Record<string, string>;
  workingDirectory?: string;
}

type OperationArguments<Op extends keyof Operations> =
  Parameters<Operations[Op]> extends [unknown, ...infer Rest] ? Rest : never;

/** As `Promise.all`, but it waits for every node even when one fails. */
export async function mapNodes<Result>(
  nodes: ClusterNode[],
  run: (node: ClusterNode) => Promise<Result>,
): Promise<Result[]> {
  const results = nodes.map(run);
  await Promise.allSettled(results);
  return Promise.all(results);
}

export class NodeClient {
  /** Absent until the cluster is started, which a revert does not need. */
  context?: ClusterContext;
  readonly #options: NodeClientOptions;
  readonly #sessions = new Map<string, SshSession>();

  constructor(options: NodeClientOptions) {
    this.#options = options;
  }

  async call<Op extends keyof Operations>(
    { number, host, port }: ClusterNode,
    op: Op,
    ...args: OperationArguments<Op>
  ): Promise<Awaited<ReturnType<Operations[Op]>>> {
    const timeoutMs = this.context?.timeoutMs ?? 60_000;
    const variables = { ...this.#options.settings, NODE: String(number), HOST: host, PORT: String(port) };
    const nodeContext: NodeContext = { pidCommand: this.#options.ssh.pid, variables, timeoutMs };
    const heading = `ssh node ${number} (${host}): ${op}`;
    try {
      // The margin lets the node report its own timeout, which names the cause.
      const result = await this.#getSession(host).call(op, [nodeContext, ...args], timeoutMs + 15_000);
      if (op !== "readLog") this.context?.writeTranscript(heading, JSON.stringify(result));
      return result as Awaited<ReturnType<Operations[Op]>>;
    } catch (error) {
      this.context?.writeTranscript(heading, getErrorMessage(error));
      throw new Error(`node ${number} (${host}): ${getErrorMessage(error)}`, { cause: error });
    }
  }

  /** The first line that `command` prints. A failure is ignored, because the version is only for the report. */
  async readServerVersion(host: string, command: string): Promise<string | undefined> {
    const assignments = Object.entries(this.#options.settings).map(([name, value]) => `${name}=${value}`);
    const script = ["env", ...assignments, "sh", "-c", command.trim()].map(quoteShellWord).join(" ");
    const output = await this.#getSession(host)
      .runScript(`${script} 2>&1`, 15_000)
      .catch(() => "");
    return output.trim().split("\n")[0] || undefined;
  }

  close(): void {
    for (const session of this.#sessions.values()) session.close();
  }

  #getSession(host: string): SshSession {
    const { ssh, workingDirectory } = this.#options;
    const session = this.#sessions.get(host) ?? new SshSession(ssh.command ?? "ssh", host, workingDirectory);
    this.#sessions.set(host, session);
    return session;
  }
}
