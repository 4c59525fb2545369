/** TLS and other security settings, from the variables that a system's own client reads. */

import { readFileSync } from "node:fs";
import type { ConnectionOptions } from "node:tls";
import { createUsageError, getErrorCode, getErrorMessage } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";

/** The name of the variable for each setting. */
export interface TlsVariables {
  ca: string;
  cert: string;
  key: string;
  servername?: string;
}

/**
 * Throws a usage error if a variable restricts connections in a way that xce_test cannot enforce. Ignoring it could
 * send a credential that the system's own client would withhold. Each pattern matches the values that restrict nothing.
 */
export function rejectRestrictions(acceptedValues: Record<string, RegExp>): void {
  for (const [name, pattern] of Object.entries(acceptedValues)) {
    const value = process.env[name];
    if (value && !pattern.test(value))
      throw createUsageError(`xce_test cannot enforce ${name}; unset it to connect without that restriction`);
  }
}

function readPem(variable: string): string | undefined {
  const path = process.env[variable];
  if (!path) return undefined;
  let text: string;
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    // The value is left out, because it may be the key itself in place of its path.
    throw createUsageError(`cannot read the file that ${variable} names (${getErrorCode(error)})`);
  }
  if (!text.includes("-----BEGIN "))
    throw createUsageError(`${variable} must name a PEM file, and ${formatExcerpt(path)} is not one`);
  return text;
}

async function isKeyPair(cert: string, key: string): Promise<boolean> {
  const { X509Certificate, createPrivateKey } = await import("node:crypto");
  return Promise.try(() => new X509Certificate(cert).checkPrivateKey(createPrivateKey(key))).catch(() => false);
}

export async function loadTlsOptions(variables: TlsVariables): Promise<ConnectionOptions> {
  const files = { ca: readPem(variables.ca), cert: readPem(variables.cert), key: readPem(variables.key) };
  if (!files.cert !== !files.key) throw createUsageError(`set both ${variables.cert} and ${variables.key}, or neither`);
  if (files.cert && files.key && !(await isKeyPair(files.cert, files.key)))
    throw createUsageError(
      `${variables.cert} and ${variables.key} must be a certificate and its key, with no passphrase`,
    );
  const servername = (variables.servername && process.env[variables.servername]) || undefined;
  return { ...files, servername, rejectUnauthorized: true };
}

/** The cause of a handshake error that a retry cannot fix. `schemeSuffix` is what selects TLS in the URL. */
export function describeTlsError(
  error: unknown,
  { ca, cert, key, servername }: TlsVariables,
  schemeSuffix = "+https",
): string | undefined {
  const text = `${getErrorCode(error)} ${getErrorMessage(error)}`;
  if (/ALTNAME/.test(text))
    return `has a certificate for another name; put that name in the URL${servername ? ` or in ${servername}` : ""}`;
  if (/alert.*(cert|unknown.?ca|handshake.?failure)/i.test(text))
    return `requires a client certificate that it trusts; set ${cert} and ${key}`;
  if (/CERT|UNABLE_TO_VERIFY/.test(text))
    return `has a certificate that is not trusted (${formatExcerpt(getErrorMessage(error))}); set ${ca} to its authority's file`;
  if (/WRONG_VERSION_NUMBER|InvalidContentType/.test(text))
    return `does not speak TLS; remove "${schemeSuffix}" from the URL`;
  return undefined;
}
