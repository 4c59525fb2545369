import type { ClusterNode, NetworkAction } from "../cluster/cluster.ts";
import { Failure, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import { adaptFault, faults } from "./custom.ts";
import { pollMembers, verifyFailover, waitUntilReplaced } from "./effects.ts";
import { type FaultContext, type FaultTable, type Injection, selectFollower, selectPrimary } from "./fault.ts";

/** Longer than the election timeouts of the built-in clusters that use Raft. */
const partitionHoldMs = 3000;
const oneWayHoldMs = 15_000;
const replicationStallMs = 500;
const packetLossPercent = 20;

const createLinks = (sources: ClusterNode[], targets: ClusterNode[]): [number, number][] =>
  sources.flatMap((source) => targets.map((target): [number, number] => [source.number, target.number]));

/** A driver counts dropped packets. Without a counter, `members` must show that a victim's role changed. */
async function verifyPacketsDropped({ scene, waitForEffect }: Injection): Promise<void> {
  const hasRoleChanged = async (): Promise<boolean> => {
    const nodes = (await pollMembers(scene)) ?? [];
    return scene.victims.some(({ number, role }) => nodes.some((node) => node.number === number && node.role !== role));
  };
  const { isObserved } = await waitForEffect(scene.electTimeout);
  if (isObserved === false) throw new Failure(Status.failed, "the fault had no effect: no packet was dropped");
  if (isObserved || (await waitUntil(hasRoleChanged, scene.electTimeout, 100))) return;
  throw new Failure(Status.unavailable, "the fault's effect was not seen: members showed no victim in another role");
}

async function holdNetworkFault(context: FaultContext, action: NetworkAction): Promise<void> {
  await Promise.all([verifyPacketsDropped(await context.inject(action)), context.sleep(partitionHoldMs)]);
}

export const networkFaults = {
  "isolate-primary": {
    ...adaptFault(
      faults["isolate-primary"],
      "The primary is cut off from its peers, not the client, until another node serves",
    ),
    minNodeCount: 2,
  },
  "isolate-follower": {
    description: "A follower is cut off from its peers for 3 s",
    actionTypes: ["isolate"],
    minNodeCount: 2,
    async run(context) {
      const nodes = selectFollower(context.nodes, context.random);
      await holdNetworkFault(context, { type: "isolate", nodes });
    },
  },
  "one-way-partition": {
    description: "The primary sends, and hears nothing, until it is replaced or 15 s pass",
    actionTypes: ["partition"],
    minNodeCount: 2,
    async run({ nodes: allNodes, inject, timeoutMs }) {
      const nodes = selectPrimary(allNodes);
      const peers = allNodes.filter((node) => !nodes.includes(node));
      const injection = await inject({ type: "partition", nodes, blockedLinks: createLinks(peers, nodes) });
      await verifyPacketsDropped(injection);
      await waitUntilReplaced(injection.scene, Math.min(timeoutMs, oneWayHoldMs));
    },
  },
  "bridge-partition": {
    description: "For 3 s the nodes form two sides, which share one follower",
    actionTypes: ["partition"],
    minNodeCount: 3,
    async run(context) {
      const [bridge] = selectFollower(context.nodes, context.random);
      const nodes = context.nodes.filter((node) => node !== bridge);
      const [left, right] = [nodes.slice(0, nodes.length >> 1), nodes.slice(nodes.length >> 1)];
      const blockedLinks = [...createLinks(left, right), ...createLinks(right, left)];
      await holdNetworkFault(context, { type: "partition", nodes, blockedLinks });
    },
  },
  "packet-loss": {
    description: `For 3 s, ${packetLossPercent}% of the packets between the primary and its peers are dropped`,
    actionTypes: ["packet-loss"],
    minNodeCount: 2,
    async run(context) {
      const nodes = selectPrimary(context.nodes);
      await holdNetworkFault(context, { type: "packet-loss", nodes, percent: packetLossPercent });
    },
  },
  "lagging-failover": {
    description: "Replication stalls for half a second, and then the primary is killed",
    actionTypes: ["isolate", "kill"],
    minNodeCount: 2,
    async run(context) {
      const nodes = selectPrimary(context.nodes);
      const isolation = await context.inject({ type: "isolate", nodes });
      await context.sleep(replicationStallMs);
      // Half a second changes no role, so only a counter can show the stall.
      if ((await isolation.waitForEffect(context.timeoutMs)).isObserved === false) {
        throw new Failure(Status.failed, "the isolation had no effect: no packet was dropped");
      }
      const { scene } = await context.inject({ type: "kill", nodes });
      // The isolation outlasts the failover, or the dead primary's kernel would still deliver what it had buffered.
      await verifyFailover(scene);
      await isolation.revert();
    },
  },
} satisfies FaultTable;
