/** Keeps renewing a pause or a packet filter, which its nodes would otherwise end after a timeout. */

import { setTimeout as sleep } from "node:timers/promises";

export interface Lease {
  /** Whether a renewal came too late. Time for which this process was suspended counts, as it does on the node. */
  isExpired(): boolean;
  /** Resolves when no renewal is in flight, so that none can follow a revert. */
  release(): Promise<void>;
}

type Request = () => Promise<unknown>;

export async function acquireLease(durationMs: number, inject: Request, renew: Request): Promise<Lease> {
  let renewedAt = performance.now();
  await inject();
  const isExpired = (): boolean => performance.now() - renewedAt >= durationMs;
  const controller = new AbortController();
  async function renewUntilReleased(): Promise<void> {
    for (;;) {
      await sleep(durationMs / 5, undefined, { signal: controller.signal });
      // An expired fault is not injected again, because that would hide that it was interrupted.
      if (isExpired()) return;
      const sentAt = performance.now();
      const [{ status }] = await Promise.allSettled([renew()]);
      if (status === "fulfilled" && !isExpired()) renewedAt = sentAt;
    }
  }
  const renewals = renewUntilReleased().catch(() => {});
  async function release(): Promise<void> {
    controller.abort();
    await renewals;
  }
  return { isExpired, release };
}
