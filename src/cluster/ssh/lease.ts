/** Renews a fault that expires on its nodes, and knows whether it ever lapsed. */

import { setTimeout as sleep } from "node:timers/promises";

export interface Lease {
  /** By a clock that also runs while this process is suspended, as the node's does. */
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
      // A lapsed fault is not injected again, which would hide the gap.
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
