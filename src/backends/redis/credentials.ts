/** Users, passwords and TLS settings, from the environment. */

import type { ConnectionOptions } from "node:tls";
import { createUsageError } from "../../platform/status.ts";
import { loadTlsOptions } from "../tls.ts";

export const tlsVariables = {
  ca: "REDISCLI_CACERT",
  cert: "REDISCLI_CERT",
  key: "REDISCLI_KEY",
  servername: "REDISCLI_SNI",
};

export interface Credentials {
  /** The arguments of `AUTH`. Empty where there is no password. */
  authArguments: string[];
  /** The variables to check when they are rejected. */
  variableNames: string;
  /** They are the data nodes' and only offered to a sentinel, which may need none. */
  isOptional?: boolean;
  tls?: ConnectionOptions;
}

function readAuthArguments(userVariable: string, passwordVariable: string): string[] {
  const { [userVariable]: user, [passwordVariable]: password } = process.env;
  if (user && !password) throw createUsageError(`${userVariable} is set, but ${passwordVariable} is not`);
  return [user, password].filter((value): value is string => Boolean(value));
}

export async function loadCredentials(scheme: string): Promise<{ dataNode: Credentials; sentinel: Credentials }> {
  const tls = scheme.endsWith("+tls") ? await loadTlsOptions(tlsVariables) : undefined;
  const passwordVariable =
    !process.env.REDISCLI_AUTH && process.env.VALKEYCLI_AUTH ? "VALKEYCLI_AUTH" : "REDISCLI_AUTH";
  const authArguments = readAuthArguments("REDISCLI_USER", passwordVariable);
  const dataNode = { tls, authArguments, variableNames: `${passwordVariable} and REDISCLI_USER` };
  const sentinelArguments = readAuthArguments("REDISCLI_SENTINEL_USER", "REDISCLI_SENTINEL_AUTH");
  const sentinel = sentinelArguments.length
    ? { tls, authArguments: sentinelArguments, variableNames: "REDISCLI_SENTINEL_AUTH and REDISCLI_SENTINEL_USER" }
    : { ...dataNode, isOptional: true, variableNames: `${passwordVariable}, or set REDISCLI_SENTINEL_AUTH` };
  return { dataNode, sentinel };
}
