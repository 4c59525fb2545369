/** The actions of `xce_test cluster` on the reference cluster. */

import { mkdirSync, rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defaultMasters } from "../backends/xce/system.ts";
import { writeStdout } from "../platform/output.ts";
import { freePorts } from "../platform/ports.ts";
import { inspectProcess } from "../platform/processes.ts";
import { trapSignals } from "../platform/signals.ts";
import { createUsageError } from "../platform/status.ts";
import { parseChoice } from "../platform/values.ts";
import { waitUntil } from "../platform/wait.ts";
import { allNodes, type ReferenceCluster } from "./cluster.ts";
import type { Defect } from "./defect-names.ts";

export async function startCluster(cluster: ReferenceCluster, firstPort?: number, defect?: Defect): Promise<void> {
  let url = cluster.exists ? cluster.readManifest().url : defaultMasters;
  if (firstPort !== undefined) {
    const ports = firstPort ? allNodes.map((node) => firstPort + node - 1) : await freePorts(allNodes.length);
    url = `xce://${ports.map((port) => `127.0.0.1:${port}`)}`;
  }
  mkdirSync(cluster.dir, { recursive: true, mode: 0o700 });
  await cluster.up({ url, defect });
  await writeStdout(url);
}

export async function runTemporaryCluster(
  cluster: ReferenceCluster,
  firstPort?: number,
  defect?: Defect,
): Promise<void> {
  if (!mkdirSync(cluster.dir, { recursive: true, mode: 0o700 })) {
    throw createUsageError(`--temporary deletes its directory, so it needs a new one, and ${cluster.dir} exists`);
  }
  const parentPid = process.ppid;
  let isSignalled = false;
  using _signals = trapSignals(() => {
    isSignalled = true;
  });
  try {
    await startCluster(cluster, firstPort, defect);
    await waitUntil(() => isSignalled, Number.POSITIVE_INFINITY, 20);
  } finally {
    // A parent that was killed may have been starting a node just then.
    if (!inspectProcess(parentPid)) await sleep(500);
    await cluster.down();
    rmSync(cluster.dir, { recursive: true, force: true, maxRetries: 5 });
  }
}

export async function printStatus(cluster: ReferenceCluster): Promise<void> {
  for (const [index, { address, role }] of (await (await cluster.connect()).listMembers()).entries()) {
    await writeStdout(`${index + 1} ${address} ${role}`);
  }
}

export async function selectNodes(cluster: ReferenceCluster, action: string, target?: string): Promise<number[]> {
  if (!target) throw createUsageError(`cluster ${action} needs a node: 1, 2, 3, primary or all`);
  const choice = parseChoice("node", target, [...allNodes.map(String), "primary", "all"]);
  // Reading it fails when there is no cluster here, which would otherwise look like a kill that worked.
  cluster.readManifest();
  return choice === "all" ? allNodes : [choice === "primary" ? await cluster.findPrimary() : Number(choice)];
}
