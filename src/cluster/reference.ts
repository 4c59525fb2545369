/** The driver for the private reference cluster of a soak. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { ProcessPromise } from "zx";
import { parseUrl } from "../backends/registry.ts";
import { xceSystem } from "../backends/xce/system.ts";
import { readFileTail } from "../platform/server-process.ts";
import { Failure, Status } from "../platform/status.ts";
import { ReferenceCluster } from "../reference/cluster.ts";
import { findNodeProcess } from "../reference/node-files.ts";
import { ActionRunner, getRequiredOperations } from "./actions.ts";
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
  readonly system = xceSystem;
  readonly isOwned = true;
  readonly isSupervised = false;
  readonly nodeCount = 3;
  readonly settings: Record<string, string>;
  #nodes!: ReferenceCluster;
  #directory = "";
  /** `cluster up --temporary`, which stops the nodes and deletes their directory even if the soak is killed. */
  #supervisor?: ProcessPromise;
  readonly #actions = new ActionRunner({
    processes: {
      findServer: ({ number }) => findNodeProcess(this.#directory, number),
      stopNodes: (nodes, signal) => this.#nodes.kill(getNodeNumbers({ nodes }), signal),
      startNodes: (nodes) => this.#nodes.start(getNodeNumbers({ nodes })),
      pauseNodes: (nodes) => this.#nodes.pause(getNodeNumbers({ nodes })),
      resumeNodes: (nodes) => this.#nodes.resume(getNodeNumbers({ nodes })),
    },
  });

  constructor(defect?: string) {
    this.settings = defect ? { defect } : {};
  }

  getUnsupportedReason(type: ActionType): string | undefined {
    if (getRequiredOperations(type) === "processes") return undefined;
    return "the reference cluster's nodes share one disk and have no network between them; use --cluster, or --masters and --control";
  }

  async start(): Promise<ClusterConnection> {
    // The data is not under --out, because a full disk there would look like a failure of the cluster.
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

  inject = (action: FaultAction): Promise<void> => this.#actions.inject(action);
  revert = (action: FaultAction): Promise<void> => this.#actions.revert(action);
  readEffect = (action: FaultAction): Promise<FaultEffect> => this.#actions.readEffect(action);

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
