/** The nftables scripts of a network action on a real host. The kernel expires each unless it is loaded again. */

import { isIPv6 } from "node:net";
import { networkInterfaces } from "node:os";
import type { NetworkAction } from "../cluster.ts";
import { buildFilterScript, type Chain, listAffectedLinks } from "../packet-filter.ts";

export interface HostNetwork {
  addresses: string[];
  /** The source addresses of the soak's connections. */
  clientAddresses: string[];
  sshPort: number;
}

export const listLocalAddresses = (): string[] =>
  Object.values(networkInterfaces()).flatMap((entries = []) =>
    entries.flatMap(({ address, internal }) => (internal || /^fe80:/i.test(address) ? [] : address)),
  );

/** Runs on a node. */
export function describeNetwork(): HostNetwork {
  const [clientAddress, , , sshPort = 22] = process.env.SSH_CONNECTION?.split(" ") ?? [];
  const clientAddresses = clientAddress ? [clientAddress.replace(/%.*/, "")] : [];
  return { addresses: listLocalAddresses(), clientAddresses, sshPort: Number(sshPort) };
}

const directions = [
  { hook: "input", device: "iif", peerAddress: "saddr", localPort: "dport" },
  { hook: "output", device: "oif", peerAddress: "daddr", localPort: "sport" },
] as const;

const neighborDiscovery =
  "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, nd-router-advert }";

function buildAddressMatches(field: string, addresses: string[]): string[] {
  const addressesByProtocol = Map.groupBy(addresses, (address) => (isIPv6(address) ? "ip6" : "ip"));
  return Array.from(addressesByProtocol, ([protocol, group]) => `${protocol} ${field} { ${group.join(", ")} }`);
}

/** The script for the node `number`. `networks` is in the order of the node numbers. */
export function buildNodeScript(
  action: NetworkAction,
  number: number,
  networks: HostNetwork[],
  expiryMs: number,
): string {
  const owners = Map.groupBy(
    networks.flatMap(({ addresses }) => addresses),
    String,
  );
  // An address that several hosts have, such as that of Docker's bridge, identifies none of them.
  function getOwnAddresses(node: number): string[] {
    const addresses = networks[node - 1]?.addresses.filter((address) => owners.get(address)?.length === 1);
    if (addresses?.length) return addresses;
    throw new Error(`node ${node} has no IP address of its own; a network fault needs each member on a separate host`);
  }
  getOwnAddresses(number);
  const { clientAddresses, sshPort } = networks[number - 1] as HostNetwork;
  const links = listAffectedLinks(
    action,
    networks.map((_, index) => index + 1),
  );
  const blockedPeers = {
    input: links.flatMap(([from, to]) => (to === number ? from : [])),
    output: links.flatMap(([from, to]) => (from === number ? to : [])),
  };
  const sshPorts = `{ ${[...new Set(networks.map((network) => network.sshPort))].join(", ")} }`;
  const chains = directions.map(({ hook, device, peerAddress, localPort }): Chain => {
    if (action.type !== "isolate") {
      const dropMatches = buildAddressMatches(peerAddress, blockedPeers[hook].flatMap(getOwnAddresses));
      return { hook, exemptMatches: [`tcp sport ${sshPorts}`, `tcp dport ${sshPorts}`], dropMatches };
    }
    // A node may depend on hosts that the URL does not name, such as Patroni's etcd, so only the soak's traffic passes.
    const clientMatches = buildAddressMatches(
      peerAddress,
      clientAddresses.filter((address) => !owners.has(address)),
    );
    const exemptMatches = [`${device} lo`, `tcp ${localPort} ${sshPort}`, neighborDiscovery, ...clientMatches];
    return { hook, exemptMatches, dropMatches: [""] };
  });
  return buildFilterScript("inet", action, chains, expiryMs);
}
