/** Nomad, where a job is a parameterized batch job named `xce-test.SCOPE.ID` that is never dispatched. */

import pLimit from "p-limit";
import type { Backend, Page, PageRequest, RequestContext } from "../../client/backend.ts";
import { ClusterError, rethrowAsUnapplied } from "../../client/errors.ts";
import type { ClusterUrl } from "../../client/url.ts";
import { getActiveMs } from "../../platform/clock.ts";
import { computePageSize, samplePageSize } from "../page-size.ts";
import { openApi } from "./api.ts";
import { ScopeJobs } from "./jobs.ts";
import { confirmLeader, describeServers, listServers } from "./members.ts";

const maxPageSize = 4000;
const purgeBatchSize = 1000;
const purgeConcurrency = 16;

/** `minIndex` is the leader's index when the list began. A server whose state is older may not continue it. */
type Cursor = [token: string, pageSize: number, minIndex: number];

export async function openBackend(url: ClusterUrl, timeoutMs: number): Promise<Backend> {
  const api = await openApi(url);
  const scopeJobs = new ScopeJobs(api, url);

  /** With `stale`, the page comes from the server's own state, and otherwise from the leader's. */
  async function readPage(
    node: string,
    { after, idsOnly }: PageRequest,
    stale: boolean,
    context: RequestContext,
  ): Promise<Page> {
    if (!after) await confirmLeader(api, url.masters, node, context);
    const [token, pageSize, minIndex]: Cursor = after
      ? JSON.parse(after)
      : ["", idsOnly ? maxPageSize : samplePageSize, stale ? await scopeJobs.getIndex(node, false, context) : 0];
    // A blocking query lets a follower catch up. It returns when the index exceeds `index`.
    const blocking = minIndex > 1 && { index: minIndex - 1, wait: "500ms" };
    const query = { per_page: pageSize, meta: !idsOnly, next_token: token, stale, ...blocking };
    const { jobs, nextToken, index } = await scopeJobs.list(node, "0-0-", query, context);
    if (index < minIndex)
      throw new ClusterError(
        "not-ready",
        `${node} has the jobs up to index ${index}, and the leader up to ${minIndex}`,
      );
    const next = nextToken && JSON.stringify([nextToken, computePageSize(jobs, maxPageSize), minIndex || index]);
    return { jobs, next, isCursorPortable: true };
  }

  async function findJob(node: string, [id = ""]: string[], context: RequestContext): Promise<string[]> {
    await confirmLeader(api, url.masters, node, context);
    return (await scopeJobs.list(node, id, { per_page: 1 }, context)).jobs.map((job) => job.id);
  }

  /** Each job takes a request of its own, so a batch ends well before its deadline. */
  async function purgeJobs(node: string, context: RequestContext): Promise<{ removed: number; done: boolean }> {
    const { jobs, nextToken } = await confirmLeader(api, url.masters, node, context)
      .then(() => scopeJobs.list(node, "0-0-", { per_page: purgeBatchSize }, context))
      .catch(rethrowAsUnapplied);
    if (nextToken && jobs.length === 0)
      throw new ClusterError(
        "refused",
        `over ${purgeBatchSize} other jobs have the prefix ${scopeJobs.prefix}; use another scope`,
      );
    const stopAt = getActiveMs() + timeoutMs / 4;
    const failures: ClusterError[] = [];
    let sentCount = 0;
    let removed = 0;
    await pLimit(purgeConcurrency).map(jobs, async ({ id }) => {
      if (failures.length || (sentCount && getActiveMs() >= stopAt)) return;
      sentCount++;
      await scopeJobs.deregister(node, id, context).then(
        (wasPresent) => (removed += Number(wasPresent)),
        (error) => failures.push(error),
      );
    });
    const [failure] = failures;
    if (!failure) return { removed, done: !nextToken && sentCount === jobs.length };
    throw failure.withMaybeApplied(removed > 0 || failures.some(({ maybeApplied }) => maybeApplied));
  }

  return {
    nodes: url.masters,
    isSubmitIdempotent: true,
    probe: (node, context) => scopeJobs.getIndex(node, false, context),
    purge: purgeJobs,
    async submit(node, job, context) {
      return { id: job.id, node, position: String(await scopeJobs.register(node, job, context)) };
    },
    delete: async (node, id, context) => ({ removed: Number(await scopeJobs.deregister(node, id, context)) }),
    readPage: (node, request, context) => readPage(node, request, false, context),
    find: { limit: 1, among: findJob },
    listMembers: (context) => listServers(api, url.masters, scopeJobs, context),
    describeCluster: (node, context) => describeServers(api, node, context),
    // Each server generates a random id at its first start.
    getInstanceIds: async (node, context) =>
      (await describeServers(api, node, context)).voters?.map(({ id }) => id) ?? [],
    replicas: {
      readPage: (address, request, context) => readPage(address, request, true, context),
      // Raft's own applied_index runs ahead of the state: it counts entries that are still queued.
      getPosition: async (address, context) => BigInt(await scopeJobs.getIndex(address, true, context)),
    },
    close: api.close,
  };
}
