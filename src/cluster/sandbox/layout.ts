/** A sandbox's addresses, directory and process tags. The driver chooses them, so it can clean up if the supervisor dies. */

import { randomBytes, randomInt } from "node:crypto";
import { tmpdir } from "node:os";
import { resolve } from "node:path";

export interface Layout {
  /** The nodes' addresses, in the order of the node numbers. */
  hosts: string[];
  serviceHost: string;
  clientHost: string;
  hasNamespaces: boolean;
  /** With namespaces it is on a tmpfs, which exists only in the supervisor's mount namespace. */
  rootDirectory: string;
  /** The supervisor's process tag. Each command gets one of the following tags, up to `tagCount` in all. */
  firstTag: number;
}

/** A number is that of a node. */
export type Host = number | "service" | "client";

/** More than the commands of 9 nodes with 64 processes and 64 maintenance commands each, and 64 services. */
export const tagCount = 2048;

export function createLayout(nodeCount: number, hasNamespaces: boolean): Layout {
  // Without namespaces, random choices keep concurrent soaks apart.
  const subnet = hasNamespaces ? "10.77.0" : `127.${randomInt(1, 255)}.${randomInt(256)}`;
  return {
    hosts: Array.from({ length: nodeCount }, (_, index) => `${subnet}.${index + 1}`),
    serviceHost: `${subnet}.100`,
    clientHost: `${subnet}.254`,
    hasNamespaces,
    rootDirectory: hasNamespaces
      ? "/run/xce"
      : resolve(tmpdir(), `xce-sandbox-${randomBytes(6).toString("base64url")}`),
    firstTag: randomInt(2 ** 30, 2 ** 40) * tagCount,
  };
}

export const getHostname = (host: Host): string => (typeof host === "number" ? `node-${host}` : host);

export const listHostAddresses = ({
  hosts,
  serviceHost,
  clientHost,
}: Layout): [hostname: string, address: string][] => [
  ...hosts.map((address, index): [string, string] => [getHostname(index + 1), address]),
  ["service", serviceHost],
  ["client", clientHost],
];

/** The variables that are the same on every host. */
export const getClusterVariables = ({ hosts, serviceHost, rootDirectory }: Layout): Record<string, string> => ({
  HOSTS: hosts.join(" "),
  SERVICE_HOST: serviceHost,
  SHARED_DIR: `${rootDirectory}/shared`,
});
