/** The flags by which a script and `load` name their cluster. */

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

export function getEnvironmentUrl(): ClusterUrl {
  try {
    return parseUrl(process.env.XCE_MASTERS || defaultMasters);
  } catch (error) {
    throw createUsageError(`XCE_MASTERS: ${getErrorMessage(error)}`);
  }
}
