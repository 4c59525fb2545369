/** Gives a cluster on this machine more time to recover while other work keeps the cores from it. */

import { availableParallelism, loadavg } from "node:os";
import { getStatus, Status } from "../platform/status.ts";
import { NodeExitError, type RunContext } from "./context.ts";
import { isHuntPlan } from "./plan.ts";

/** Above this load average for each core, a server takes several times as long to recover. */
const maxLoadPerCore = 3;
const maxRepeatCount = 3;

/** A wait for a takeover times out with the status `liveness`, and any other wait with `unavailable`. */
const isTimeout = (error: unknown): boolean =>
  !(error instanceof NodeExitError) &&
  (getStatus(error) === Status.unavailable || getStatus(error) === Status.liveness);

/**
 * Runs `wait` again after its timeout, for as long as the machine is overloaded. A timeout that the user has set stands,
 * and so does that of a hunt's round, since the hunt confirms a slow recovery with no other cluster running.
 */
export async function repeatWhileOverloaded(context: RunContext, wait: () => Promise<unknown>): Promise<void> {
  const { cluster, plan, options, output, signal } = context;
  const mayRepeat = cluster.isOwned && !options.electTimeout && !isHuntPlan(plan);
  for (let repeatCount = 0; ; repeatCount++) {
    try {
      return void (await wait());
    } catch (error) {
      const [load = 0] = loadavg();
      const isOverloaded = load > maxLoadPerCore * availableParallelism();
      if (!mayRepeat || !isTimeout(error) || signal.aborted || !isOverloaded || repeatCount === maxRepeatCount)
        throw error;
      const text = `a wait timed out at a load average of ${Math.round(load)}, so it was repeated`;
      output.writeEvent({ type: "note", text });
    }
  }
}
