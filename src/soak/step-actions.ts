/** Translates a step into the driver's action. No I/O. */

import type { ClusterNode, FaultAction } from "../cluster/cluster.ts";
import type { ActionStep } from "../faults/step.ts";

/** How long a crash point holds the operation's reply, so that an early acknowledgement can reach the client. */
const crashHoldMs = 50;
const defaultLossPercent = 20;

const createLinks = (sources: ClusterNode[], targets: ClusterNode[]): [number, number][] =>
  sources.flatMap((source) => targets.map((target): [number, number] => [source.number, target.number]));

interface ActionInputs {
  /** The nodes that the step's target resolved to, and the cluster's other nodes. */
  nodes: ClusterNode[];
  peers: ClusterNode[];
  seed: number;
  /** The settings of `--upgrade`, where they apply. */
  settings?: Record<string, string>;
}

export function createAction(step: ActionStep, { nodes, peers, seed, settings }: ActionInputs): FaultAction {
  const { action: type, site = "", crash = "kill", skip: skipCount, percent = defaultLossPercent } = step;
  const directoryModel = step.directories === "strict" ? "strict" : undefined;
  switch (type) {
    case "terminate":
      return { type, nodes, settings };
    case "power-cut":
      return { type, nodes, seed, directoryModel, tornWriteSeed: step.writes === "torn" ? seed : undefined };
    case "crash-point":
      return { type, nodes, site, crash, skipCount, seed, directoryModel, holdMs: crashHoldMs };
    case "packet-loss":
      return { type, nodes, percent };
    case "block-inbound":
      return { type: "partition", nodes, blockedLinks: createLinks(peers, nodes) };
    case "bridge": {
      const [left, right] = [peers.slice(0, peers.length >> 1), peers.slice(peers.length >> 1)];
      return {
        type: "partition",
        nodes: peers,
        blockedLinks: [...createLinks(left, right), ...createLinks(right, left)],
      };
    }
    case "flip-bit":
    case "truncate-file":
      return { type: "corrupt-file", nodes, damage: type === "flip-bit" ? type : "truncate", seed };
    case "maintenance":
      return { type, nodes, name: step.command } as FaultAction;
    default:
      return { type, nodes } as FaultAction;
  }
}
