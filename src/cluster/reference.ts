/** The driver for the private reference cluster of a soak. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { ProcessPromise } from "zx";
import { parseUrl } from "../backends/registry.ts";
import { readFileTail } from "../platform/server-process.ts";
import { Failure, Status } from "../platform/status.ts";
import { ReferenceCluster } from "../reference/cluster.ts";
import { createChildError, requestExit, startSelf, waitForResult } from "./child.ts";
import {
  type ActionType,
  type Cluster,
  type ClusterConnection,
  type ClusterNode,
  type FaultAction,
  type FaultEffect,
  getNodeNumbers,
  type NodeLog,
  type SaveOptions,
} from "./cluster.ts";

const maxLogBytes = 4096;

export class ReferenceDriver implements Cluster {
  readonly driver = "reference";
  readonly name = "reference";
  readonly isOwned = true;
  readonly isSupervised = false;
  readonly nodeCount = 3;
  readonly settings: Record<string, string>;
  #nodes!: ReferenceCluster;
  #directory = "";
  /** It stops the nodes and deletes their directory when the soak ends, however the soak ends. */
  #supervisor?: ProcessPromise;

  constructor(defect?: string) {
    this.settings = defect ? { defect } : {};
  }

  getUnsupportedReason(type: ActionType): string | undefined {
    if (type === "kill" || type === "terminate" || type === "pause") return undefined;
    return "the reference cluster's nodes share one disk and have no network between them; use --cluster, or --masters and --control";
  }

  async start(): Promise<ClusterConnection> {
    // Not under --out, where a full disk would break the cluster and pass for its fault.
    this.#directory = resolve(tmpdir(), `xce-cluster-${randomBytes(6).toString("hex")}`);
    this.#nodes = new ReferenceCluster(this.#directory);
    const { defect } = this.settings;
    const flags = ["--dir", this.#directory, "--port", "0", ...(defect ? ["--defect", defect] : [])];
    const supervisor = startSelf(["cluster", "up", "--temporary", ...flags], {}, "");
    this.#supervisor = supervisor;
    const [url] = await Promise.race([once(supervisor.stdout, "data"), supervisor.then(() => [])]);
    if (url) return { url: parseUrl(String(url)) };
    const { message } = createChildError(await waitForResult(supervisor));
    throw new Failure(Status.failed, `the reference cluster did not start: ${message}`);
  }

  inject(action: FaultAction): Promise<void> {
    if (action.type === "pause") return this.#nodes.pause(getNodeNumbers(action));
    return this.#nodes.kill(getNodeNumbers(action), action.type === "terminate" ? "SIGTERM" : "SIGKILL");
  }

  async revert(action: FaultAction): Promise<void> {
    await this.#nodes[action.type === "pause" ? "resume" : "start"](getNodeNumbers(action));
  }

  /** `inject` resolves only once it has seen each process exit or stop. */
  async readEffect(): Promise<FaultEffect> {
    return { isObserved: true };
  }

  async readLogs(nodes: ClusterNode[]): Promise<NodeLog[]> {
    return nodes.map(({ number }) => ({
      node: number,
      text: readFileTail(join(this.#directory, `node-${number}.log`), maxLogBytes),
    }));
  }

  async stop(save?: SaveOptions): Promise<void> {
    const supervisor = this.#supervisor;
    if (supervisor?.stage !== "running") return;
    try {
      await this.#nodes.down();
      const savedNames = save?.isEvidence ? /\.(log|db|db-wal|json)$/ : /\.log$/;
      const filter = (path: string): boolean => path === this.#directory || savedNames.test(path);
      if (save) cpSync(this.#directory, save.directory, { recursive: true, filter });
    } finally {
      requestExit(supervisor);
      await supervisor;
    }
  }
}
