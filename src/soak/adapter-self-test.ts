/** Two tests of a user's adapter. Without them, neither a loss nor a PASS that its list shows can be believed. */

import { Failure, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import type { RunContext } from "./context.ts";
import { assertSuccess } from "./script-process.ts";

const selfTestJobCount = 3;

export const outageTestName = "adapter-outage";

/**
 * A list that stops at its first page leaves out a new job, or drops an old one for it. Either way, a few more jobs
 * add to `missingIds`. `listMissingIds` reads the list as the check does, so it accepts whatever the check accepts.
 */
export async function assertListIsComplete(
  { scope, options, signal }: RunContext,
  missingIds: Set<string>,
  listMissingIds: () => Promise<Set<string>>,
): Promise<void> {
  await using script = scope.startWriter();
  for (let count = 0; count < selfTestJobCount; count++) assertSuccess(await scope.runIn(script, "jobsub", signal));
  if (await waitUntil(async () => (await listMissingIds()).isSubsetOf(missingIds), options.settle, 250)) return;
  throw new Failure(
    Status.failed,
    "the adapter's list is incomplete: with no fault in place, it left out a new job or dropped an older one for it; make it list every page",
  );
}

/** Whether the adapter gave a list, or for a job queue a count. `expect-jobs` is untrue if it gets another count. */
async function isAnswering({ scope, signal, hasWorkers }: RunContext, isPoll = false): Promise<boolean> {
  const { status } = await scope.run(hasWorkers ? "expect-jobs 0" : "joblist", signal, isPoll);
  return status === Status.ok || status === Status.untrue;
}

/** A `stdio:` adapter keeps its cache in its process, so the process that lists in an outage must have listed before. */
export async function primeAdapterList(context: RunContext): Promise<void> {
  if (context.scope.url.system.isAdapter) await isAnswering(context, true);
}

/** A list that succeeds while every node is down comes from a cache, or turns an error into an answer. */
export async function assertListFailsInOutage(context: RunContext): Promise<void> {
  const { scope, output, hasWorkers } = context;
  if (!scope.url.system.isAdapter) return;
  if (await isAnswering(context)) {
    throw new Failure(
      Status.failed,
      `the adapter's ${hasWorkers ? "count" : "list"} succeeded while every node was down; it must ask the cluster each time, and fail without an answer`,
    );
  }
  output.writeEvent({ type: "not-tested", name: outageTestName });
}
