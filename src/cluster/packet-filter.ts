/** Translates network actions into nftables scripts. No I/O. */

import { getActionId } from "./actions.ts";
import { type FaultEffect, getNodeNumbers, type NetworkAction } from "./cluster.ts";

/** `bridge` filters what a bridge forwards between its ports; `inet` filters a host's own input and output. */
type Family = "bridge" | "inet";

/** The lists hold nftables match expressions. */
export interface Chain {
  hook: "forward" | "input" | "output";
  exemptMatches?: string[];
  dropMatches: string[];
}

/** The directions in which `action` drops packets. `hosts` is in the order of the node numbers. */
export function listAffectedLinks<Host>(action: NetworkAction, hosts: Host[], serviceHost?: Host): [Host, Host][] {
  type Link = [from: Host, to: Host];
  const getHost = (number: number): Host => hosts[number - 1] as Host;
  if (action.type === "partition") {
    const links = action.blockedLinks.map(([from, to]): Link => [getHost(from), getHost(to)]);
    const isInboundBlocked = (host: Host): boolean =>
      new Set(links.filter(([, to]) => to === host).map(([from]) => from)).size === Math.max(1, hosts.length - 1);
    return serviceHost ? [...links, ...hosts.filter(isInboundBlocked).map((host): Link => [serviceHost, host])] : links;
  }
  const targets = getNodeNumbers(action).map(getHost);
  const endpoints = serviceHost && action.type === "isolate" ? [...hosts, serviceHost] : hosts;
  return endpoints
    .flatMap((from) => endpoints.map((to): Link => [from, to]))
    .filter(([from, to]) => from !== to && (targets.includes(from) || targets.includes(to)));
}

const getTable = (family: Family, action: NetworkAction): string => `${family} ${getActionId(action)}`;

/** The filter stops dropping packets after `expiryMs`. Loading it again restarts that time, and keeps its counter. */
export function buildFilterScript(family: Family, action: NetworkAction, chains: Chain[], expiryMs?: number): string {
  const table = getTable(family, action);
  const lines = [`add table ${table}`, `add counter ${table} dropped`];
  const conditions: string[] = [];
  if (expiryMs) {
    // In nftables only set elements can expire, so each rule also matches the protocol against a set of all protocols.
    lines.push(
      `add set ${table} lease { type nf_proto; flags timeout; }`,
      `flush set ${table} lease`,
      `add element ${table} lease { ipv4 timeout ${expiryMs}ms, ipv6 timeout ${expiryMs}ms }`,
    );
    conditions.push("meta nfproto @lease");
  }
  if (action.type === "packet-loss" && action.percent < 100)
    conditions.push(`numgen random mod 100 < ${Math.round(action.percent)}`);
  for (const { hook, exemptMatches = [], dropMatches } of chains) {
    lines.push(
      `add chain ${table} ${hook} { type filter hook ${hook} priority -10; }`,
      `flush chain ${table} ${hook}`,
      ...exemptMatches.map((match) => `add rule ${table} ${hook} ${match} accept`),
      ...dropMatches.map(
        (match) => `add rule ${table} ${hook} ${match} ${conditions.join(" ")} counter name dropped drop`,
      ),
    );
  }
  return `${lines.join("\n")}\n`;
}

/** A script that removes the filter, and succeeds when there is none. */
export const buildRemovalScript = (family: Family, action: NetworkAction): string =>
  `add table ${getTable(family, action)}\ndelete table ${getTable(family, action)}\n`;

export const buildCounterScript = (family: Family, action: NetworkAction): string =>
  `list counter ${getTable(family, action)} dropped\n`;

/** `outputs` are those of `buildCounterScript` on each host that has the filter. */
export function parseFilterEffect(outputs: string[]): FaultEffect {
  const droppedPacketCount = outputs.reduce((sum, output) => sum + Number(/packets (\d+)/.exec(output)?.[1] ?? 0), 0);
  return { isObserved: droppedPacketCount > 0, droppedPacketCount };
}
