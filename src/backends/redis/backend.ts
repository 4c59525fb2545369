/** Redis, through its sentinels. A scope is one hash, and a job is a field of it. */

import { setImmediate } from "node:timers/promises";
import * as v from "valibot";
import type { Backend, Page } from "../../client/backend.ts";
import { ClusterError, isRefusal, rethrowAsMaybeApplied, rethrowAsUnapplied } from "../../client/errors.ts";
import type { ClusterUrl } from "../../client/url.ts";
import { waitForMajority } from "../majority.ts";
import { computePageSize, samplePageSize } from "../page-size.ts";
import { createWriterCache, maxWriterSilenceMs } from "../writer-cache.ts";
import { FlatMap, type Info, loadCredentials, RedisConnection } from "./connection.ts";
import { getReplicationError, listDataNodes } from "./members.ts";
import { getPrimaryAddress } from "./sentinels.ts";

const maxPageSize = 20_000;
const maxFindCount = 10_000;
const Integer = v.number();
const Role = v.looseTuple([v.string()]);
const ScanReply = v.tuple([v.string(), FlatMap]);

export async function openBackend(url: ClusterUrl, timeoutMs: number): Promise<Backend> {
  const { scheme, masters, scope, options } = url;
  const { master: masterName = "mymaster" } = options;
  const requiredReplicaCount = Number(options.wait ?? 0);
  const key = `xce-test:${scope}`;
  const credentials = await loadCredentials(scheme);
  const connections = new Map<string, RedisConnection>();
  const unsentWaits = new Map<RedisConnection, Promise<number>>();
  /** From each address of a data node to its `Member.address`. */
  const memberAddresses = new Map<string, string>();
  let isClosed = false;

  function connect(address: string): RedisConnection {
    if (isClosed) throw new ClusterError("no-master", "the client is closed");
    let connection = connections.get(address);
    if (!connection || connection.isClosed) {
      const role = masters.includes(address) ? "sentinel" : "dataNode";
      connection = new RedisConnection(address, credentials[role], Math.max(timeoutMs, 5000));
      connections.set(address, connection);
    }
    return connection;
  }

  /** Connects to the node that a majority of the sentinels name as the primary, if its own role is master. */
  async function connectToPrimary(): Promise<RedisConnection> {
    const votes = masters.map((address) => getPrimaryAddress(connect(address), masterName));
    const connection = connect(await waitForMajority(votes, "sentinels"));
    const [role] = await connection.call(Role, "ROLE");
    if (role === "master") return connection;
    throw new ClusterError("not-ready", `the sentinels name ${connection.address} as the primary, but it is a replica`);
  }

  /** An answer counts only from a process that was the primary both before and after it. */
  async function readFromPrimary<Answer>(request: (connection: RedisConnection) => Promise<Answer>): Promise<Answer> {
    const connection = await connectToPrimary();
    const answer = await request(connection);
    if ((await connectToPrimary()) === connection) return answer;
    throw new ClusterError("not-ready", `${connection.address} was replaced while it answered`);
  }

  /** A node that is loading, resynchronising or following another primary has no comparable copy or offset. */
  async function getReplicaInfo(connection: RedisConnection): Promise<Info> {
    const [info, primaryInfo] = await Promise.all([
      connection.getInfo(),
      connectToPrimary().then((primary) => primary.getInfo()),
    ]);
    const error = getReplicationError(info, primaryInfo);
    if (error) throw new ClusterError("not-ready", `${connection.address} ${error}`);
    return info;
  }

  async function readFromReplica<Answer>(
    address: string,
    request: (connection: RedisConnection) => Promise<Answer>,
  ): Promise<Answer> {
    const connection = connect(address);
    await getReplicaInfo(connection);
    const answer = await request(connection);
    await getReplicaInfo(connection);
    return answer;
  }

  const countJobs = (connection: RedisConnection): Promise<number> => connection.call(Integer, "HLEN", key);

  /** A scan's cursor means nothing to another process, so on another connection the scan starts again. */
  async function scanPage(connection: RedisConnection, after?: string): Promise<Page> {
    const [connectionId, cursor, pageSize = samplePageSize] = after ? JSON.parse(after) : [];
    const start = connectionId === connection.id ? cursor : "0";
    const [nextCursor, fields] = await connection.call(ScanReply, "HSCAN", key, start, "COUNT", pageSize);
    const jobs = Array.from(fields, ([id, command]) => ({ id, state: "stored", command }));
    if (nextCursor === "0") return { jobs };
    const nextPageSize = computePageSize(jobs, maxPageSize);
    return { jobs, next: JSON.stringify([connection.id, nextCursor, nextPageSize]) };
  }

  /** `HMGET` returns the commands too, so the ids are sent in batches that are sized like pages. */
  async function findJobs(connection: RedisConnection, ids: string[]): Promise<string[]> {
    const foundIds: string[] = [];
    for (let offset = 0, batchSize = samplePageSize; offset < ids.length; ) {
      const batch = ids.slice(offset, offset + batchSize);
      const schema = v.pipe(v.array(v.nullable(v.string())), v.length(batch.length));
      const commands = await connection.call(schema, "HMGET", key, ...batch);
      foundIds.push(...batch.filter((_, index) => commands[index] !== null));
      offset += batch.length;
      batchSize = computePageSize(
        commands.map((command) => ({ command: command ?? "" })),
        maxFindCount,
      );
    }
    return foundIds;
  }

  /** `WAIT` covers every earlier write of its connection, and blocks the later ones, so writes share one. */
  async function waitForReplicas(connection: RedisConnection): Promise<void> {
    const wait =
      unsentWaits.get(connection) ??
      setImmediate().then(() => {
        unsentWaits.delete(connection);
        return connection.call(Integer, "WAIT", requiredReplicaCount, Math.ceil(Math.min(timeoutMs, 5000) / 3));
      });
    unsentWaits.set(connection, wait);
    const replicaCount = await wait.catch(rethrowAsMaybeApplied);
    if (replicaCount >= requiredReplicaCount) return;
    const detail = `${connection.address} applied the write, but only ${replicaCount} of the ${requiredReplicaCount} replicas that wait= requires confirmed it`;
    throw new ClusterError("not-ready", detail, { maybeApplied: true });
  }

  const getMemberAddress = ({ address }: RedisConnection): string => memberAddresses.get(address) ?? address;
  const withWriter = createWriterCache(connectToPrimary);

  return {
    nodes: [`the Redis primary "${masterName}"`],
    isSubmitIdempotent: true,
    mayRepeatJobs: true,
    retryAfterMs: maxWriterSilenceMs,
    probe: async () => countJobs(await connectToPrimary()),
    submit: (_, { id, command }, context) =>
      withWriter(context, async (connection) => {
        await connection.call(Integer, "HSET", key, id, command);
        if (requiredReplicaCount) await waitForReplicas(connection);
        return { id, node: getMemberAddress(connection) };
      }),
    delete: (_, id, context) =>
      withWriter(context, async (connection) => {
        const removed = await connection.call(Integer, "HDEL", key, id);
        if (removed && requiredReplicaCount) await waitForReplicas(connection);
        return { removed, node: getMemberAddress(connection) };
      }),
    readPage: (_, { after }) => readFromPrimary((connection) => scanPage(connection, after)),
    countJobs: () => readFromPrimary(countJobs),
    find: { limit: maxFindCount, among: (_, ids) => readFromPrimary((connection) => findJobs(connection, ids)) },
    async purge(_, { signal }) {
      const connection = await connectToPrimary().catch(rethrowAsUnapplied);
      const removed = await countJobs(connection).catch(rethrowAsUnapplied);
      signal.throwIfAborted();
      await connection.call(Integer, "UNLINK", key);
      return { removed, done: true };
    },
    async listMembers(context) {
      const nodes = await listDataNodes(masters.map(connect), masterName, connect, context);
      for (const { address, aliases } of nodes) for (const alias of aliases) memberAddresses.set(alias, address);
      return nodes.map(({ aliases, ...member }) => member);
    },
    async describeCluster() {
      const connection = await connectToPrimary();
      const info: Info = await connection.getInfo().catch((error) => (isRefusal(error) ? {} : Promise.reject(error)));
      return { version: info.valkey_version ? `Valkey ${info.valkey_version}` : info.redis_version };
    },
    // At its maxmemory, Redis evicts other users' keys or refuses their writes.
    async readUsage() {
      const { used_memory, maxmemory } = await (await connectToPrimary()).getInfo();
      return { used: Number(used_memory), limit: Number(maxmemory), description: "bytes of Redis's maxmemory" };
    },
    replicas: {
      readPage: (address, { after }) => readFromReplica(address, (connection) => scanPage(connection, after)),
      find: {
        limit: maxFindCount,
        among: (address, ids) => readFromReplica(address, (connection) => findJobs(connection, ids)),
      },
      getPosition: async (address) => BigInt((await getReplicaInfo(connect(address))).master_repl_offset ?? 0),
    },
    close() {
      isClosed = true;
      for (const connection of connections.values()) connection.close();
    },
  };
}
