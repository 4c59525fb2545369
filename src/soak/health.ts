/** The waits for health before and after a fault. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Member } from "../client/backend.ts";
import { ignoreUnavailable } from "../faults/effects.ts";
import { Failure, Status } from "../platform/status.ts";
import { rejectOnAbort, waitUntil } from "../platform/wait.ts";
import { listMembers, listNodes, NodeExitError, type RunContext, waitUntilHealthy } from "./context.ts";
import { assertSuccess } from "./script-process.ts";

/** Patroni records a standby as fit for promotion two seconds after it has named it. */
const standbyRecordDelayMs = 3000;

/** Refuses a URL that omits a voting member or reaches one twice. */
async function verifyMembers({ scope, signal }: RunContext): Promise<{ version?: string }> {
  return assertSuccess(await scope.run<{ version?: string }>("expect-members", signal));
}

const formatStandbys = (members: Member[] = []): string =>
  members.flatMap(({ address, synchronousStandbys: names }) => (names ? `${address} ${names}` : [])).join();

/** In synchronous mode no node may be promoted until the primary has a synchronous standby again. */
async function waitForStandbys(context: RunContext): Promise<void> {
  const { synchronousStandbys: previous, timeoutMs, signal } = context;
  if (previous === undefined) return;
  let current = "";
  const hasStandbys = async (): Promise<boolean> => {
    signal.throwIfAborted();
    current = formatStandbys(await listMembers(context, true).catch(ignoreUnavailable));
    return current !== "";
  };
  if (!(await waitUntil(hasStandbys, timeoutMs, 250)))
    throw new Failure(Status.unavailable, `the primary had no synchronous standby again within ${timeoutMs} ms`);
  context.synchronousStandbys = current;
  if (current !== previous) await sleep(standbyRecordDelayMs, undefined, { signal });
}

/** A fault on a degraded cluster would take away its quorum, and make the soak the cause of the outage. */
export async function checkHealth(context: RunContext): Promise<void> {
  await (context.description ? waitUntilHealthy(context) : checkFirstHealth(context));
  await waitForStandbys(context);
  await rejectOnAbort(Promise.resolve(context.cluster.waitUntilReady?.()), context.signal);
}

async function checkFirstHealth(context: RunContext): Promise<void> {
  // Also before the wait, which would never end if the member that the URL omits were the primary.
  if (!context.cluster.isOwned) await verifyMembers(context).catch(ignoreUnavailable);
  await waitUntilHealthy(context).catch((error) => {
    throw error instanceof NodeExitError
      ? new Failure(Status.failed, `the cluster did not start: ${error.message}`)
      : error;
  });
  const nodes = await listNodes(context);
  const { version } = await verifyMembers(context);
  await context.cluster.prepareNodes?.(nodes);
  await context.cluster.syncDisks?.();
  context.description = { version };
}

/** Runs `wait`, and restarts, once, each node that exits meanwhile. */
export async function restartExitedNodes(
  context: RunContext,
  wait: () => Promise<unknown>,
  notes: string[],
): Promise<void> {
  const restarted = new Set<number | undefined>([undefined]);
  for (;;) {
    try {
      return void (await wait());
    } catch (error) {
      if (!(error instanceof NodeExitError) || error.exits.some(({ node }) => restarted.has(node))) throw error;
      for (const { node } of error.exits) restarted.add(node);
      notes.push(`restarted after the disk error: ${error.message}`);
      await context.cluster.revert({ type: "kill", nodes: context.nodeTable.getNodes([...restarted]) });
    }
  }
}
