/** Calls to Nomad's HTTP API, with the token and namespace that the environment names. */

import pLimit, { type LimitFunction } from "p-limit";
import type { RequestContext } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { type ClusterUrl, defaultNamespace } from "../../client/url.ts";
import { createUsageError } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { createStatusError, openTransport, type Reply, type Request } from "../http.ts";
import { rejectRestrictions } from "../security.ts";

const tlsVariables = {
  ca: "NOMAD_CACERT",
  cert: "NOMAD_CLIENT_CERT",
  key: "NOMAD_CLIENT_KEY",
  servername: "NOMAD_TLS_SERVER_NAME",
};

/** A server allows an address 100 connections, and a soak's checks need some while its load runs. */
const maxRequestsInFlight = 64;

export interface Api {
  /** Resolves to any reply. */
  send(node: string, method: Request["method"], path: string, context: RequestContext, body?: object): Promise<Reply>;
  /** Resolves only to a success. */
  call: Api["send"];
  close(): void;
}

/** Nomad answers HTTP 500 both during an election and for an invalid job, so the body decides the error's kind. */
export function createNomadError(reply: Reply): ClusterError {
  const { node, status, body } = reply;
  const detail = `${node} says: ${formatExcerpt(body.replace(/\s+/g, " "))}`;
  if (status === 403 || (status === 500 && /Permission denied|ACL token/.test(body))) {
    const policy = "list-jobs and submit-job in NOMAD_NAMESPACE, and to read agents";
    return new ClusterError("refused", `${detail}; check NOMAD_TOKEN, which needs ${policy}`);
  }
  if (status !== 500) return createStatusError(reply);
  // A log entry that the leader failed to store may have reached its followers.
  if (/no space left|input\/output error|read-only file system/.test(body))
    return new ClusterError("not-ready", detail, { maybeApplied: true });
  if (/No cluster leader/.test(body)) return new ClusterError("no-master", detail);
  if (/Not ready to serve/.test(body)) return new ClusterError("not-ready", detail);
  if (/errors? occurred|nonexistent namespace|used task driver|registration.* disabled/i.test(body))
    return new ClusterError("refused", detail);
  return createStatusError(reply);
}

export async function openApi(url: ClusterUrl): Promise<Api> {
  const token = process.env.NOMAD_TOKEN?.trim();
  if (token && !/^[!-~]+$/.test(token)) throw createUsageError("NOMAD_TOKEN has characters that no token has");
  // Nomad's client trusts only the authorities in NOMAD_CAPATH, unless NOMAD_CACERT overrides it.
  if (url.scheme.endsWith("+https") && !process.env.NOMAD_CACERT) rejectRestrictions({ NOMAD_CAPATH: /^$/ });
  const transport = await openTransport(url, tlsVariables);
  const headers = { "accept-encoding": "identity", ...(token && { "x-nomad-token": token }) };
  const limits = new Map(url.masters.map((node) => [node, pLimit(maxRequestsInFlight)]));

  const send: Api["send"] = (node, method, path, context, body) => {
    const fullPath = `/v1/${path}${path.includes("?") ? "&" : "?"}namespace=${url.namespace ?? defaultNamespace}`;
    const request = { method, path: fullPath, headers, body: JSON.stringify(body) };
    return (limits.get(node) as LimitFunction)(() => transport.send(node, request, context));
  };

  const call: Api["call"] = async (...request) => {
    let reply = await send(...request);
    // A restarted server looks the token up before it has loaded its state, and may then win the election and deny it.
    if (reply.status === 403) reply = await send(...request);
    if (reply.status !== 200) throw createNomadError(reply);
    return reply;
  };

  return { send, call, close: transport.close };
}
