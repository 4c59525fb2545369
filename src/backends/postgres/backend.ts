/** PostgreSQL, through SQL alone. A job is a row, and each is committed by itself. */

import type { Backend, RequestContext } from "../../client/backend.ts";
import { ClusterError, rethrowAsUnapplied } from "../../client/errors.ts";
import type { ClusterUrl } from "../../client/url.ts";
import { createWriterCache, maxWriterSilenceMs } from "../writer-cache.ts";
import { readConnectionConfig } from "./config.ts";
import { findPrimary, listMembers } from "./members.ts";
import { Server } from "./server.ts";
import { countRows, ensureTable, findIds, hasTable, readTablePage } from "./table.ts";

const findLimit = 10_000;
const purgeBatchSize = 50_000;

// Statements with a name are prepared once on each connection.
const insertStatement = {
  name: "xce_test_insert",
  text: "INSERT INTO xce_test_jobs VALUES ($1, $2, $3) RETURNING pg_current_wal_insert_lsn() AS position",
};
const deleteStatement = { name: "xce_test_delete", text: "DELETE FROM xce_test_jobs WHERE scope = $1 AND id = $2" };
const purgeStatement = `DELETE FROM xce_test_jobs
  WHERE ctid = ANY (ARRAY (SELECT ctid FROM xce_test_jobs WHERE scope = $1 LIMIT ${purgeBatchSize}))`;

// The insert position covers asynchronous commits too. WAL that ends in no commit can stay unflushed for 15 s, and no
// standby can reach it meanwhile, so txid_current() adds a commit record, which the WAL writer flushes.
const positionQuery = `
  SELECT (CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0')::text AS position,
    CASE WHEN standby THEN NULL WHEN pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn() THEN txid_current() END
  FROM pg_is_in_recovery() AS standby`;

const blockedCommitsQuery = `SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'
  AND application_name = current_setting('application_name') AND query_start < now() - $1 * interval '1 ms'`;

const instanceQuery = "SELECT system_identifier::text AS id FROM pg_control_system()";
const descriptionQuery = "SELECT current_setting('server_version') AS version";

export async function openBackend(url: ClusterUrl, timeoutMs: number): Promise<Backend> {
  const { scope } = url;
  const config = await readConnectionConfig(url, timeoutMs);
  const servers = url.masters.map((address) => new Server(address, config));
  const getServer = (address: string): Server => servers[url.masters.indexOf(address)] as Server;

  /**
   * A commit that waits for a synchronous standby keeps its backend after its connection has timed out and closed.
   * Later commits would wait too, so none is sent until those have ended, or they would use up `max_connections`.
   */
  async function findWritablePrimary(context: RequestContext): Promise<Server> {
    const server = await findPrimary(servers, context);
    const { length } = await server.read(blockedCommitsQuery, [timeoutMs / 2]);
    if (length === 0) return server;
    throw new ClusterError("not-ready", `${server.address} has ${length} commits that wait for a synchronous standby`);
  }

  const withWriter = createWriterCache(
    async () => {
      const server = await findWritablePrimary(new AbortController());
      await ensureTable(server);
      return server;
    },
    Math.min(maxWriterSilenceMs, timeoutMs / 2),
  );

  /** An answer counts only from a server that was the primary before it, and is not in recovery after it. */
  async function readPrimary<Answer>(
    context: RequestContext,
    read: (server: Server) => Promise<Answer>,
  ): Promise<Answer> {
    const server = await findPrimary(servers, context);
    const answer = await read(server);
    if ((await server.read("SELECT WHERE NOT pg_is_in_recovery()")).length) return answer;
    throw new ClusterError("not-ready", `${server.address} became a standby during a read`);
  }

  return {
    nodes: ["the PostgreSQL primary"],
    // A second INSERT would find the first one's row, which says nothing of whether a standby has it.
    isSubmitIdempotent: false,
    probe: (_, context) => readPrimary(context, (server) => findIds(server, scope, [])),
    submit: (_, { id, command }, context) =>
      withWriter(context, async (server) => {
        const [row] = (await server.write({ ...insertStatement, values: [scope, id, command] }, context)).rows;
        if (row) return { id, node: server.address, position: row.position };
        throw new ClusterError("bad-reply", `${server.address} inserted no row; remove any trigger on xce_test_jobs`);
      }),
    delete: (_, id, context) =>
      withWriter(context, async (server) => {
        const { rowCount } = await server.write({ ...deleteStatement, values: [scope, id] }, context);
        return { removed: rowCount ?? 0, node: server.address };
      }),
    readPage: (_, request, context) => readPrimary(context, (server) => readTablePage(server, scope, request)),
    countJobs: (_, context) => readPrimary(context, (server) => countRows(server, scope)),
    find: {
      limit: findLimit,
      among: (_, ids, context) => readPrimary(context, (server) => findIds(server, scope, ids)),
    },
    async purge(_, context) {
      const server = await findWritablePrimary(context).catch(rethrowAsUnapplied);
      if (!(await hasTable(server).catch(rethrowAsUnapplied))) return { removed: 0, done: true };
      context.signal.throwIfAborted();
      const removed = (await server.write({ text: purgeStatement, values: [scope] }, context)).rowCount ?? 0;
      return { removed, done: removed < purgeBatchSize };
    },
    listMembers: (context) => listMembers(servers, context),
    describeCluster: (_, context) =>
      readPrimary(context, async (server) => ({ ...(await server.read(descriptionQuery))[0] })),
    getInstanceIds: (_, context) =>
      readPrimary(context, async (server) => (await server.read(instanceQuery)).map(({ id }) => id)),
    replicas: {
      readPage: (address, request) => readTablePage(getServer(address), scope, request),
      find: { limit: findLimit, among: (address, ids) => findIds(getServer(address), scope, ids) },
      getPosition: async (address) => BigInt((await getServer(address).read(positionQuery))[0]?.position),
    },
    close() {
      for (const server of servers) server.close();
    },
  };
}
