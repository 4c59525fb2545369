/** Cluster URLs, `SCHEME://HOST:PORT,…[/SCOPE][?OPTIONS]`, and what a system declares before its backend is loaded. */

import { formatProgramName } from "../platform/secrets.ts";
import { createUsageError } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { parseChoice } from "../platform/values.ts";
import type { Backend } from "./backend.ts";

export const defaultScope = "xce-test";
export const defaultNamespace = "default";
const maxMasters = 64;

/** Where in a cluster the jobs are. */
interface ScopeLocation {
  scope: string;
  /** Absent for the system's default namespace. */
  namespace?: string;
}

export interface ClusterUrl extends ScopeLocation {
  scheme: string;
  system: System;
  /** Each is `HOST:PORT`, or a bare host where the system allows one. For an adapter, the one entry is its command. */
  masters: string[];
  options: Record<string, string>;
}

export interface System {
  /** For reports, such as "PostgreSQL". */
  name: string;
  schemes: string[];
  /** Loaded on first use, so that no script pays for another system's library. */
  load(): Promise<{ openBackend(url: ClusterUrl, timeoutMs: number): Backend | Promise<Backend> }>;
  /** Replaces `parseHostUrl`, for another syntax. `text` is all that follows `SCHEME:` or `SCHEME://`. */
  parseUrl?(text: string, base: Pick<ClusterUrl, "scheme" | "system">): ClusterUrl;
  /** The inverse of `parseUrl`. */
  formatUrl?(url: ClusterUrl): string;
  /** The options that the URL may have after `?`, and the form of each value. */
  urlOptions?: Record<string, RegExp>;
  /** The port of a host that is named without one; 0 keeps the bare host. Without this, a port is required. */
  defaultPort?: number;
  /** The environment variable that selects the namespace of the scopes. */
  namespaceVariable?: string;
  /** Which data set the URL selects, where the same hosts serve several. It is part of a journal's cluster identity. */
  getDatasetName?(url: ClusterUrl): string | undefined;
  /** The variables, other than XCE_MASTERS, that a child needs in order to use the same scope. */
  getEnvironment?(url: ClusterUrl): Record<string, string>;
  /** The URL is a user's command. Its arguments are never displayed, and a soak runs a self-test on it first. */
  isAdapter?: boolean;
  /** The system elects a primary only while a majority of its members is up. */
  needsMajority?: boolean;
  supportsArrays?: boolean;
  /** The longest command that the system stores under its default settings. */
  maxPayloadBytes?: number;
  /** How many jobs of `payloadBytes` fit in a scope, if the URL limits its size. A full scope refuses submits. */
  getScopeCapacity?(url: ClusterUrl, payloadBytes: number): number | undefined;
  /**
   * Present only if the system promises that a job's position exceeds that of every job that was acknowledged before
   * it was sent, within one scope and between purges. Returns `undefined` for text that is not a position.
   */
  parsePosition?(position: string): bigint | undefined;
  /** The interval between the attempts of a wait. */
  pollIntervalMs: number;
  /** Replace the defaults of `--timeout` and the soak's `--elect-timeout`. */
  timeoutMs?: number;
  electTimeoutMs?: number;
}

/** The host, without IPv6's brackets, and the port, which is 0 when the address has none. */
export function splitAddress(address: string): { host: string; port: number } {
  const [, host = address, port = 0] = /^\[?(.*?)\]?(?::(\d+))?$/.exec(address) ?? [];
  return { host, port: Number(port) };
}

function parseAddress(text: string, defaultPort?: number): string {
  const [, host, port] = /^(\w[\w.-]*|\[[\da-f:.]+\])(?::(\d{1,5}))?$/i.exec(text) ?? [];
  if (host && port && Number(port) >= 1 && Number(port) <= 65535) return `${host.toLowerCase()}:${Number(port)}`;
  if (host && !port && defaultPort !== undefined) return `${host.toLowerCase()}${defaultPort ? `:${defaultPort}` : ""}`;
  throw createUsageError(
    `"${formatExcerpt(text)}" is not a master's address; write HOST:PORT, or [ADDRESS]:PORT for IPv6`,
  );
}

export function parseScope(text: string | undefined): string {
  if (!text) return defaultScope;
  if (/^[a-z\d-]{1,40}$/i.test(text)) return text;
  throw createUsageError(`the scope "${formatExcerpt(text)}" must be 1 to 40 letters, digits or dashes`);
}

/** Parses `HOST:PORT,…[/SCOPE][?OPTIONS]`. */
export function parseHostUrl(text: string, { scheme, system }: Pick<ClusterUrl, "scheme" | "system">): ClusterUrl {
  // The message does not quote the URL, because the text before the @ may be a password.
  if (text.includes("@")) {
    throw createUsageError("a cluster URL takes no credentials; set the system's own variables instead");
  }
  const [, hosts = "", scope, query] = /^([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s.exec(text) ?? [];
  const masters = hosts.split(",").map((host) => parseAddress(host.trim(), system.defaultPort));
  if (masters.length > maxMasters) throw createUsageError(`a URL can name at most ${maxMasters} masters`);
  const duplicate = masters.find((master, index) => masters.indexOf(master) !== index);
  if (duplicate) throw createUsageError(`the URL names ${duplicate} twice`);

  const { urlOptions } = system;
  const options: Record<string, string> = {};
  for (const [key, value] of query ? new URLSearchParams(query) : []) {
    if (!urlOptions) throw createUsageError(`${scheme}:// takes no options after "?"`);
    const option = parseChoice("URL option", key, Object.keys(urlOptions));
    if (!urlOptions[option]?.test(value)) {
      throw createUsageError(`"${formatExcerpt(value)}" is not a value for the URL option ${option}`);
    }
    options[option] = value;
  }
  return { scheme, system, masters, scope: parseScope(scope), options };
}

/** The complete URL, as data. An adapter's may hold a credential, so display `formatDisplayUrl` instead. */
export function formatUrl(url: ClusterUrl): string {
  const { scheme, system, masters, scope, options } = url;
  if (system.formatUrl) return system.formatUrl(url);
  const query = new URLSearchParams(options).toString();
  return `${scheme}://${masters.join(",")}${scope === defaultScope ? "" : `/${scope}`}${query && `?${query}`}`;
}

export const formatDisplayUrl = (url: ClusterUrl): string =>
  url.system.isAdapter ? `${url.scheme}:${formatProgramName(url.masters[0] as string)}` : formatUrl(url);

/** The variables that point a child at the same cluster and scope. */
export const getUrlEnvironment = (url: ClusterUrl): Record<string, string> => ({
  XCE_MASTERS: formatUrl(url),
  ...url.system.getEnvironment?.(url),
});
