/** Validates HTTP replies, and maps HTTP statuses to errors. */

import { type GenericSchema, getDotPath, type InferOutput, safeParse } from "valibot";
import { ClusterError } from "../../client/errors.ts";
import { formatExcerpt } from "../../platform/text.ts";
import type { Reply } from "./transport.ts";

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
