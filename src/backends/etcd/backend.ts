/**
 * etcd, where a job is the key `xce-test/SCOPE/ID`. A linearizable read is served from the member's own copy, once
 * that has reached the leader's commit index, so the same read serves for the cluster and for one replica.
 */

import { array, boolean, object, optional, string } from "valibot";
import type { Backend, Page, PageRequest, RequestContext } from "../../client/backend.ts";
import { rethrowAsUnapplied } from "../../client/errors.ts";
import type { ClusterUrl } from "../../client/url.ts";
import { openTransport } from "../http.ts";
import { samplePageSize } from "../page-size.ts";
import { rejectRestrictions } from "../security.ts";
import { Gateway, retryAfterMs, tlsVariables } from "./gateway.ts";
import { Membership, Uint64 } from "./members.ts";
import {
  firstKeyLimit,
  getFirstCursor,
  idRangeEnd,
  idRangeStart,
  type RangeReader,
  readFirstPage,
  readPage,
  readRange,
} from "./pages.ts";

const header = object({ cluster_id: optional(Uint64), member_id: Uint64, revision: Uint64 });
const Put = object({ header });
const Deleted = object({ header, deleted: optional(Uint64, "0") });
const Range = object({
  header,
  kvs: optional(array(object({ key: string(), value: optional(string(), "") })), []),
  more: optional(boolean(), false),
  count: optional(Uint64, "0"),
});

const encodeBase64 = (text: string): string => Buffer.from(text).toString("base64");
const decodeBase64 = (text: string): string => Buffer.from(text, "base64").toString();

export async function openBackend(url: ClusterUrl): Promise<Backend> {
  if (url.scheme === "etcd") rejectRestrictions({ ETCDCTL_INSECURE_TRANSPORT: /^(1|t|true)$/i });
  const transport = await openTransport(url, tlsVariables);
  const gateway = new Gateway(transport);
  const membership = new Membership(gateway);
  const prefix = `xce-test/${url.scope}/`;
  const encodeKey = (id: string): string => encodeBase64(prefix + id);
  const encodeRange = (from: string, to: string): object => ({ key: encodeKey(from), range_end: encodeKey(to) });
  const fetchRange = (node: string, request: object, context: RequestContext) =>
    gateway.call(node, "kv/range", request, Range, context);

  async function countKeys(node: string, keys: object, context: RequestContext): Promise<number> {
    return Number((await fetchRange(node, { ...keys, count_only: true }, context)).count);
  }
  async function deleteKeys(node: string, keys: object, context: RequestContext): Promise<number> {
    return Number((await gateway.call(node, "kv/deleterange", keys, Deleted, context)).deleted);
  }
  const probeRequest = { key: encodeKey(idRangeStart), count_only: true };
  const probeReplica = (address: string, context: RequestContext): Promise<unknown> =>
    fetchRange(address, { ...probeRequest, serializable: membership.learners.has(address) }, context);

  /** The nodes where only the gateway works, as behind an HTTP proxy or at a --listen-client-http-urls address. */
  const gatewayOnlyNodes = new Set<string>();

  /** The first page is read through the JSON gateway, which avoids loading the gRPC code, and later pages over gRPC. */
  const createReader = (
    node: string,
    keysOnly: boolean,
    serializable: boolean,
    context: RequestContext,
  ): RangeReader => ({
    node,
    prefix,
    async fetch(from, to, limit) {
      const isFirstRequest = limit === samplePageSize || (from === idRangeStart && limit <= firstKeyLimit);
      const usesGrpc = !isFirstRequest && !gatewayOnlyNodes.has(node);
      if (usesGrpc) {
        const { fetchGrpcRange } = await import("./grpc.ts");
        const request = { from: prefix + from, to: prefix + to, limit, keysOnly, serializable };
        try {
          return await gateway.withToken(node, context, (token) =>
            fetchGrpcRange(transport, node, request, token, context),
          );
        } catch (error) {
          if (context.signal.aborted) throw error;
        }
      }
      const request = { ...encodeRange(from, to), limit, keys_only: keysOnly, serializable };
      const { kvs, more, count } = await fetchRange(node, request, context);
      if (usesGrpc) gatewayOnlyNodes.add(node);
      const decodedKvs = kvs.map(({ key, value }) => ({ key: decodeBase64(key), value: decodeBase64(value) }));
      return { kvs: decodedKvs, more, count: Number(count) };
    },
  });

  async function readJobs(
    node: string,
    { after, idsOnly }: PageRequest,
    serializable: boolean,
    context: RequestContext,
  ): Promise<Page> {
    const reader = createReader(node, idsOnly, serializable, context);
    const { jobs, next, total } = await (after ? readPage(reader, JSON.parse(after)) : readFirstPage(reader, idsOnly));
    return { jobs, next: next && JSON.stringify(next), total, isCursorPortable: true };
  }

  const firstPurgeCursor = getFirstCursor(true);
  let purgeCursor = firstPurgeCursor;

  return {
    nodes: url.masters,
    isSubmitIdempotent: true,
    retryAfterMs,
    probe: (node, context) => fetchRange(node, probeRequest, context),
    async submit(node, { id, command }, context) {
      const request = { key: encodeKey(id), value: encodeBase64(command) };
      const { header } = await gateway.call(node, "kv/put", request, Put, context);
      return { id, node, position: header.revision };
    },
    delete: async (node, id, context) => ({ removed: await deleteKeys(node, { key: encodeKey(id) }, context) }),
    readPage: (node, request, context) => readJobs(node, request, false, context),
    countJobs: (node, context) => countKeys(node, encodeRange(idRangeStart, idRangeEnd), context),
    find: {
      limit: 1,
      among: async (node, ids, context) =>
        (await countKeys(node, { key: encodeKey(ids[0] ?? "") }, context)) ? ids : [],
    },
    async purge(node, context) {
      const cursor = purgeCursor;
      const { next } = await readRange(createReader(node, true, false, context), cursor).catch(rethrowAsUnapplied);
      const removed = await deleteKeys(node, encodeRange(cursor[0], next?.[0] ?? idRangeEnd), context);
      purgeCursor = next ?? firstPurgeCursor;
      // Only a batch that spanned the entire scope shows that nothing is left.
      return { removed, done: cursor === firstPurgeCursor && !next };
    },
    listMembers: (context) =>
      Promise.all(url.masters.map((address) => membership.getMember(address, probeReplica, context))),
    describeCluster: (node, context) => membership.describe(node, context),
    // etcd derives this id from the first members' peer URLs and --initial-cluster-token, so only a new token changes it.
    getInstanceIds: async (node, context) =>
      [(await fetchRange(node, probeRequest, context)).header.cluster_id ?? []].flat(),
    // At its quota, etcd refuses every client's writes until an operator disarms the alarm.
    async readUsage(node, context) {
      const { body } = await transport.send(node, { method: "GET", path: "/metrics", headers: {} }, context);
      const getMetric = (name: string): number => Number(new RegExp(`^${name} (.*)`, "m").exec(body)?.[1]);
      return {
        used: getMetric("etcd_mvcc_db_total_size_in_bytes"),
        limit: getMetric("etcd_server_quota_backend_bytes"),
        description: "bytes of etcd's quota (--quota-backend-bytes, freed by compaction and defragmentation)",
      };
    },
    replicas: {
      readPage: (address, request, context) => readJobs(address, request, membership.learners.has(address), context),
      getPosition: async (address, context) => BigInt((await membership.getStatus(address, context)).raftAppliedIndex),
    },
    close: transport.close,
  };
}
