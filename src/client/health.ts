/** Whether a cluster is healthy, and whether its URL reaches each voting member exactly once. */

import { setTimeout as sleep } from "node:timers/promises";
import { getActiveMs, getSuspendedMs } from "../platform/clock.ts";
import { createUsageError, Failure, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import type { ClusterDescription, Member } from "./backend.ts";
import type { Client } from "./client.ts";
import { ClusterError } from "./errors.ts";

export const formatNoPrimary = (members: { role: string }[]): string =>
  `no node is primary (roles: ${members.map(({ role }) => role).join(", ")})`;

/** Why these members are not a healthy cluster, or `undefined` if they are. */
export function getUnhealthyReason(members: Member[]): string | undefined {
  const reasons = members.flatMap(({ address, role, unhealthyReason }, index) => {
    const cause = unhealthyReason ? ` (${unhealthyReason})` : "";
    const reason = role === "down" || role === "starting" ? `is ${role}${cause}` : unhealthyReason;
    return reason ? [`node ${index + 1} (${address}) ${reason}`] : [];
  });
  const primaryCount = members.filter(({ role }) => role === "primary").length;
  if (primaryCount === 0) reasons.push(formatNoPrimary(members));
  if (primaryCount > 1) reasons.push(`${primaryCount} nodes claim to be primary`);
  return reasons.join(", ") || undefined;
}

/** Waits up to `timeoutMs` for the start of a healthy period that lasts for `holdMs`. */
export async function waitUntilHealthy(client: Client, timeoutMs: number, holdMs = 0): Promise<void> {
  const deadline = getActiveMs() + timeoutMs;
  let healthySince: number | undefined;
  let lastReason: string | undefined;
  const getRemainingMs = (): number =>
    Math.max(1, deadline + (healthySince === undefined ? 0 : holdMs) - getActiveMs());
  for (;;) {
    const suspendedMs = getSuspendedMs();
    let reason: string | undefined;
    try {
      // Only a real request detects a refused credential or an invalid reply, so a probe runs too.
      const probe = client.probe(getRemainingMs());
      probe.catch(() => {});
      const members = client.listMembers(getRemainingMs());
      reason = getUnhealthyReason(await Promise.race([members, probe.then(() => members)]));
      if (reason) lastReason = reason;
      await probe;
    } catch (error) {
      if (!(error instanceof ClusterError) || error.isFinal) throw error;
      // The last poll usually fails only because the deadline has passed, so the previous poll's reason is reported.
      reason = lastReason ?? error.message;
    }
    // If this process was suspended during the poll, healthy members timed out too, so the poll is repeated.
    if (reason && getSuspendedMs() > suspendedMs) continue;
    const now = getActiveMs();
    lastReason = reason;
    healthySince = reason ? undefined : (healthySince ?? now);
    if (healthySince !== undefined && now - healthySince >= holdMs) return;
    if (reason && now >= deadline)
      throw new Failure(Status.unavailable, `not healthy after ${timeoutMs} ms: ${reason}`);
    await sleep(Math.min(client.system.pollIntervalMs, getRemainingMs()));
  }
}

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

/** Throws a usage error if the URL omits a voting member or reaches one twice, as far as the system reveals that. */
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
