import { getActiveMs } from "./clock.ts";

// Loaded at the first call, which a one-liner never makes.
const sleep = (delayMs: number): Promise<void> => process.getBuiltinModule("node:timers/promises").setTimeout(delayMs);

/** Polls until `condition` holds, and returns whether it did within `timeoutMs`. */
export async function waitUntil(
  condition: () => boolean | Promise<boolean>,
  timeoutMs: number,
  intervalMs = 2,
): Promise<boolean> {
  for (const deadline = getActiveMs() + timeoutMs; !(await condition()); await sleep(intervalMs)) {
    if (getActiveMs() >= deadline) return false;
  }
  return true;
}

/** Settles as `work` does, or rejects with the reason of `signal`. `work` itself is not cancelled. */
export function rejectOnAbort<Value>(work: Promise<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason);
    if (signal.aborted) onAbort();
    signal.addEventListener("abort", onAbort);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", onAbort));
  });
}
