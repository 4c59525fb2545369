import { Failure, getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { adaptFault, faults } from "./custom.ts";
import { verifyDown } from "./effects.ts";
import { type FaultContext, type FaultTable, selectPrimary } from "./fault.ts";

/** Followers go first, as operators do it, so that the primary changes only once. */
async function restartEachNode(context: FaultContext): Promise<void> {
  const { nodes, upgrade: settings, timeoutMs } = context;
  for (const node of nodes.toSorted((a, b) => Number(a.role === "primary") - Number(b.role === "primary"))) {
    const injection = await context.inject({ type: "terminate", nodes: [node], settings });
    await verifyDown(injection.scene, true);
    await injection.revert();
    await context.waitUntilHealthy(timeoutMs).catch((error) => {
      if (getStatus(error) !== Status.unavailable) throw error;
      throw new Failure(Status.liveness, `node ${node.number} did not rejoin: ${getErrorMessage(error)}`);
    });
    await context.waitForAcks();
  }
}

export const processFaults = {
  "kill-primary": adaptFault(
    faults["kill-primary"],
    "SIGKILL to the primary, which is started again once another node serves",
  ),
  "kill-follower": {
    ...adaptFault(faults["kill-follower"], "SIGKILL to a follower, which is then started again"),
    minNodeCount: 2,
  },
  "pause-primary": adaptFault(faults["pause-primary"], "SIGSTOP to the primary, until another node serves"),
  "cold-restart": adaptFault(faults["cold-restart"], "SIGKILL to every node at once, and then all are started"),
  "restart-primary": {
    description: "SIGTERM to the primary, which is started again as soon as it has exited",
    actionTypes: ["terminate"],
    async run(context) {
      await verifyDown((await context.inject({ type: "terminate", nodes: selectPrimary(context.nodes) })).scene, true);
    },
  },
  "rolling-restart": {
    description: "SIGTERM and a start for each node in turn, with the settings of --upgrade",
    actionTypes: ["terminate"],
    run: restartEachNode,
  },
} satisfies FaultTable;
