import { memberTimeoutMs, type RequestContext } from "./backend.ts";
import { ClusterError, isRefusal } from "./errors.ts";

type SendMemberRequest<Answer> = (context: RequestContext) => Promise<Answer>;

/** One node's answer within `memberTimeoutMs`, or else its failure. `address` names it in the error of a timeout. */
export async function pollMember<Answer>(
  { signal }: RequestContext,
  sendRequest: SendMemberRequest<Answer>,
  address = "the member",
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

export const getFailureRole = ({ kind }: ClusterError): "starting" | "down" =>
  kind === "no-master" || kind === "timeout" ? "down" : "starting";

/** As `pollMember`, but a failure becomes the role that it shows, and a refusal is thrown. */
export async function probeMember<Answer>(
  context: RequestContext,
  sendRequest: SendMemberRequest<Answer>,
): Promise<Answer | "starting" | "down"> {
  const answer = await pollMember(context, sendRequest);
  if (isRefusal(answer)) throw answer;
  return answer instanceof ClusterError ? getFailureRole(answer) : answer;
}
