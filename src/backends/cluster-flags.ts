/** The flags by which a script and `load` name their cluster. */

import { existsSync, readFileSync } from "node:fs";
import type { ClusterUrl } from "../client/url.ts";
import { writeStderr } from "../platform/output.ts";
import { createUsageError, getErrorMessage } from "../platform/status.ts";
import { parseUrl } from "./registry.ts";
import { defaultMasters } from "./xce/system.ts";

export const clusterFlags = {
  masters: {
    type: "string",
    valueHint: "URL",
    description: "The cluster; else XCE_MASTERS, else the local reference cluster",
  },
  timeout: {
    type: "string",
    valueHint: "MS",
    description: "Timeout of each request, retries included (5000; Slurm 30000)",
  },
} as const;

let isDefaultReported = false;

/** The cluster that the environment names. Without one it is the local one, and the user is told so. */
export async function getDefaultUrl(): Promise<ClusterUrl> {
  if (!process.env.XCE_MASTERS && !isDefaultReported) {
    isDefaultReported = true;
    await writeStderr(`using the local reference cluster ("xce_test cluster up" starts it; --masters names another)`);
  }
  return getEnvironmentUrl();
}

/** Where `xce_test cluster up` keeps the local reference cluster, unless it is given `--dir`. */
export function getLocalClusterDirectory(): string {
  const { XCE_CLUSTER_DIR, XDG_STATE_HOME } = process.env;
  // Loaded here, so that a one-liner that names its cluster does not pay for it.
  const { homedir } = process.getBuiltinModule("node:os");
  return XCE_CLUSTER_DIR || `${XDG_STATE_HOME || `${homedir()}/.local/state`}/xce-test/cluster`;
}

/** `cluster up --port` may have given the local reference cluster other ports than the default ones. */
function readLocalUrl(): ClusterUrl {
  const manifestPath = `${getLocalClusterDirectory()}/cluster.json`;
  return parseUrl(existsSync(manifestPath) ? JSON.parse(readFileSync(manifestPath, "utf8")).url : defaultMasters);
}

export function getEnvironmentUrl(): ClusterUrl {
  if (!process.env.XCE_MASTERS) return readLocalUrl();
  try {
    return parseUrl(process.env.XCE_MASTERS);
  } catch (error) {
    throw createUsageError(`XCE_MASTERS: ${getErrorMessage(error)}`);
  }
}
