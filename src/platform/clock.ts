/** Monotonic clocks. */

const { timeOrigin } = performance;

/** Wall time that cannot step backwards, so that a journal's gaps are real. */
export const getEpochMs = (): number => timeOrigin + performance.now();

const heartbeatMs = 250;
const minSuspensionMs = 1000;
let lastReadAt: number | undefined;
let suspendedMs = 0;

/** Monotonic time that stands still while this process is suspended, so that no deadline expires unobserved. */
export function getActiveMs(): number {
  const now = performance.now();
  if (lastReadAt === undefined) setInterval(getActiveMs, heartbeatMs).unref();
  else if (now - lastReadAt > heartbeatMs + minSuspensionMs) suspendedMs += now - lastReadAt;
  lastReadAt = now;
  return now - suspendedMs;
}

/** The total time for which this process was suspended since `getActiveMs` was first called. */
export function getSuspendedMs(): number {
  getActiveMs();
  return suspendedMs;
}
