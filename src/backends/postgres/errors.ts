import { DatabaseError } from "pg";
import { ClusterError } from "../../client/errors.ts";
import { getErrorCode, getErrorMessage } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { describeTlsError } from "../tls.ts";
import { tlsVariables } from "./config.ts";

/** SQLSTATEs of a server that is starting, stopping, busy or read-only, and of a table that has disappeared. */
const transientStates = /^(08|25006|40|42P01|53300|55|57)/;

const remedies: Record<string, string> = {
  "28P01": "; check PGPASSWORD",
  "42501": "; the user needs SELECT, INSERT and DELETE on xce_test_jobs, or CREATE on a schema in its search_path",
  "53100": "; its disk is full",
};

export const noTlsPattern = /does not support SSL/;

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
    // FATAL and PANIC can follow the commit record. The severity may be translated, which errs towards unknown.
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
