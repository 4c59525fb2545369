/** A journal's first line, which names the cluster and scope that its jobs are in. */

import { type ClusterUrl, defaultNamespace, splitAddress } from "../client/url.ts";
import { createUsageError, Failure, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";

export type JournalVersion = 1 | 2 | 3;

export const headerPattern = /^\s*#\s*xce-journal\s+(\S+)(.*)$/is;
const fieldsPattern = /^\s+scope=(\S+)(?:\s+namespace=(\S+))?(?:\s+cluster=(\S+))?\s*$/i;

export const createLineError = (path: string, lineNumber: number, cause: string): Failure =>
  new Failure(Status.failed, `${path}:${lineNumber}: ${cause}`);

/** `SCHEME://ADDRESS,…[/DATASET]`. An adapter's command may hold a credential, so a short digest stands for it. */
function formatIdentity(url: ClusterUrl): string {
  const { system, masters } = url;
  const hashCommand = (command: string): string =>
    `sha256-${process.getBuiltinModule("node:crypto").createHash("sha256").update(command).digest("hex").slice(0, 6)}`;
  const dataset = system.getDatasetName?.(url);
  const addresses = system.isAdapter ? masters.map(hashCommand) : masters;
  return `${system.schemes[0]}://${addresses.join(",")}${dataset ? `/${encodeURIComponent(dataset)}` : ""}`;
}

function isSameAddress(first: string, second: string): boolean {
  const [a, b] = [first, second].map((address) => splitAddress(address.replace(/^localhost\b(?![.-])/, "127.0.0.1")));
  return a?.host === b?.host && (a?.port === b?.port || !a?.port || !b?.port);
}

/** Two URLs name one cluster when they agree on the system and the data set, and share a member. */
function isSameCluster(first: string, second: string): boolean {
  const [scheme, , addresses = "", dataset] = first.split("/");
  const [otherScheme, , otherAddresses = "", otherDataset] = second.split("/");
  const isShared = (address: string): boolean =>
    otherAddresses.split(",").some((other) => isSameAddress(address, other));
  return scheme === otherScheme && dataset === otherDataset && addresses.split(",").some(isShared);
}

export const formatHeader = (url: ClusterUrl): string =>
  `# xce-journal 3 scope=${url.scope}${url.namespace ? ` namespace=${url.namespace}` : ""} cluster=${formatIdentity(url)}\n`;

/** Throws unless `line` starts a journal of the cluster and scope of `url`. Another journal's jobs would seem lost. */
export function verifyHeader(path: string, line: string, url: ClusterUrl): JournalVersion {
  const [, version, fields = ""] = headerPattern.exec(line) ?? [];
  if (!version) throw createLineError(path, 1, 'not a journal: its first line does not start "# xce-journal"');
  if (!/^[123]$/.test(version)) {
    const cause = `journal version ${formatExcerpt(version)} is unknown; this xce_test reads versions 1 to 3`;
    throw createLineError(path, 1, cause);
  }
  const [, scope, namespace = defaultNamespace, cluster] = fieldsPattern.exec(fields) ?? [];
  if (!scope) throw createLineError(path, 1, "the header names no scope");
  if (version !== "1" && !cluster) throw createLineError(path, 1, `the header of version ${version} names no cluster`);
  if (cluster && !isSameCluster(cluster, formatIdentity(url))) {
    const subject = url.system.isAdapter ? "adapter command" : "cluster";
    throw createUsageError(
      `${path} is a journal of another ${subject}: ${formatExcerpt(cluster)}, not ${formatExcerpt(formatIdentity(url))}`,
    );
  }
  if (scope !== url.scope) {
    throw createUsageError(
      `${path} is a journal of the scope "${formatExcerpt(scope)}", but the cluster's URL has the scope "${url.scope}"`,
    );
  }
  const { namespace: expectedNamespace = defaultNamespace, system } = url;
  if (namespace !== expectedNamespace) {
    const hint = system.namespaceVariable ? `; check ${system.namespaceVariable}` : "";
    throw createUsageError(
      `${path} is a journal of the namespace "${formatExcerpt(namespace)}", not "${expectedNamespace}"${hint}`,
    );
  }
  return Number(version) as JournalVersion;
}
