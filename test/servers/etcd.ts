// Three etcd members.
import { join } from "node:path";
import type { Definition, Layout } from "./definition.ts";

interface EtcdMember {
  /** The one address on which it listens. */
  host: string;
  clientPort: number;
  peerPort: number;
  dataDir: string;
}

export interface EtcdOptions {
  /** More flags for every member. */
  flags?: string[];
  /** Serve clients over TLS. `flags` must then name the certificate. */
  https?: boolean;
  size?: number;
}

function layOutEtcd(members: EtcdMember[], { flags = [], https }: EtcdOptions = {}): Layout {
  const getPeerUrl = ({ host, peerPort }: EtcdMember): string => `http://${host}:${peerPort}`;
  const getAddress = ({ host, clientPort }: EtcdMember): string => `${host}:${clientPort}`;
  const getClientUrl = (member: EtcdMember): string => `${https ? "https" : "http"}://${getAddress(member)}`;
  const initialCluster = members.map((member, index) => `node${index + 1}=${getPeerUrl(member)}`).join(",");
  return {
    masters: `etcd${https ? "+https" : ""}://${members.map(getAddress).join(",")}`,
    nodes: members.map((member, index) => ({
      command: [
        "etcd",
        `--name=node${index + 1}`,
        `--data-dir=${member.dataDir}`,
        `--listen-client-urls=${getClientUrl(member)}`,
        `--advertise-client-urls=${getClientUrl(member)}`,
        `--listen-peer-urls=${getPeerUrl(member)}`,
        `--initial-advertise-peer-urls=${getPeerUrl(member)}`,
        `--initial-cluster=${initialCluster}`,
        ...flags,
      ],
    })),
    env: { ETCDCTL_ENDPOINTS: members.map(getClientUrl).join(",") },
  };
}

/** A cluster on loopback. */
export const defineEtcd = (options: EtcdOptions = {}): Definition => ({
  async layOut({ dir, freePorts }) {
    const { size = 3 } = options;
    const [firstPort = 0] = await freePorts(2 * size);
    const members = Array.from({ length: size }, (_, index) => ({
      host: "127.0.0.1",
      clientPort: firstPort + index,
      peerPort: firstPort + size + index,
      dataDir: join(dir, `node-${index + 1}`),
    }));
    return layOutEtcd(members, options);
  },
});
