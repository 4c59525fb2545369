/** The connection to one data node or sentinel: its credentials, and the meaning of its errors. */

import { isIP } from "node:net";
import type { ConnectionOptions } from "node:tls";
import { Redis } from "ioredis";
import * as v from "valibot";
import { ClusterError } from "../../client/errors.ts";
import { splitAddress } from "../../client/url.ts";
import { createUsageError, getErrorCode, getErrorMessage } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { describeTlsError, loadTlsOptions } from "../security.ts";

const tlsVariables = {
  ca: "REDISCLI_CACERT",
  cert: "REDISCLI_CERT",
  key: "REDISCLI_KEY",
  servername: "REDISCLI_SNI",
};

interface Credentials {
  /** The arguments of `AUTH`. Empty where there is no password. */
  authArguments: string[];
  /** The variables to check when they are rejected. */
  variableNames: string;
  /** These are the data nodes' credentials, offered to a sentinel that may need none, so a rejection is ignored. */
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

/** The replies of a server that may serve in a moment, or of a primary that has just been replaced. */
const transientPattern =
  /^(LOADING|BUSY|MASTERDOWN|NOREPLICAS|READONLY|UNBLOCKED|ERR (max number of clients|WAIT cannot be))/;

const isErrorReply = (error: unknown): error is Error => error instanceof Error && error.name === "ReplyError";

/** The fields of `INFO`. */
export type Info = Record<string, string | undefined>;

/** Redis writes a map as a flat list of alternating names and values. */
export const FlatMap = v.pipe(
  v.array(v.string()),
  v.transform((items) => {
    const map = new Map<string, string>();
    for (let index = 0; index < items.length; index += 2) map.set(items[index] as string, items[index + 1] ?? "");
    return map;
  }),
);

let connectionCount = 0;

/** One connection to a data node or a sentinel. It never reconnects, so all that it sends reaches one process. */
export class RedisConnection {
  readonly id = ++connectionCount;
  readonly address: string;
  readonly #credentials: Credentials;
  readonly #redis: Redis;
  readonly #ready: Promise<void>;
  #socketError?: Error;
  #authError?: Error;
  #isClosed = false;

  /** A host that loses power never closes its sockets, so the connection ends after `timeoutMs` with no reply. */
  constructor(address: string, credentials: Credentials, timeoutMs: number) {
    this.address = address;
    this.#credentials = credentials;
    const { host, port } = splitAddress(address);
    const { tls } = credentials;
    this.#redis = new Redis({
      host,
      port,
      tls: tls && { ...tls, servername: tls.servername ?? (isIP(host) ? undefined : host) },
      connectTimeout: timeoutMs,
      socketTimeout: timeoutMs,
      disconnectTimeout: 0,
      lazyConnect: true,
      // ioredis must not retry, because `Client` has to count every attempt that may have been applied.
      retryStrategy: null,
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      // With these, ioredis sends nothing of its own.
      protocol: 2,
      enableReadyCheck: false,
      disableClientInfo: true,
      maintNotifications: "disabled",
    }).on("error", (error) => {
      this.#socketError ??= error;
    });
    this.#ready = this.#connect();
    this.#ready.catch(() => this.close());
  }

  get isClosed(): boolean {
    return this.#isClosed || this.#redis.status === "end";
  }

  /** The reply is validated, because one of the wrong type must not pass for an empty one. */
  async call<Schema extends v.GenericSchema>(
    schema: Schema,
    command: string,
    ...args: (string | number)[]
  ): Promise<v.InferOutput<Schema>> {
    await this.#ready;
    if (this.isClosed) throw this.#classifyError(undefined, false);
    const reply = await this.#redis
      .call(command, args)
      .catch((error) => Promise.reject(this.#classifyError(error, true)));
    const { success, output, issues } = v.safeParse(schema, reply, { abortEarly: true });
    if (success) return output;
    const name = command === "SENTINEL" ? `SENTINEL ${args[0]}` : command;
    throw new ClusterError(
      "bad-reply",
      `${this.address} sent an invalid reply to ${name}: expected ${issues[0].expected}`,
    );
  }

  async getInfo(): Promise<Info> {
    const lines = (await this.call(v.string(), "INFO")).matchAll(/^(\w+):(.*)$/gm);
    return Object.fromEntries(lines.map(([, name, value]) => [name, value]));
  }

  close(): void {
    if (!this.isClosed) this.#redis.disconnect();
    this.#isClosed = true;
  }

  async #connect(): Promise<void> {
    const { authArguments, isOptional } = this.#credentials;
    try {
      await this.#redis.connect();
      if (authArguments.length) await this.#redis.call("AUTH", authArguments);
    } catch (error) {
      // Sentinels often have no password where their data nodes have one.
      const isIgnorable =
        isErrorReply(error) &&
        (/without any password|no password is set/.test(error.message) ||
          (isOptional && error.message.startsWith("WRONGPASS")));
      if (!isIgnorable) throw this.#classifyError(error, false);
      this.#authError = error;
    }
  }

  /** Redis sends an error reply instead of running the command, so the command was not applied. */
  #classifyErrorReply(reply: string): ClusterError {
    const { address } = this;
    const message = (reply.startsWith("NOAUTH") && this.#authError?.message) || reply;
    const detail = `${address} says: ${formatExcerpt(message)}`;
    if (transientPattern.test(message)) return new ClusterError("not-ready", detail);
    if (/^(NOAUTH|WRONGPASS)/.test(message))
      return new ClusterError("refused", `${detail} Check ${this.#credentials.variableNames}`);
    if (message.startsWith("MISCONF")) return new ClusterError("refused", `${detail}; its disk is full or failing`);
    if (/^ERR unknown command .sentinel/i.test(message))
      return new ClusterError(
        "refused",
        `${address} is not a sentinel; the URL must name the sentinels, not the data nodes`,
      );
    return new ClusterError("refused", detail);
  }

  #classifyError(error: unknown, maybeApplied: boolean): ClusterError {
    if (isErrorReply(error)) return this.#classifyErrorReply(error.message);
    const { address } = this;
    const cause = this.#socketError;
    const { tls } = this.#credentials;
    const tlsError = tls && cause && describeTlsError(cause, tlsVariables, "+tls");
    if (tlsError) return new ClusterError("refused", `${address} ${tlsError}`, { maybeApplied });
    if (cause?.message.includes("RESP")) return new ClusterError("bad-reply", `${address} does not speak Redis`);
    const code = cause && (getErrorCode(cause) ?? formatExcerpt(getErrorMessage(cause)));
    if (code && code !== "ECONNRESET" && code !== "EPIPE")
      return new ClusterError("no-master", `${address} cannot be reached (${code})`, { maybeApplied });
    const remedy = tls
      ? `if it requires a client certificate, set ${tlsVariables.cert}`
      : "if it requires TLS, write redis-sentinel+tls://";
    return new ClusterError("no-master", `${address} closed the connection (${remedy})`, { maybeApplied });
  }
}
