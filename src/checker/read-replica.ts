/** Reads one replica, or the current primary, into a snapshot. */

import { type Client, type Finder, getMissingIds } from "../client/client.ts";
import { type FetchPage, ShortListError, scanList } from "../client/list.ts";
import type { Observation } from "./anomalies.ts";
import { collectGarbage, type History, JobState } from "./history.ts";
import { Mismatch, ReplicaSnapshot } from "./snapshot.ts";

const minListedJobs = 50_000;

export class UnreadableReplicaError extends Error {}

interface JobSource {
  fetchPage: FetchPage;
  find?: { limit: number; findMissing: Finder };
}

function assertReadable<Answer>(answer: Answer | undefined): Answer {
  if (answer === undefined) throw new UnreadableReplicaError();
  return answer;
}

function createSource(client: Client, isFull: boolean, address?: string): JobSource {
  if (address === undefined) {
    const { find } = client.backend;
    return {
      fetchPage: client.createPageFetcher(!isFull),
      find: find && { limit: find.limit, findMissing: client.createFinder() },
    };
  }
  const replicas = assertReadable(client.backend.replicas);
  const { find } = replicas;
  return {
    fetchPage: (after) =>
      client.callMember(address, async (node, context) => ({
        ...assertReadable(await replicas.readPage(node, { after, idsOnly: !isFull }, context)),
        node,
      })),
    find: find && {
      limit: find.limit,
      findMissing: (ids) =>
        client.callMember(address, async (node, context) =>
          getMissingIds(node, ids, assertReadable(await find.among(node, ids, context))),
        ),
    },
  };
}

/** Looks up the acknowledged ids, or only those that `previous` lacked. */
async function lookUpIds(
  { limit, findMissing }: NonNullable<JobSource["find"]>,
  history: History,
  previous?: Pick<Observation, "mismatches">,
): Promise<ReplicaSnapshot> {
  const snapshot = new ReplicaSnapshot(history, { isFull: false });
  async function lookUpBatch(indexes: number[]): Promise<void> {
    collectGarbage(history.size, indexes.length);
    const ids = indexes.map((index) => history.getId(index));
    const missingIds = new Set(await findMissing(ids));
    indexes.forEach((index, offset) => {
      if (missingIds.size === 0 || !missingIds.has(ids[offset] as string)) snapshot.markPresent(index);
    });
  }
  let previousBatch: Promise<void> | undefined;
  for (let index = 0; index < history.size; ) {
    const indexes: number[] = [];
    for (; index < history.size && indexes.length < limit; index++) {
      if (history.getState(index) !== JobState.acked) continue;
      if (previous && !previous.mismatches[index]) snapshot.markPresent(index);
      else indexes.push(index);
    }
    if (indexes.length === 0) continue;
    const batch = lookUpBatch(indexes);
    batch.catch(() => {});
    // The server works on one batch while the next is prepared.
    await previousBatch;
    previousBatch = batch;
  }
  await previousBatch;
  return snapshot;
}

/** Reads the copy of the member at `address`. With no address, it reads whichever node is primary. */
export async function readSnapshot(
  client: Client,
  history: History,
  isFull: boolean,
  address?: string,
  previous?: Observation,
): Promise<ReplicaSnapshot> {
  const { fetchPage, find } = createSource(client, isFull, address);
  if (!isFull && find && find.limit > 1) {
    // A list reads the store in order, so it is faster when a large history names most of the scope.
    const isListFaster =
      !previous &&
      history.ackedCount >= minListedJobs &&
      ((await fetchPage()).total ?? Infinity) < 2 * history.ackedCount;
    if (!isListFaster) return lookUpIds(find, history, previous);
  }
  const { mayRepeatJobs, omitsPayloads } = client.backend;
  try {
    return await scanList(
      async (after) => {
        const page = await fetchPage(after);
        collectGarbage(history.size, page.jobs.length);
        return page;
      },
      () => new ReplicaSnapshot(history, { isFull, mayRepeatJobs, omitsPayloads }),
    );
  } catch (error) {
    if (!(error instanceof ShortListError) || !find) throw error;
    // A store that loses a job may keep its old total, so the short list is accepted if lookups confirm what it lacks.
    const snapshot = error.sink as ReplicaSnapshot;
    const mismatches = snapshot.getMismatches().map((bits) => bits & Mismatch.missing);
    const confirmed = (await lookUpIds(find, history, { mismatches })).getMismatches();
    if (mismatches.some((bits, index) => bits !== confirmed[index])) throw error;
    return snapshot;
  }
}
