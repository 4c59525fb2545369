/** The built-in faults by name and group, and their combination as `A+B`. */

import type { Cluster } from "../cluster/cluster.ts";
import { createUsageError } from "../platform/status.ts";
import { parseChoice } from "../platform/values.ts";
import { corruptionFaults, diskFaults } from "./disk.ts";
import { ignoreUnavailable } from "./effects.ts";
import type { FaultDefinition, FaultTable } from "./fault.ts";
import { networkFaults } from "./network.ts";
import { processFaults } from "./process.ts";

const listFaults = (table: FaultTable): FaultDefinition[] =>
  Object.entries(table).map(([name, fault]) => ({ ...fault, name }));

export const faultGroups = {
  process: listFaults(processFaults),
  network: listFaults(networkFaults),
  disk: listFaults(diskFaults),
  corruption: listFaults(corruptionFaults),
};

type SingleFaultName = keyof (typeof processFaults &
  typeof networkFaults &
  typeof diskFaults &
  typeof corruptionFaults);

/** A fault, two at once, or a group. */
export type FaultName = SingleFaultName | `${SingleFaultName}+${string}` | keyof typeof faultGroups | "all";

const allFaults = Object.values(faultGroups).flat();
const groups = new Map(Object.entries({ ...faultGroups, all: allFaults }));

/** These wait for health or for a discovery, which another fault in place would prevent. */
const standaloneFaults = ["rolling-restart", "crash-point", "flip-bit", "truncate-file"];

function findSingleFault(text: string): FaultDefinition {
  const name = parseChoice("fault", text.trim(), [...allFaults.map((fault) => fault.name), ...groups.keys()]);
  const fault = allFaults.find((candidate) => candidate.name === name);
  if (!fault) throw createUsageError(`${name} is a group, and "+" joins single faults`);
  return fault;
}

function combineFaults(parts: FaultDefinition[]): FaultDefinition {
  const standalone = parts.find(({ name }) => standaloneFaults.includes(name));
  if (standalone)
    throw createUsageError(`${standalone.name} needs a healthy cluster, so "+" cannot join it to another fault`);
  return {
    name: parts.map(({ name }) => name).join("+"),
    description: "",
    actionTypes: parts.flatMap(({ actionTypes }) => actionTypes),
    minNodeCount: Math.max(...parts.map(({ minNodeCount = 1 }) => minNodeCount)),
    allowsExit: parts.some(({ allowsExit }) => allowsExit),
    async run(context) {
      context.isCombined = true;
      const original = context.nodes;
      for (const [index, part] of parts.entries()) {
        // The next fault follows the roles as they are now, unless no single node is primary.
        const current = index ? await context.listNodes().catch(ignoreUnavailable) : original;
        context.nodes = current?.filter(({ role }) => role === "primary").length === 1 ? current : original;
        await part.run(context);
      }
    },
  };
}

export function findFault(text: string): FaultDefinition {
  const parts = text.split("+").map(findSingleFault);
  return parts.length === 1 ? (parts[0] as FaultDefinition) : combineFaults(parts);
}

export const findFaultGroup = (text: string): FaultDefinition[] | undefined => groups.get(text.trim().toLowerCase());

export function getNodeCountReason({ minNodeCount = 1 }: FaultDefinition, nodeCount: number): string | undefined {
  return nodeCount < minNodeCount ? `it needs ${minNodeCount} nodes, and the cluster has ${nodeCount}` : undefined;
}

/** Why `fault` cannot run on `cluster`, with the remedy. */
export const getUnavailableReason = (fault: FaultDefinition, cluster: Cluster): string | undefined =>
  getNodeCountReason(fault, cluster.nodeCount ?? Number.POSITIVE_INFINITY) ??
  fault.actionTypes.map((type) => cluster.getUnsupportedReason(type)).find(Boolean);
