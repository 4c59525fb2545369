/** Polls one node for `Backend.listMembers`. */

import { type Member, memberTimeoutMs, type RequestContext } from "./backend.ts";
import { ClusterError, isRefusal } from "./errors.ts";

type SendMemberRequest<Answer> = (context: RequestContext) => Promise<Answer>;

/** One node's answer within `memberTimeoutMs`, or else its failure. `address` names it in the error of a timeout. */
export async function pollMember<Answer>(
  { signal }: RequestContext,
  sendRequest: SendMemberRequest<Answer>,
  address = "it",
): Promise<Answer | ClusterError> {
  const controller = new AbortController();
  const { promise: timeout, resolve } = Promise.withResolvers<ClusterError>();
  const timer = setTimeout(() => {
    resolve(new ClusterError("timeout", `${address} did not answer`));
    controller.abort();
  }, memberTimeoutMs);
  try {
    // The race also bounds a client library that takes no signal.
    return await Promise.race([sendRequest({ signal: AbortSignal.any([signal, controller.signal]) }), timeout]);
  } catch (error) {
    if (error instanceof ClusterError) return error;
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** As `pollMember`, but a refusal is thrown, since it is the user's to fix and not a state of the node. */
export async function probeMember<Answer>(
  context: RequestContext,
  sendRequest: SendMemberRequest<Answer>,
): Promise<Answer | ClusterError> {
  const answer = await pollMember(context, sendRequest);
  if (isRefusal(answer)) throw answer;
  return answer;
}

/** A node that failed a poll is down if it gave no answer, and otherwise still starting. */
export function describeFailedMember(address: string, { kind, detail }: ClusterError): Member {
  const role = kind === "no-master" || kind === "timeout" ? "down" : "starting";
  return { address, role, unhealthyReason: detail.replace(`${address} `, "it ") };
}
