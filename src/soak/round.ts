/** One round: wait for health, start the workload, run the steps, revert, wait for recovery, and check. */

import { isActionStep } from "../faults/step.ts";
import { Status } from "../platform/status.ts";
import { ClosingWorkload } from "./closing-restart.ts";
import { listNodes, monitorRoles, type RunContext } from "./context.ts";
import { checkHealth, waitForRejoin } from "./health.ts";
import { Interpreter } from "./interpreter.ts";
import { LoadWorkload } from "./load.ts";
import { createFailedOutcome, Phases } from "./phases.ts";
import type { PlannedRound } from "./plan.ts";
import { QueueWorkload } from "./queue.ts";
import type { Workload } from "./workload.ts";

/** Whether an adapter has `consume` is known only after the first wait for health. */
function createWorkload(context: RunContext, round: PlannedRound): Workload {
  if (context.hasWorkers) return new QueueWorkload(context, round);
  return round.isClosingRestart ? new ClosingWorkload(context) : new LoadWorkload(context, round);
}

async function runPhases(
  context: RunContext,
  round: PlannedRound,
  phases: Phases,
  isLast: () => boolean,
): Promise<void> {
  const isHealthy = await phases.run("health", () => checkHealth(context));
  await using workload = createWorkload(context, round);
  if (isHealthy) {
    const interpreter = new Interpreter(context, round, workload);
    using _monitor = monitorRoles(context, interpreter.injector.recordPoll);
    if (await phases.run("load", () => workload.start())) {
      try {
        await phases.run("fault", () => interpreter.runSteps());
      } finally {
        if (interpreter.hasStarted) await phases.run("revert", () => interpreter.revertAll());
      }
      if (interpreter.hasDiscardedWrites) phases.record({ phase: "restore", status: Status.ok, detail: "" });
      if (interpreter.hasStarted) await workload.recover(phases);
      await workload.stop();
      // If no step ran, an unhealthy cluster is INCONCLUSIVE and not LIVENESS.
      await phases.runRecovery(interpreter.hasStarted ? "rejoin" : "health", () => waitForRejoin(context));
      // This only records the final roles.
      await listNodes(context, true).catch(() => {});
      // A disk that has failed is reported by the check.
      await interpreter.sites.recordSites(interpreter.injector.state.nodes).catch(() => {});
    }
  }
  await workload.stop();
  await workload.check(phases, isLast());
}

/** A server may exit on a disk error, and on a sequence of faults that nobody has reviewed. */
const allowsExit = ({ steps, isGenerated }: PlannedRound): boolean =>
  Boolean(isGenerated) ||
  steps.filter(isActionStep).some(({ action }) => action === "fsync-error" || action === "disk-full");

/** Never throws: whatever fails is an outcome. `isLast` is called once the round's crash sites are known. */
export async function runRound(
  context: RunContext,
  number: number,
  round: PlannedRound,
  isLast: () => boolean,
): Promise<Phases> {
  const { output, statistics, signal, cluster, nodeTable } = context;
  const phases = new Phases(context, allowsExit(round));
  const ackedBefore = statistics.acked;
  output.writeEvent({ type: "round", number, round });
  await runPhases(context, round, phases, isLast).catch((error) =>
    phases.record(createFailedOutcome("soak", signal.aborted ? signal.reason : error)),
  );
  output.writeEvent({ type: "measurement", acked: statistics.update().acked - ackedBefore });
  if (phases.verdict !== "PASS" && !signal.aborted) {
    const logs = await cluster.readLogs?.(nodeTable.getNodes()).catch(() => []);
    output.writeEvent({ type: "logs", logs: logs ?? [] });
  }
  output.writeEvent({ type: "round-end" });
  return phases;
}
