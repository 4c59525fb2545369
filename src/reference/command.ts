/** The actions of `xce_test cluster` on the reference cluster. */

import { mkdirSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getLocalClusterDirectory } from "../backends/cluster-flags.ts";
import { writeStdout } from "../platform/output.ts";
import { inspectProcess } from "../platform/processes.ts";
import { trapSignals } from "../platform/signals.ts";
import { createUsageError } from "../platform/status.ts";
import { parseChoice, parseOptionalInteger } from "../platform/values.ts";
import { waitUntil } from "../platform/wait.ts";
import { allNodes, ReferenceCluster } from "./cluster.ts";
import { defectFlag, parseDefect } from "./defects.ts";

export const referenceActions = ["up", "down", "status", "kill", "start", "pause", "resume"] as const;

export const referenceFlags = {
  dir: {
    type: "string",
    valueHint: "DIR",
    description: "The reference cluster's data; else XCE_CLUSTER_DIR, else xce-test/cluster in XDG_STATE_HOME",
  },
  port: {
    type: "string",
    valueHint: "FIRST",
    description: "For up: the first of three ports (7411); 0 finds free ones",
  },
  defect: defectFlag,
  temporary: { type: "boolean", description: "For up: run until a signal arrives, then stop the nodes and delete DIR" },
} as const;

/** Runs `startNodes`, waits for a terminating signal, and then removes the cluster. */
async function runTemporaryCluster(cluster: ReferenceCluster, startNodes: () => Promise<void>): Promise<void> {
  if (!mkdirSync(cluster.dir, { recursive: true, mode: 0o700 }))
    throw createUsageError(`--temporary deletes its directory, so it needs a new one, and ${cluster.dir} exists`);
  const parentPid = process.ppid;
  let isSignalled = false;
  using _signals = trapSignals(() => {
    isSignalled = true;
  });
  try {
    await startNodes();
    await waitUntil(() => isSignalled, Number.POSITIVE_INFINITY, 20);
  } finally {
    // If the parent was killed while it was starting a node, that node needs time to write its pid file.
    if (!inspectProcess(parentPid)) await sleep(500);
    await cluster.down();
    rmSync(cluster.dir, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** `extraWords` follow the node on the command line. */
export async function runReferenceAction(
  action: (typeof referenceActions)[number],
  args: { node?: string; dir?: string; port?: string; defect?: string; temporary?: boolean },
  extraWords: string[],
): Promise<void> {
  const cluster = new ReferenceCluster(resolve(args.dir ?? getLocalClusterDirectory()));
  if (action !== "up" && (args.port || args.defect || args.temporary))
    throw createUsageError("--port, --defect and --temporary belong to cluster up");
  if (action === "up") {
    if (args.node) {
      throw createUsageError(
        "cluster up takes no node or name: it starts the reference cluster; for another, run xce_test soak --cluster NAME",
      );
    }
    const [firstPort, defect] = [parseOptionalInteger("--port", args.port, 0, 65_533), parseDefect(args.defect)];
    const startNodes = async (): Promise<void> => writeStdout(await cluster.up(firstPort, defect));
    return args.temporary ? runTemporaryCluster(cluster, startNodes) : startNodes();
  }
  if (action === "down" || action === "status") {
    if (args.node) throw createUsageError(`cluster ${action} takes no node`);
    if (action === "down") return cluster.down();
    const members = await (await cluster.connect()).listMembers();
    return writeStdout(members.map(({ address, role }, index) => `${index + 1} ${address} ${role}`).join("\n"));
  }
  if (!args.node) throw createUsageError(`cluster ${action} needs a node: 1, 2, 3, primary or all`);
  // A soak that has this subcommand as its --control appends a host and a port, which are ignored.
  if (extraWords.length === 1 || /^\d$/.test(extraWords[0] ?? ""))
    throw createUsageError(`cluster ${action} takes one node, or all`);
  const node = parseChoice("node", args.node, [...allNodes.map(String), "primary", "all"]);
  // This throws if the directory has no cluster, where a kill would otherwise seem to have worked.
  cluster.readManifest();
  await cluster[action](node === "all" ? allNodes : [node === "primary" ? await cluster.findPrimary() : Number(node)]);
}
