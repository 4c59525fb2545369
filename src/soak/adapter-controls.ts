/** Two tests of a user's adapter, without which neither its loss nor its PASS can be believed. */

import type { Job } from "../client/backend.ts";
import { Failure, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import type { RunContext } from "./context.ts";
import { assertSuccess } from "./script-process.ts";

const controlJobCount = 3;

export const outageControl = "adapter-outage";

/** A list that stops at its first page leaves out a new job, or drops an old one for it. */
export async function assertListIsComplete({ scope, plan, signal }: RunContext): Promise<void> {
  await using script = scope.startWriter();
  const run = async <Result>(line: string): Promise<Result> =>
    assertSuccess(await scope.runIn<Result>(script, line, signal));
  const listIds = async (): Promise<Set<string>> =>
    new Set((await run<{ jobs: Job[] }>("joblist")).jobs.map(({ id }) => id));

  const expectedIds = await listIds();
  for (let count = 0; count < controlJobCount; count++) expectedIds.add((await run<{ id: string }>("jobsub")).id);
  if (await waitUntil(async () => expectedIds.isSubsetOf(await listIds()), plan.options.settle, 250)) return;
  throw new Failure(
    Status.failed,
    "the adapter's list is incomplete: with no fault in place, it left out a new job or dropped an older one for it; make it list every page",
  );
}

/** A list that succeeds while every node is down comes from a cache, or turns an error into an answer. */
export async function assertListFailsInOutage({ scope, signal, notTested }: RunContext): Promise<void> {
  // In a process that has listed before, since a `stdio:` adapter's cache lives in its process.
  const { status } = await scope.run("joblist", signal);
  if (status === Status.ok) {
    throw new Failure(
      Status.failed,
      "the adapter's list succeeded while every node was down; it must ask the cluster each time, and fail without an answer",
    );
  }
  notTested.delete(outageControl);
}
