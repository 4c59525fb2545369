/** The statements on xce_test's one table, which all scopes share. */

import type { Page, PageRequest } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { formatExcerpt } from "../../platform/text.ts";
import type { Server } from "./server.ts";

const maxPageRows = 20_000;
const maxPageBytes = 8 * 2 ** 20;

/** A server accepts no connection before its recovery is consistent, so a table that it lacks is really absent. */
export async function hasTable(server: Server): Promise<boolean> {
  const tables = await server.read<{ schema: string; isVisible: boolean }>(
    `SELECT relnamespace::regnamespace::text AS schema, pg_table_is_visible(oid) AS "isVisible"
     FROM pg_class WHERE relname = 'xce_test_jobs'`,
  );
  const [table] = tables;
  if (!table || tables.some(({ isVisible }) => isVisible)) return Boolean(table);
  // PostgreSQL reports such a table as missing, which would read as the loss of every job.
  const detail = `${server.address} has xce_test_jobs in the schema ${formatExcerpt(table.schema)}`;
  throw new ClusterError("refused", `${detail}, which is not in the user's search_path or lacks the USAGE privilege`);
}

// The lock serializes clients that start together, for which IF NOT EXISTS alone is not enough. A publication of all
// tables, or of the schema, includes a new table at once, and its subscribers would stop at the first job.
const createStatement = `DO $$
  DECLARE publications text;
  BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('xce_test_jobs'));
    CREATE TABLE IF NOT EXISTS xce_test_jobs (
      scope text COLLATE "C", id text COLLATE "C", command text NOT NULL, PRIMARY KEY (scope, id));
    SELECT string_agg(pubname, ', ') INTO publications FROM pg_publication_tables
      WHERE schemaname = current_schema() AND tablename = 'xce_test_jobs';
    IF publications IS NOT NULL THEN
      RAISE syntax_error_or_access_rule_violation USING MESSAGE = format(
        'publication %s would include xce_test_jobs and stop its subscribers; use another database', publications);
    END IF;
  END $$`;

export async function ensureTable(server: Server): Promise<void> {
  if (!(await hasTable(server))) await server.write({ text: createStatement });
}

const selectRows = async <Row extends object>(server: Server, text: string, ...values: unknown[]): Promise<Row[]> =>
  (await hasTable(server)) ? server.read<Row>(text, values) : [];

export async function readTablePage(server: Server, scope: string, { after, idsOnly }: PageRequest): Promise<Page> {
  // octet_length reads no TOAST data, so the rows past the byte limit cost little.
  const rows = await selectRows<{ id: string; command: string; endOffset: number }>(
    server,
    `SELECT id, command, "endOffset" FROM (
       SELECT *, (sum(octet_length(command)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING))::float8 AS "endOffset" FROM (
         SELECT id, ${idsOnly ? "''::text AS " : ""}command FROM xce_test_jobs
         WHERE scope = $1 AND id > $2 ORDER BY id LIMIT ${maxPageRows}) AS candidates) AS measured
     WHERE "endOffset" - octet_length(command) < ${maxPageBytes} ORDER BY id`,
    scope,
    after ?? "",
  );
  const last = rows.at(-1);
  const isFull = last && (rows.length === maxPageRows || last.endOffset >= maxPageBytes);
  return {
    jobs: rows.map(({ id, command }) => ({ id, state: "stored", command })),
    next: isFull ? last.id : undefined,
  };
}

export async function countRows(server: Server, scope: string): Promise<number> {
  const text = "SELECT count(*)::int FROM xce_test_jobs WHERE scope = $1";
  return (await selectRows<{ count: number }>(server, text, scope))[0]?.count ?? 0;
}

export async function findIds(server: Server, scope: string, ids: string[]): Promise<string[]> {
  const text = "SELECT id FROM xce_test_jobs WHERE scope = $1 AND id = ANY ($2)";
  return (await selectRows<{ id: string }>(server, text, scope, ids)).map(({ id }) => id);
}
