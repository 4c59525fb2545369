/** Verifies that a URL reaches each voting member of its cluster exactly once. */

import { createUsageError } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import type { ClusterDescription, Member } from "./backend.ts";
import type { Client } from "./client.ts";

export function findMembershipError(members: Member[], voters: ClusterDescription["voters"] = []): string | undefined {
  for (const [id, group] of Map.groupBy(members, (member) => member.id)) {
    if (id !== undefined && group.length > 1)
      return `the URL reaches member ${formatExcerpt(id)} more than once, as ${group.map(({ address }) => address).join(" and ")}; name each member once`;
  }
  const unmatchedVoters = voters.filter(({ id }) => !members.some((member) => member.id === id));
  const unidentifiedMembers = members.filter(({ id }) => id === undefined);
  // An address that did not answer may be any voter, since advertised addresses can differ from the URL's.
  if (unmatchedVoters.length <= unidentifiedMembers.length) return undefined;
  const names = unmatchedVoters
    .filter(({ address }) => !unidentifiedMembers.some((member) => member.address === address))
    .map(({ id, address }) => `${formatExcerpt(id)} (${formatExcerpt(address)})`);
  return `the URL omits the voting ${names.length > 1 ? "members" : "member"} ${names.join(", ")}; name every member by its own address, not by a load balancer's`;
}

/** Throws a usage error when the URL omits a voting member or reaches one twice. It passes where that is unknown. */
export async function verifyMembership(
  client: Client,
): Promise<{ version?: string; operations?: string[]; members: Member[] }> {
  const describeCluster = client.backend.describeCluster?.bind(client.backend);
  const [members, description] = await Promise.all([
    client.listMembers(),
    describeCluster && client.call(describeCluster),
  ]);
  const message = findMembershipError(members, description?.voters);
  if (message) throw createUsageError(message);
  return { version: description?.version, operations: description?.operations, members };
}
