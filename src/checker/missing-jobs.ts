/** Recognizes missing jobs that are no proof of a loss, because a correct cluster would lack them too. */

import type { Client } from "../client/client.ts";
import { getEpochMs } from "../platform/clock.ts";
import { createUsageError, Failure, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { type History, JobState } from "./history.ts";

/** The first job that was acknowledged from `startIndex` on, and still must exist. */
function findFirstAckedIndex(history: History, startIndex: number, endIndex: number): number {
  for (let index = startIndex; index < endIndex; index++) if (history.getState(index) === JobState.acked) return index;
  return -1;
}

/**
 * Throws a usage error if the journal was written to an earlier cluster on the same addresses. A cluster can also get
 * new ids while it keeps its data, as when all its servers are replaced in turn, so its oldest job must be missing too.
 */
async function verifySameInstance(client: Client, history: History, missingIndexes: number[]): Promise<void> {
  const currentIds = history.instances.length > 0 ? await client.getInstanceIds() : [];
  for (const [number, { ids, startIndex }] of history.instances.entries()) {
    if (currentIds.length === 0 || ids.some((id) => currentIds.includes(id))) continue;
    const endIndex = history.instances[number + 1]?.startIndex ?? history.size;
    if (!missingIndexes.includes(findFirstAckedIndex(history, startIndex, endIndex))) continue;
    const instances = `its identity was ${formatExcerpt(ids.join())}, and is now ${formatExcerpt(currentIds.join())}`;
    throw createUsageError(`the cluster was created anew after the journal was written: ${instances}`);
  }
}

/** Throws if each missing job is so old that the system would no longer list it had someone cancelled it. */
async function verifyWithinRetention(client: Client, history: History, missingIndexes: number[]): Promise<void> {
  const { getCancelledRetention } = client.backend;
  if (!getCancelledRetention) return;
  const { retentionMs, setting } = await client.call(getCancelledRetention);
  const oldestRetainedAt = getEpochMs() - retentionMs;
  if (missingIndexes.some((index) => history.getStart(index) > oldestRetainedAt)) return;
  const cause = `${client.system.name} forgets a cancelled job after ${setting} (${retentionMs / 1000} s)`;
  const remedy = "if nobody can have cancelled them, add --strict to report them as lost";
  const summary = `cannot tell whether ${missingIndexes.length} missing jobs were lost or cancelled`;
  throw new Failure(Status.unavailable, `${summary}: ${cause}, and they are older than that; ${remedy}`);
}

export async function verifyMissingJobsAreLost(
  client: Client,
  history: History,
  missingIndexes: number[],
): Promise<void> {
  await verifySameInstance(client, history, missingIndexes);
  await verifyWithinRetention(client, history, missingIndexes);
}
