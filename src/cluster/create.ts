/** Builds the driver that a cluster file describes. */

import { formatUrl } from "../client/url.ts";
import { maxNodeCount } from "../faults/step.ts";
import { registerSecretVariables } from "../platform/secrets.ts";
import { createUsageError } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { parseInteger } from "../platform/values.ts";
import type { Cluster } from "./cluster.ts";
import { ControlCluster } from "./control.ts";
import type { ClusterDefinition } from "./definition.ts";
import { parseClusterFile } from "./file.ts";
import { listMissingPrograms } from "./programs.ts";
import { SandboxCluster } from "./sandbox/driver.ts";
import { probeIsolation } from "./sandbox/isolation.ts";
import type { ClusterFile, SandboxFile } from "./schema.ts";
import { SshCluster } from "./ssh/driver.ts";
import { expandEnvironment, expandUrl, suggestSetting } from "./template.ts";

interface ClusterOptions {
  /** Overrides of the file's defaults. */
  settings: Record<string, string>;
  nodeCount?: number;
  isSupervised?: boolean;
}

function resolveSettings(name: string, file: ClusterFile, overrides: Record<string, string>): Record<string, string> {
  registerSecretVariables(overrides);
  const declaredNames = Object.keys(file.settings);
  const undeclaredName = Object.keys(overrides).find((setting) => !declaredNames.includes(setting));
  if (undeclaredName === undefined) return { ...file.settings, ...overrides };
  const remedy =
    declaredNames.length === 0
      ? "declare it under settings in the cluster file"
      : (suggestSetting(undeclaredName, declaredNames) ?? `its settings are ${declaredNames.join(", ")}`);
  throw createUsageError(`the cluster ${name} has no setting ${formatExcerpt(undeclaredName)}; ${remedy}`);
}

async function createSandbox(
  definition: ClusterDefinition,
  file: SandboxFile,
  options: ClusterOptions,
): Promise<Cluster> {
  const { name } = definition;
  if (options.isSupervised) {
    throw createUsageError(`--supervised is for a cluster that already runs, and xce_test starts ${name}; remove it`);
  }
  const nodeCount = parseInteger("--nodes", String(options.nodeCount ?? file.nodes), 1, maxNodeCount);
  const isolation = await probeIsolation();
  if (file.needsRoot && isolation.mode !== "root") {
    const remedy = process.getuid?.() === 0 ? "run it where root may create namespaces" : "run it with sudo";
    throw createUsageError(`the cluster ${name} needs root, because ${file.needsRoot.trim()}; ${remedy}`);
  }
  return new SandboxCluster({ definition, file, settings: options.settings, nodeCount, isolation });
}

/** Validates the file and the options, and returns a driver that has not started anything yet. */
export async function createCluster(definition: ClusterDefinition, options: ClusterOptions): Promise<Cluster> {
  const file = parseClusterFile(definition, options.isSupervised);
  return Object.assign(await createDriver(definition, file, options), { faults: file.faults });
}

async function createDriver(
  definition: ClusterDefinition,
  file: ClusterFile,
  options: ClusterOptions,
): Promise<Cluster> {
  const { name, directory } = definition;
  const settings = resolveSettings(name, file, options.settings);
  const missingPrograms = listMissingPrograms(file, settings, directory);
  if (missingPrograms.length > 0)
    throw createUsageError(`cannot run the cluster ${name}: ${missingPrograms.join("\n")}`);
  if ("processes" in file) return createSandbox(definition, file, { ...options, settings });
  if (options.nodeCount !== undefined) {
    throw createUsageError(`--nodes is for a cluster that xce_test starts, and ${name} already runs; remove it`);
  }
  const commonOptions = {
    name,
    settings,
    url: formatUrl(expandUrl(file.url, { variables: settings })),
    environment: expandEnvironment(file.env, { variables: settings }),
    isSupervised: Boolean(options.isSupervised) || file.supervised,
  };
  if ("ssh" in file) {
    const { ssh, serverVersion } = file;
    return new SshCluster({ ...commonOptions, ssh, serverVersion, workingDirectory: directory });
  }
  const { logs, ...commands } = file.control;
  return new ControlCluster({ ...commonOptions, commands: commands as Record<string, string>, logs, directory });
}
