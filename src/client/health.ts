import { setTimeout as sleep } from "node:timers/promises";
import { getActiveMs, getSuspendedMs } from "../platform/clock.ts";
import { Failure, Status } from "../platform/status.ts";
import type { Member } from "./backend.ts";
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
      // The deadline truncates the last poll, so the one before has the better reason.
      reason = lastReason ?? error.message;
    }
    // The members' timeouts expire during a suspension, whatever their state.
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
