/** The connection to one NATS server: its credentials, JetStream API calls, and the meaning of its errors. */

import { readFileSync } from "node:fs";
import { JetStreamApiError, type JetStreamManager, jetstreamManager } from "@nats-io/jetstream";
import {
  type ConnectionOptions,
  connect,
  credsAuthenticator,
  errors,
  type NatsConnection,
  nkeyAuthenticator,
} from "@nats-io/transport-node";
import { ClusterError, type ErrorKind } from "../../client/errors.ts";
import { splitAddress } from "../../client/url.ts";
import { createUsageError, getErrorCode, getErrorMessage } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { describeTlsError, loadTlsOptions } from "../security.ts";

const tlsVariables = { ca: "NATS_CA", cert: "NATS_CERT", key: "NATS_KEY" };

const authenticatorFactories = {
  NATS_CREDS: (text: string) => credsAuthenticator(Buffer.from(text)),
  NATS_NKEY: (text: string) => nkeyAuthenticator(Buffer.from(/^SU\w+/m.exec(text)?.[0] ?? "invalid")),
};

export async function readConnectionOptions(): Promise<ConnectionOptions> {
  const { NATS_USER, NATS_PASSWORD, NATS_TOKEN, NATS_CA, NATS_CERT, NATS_KEY } = process.env;
  const authenticator = Object.entries(authenticatorFactories).flatMap(([variable, createAuthenticator]) => {
    const path = process.env[variable];
    if (!path) return [];
    try {
      const authenticate = createAuthenticator(readFileSync(path, "utf8"));
      authenticate("nonce");
      return [authenticate];
    } catch (error) {
      // Neither the value nor the error's text is shown, because either may hold the seed.
      throw createUsageError(
        `cannot use the file that ${variable} names (${getErrorCode(error) ?? "invalid content"})`,
      );
    }
  });
  return {
    ...(NATS_PASSWORD ? { user: NATS_USER, pass: NATS_PASSWORD } : { token: NATS_TOKEN || NATS_USER || undefined }),
    authenticator,
    tls:
      NATS_CA || NATS_CERT || NATS_KEY ? ((await loadTlsOptions(tlsVariables)) as ConnectionOptions["tls"]) : undefined,
  };
}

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

export interface Session {
  address: string;
  /** The `server_name`, by which JetStream refers to the server. */
  name: string;
  connection: NatsConnection;
}

/** One address of the URL. */
export class Server {
  readonly address: string;
  readonly #options: ConnectionOptions;
  #session?: Promise<Session>;
  #isClosed = false;

  constructor(address: string, options: ConnectionOptions, timeoutMs: number) {
    this.address = address;
    this.#options = {
      ...options,
      // Without `host`, the certificate of a server named by its IP address is checked against "localhost".
      tls: options.tls && Object.assign({ host: splitAddress(address).host }, options.tls),
      servers: address,
      name: "xce_test",
      // The library must neither dial the addresses that servers advertise, nor send anything a second time.
      ignoreClusterUpdates: true,
      reconnect: false,
      timeout: Math.max(timeoutMs, 2000),
      // A host that loses power never closes its sockets.
      pingInterval: Math.max(timeoutMs / 2, 2500),
      noAsyncTraces: true,
    };
  }

  connect(): Promise<Session> {
    if (this.#isClosed) return Promise.reject(new ClusterError("no-master", "the client is closed"));
    this.#session ??= connect(this.#options).then(
      (connection) => {
        connection.closed().then(() => (this.#session = undefined));
        return { address: this.address, name: connection.info?.server_name ?? "", connection };
      },
      (error) => {
        this.#session = undefined;
        throw convertError(this.address, error, false);
      },
    );
    return this.#session;
  }

  close(): void {
    this.#isClosed = true;
    this.#session?.then(({ connection }) => connection.close()).catch(() => {});
  }
}

/** Calls the JetStream API, where a server that is not the leader concerned stays silent until `timeoutMs`. */
export async function callApi<Reply>(
  { address, connection }: Session,
  timeoutMs: number,
  call: (manager: JetStreamManager) => Promise<Reply>,
): Promise<Reply> {
  try {
    return await call(await jetstreamManager(connection, { checkAPI: false, timeout: timeoutMs }));
  } catch (error) {
    throw convertError(address, error, true);
  }
}
