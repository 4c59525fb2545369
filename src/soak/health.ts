/** The waits for health before and after a fault. */

import { setTimeout as sleep } from "node:timers/promises";
import type { ClusterDescription, Member } from "../client/backend.ts";
import { Failure, getStatus, Status } from "../platform/status.ts";
import { rejectOnAbort, waitUntil } from "../platform/wait.ts";
import { assertRepliesAreValid, describeReplies, testAdapterFunctions } from "./adapter-functions.ts";
import { listMembers, listNodes, NodeExitError, type RunContext, waitUntilHealthy } from "./context.ts";
import { ignoreUnavailable } from "./effects.ts";
import { repeatWhileOverloaded } from "./overload.ts";
import { assertSuccess } from "./script-process.ts";

/** Patroni records a standby as fit for promotion two seconds after it has named it. */
const standbyRecordDelayMs = 3000;

/** Refuses a URL that omits a voting member or reaches one twice. */
async function verifyMembers({ scope, signal }: RunContext): Promise<ClusterDescription> {
  return assertSuccess(await scope.run<ClusterDescription>("expect-members", signal));
}

const formatStandbys = (members: Member[] = []): string =>
  members.flatMap(({ address, synchronousStandbys: names }) => (names ? `${address} ${names}` : [])).join();

/** In synchronous mode no node may be promoted until the primary has a synchronous standby again. */
async function waitForStandbys(context: RunContext): Promise<void> {
  const { synchronousStandbys: previous, electTimeoutMs: timeoutMs, signal } = context;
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
  await (context.isPrepared ? waitUntilHealthy(context) : checkFirstHealth(context));
  await waitForStandbys(context);
  await rejectOnAbort(Promise.resolve(context.cluster.waitUntilReady?.()), context.signal);
}

async function checkFirstHealth(context: RunContext): Promise<void> {
  // This is checked before the wait too, which would time out if the member that the URL omits were the primary.
  if (!context.cluster.isOwned) await verifyMembers(context).catch(ignoreUnavailable);
  const { cluster, electTimeoutMs } = context;
  await assertRepliesAreValid(context);
  await waitUntilHealthy(context, Math.max(electTimeoutMs, cluster.startTimeoutMs ?? 0)).catch(async (error) => {
    if (error instanceof NodeExitError) throw new Failure(Status.failed, `the cluster did not start: ${error.message}`);
    const awaited =
      getStatus(error) === Status.unavailable && (await cluster.describeStartup?.().catch(() => undefined));
    if (getStatus(error) !== Status.unavailable) throw error;
    const details = [...(awaited ? [`still waiting for ${awaited}`] : []), ...(await describeReplies(context))];
    throw new Failure(Status.unavailable, [error.message, ...details].join("; "));
  });
  const nodes = await listNodes(context);
  const { version, operations } = await verifyMembers(context);
  const hasWorkers = operations?.includes("consume") ?? false;
  context.hasWorkers = hasWorkers;
  await testAdapterFunctions(context);
  await context.cluster.prepareNodes?.(nodes);
  await context.cluster.syncDisks?.();
  context.output.writeEvent({ type: "cluster", cluster: { version, hasWorkers, nodes: context.nodeTable.addresses } });
  context.isPrepared = true;
}

/** The wait that decides whether the cluster has recovered from a fault. */
export function waitForRejoin(context: RunContext): Promise<void> {
  const { electTimeoutMs, options } = context;
  return repeatWhileOverloaded(context, () => waitUntilHealthy(context, electTimeoutMs, options.rejoinSettle));
}

/** Runs `wait`. A node that exits meanwhile is started again, but only once, and `wait` then runs again. */
export async function restartExitedNodes(context: RunContext, wait: () => Promise<unknown>): Promise<void> {
  const restartedNodes = new Set<number>();
  for (;;) {
    try {
      return void (await wait());
    } catch (error) {
      if (!(error instanceof NodeExitError)) throw error;
      // Node 0 stands for a service, which is never restarted.
      const numbers = error.exits.map(({ node = 0 }) => node);
      if (numbers.some((number) => number === 0 || restartedNodes.has(number))) throw error;
      for (const number of numbers) restartedNodes.add(number);
      context.output.writeEvent({ type: "note", text: `started again after its exit: ${error.message}` });
      await context.cluster.revert({ type: "kill", nodes: context.nodeTable.getNodes(numbers) });
    }
  }
}
