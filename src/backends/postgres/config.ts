/** Connection settings, from the URL and libpq's variables. pg itself reads PGPASSWORD, PGOPTIONS and the password file. */

import type { ConnectionOptions } from "node:tls";
import type { PoolConfig } from "pg";
import type { ClusterUrl } from "../../client/url.ts";
import { parseChoice } from "../../platform/values.ts";
import { loadTlsOptions } from "../tls.ts";
import { getDatabase, getUser, sslModes } from "./url.ts";

export const tlsVariables = { ca: "PGSSLROOTCERT", cert: "PGSSLCERT", key: "PGSSLKEY" };

export interface ConnectionConfig {
  pool: PoolConfig;
  /** A server that has no TLS is used without it. */
  isTlsOptional: boolean;
}

export async function readConnectionConfig(url: ClusterUrl, timeoutMs: number): Promise<ConnectionConfig> {
  const { PGSSLMODE, PGSSLROOTCERT, PGAPPNAME } = process.env;
  const usesSystemRoots = PGSSLROOTCERT === "system";
  const defaultMode = usesSystemRoots ? "verify-full" : "prefer";
  const mode = parseChoice("PGSSLMODE", url.options.sslmode || PGSSLMODE || defaultMode, sslModes);
  let ssl: ConnectionOptions | false = false;
  if (mode !== "disable") {
    ssl = await loadTlsOptions(usesSystemRoots ? { ...tlsVariables, ca: "" } : tlsVariables);
    // As in libpq, a root certificate is checked in every mode, and the host name only in verify-full.
    ssl.rejectUnauthorized = Boolean(PGSSLROOTCERT) || mode.startsWith("verify");
    if (ssl.ca && mode !== "verify-full") ssl.checkServerIdentity = () => undefined;
  }
  // pg warns on stderr when it uses the password file.
  process.noDeprecation = true;
  return {
    isTlsOptional: mode === "allow" || mode === "prefer",
    pool: {
      user: getUser(url),
      database: getDatabase(url),
      application_name: PGAPPNAME || "xce_test",
      ssl,
      connectionTimeoutMillis: timeoutMs,
      query_timeout: timeoutMs,
    },
  };
}
