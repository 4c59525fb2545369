/** Connection settings, from the URL and libpq's variables. pg itself reads PGPASSWORD, PGOPTIONS and the password file. */

import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import type { ConnectionOptions } from "node:tls";
import type { PoolConfig } from "pg";
import type { ClusterUrl } from "../../client/url.ts";
import { createUsageError } from "../../platform/status.ts";
import { parseChoice } from "../../platform/values.ts";
import { loadTlsOptions, rejectRestrictions } from "../security.ts";
import { getDatabase, getUser, sslModes } from "./url.ts";

export const tlsVariables = { ca: "PGSSLROOTCERT", cert: "PGSSLCERT", key: "PGSSLKEY" };

export interface ConnectionConfig {
  pool: PoolConfig;
  /** A server that has no TLS is used without it. */
  isTlsOptional: boolean;
}

/** libpq's restrictions that pg does not implement, each with its harmless values. A service file can hold any of them. */
const authenticationRestrictions = {
  PGREQUIREAUTH: /^$/,
  PGCHANNELBINDING: /^(disable|prefer)$/,
  PGGSSENCMODE: /^(disable|prefer)$/,
  PGSERVICE: /^$/,
};
const tlsRestrictions = {
  PGSSLCRL: /^$/,
  PGSSLCRLDIR: /^$/,
  PGSSLCERTMODE: /^allow$/,
  PGSSLSNI: /^1$/,
  PGSSLMINPROTOCOLVERSION: /^TLSv1(\.[12])?$/i,
  PGSSLMAXPROTOCOLVERSION: /^TLSv1\.3$/i,
};

async function readTlsOptions(mode: string): Promise<ConnectionOptions> {
  rejectRestrictions(tlsRestrictions);
  const usesSystemRoots = process.env.PGSSLROOTCERT === "system";
  const options = await loadTlsOptions(usesSystemRoots ? { ...tlsVariables, ca: "" } : tlsVariables);
  // libpq uses these two files, if they exist, without being told to.
  const [rootPath, revocationPath] = [`${homedir()}/.postgresql/root.crt`, `${homedir()}/.postgresql/root.crl`];
  if (!usesSystemRoots && existsSync(rootPath)) options.ca ??= readFileSync(rootPath, "utf8");
  if (options.ca && existsSync(revocationPath))
    throw createUsageError(`xce_test cannot enforce the certificate revocation list ${revocationPath}`);
  // As in libpq, a root certificate is checked in every mode, and the host name only in verify-full.
  options.rejectUnauthorized = usesSystemRoots || Boolean(options.ca) || mode.startsWith("verify");
  if (options.ca && mode !== "verify-full") options.checkServerIdentity = () => undefined;
  return options;
}

export async function readConnectionConfig(url: ClusterUrl, timeoutMs: number): Promise<ConnectionConfig> {
  const { PGSSLMODE, PGSSLROOTCERT, PGREQUIRESSL, PGAPPNAME } = process.env;
  rejectRestrictions(authenticationRestrictions);
  const defaultMode = PGSSLROOTCERT === "system" ? "verify-full" : PGREQUIRESSL?.startsWith("1") ? "require" : "prefer";
  const mode = parseChoice("PGSSLMODE", url.options.sslmode || PGSSLMODE || defaultMode, sslModes);
  // pg warns on stderr when it uses the password file.
  process.noDeprecation = true;
  return {
    isTlsOptional: mode === "allow" || mode === "prefer",
    pool: {
      user: getUser(url),
      database: getDatabase(url),
      application_name: PGAPPNAME || "xce_test",
      ssl: mode !== "disable" && (await readTlsOptions(mode)),
      connectionTimeoutMillis: timeoutMs,
      query_timeout: timeoutMs,
    },
  };
}
