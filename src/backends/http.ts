/** HTTP requests to one node, and validation of their replies. No redirect is followed and no proxy is used. */

import type { Agent, IncomingMessage } from "node:http";
import type { ConnectionOptions } from "node:tls";
import { type GenericSchema, getDotPath, type InferOutput, safeParse } from "valibot";
import type { RequestContext } from "../client/backend.ts";
import { ClusterError } from "../client/errors.ts";
import type { ClusterUrl } from "../client/url.ts";
import { directFetch } from "../platform/runtime.ts";
import { getErrorCode, getErrorMessage } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { describeTlsError, loadTlsOptions, type TlsVariables } from "./security.ts";

const maxBodyBytes = 128 * 2 ** 20;

export interface Request {
  method: "GET" | "POST" | "DELETE";
  path: string;
  headers: Record<string, string>;
  body?: string;
}

export interface Reply {
  node: string;
  status: number;
  getHeader(name: string): string | undefined;
  body: string;
}

export interface Transport {
  /** Set when the URL asks for TLS. */
  tls?: ConnectionOptions;
  /** Resolves to any complete reply, whatever its status. */
  send(node: string, request: Request, context: RequestContext): Promise<Reply>;
  /** Maps a connection's failure to a `ClusterError`. */
  classifyError(node: string, error: unknown): ClusterError;
  close(): void;
}

export async function readBody(node: string, chunks: AsyncIterable<Uint8Array> | null): Promise<Buffer> {
  const parts: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of chunks ?? []) {
    size += chunk.length;
    if (size > maxBodyBytes)
      throw new ClusterError("bad-reply", `${node} sent a reply over 128 MiB, which is the limit`);
    parts.push(chunk);
  }
  return Buffer.concat(parts);
}

const ipAddressPattern = /^([\d.]+|\[.*\]):\d+$/;

/** After these errors nothing was sent. EHOSTUNREACH is not one of them, because it can interrupt a request. */
const unsentCodePattern = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|FailedToOpenSocket)$/;

export async function openTransport({ scheme }: ClusterUrl, variables: TlsVariables): Promise<Transport> {
  const tls = scheme.endsWith("+https") ? await loadTlsOptions(variables) : undefined;
  const loadLibrary = () => (tls ? process.getBuiltinModule("node:https") : process.getBuiltinModule("node:http"));
  // Where every request needs the library, it is loaded now, so that loading does not use up the first one's timeout.
  if (tls || !directFetch) loadLibrary();
  let agent: Agent | undefined;

  async function sendRequest(node: string, { path, body, ...init }: Request, signal: AbortSignal): Promise<Reply> {
    const url = `${tls ? "https" : "http"}://${node}${path}`;
    // Bun's fetch starts sooner than node:http, but it keeps a host name's address for 30 s although the node has
    // moved. It also repeats a DELETE when a reused socket fails, and the second reply would hide the first deletion.
    if (directFetch && !tls && ipAddressPattern.test(node) && init.method !== "DELETE") {
      const response = await directFetch(url, { ...init, body, signal, redirect: "manual" });
      const getHeader = (name: string): string | undefined => response.headers.get(name) ?? undefined;
      return { node, status: response.status, getHeader, body: String(await readBody(node, response.body)) };
    }
    const library = loadLibrary();
    agent ??= new library.Agent({ keepAlive: true, proxyEnv: {}, ...tls });
    // The signal outlives the request, and must not then destroy a socket that has gone back to the pool.
    let abort = (): void => {};
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        signal.throwIfAborted();
        const request = library.request(url, { ...init, agent }, resolve).on("error", reject);
        // Otherwise Deno sends a request again when its reused socket fails, even after it has been abandoned.
        request.reusedSocket = false;
        abort = () => request.destroy(signal.reason);
        signal.addEventListener("abort", abort);
        request.end(body);
      });
      const getHeader = (name: string): string | undefined => response.headers[name]?.toString();
      return { node, status: response.statusCode as number, getHeader, body: String(await readBody(node, response)) };
    } finally {
      signal.removeEventListener("abort", abort);
    }
  }

  function classifyError(node: string, error: unknown): ClusterError {
    if (error instanceof ClusterError) return error;
    const tlsError = tls && describeTlsError(error, variables);
    if (tlsError) return new ClusterError("refused", `${node} ${tlsError}`);
    const code = formatExcerpt(String(getErrorCode(error) ?? getErrorMessage(error)));
    if (unsentCodePattern.test(code)) return new ClusterError("no-master", `${node} cannot be reached (${code})`);
    const remedy = tls ? "" : `; if it requires TLS, write ${scheme}+https://`;
    return new ClusterError("no-master", `${node} closed the connection (${code}${remedy})`, { maybeApplied: true });
  }

  return {
    tls,
    classifyError,
    send: (node, request, { signal }) =>
      sendRequest(node, request, signal).catch((error) => {
        throw signal.aborted ? new ClusterError("timeout", `${node} did not answer`) : classifyError(node, error);
      }),
    close: () => agent?.destroy(),
  };
}

export function parseJsonBody({ body }: Reply): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** The body is not quoted, since it may hold a token, or an id that a script could take for a JobId. */
export function parseReply<Schema extends GenericSchema>(schema: Schema, reply: Reply): InferOutput<Schema> {
  const json = parseJsonBody(reply);
  const result = safeParse(schema, json, { abortEarly: true });
  if (result.success) return result.output;
  const field = getDotPath(result.issues[0]);
  const problem = json === undefined ? "that is not JSON" : field ? `with no valid "${field}"` : "of the wrong shape";
  throw new ClusterError("bad-reply", `${reply.node} sent a reply ${problem}; is that the address of its HTTP API?`);
}

/** The failure that an HTTP status stands for, where the body has no system-specific error. */
export function createStatusError({ node, status, body }: Reply): ClusterError {
  const detail = `${node} answered HTTP ${status}${body.trim() && `: ${formatExcerpt(body.replace(/\s+/g, " "))}`}`;
  if (status === 429) return new ClusterError("not-ready", detail);
  if (status >= 500 || status === 408) return new ClusterError("no-master", detail, { maybeApplied: true });
  if (status >= 300 && status < 400) return new ClusterError("bad-reply", `${detail} (redirects are not followed)`);
  if (status < 400 || status === 404 || status === 405) return new ClusterError("bad-reply", detail);
  if (/HTTP request to an HTTPS server/.test(body))
    return new ClusterError("refused", `${detail}; add "+https" to the URL`);
  return new ClusterError("refused", detail);
}
