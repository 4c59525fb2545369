import { JetStreamApiError } from "@nats-io/jetstream";
import { errors } from "@nats-io/transport-node";
import { ClusterError, type ErrorKind } from "../../client/errors.ts";
import { getErrorCode, getErrorMessage } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { describeTlsError } from "../tls.ts";
import { tlsVariables } from "./config.ts";

/** JetStream's codes for an exhausted account, server or store. */
const storageCodes = [10002, 10023, 10047, 10077];
/** JetStream's codes for no peers yet, no cluster leader, not the leader, and a missing or offline stream or consumer. */
const transientCodes = [10004, 10005, 10008, 10009, 10012, 10014, 10059, 10118];

function getRootCause(error: unknown): unknown {
  return error instanceof Error && error.cause ? getRootCause(error.cause) : error;
}

/** `wasSent` is true when the request may have reached the server. */
export function convertError(address: string, error: unknown, wasSent: boolean): ClusterError {
  if (error instanceof ClusterError) return error;
  const cause = getRootCause(error);
  const message = formatExcerpt(getErrorMessage(cause));
  const create = (kind: ErrorKind, detail: string, maybeApplied = false): ClusterError =>
    new ClusterError(kind, `${address} ${detail}`, { maybeApplied });

  if (cause instanceof JetStreamApiError) {
    const { code } = cause;
    const remedy = storageCodes.includes(code) ? "; its disk is full, or a storage limit is reached" : "";
    // A leader also replies with an error when it fails to store a message that its followers have stored.
    const kind = !code || transientCodes.includes(code) ? "not-ready" : "refused";
    return create(kind, `reports: ${message} (JetStream error ${code})${remedy}`, wasSent);
  }
  if (cause instanceof errors.NoRespondersError) {
    return create(
      "not-ready",
      `has no responder for ${cause.subject}: JetStream is starting, disabled or out of disk space`,
    );
  }
  if (cause instanceof errors.PermissionViolationError) {
    // A message is stored even if its sender may not subscribe to the reply.
    return create("refused", `reports: ${message}`, wasSent && cause.operation !== "publish");
  }
  if (cause instanceof errors.InvalidArgumentError) return create("refused", `cannot take the request: ${message}`);
  if (cause instanceof errors.TimeoutError) return create("timeout", "did not answer", wasSent);
  if (cause instanceof SyntaxError) return create("bad-reply", "sent a reply that is not JSON", wasSent);
  if (!wasSent) {
    if (cause instanceof errors.AuthorizationError || cause instanceof errors.UserAuthenticationExpiredError) {
      return create(
        "refused",
        `reports: ${message}; check NATS_USER and NATS_PASSWORD, NATS_TOKEN, NATS_CREDS or NATS_NKEY`,
      );
    }
    if (/does not support 'tls'/.test(message))
      return create("refused", "has no TLS; unset NATS_CA, NATS_CERT and NATS_KEY");
    const tlsReason = describeTlsError(cause, tlsVariables);
    if (tlsReason) return create("refused", tlsReason);
  }
  return create("no-master", `cannot be reached (${getErrorCode(cause) ?? message})`, wasSent);
}
