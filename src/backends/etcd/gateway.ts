/** Calls to etcd's v3 JSON gateway, as the user that the environment names. */

import { type GenericSchema, type InferOutput, is, number, object, pipe, regex, string } from "valibot";
import type { RequestContext } from "../../client/backend.ts";
import { ClusterError, rethrowAsUnapplied } from "../../client/errors.ts";
import { createUsageError } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import type { Reply, Transport } from "../http.ts";
import { createStatusError, parseJsonBody, parseReply } from "../http.ts";

export const tlsVariables = { ca: "ETCDCTL_CACERT", cert: "ETCDCTL_CERT", key: "ETCDCTL_KEY" };

/** A request that is sent during an election can hang for seven seconds, where a fresh one would be answered. */
export const retryAfterMs = 1000;

// Only these two fields are in every release: etcd 3.6 dropped the "error" field.
const ErrorBody = object({ code: number(), message: string() });
const Login = object({ token: pipe(string(), regex(/^[!-~]+$/)) });

const staleTokenPattern = /invalid auth token|revision of auth store is old/;
const badCredentialPattern = /authentication failed|user name is empty|permission denied|invalid auth token/;

export function createEtcdError(node: string, code: number, message: string): ClusterError {
  const detail = `${node} says: ${formatExcerpt(message)}`;
  // The write that crosses the quota is stored, and then reported as a failure.
  if (/space exceeded/.test(message))
    return new ClusterError("refused", `${detail}; free some space, then disarm the alarm`, { maybeApplied: true });
  if (staleTokenPattern.test(message) || /too many requests|not supported for learner/.test(message))
    return new ClusterError("not-ready", detail);
  if (badCredentialPattern.test(message))
    return new ClusterError("refused", `${detail}; check ETCDCTL_USER, ETCDCTL_PASSWORD and that user's roles`);
  // The gateway is itself a gRPC client of its member, and presents the member's certificate.
  if (code === 14 && /^connection (closed|error)/.test(message)) {
    const cause = "if it runs with --client-cert-auth, its --cert-file must allow clientAuth as well as serverAuth";
    return new ClusterError("not-ready", `${detail}; its JSON gateway cannot reach it: ${cause}`, {
      maybeApplied: true,
    });
  }
  // InvalidArgument, PermissionDenied and Unauthenticated precede the write. ResourceExhausted may follow it.
  if ([3, 7, 8, 16].includes(code)) return new ClusterError("refused", detail, { maybeApplied: code === 8 });
  return new ClusterError("not-ready", detail, { maybeApplied: true });
}

function readCredentials(): { name: string; password: string } | undefined {
  const { ETCDCTL_USER: user, ETCDCTL_PASSWORD: password } = process.env;
  if (!user) return undefined;
  if (password) return { name: user, password };
  const colon = user.indexOf(":");
  if (colon < 0) throw createUsageError("ETCDCTL_USER has no password; write NAME:PASSWORD, or set ETCDCTL_PASSWORD");
  return { name: user.slice(0, colon), password: user.slice(colon + 1) };
}

export class Gateway {
  readonly #transport: Transport;
  readonly #user = readCredentials();
  /** The authentication token. It is empty if the cluster has authentication turned off. */
  #token?: string;
  /** Checking a password is slow by design, so requests that start together share one login. */
  readonly #logins = new Map<string, { startedAt: number; token: Promise<string> }>();

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  call<Schema extends GenericSchema>(
    node: string,
    method: string,
    request: object,
    schema: Schema,
    context: RequestContext,
  ): Promise<InferOutput<Schema>> {
    return this.withToken(node, context, async (token) =>
      parseReply(schema, await this.#post(node, method, request, token, context)),
    );
  }

  /** Logs in when it must, and again when the token has expired or a restart has lost it. */
  async withToken<Answer>(
    node: string,
    context: RequestContext,
    use: (token: string) => Promise<Answer>,
  ): Promise<Answer> {
    if (!this.#user) return use("");
    const token = this.#token ?? (await this.#login(node, context));
    try {
      return await use(token);
    } catch (error) {
      if (!(error instanceof ClusterError && staleTokenPattern.test(error.detail))) throw error;
      if (this.#token === token) this.#token = undefined;
      return use(this.#token ?? (await this.#login(node, context)));
    }
  }

  #login(node: string, context: RequestContext): Promise<string> {
    const running = this.#logins.get(node);
    if (running && performance.now() - running.startedAt < retryAfterMs) return running.token;
    const token = this.#post(node, "auth/authenticate", this.#user as object, "", context)
      .then((reply) => parseReply(Login, reply).token)
      .catch((error) => (/authentication is not enabled/.test(error.message) ? "" : rethrowAsUnapplied(error)))
      .then((newToken) => (this.#token = newToken))
      .finally(() => this.#logins.delete(node));
    this.#logins.set(node, { startedAt: performance.now(), token });
    return token;
  }

  async #post(node: string, method: string, request: object, token: string, context: RequestContext): Promise<Reply> {
    const headers = { "content-type": "application/json", ...(token && { authorization: token }) };
    const body = JSON.stringify(request);
    const reply = await this.#transport.send(node, { method: "POST", path: `/v3/${method}`, headers, body }, context);
    if (reply.status === 200) return reply;
    if (token) reply.body = reply.body.replaceAll(token, "[secret]");
    const errorBody = parseJsonBody(reply);
    throw is(ErrorBody, errorBody)
      ? createEtcdError(node, errorBody.code, errorBody.message)
      : createStatusError(reply);
  }
}
