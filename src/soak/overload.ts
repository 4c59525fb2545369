/** Gives a cluster on this machine more time to recover while other work keeps the cores from it. */

import { availableParallelism, loadavg } from "node:os";
import { catchUnavailable, NodeExitError, type RunContext } from "./context.ts";

/** Above this load average for each core, a server takes several times as long to recover. */
const maxLoadPerCore = 3;
const maxRepeatCount = 3;

/**
 * Runs `wait` again after its timeout, for as long as the machine is overloaded. A timeout that the user has set stands,
 * and so does that of a hunt's round, since the hunt confirms a slow recovery with no other cluster running.
 */
export async function repeatWhileOverloaded(context: RunContext, wait: () => Promise<unknown>): Promise<void> {
  const { cluster, plan, options, output } = context;
  const mayRepeat = cluster.isOwned && !options.electTimeout && !plan.rounds.some(({ isGenerated }) => isGenerated);
  for (let repeatCount = 0; ; repeatCount++) {
    const failure = await catchUnavailable(context, wait);
    if (!failure) return;
    const [load = 0] = loadavg();
    const isOverloaded = load > maxLoadPerCore * availableParallelism();
    if (!mayRepeat || failure instanceof NodeExitError || !isOverloaded || repeatCount === maxRepeatCount)
      throw failure;
    const text = `a wait timed out at a load average of ${Math.round(load)}, so it was repeated`;
    output.writeEvent({ type: "note", text });
  }
}
