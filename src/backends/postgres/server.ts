/** The connections to one PostgreSQL server, and the meaning of its errors. */

import { DatabaseError, Pool, type PoolClient, type QueryConfig, type QueryResult, type QueryResultRow } from "pg";
import type { RequestContext } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { splitAddress } from "../../client/url.ts";
import { getErrorCode, getErrorMessage } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { describeTlsError } from "../security.ts";
import { type ConnectionConfig, tlsVariables } from "./config.ts";

/** SQLSTATEs of a server that is starting, stopping, busy or read-only, and of a table that has disappeared. */
const transientStates = /^(08|25006|40|42P01|53300|55|57)/;

const remedies: Record<string, string> = {
  "28P01": "; check PGPASSWORD",
  "42501": "; the user needs SELECT, INSERT and DELETE on xce_test_jobs, or CREATE on a schema in its search_path",
  "53100": "; its disk is full",
};

const noTlsPattern = /does not support SSL/;

const connectFailures: [RegExp, string][] = [
  [noTlsPattern, "has no TLS, which the sslmode requires"],
  [/password must be/, "requires a password; set PGPASSWORD"],
];

/** `wasSent` is true when the statement may have reached the server. */
export function convertError(address: string, error: unknown, wasSent: boolean): ClusterError {
  if (error instanceof ClusterError) return error;
  const message = formatExcerpt(getErrorMessage(error));
  if (error instanceof DatabaseError) {
    const { code = "", severity } = error;
    // FATAL and PANIC can follow the commit record. A server that translates "ERROR" gets the safe outcome, unknown.
    const isRolledBack = /^(25|42)/.test(code) || (severity === "ERROR" && /^(22|23|53|54)/.test(code));
    const detail = `${address} reports: ${message} (SQLSTATE ${code})${remedies[code] ?? ""}`;
    const kind = transientStates.test(code) ? "not-ready" : "refused";
    return new ClusterError(kind, detail, { maybeApplied: wasSent && !isRolledBack });
  }
  if (!wasSent) {
    const reason =
      connectFailures.find(([pattern]) => pattern.test(message))?.[1] ?? describeTlsError(error, tlsVariables);
    if (reason) return new ClusterError("refused", `${address} ${reason}`);
  }
  const options = { maybeApplied: wasSent };
  return /timeout/.test(message)
    ? new ClusterError("timeout", `${address} did not answer`, options)
    : new ClusterError("no-master", `${address} cannot be reached (${getErrorCode(error) ?? message})`, options);
}

/** The two pools together leave about a third of the default `max_connections` of 100 to other clients. */
const maxConnections = { read: 4, write: 64 };
type PoolName = keyof typeof maxConnections;

/** One PostgreSQL server. Reads have their own pool, so that blocked commits cannot make the server look down. */
export class Server {
  readonly address: string;
  readonly #config: ConnectionConfig;
  readonly #pools: Record<PoolName, Pool>;
  /** The connections whose commit was reported although its wait for a synchronous standby was cancelled. */
  readonly #unreplicated = new WeakSet<PoolClient>();
  readonly #clients = new Set<PoolClient>();

  constructor(address: string, config: ConnectionConfig) {
    this.address = address;
    this.#config = config;
    this.#pools = { read: this.#createPool("read"), write: this.#createPool("write") };
  }

  async read<Row extends QueryResultRow>(text: string, values?: unknown[]): Promise<Row[]> {
    return (await this.#execute(await this.#connect("read"), { text, values })).rows;
  }

  /** Runs one statement as a transaction of its own, and resolves only if its commit counts as acknowledged. */
  async write(query: QueryConfig, context?: RequestContext): Promise<QueryResult> {
    const client = await this.#connect("write");
    // The call may have ended while it waited for a connection. A write now would contradict its outcome.
    if (context?.signal.aborted) client.release();
    context?.signal.throwIfAborted();
    return this.#execute(client, query);
  }

  close(): void {
    for (const pool of Object.values(this.#pools)) pool.end().catch(() => {});
    for (const client of this.#clients) client.end().catch(() => {});
  }

  #createPool(name: PoolName): Pool {
    const lockTimeoutMs = Math.ceil(this.#config.pool.query_timeout ?? 0);
    const pool = new Pool({
      ...this.#config.pool,
      ...splitAddress(this.address),
      max: maxConnections[name],
      idleTimeoutMillis: 0,
      // A higher message level would hide the warning of a cancelled wait for a standby. Without lock_timeout, a
      // backend that waits for a lock would outlive its connection, and each retry would leave one more.
      onConnect: (client) => client.query(`SET client_min_messages = warning; SET lock_timeout = ${lockTimeoutMs}`),
    });
    pool.on("connect", (client) => {
      this.#clients.add(client);
      // A statement in progress fails with the same error, and releases its connection.
      client.on("error", () => {});
      client.on("notice", ({ routine }) => routine === "SyncRepWaitForLSN" && this.#unreplicated.add(client));
    });
    return pool.on("remove", (client) => this.#clients.delete(client)).on("error", () => {});
  }

  async #connect(name: PoolName, mayFallBack = this.#config.isTlsOptional): Promise<PoolClient> {
    try {
      return await this.#pools[name].connect();
    } catch (error) {
      if (!mayFallBack || !noTlsPattern.test(getErrorMessage(error))) throw convertError(this.address, error, false);
      for (const pool of Object.values(this.#pools)) pool.options.ssl = false;
      return this.#connect(name, false);
    }
  }

  async #execute(client: PoolClient, query: QueryConfig): Promise<QueryResult> {
    const result = await client.query(query).catch((error) => {
      client.release(true);
      throw convertError(this.address, error, true);
    });
    const isUnreplicated = this.#unreplicated.delete(client);
    client.release();
    if (!isUnreplicated) return result;
    const detail = `${this.address} committed locally, but cancelled its wait for synchronous replication`;
    throw new ClusterError("not-ready", detail, { maybeApplied: true });
  }
}
