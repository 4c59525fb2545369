/** Each member's own status, and the cluster's membership. */

import { array, boolean, type InferOutput, object, optional, pipe, regex, string } from "valibot";
import type { ClusterDescription, Member, RequestContext } from "../../client/backend.ts";
import { ClusterError, isRefusal } from "../../client/errors.ts";
import type { SendRequest } from "../../client/failover.ts";
import { describeFailedMember, probeMember } from "../../client/members.ts";
import { formatExcerpt } from "../../platform/text.ts";
import type { Gateway } from "./gateway.ts";

// The gateway writes 64-bit numbers as text, and omits whatever is zero, false or empty.
export const Uint64 = pipe(string(), regex(/^\d+$/));
const Strings = optional(array(string()), []);
const Status = object({
  header: object({ member_id: Uint64 }),
  version: string(),
  leader: optional(Uint64),
  raftAppliedIndex: optional(Uint64, "0"),
  isLearner: optional(boolean(), false),
  errors: Strings,
});
const MemberList = object({
  members: array(object({ ID: Uint64, isLearner: optional(boolean()), clientURLs: Strings, peerURLs: Strings })),
});

/** Hexadecimal, as etcdctl shows it. */
const formatEtcdId = (decimal: string): string => BigInt(decimal).toString(16);

const alarmRemedies: Record<string, string> = {
  NOSPACE: "the database exceeds its space quota; compact, defragment and disarm the alarm",
  CORRUPT: "the members' hashes differ",
};

export class Membership {
  readonly #gateway: Gateway;
  /** The addresses whose last status was a learner's. A learner serves only serializable reads. */
  readonly learners = new Set<string>();

  constructor(gateway: Gateway) {
    this.#gateway = gateway;
  }

  async getStatus(address: string, context: RequestContext): Promise<InferOutput<typeof Status>> {
    const status = await this.#gateway.call(address, "maintenance/status", {}, Status, context);
    this.learners[status.isLearner ? "add" : "delete"](address);
    return status;
  }

  /** A member that has lost its quorum still reports itself as the leader, so it must also serve `read`. */
  async getMember(address: string, read: SendRequest<unknown>, context: RequestContext): Promise<Member> {
    const status = await probeMember(context, (probeContext) => this.getStatus(address, probeContext));
    if (status instanceof ClusterError) return describeFailedMember(address, status);
    const id = formatEtcdId(status.header.member_id);
    const alarms = status.errors.flatMap((error) => /alarm:\s*(\w+)/.exec(error)?.[1] ?? []);
    // Under a CORRUPT alarm every read fails, which would hide the alarm behind "starting".
    const isServing =
      status.leader &&
      (alarms.includes("CORRUPT") ||
        !((await probeMember(context, (probeContext) => read(address, probeContext))) instanceof ClusterError));
    if (!isServing) return { address, id, role: "starting" };
    const [alarm] = alarms;
    const unhealthyReason =
      alarm && `reports the alarm ${formatExcerpt(alarm)}: ${alarmRemedies[alarm] ?? "see etcdctl alarm list"}`;
    return { address, id, role: status.leader === status.header.member_id ? "primary" : "follower", unhealthyReason };
  }

  /** Some releases show the version and the members only to the root role, so a refusal leaves them undefined. */
  async describe(node: string, context: RequestContext): Promise<ClusterDescription> {
    const ignoreRefusal = (error: unknown): undefined => {
      if (!isRefusal(error)) throw error;
    };
    const [status, list] = await Promise.all([
      this.getStatus(node, context).catch(ignoreRefusal),
      this.#gateway.call(node, "cluster/member/list", {}, MemberList, context).catch(ignoreRefusal),
    ]);
    const voters = list?.members
      .filter(({ isLearner }) => !isLearner)
      // A member that has never started has only a peer URL.
      .map(({ ID, clientURLs, peerURLs }) => ({
        id: formatEtcdId(ID),
        address: (clientURLs[0] ?? peerURLs[0] ?? "").replace(/^\w+:\/\//, ""),
      }));
    return { version: status?.version, voters };
  }
}
