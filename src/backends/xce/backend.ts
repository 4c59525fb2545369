import type { Backend, Member, RequestContext } from "../../client/backend.ts";
import { ClusterError, rethrowAsClusterError, rethrowAsUnapplied } from "../../client/errors.ts";
import { describeFailedMember, probeMember } from "../../client/members.ts";
import { type ClusterUrl, splitAddress } from "../../client/url.ts";
import { SocketClient } from "../../platform/json-lines.ts";
import { formatExcerpt } from "../../platform/text.ts";
import {
  type Denial,
  findInvalidReplyField,
  listsOperation,
  maxFindIds,
  type Query,
  type Reply,
  type Results,
} from "./wire.ts";

const pageSize = 10_000;

function createDenialError(node: string, reply: Denial): ClusterError {
  switch (reply.status) {
    case "redirect":
      return new ClusterError("redirect", `${node} names ${formatExcerpt(reply.primary)} as the primary`, {
        primary: reply.primary.toLowerCase(),
      });
    case "no-master":
      return new ClusterError("no-master", `${node} knows of no primary`);
    case "not-ready":
      return new ClusterError("not-ready", `${node} is starting`);
    case "error":
      return new ClusterError("refused", `${node} says: ${formatExcerpt(reply.message)}`);
  }
}

export function openBackend({ masters, scope }: ClusterUrl, timeoutMs: number): Backend {
  const connections = new Map<string, SocketClient>();
  /** Kept for each connection, because during an upgrade the nodes of one cluster differ. */
  const connectionsWithDelete = new WeakSet<SocketClient>();

  function getConnection(node: string): SocketClient {
    let connection = connections.get(node);
    if (connection && connection.silenceMs > Math.max(timeoutMs, 5000)) connection.abort("stayed silent", "timeout");
    if (!connection || connection.closeError) {
      connection = new SocketClient(node, splitAddress(node));
      connections.set(node, connection);
    }
    return connection;
  }

  async function sendQuery<Q extends Query>(node: string, query: Q): Promise<Reply<Q["op"]>> {
    const frame = await getConnection(node)
      .send({ scope, ...query })
      .catch(rethrowAsClusterError);
    const invalidField = findInvalidReplyField(frame, query.op);
    if (invalidField)
      throw new ClusterError("bad-reply", `${node} answered ${query.op} with no valid "${invalidField}"`);
    return frame as unknown as Reply<Q["op"]>;
  }

  async function getResult<Q extends Query>(node: string, query: Q): Promise<Results[Q["op"]]> {
    const reply = await sendQuery(node, query);
    if (reply.status !== "ok") throw createDenialError(node, reply as Denial);
    return reply as Results[Q["op"]];
  }

  /** A follower that redirects a replica read has no readable copy. */
  const getReplicaResult = <Q extends Query>(node: string, query: Q): Promise<Results[Q["op"]] | undefined> =>
    getResult(node, { ...query, replica: true }).catch((error: ClusterError) =>
      error.kind === "redirect" ? undefined : Promise.reject(error),
    );

  async function supportsDelete(node: string): Promise<boolean> {
    const connection = getConnection(node);
    if (connectionsWithDelete.has(connection)) return true;
    const isListed = listsOperation(await getResult(node, { op: "find", ids: [] }), "delete");
    if (isListed) connectionsWithDelete.add(connection);
    return isListed;
  }

  async function listMembers(context: RequestContext): Promise<Member[]> {
    const replies = await Promise.all(
      masters.map((node) => probeMember(context, () => sendQuery(node, { op: "find", ids: [] }))),
    );
    const primaries = masters.filter((_, index) => (replies[index] as Reply).status === "ok");
    return replies.map((reply, index): Member => {
      const address = masters[index] as string;
      if (reply instanceof ClusterError) return describeFailedMember(address, reply);
      if (reply.status !== "redirect") return { address, role: reply.status === "ok" ? "primary" : "starting" };
      // A follower may know the primary by a name that the URL does not use.
      const isStale = masters.includes(reply.primary) && !primaries.includes(reply.primary);
      return { address, role: "follower", unhealthyReason: isStale ? `still follows ${reply.primary}` : undefined };
    });
  }

  return {
    nodes: masters,
    isSubmitIdempotent: true,
    retryAfterMs: 3000,
    listMembers,
    probe: async (node) => void (await getResult(node, { op: "find", ids: [] })),
    submit: async (node, job) => ({ id: (await getResult(node, { op: "submit", ...job })).id, node }),
    supportsDelete,
    async delete(node, id) {
      if (!(await supportsDelete(node).catch(rethrowAsUnapplied)))
        throw new ClusterError("refused", `${node} does not list "delete" in its operations`);
      return { removed: (await getResult(node, { op: "delete", id })).removed, node };
    },
    readPage: (node, { after }) => getResult(node, { op: "list", limit: pageSize, after }),
    countJobs: async (node) => (await getResult(node, { op: "list", limit: 0 })).total,
    find: { limit: maxFindIds, among: async (node, ids) => (await getResult(node, { op: "find", ids })).found },
    purge: async (node) => ({ removed: (await getResult(node, { op: "purge" })).removed, done: true }),
    replicas: {
      readPage: (node, { after }) => getReplicaResult(node, { op: "list", limit: pageSize, after }),
      find: {
        limit: maxFindIds,
        among: async (node, ids) => (await getReplicaResult(node, { op: "find", ids }))?.found,
      },
    },
    close() {
      for (const connection of connections.values()) connection.abort("is no longer needed");
    },
  };
}
