import type { Member } from "../client/backend.ts";
import { splitAddress } from "../client/url.ts";
import type { ClusterNode } from "../cluster/cluster.ts";
import type { RunResult } from "../report/result.ts";

interface KnownNode {
  number: number;
  /** The first address under which it was seen, which is the one that a control command gets. */
  address: string;
  aliases: Set<string>;
  id?: string;
  role?: ClusterNode["role"];
}

const toClusterNode = ({ number, address, role = "down" }: KnownNode): ClusterNode => ({
  number,
  ...splitAddress(address),
  role,
});

/** Gives each member a number that is fixed for the run, and reports the changes of its role. */
export class NodeTable {
  readonly #onRoleChange: (node: number, role: ClusterNode["role"]) => void;
  readonly #hosts?: string[];
  readonly #nodes: KnownNode[] = [];

  /** `hosts` is given where the driver numbers the nodes. */
  constructor(onRoleChange: (node: number, role: ClusterNode["role"]) => void, hosts?: string[]) {
    this.#onRoleChange = onRoleChange;
    this.#hosts = hosts;
  }

  get addresses(): RunResult["cluster"]["nodes"] {
    return this.#nodes.map(({ number, address }) => ({ number, address })).sort((a, b) => a.number - b.number);
  }

  /** 0 for an address that no member has had. */
  getNumber(address: string): number {
    return this.#nodes.find(({ aliases }) => aliases.has(address))?.number ?? 0;
  }

  /** The nodes with these numbers, or all of them, with the roles that they last had. */
  getNodes(numbers?: number[]): ClusterNode[] {
    const nodes = this.#nodes.filter(({ number }) => numbers?.includes(number) ?? true);
    return nodes.map(toClusterNode).sort((a, b) => a.number - b.number);
  }

  update(members: Member[]): ClusterNode[] {
    const matches = members.map(
      ({ address, id }) =>
        this.#nodes.find(({ aliases }) => aliases.has(address)) ?? this.#nodes.find((node) => id && node.id === id),
    );
    const absent = this.#nodes.filter((node) => !matches.includes(node));
    // A member that restarts can get a new id and be listed by another name, as on Redis.
    const isRenamed = !this.#hosts && absent.length === 1 && members.length === this.#nodes.length;
    const nodes = members.map(({ address, id, role }, index): ClusterNode => {
      const node = matches[index] ?? (isRenamed ? (absent[0] as KnownNode) : this.#addNode(address));
      node.aliases.add(address);
      node.id = id ?? node.id;
      this.#setRole(node, role);
      return toClusterNode(node);
    });
    if (!isRenamed) for (const node of absent) this.#setRole(node, "down");
    return nodes.sort((a, b) => a.number - b.number);
  }

  #addNode(address: string): KnownNode {
    const hostNumber = (this.#hosts?.indexOf(splitAddress(address).host) ?? -1) + 1;
    const number = hostNumber || Math.max(this.#hosts?.length ?? 0, ...this.#nodes.map((node) => node.number)) + 1;
    const node = { number, address, aliases: new Set<string>() };
    this.#nodes.push(node);
    return node;
  }

  #setRole(node: KnownNode, role: ClusterNode["role"]): void {
    if (node.role !== role) this.#onRoleChange(node.number, role);
    node.role = role;
  }
}
