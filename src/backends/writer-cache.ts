import type { RequestContext } from "../client/backend.ts";
import { rethrowAsUnapplied } from "../client/errors.ts";

/** How long a writer may acknowledge nothing before it is looked up again. */
export const maxWriterSilenceMs = 1000;

type WithWriter<Writer> = <Result>(
  context: RequestContext,
  write: (writer: Writer) => Promise<Result>,
) => Promise<Result>;

/**
 * Sends writes to one node for as long as it acknowledges them, as an application does. `findWriter` runs again after
 * a failure, and after `maxSilenceMs` without a reply. Concurrent writes share one lookup.
 */
export function createWriterCache<Writer>(
  findWriter: () => Promise<Writer>,
  maxSilenceMs = maxWriterSilenceMs,
): WithWriter<Writer> {
  let current: { lookup: Promise<Writer>; writer?: Writer; confirmedAt: number } | undefined;

  return async (context, write) => {
    if (!current || performance.now() - current.confirmedAt > maxSilenceMs)
      current = { lookup: findWriter().catch(rethrowAsUnapplied), confirmedAt: performance.now() };
    const entry = current;
    try {
      if (!entry.writer) {
        entry.writer = await entry.lookup;
        entry.confirmedAt = performance.now();
        // A slow lookup has been replaced by a newer one, which would be just as slow.
        if (!current?.writer) current = entry;
        // The call may have ended during the lookup. A write now would contradict the outcome in the journal.
        context.signal.throwIfAborted();
      }
      const result = await write(entry.writer);
      // A late reply does not confirm the writer, because the primary may have changed in the meantime.
      const now = performance.now();
      if (now - entry.confirmedAt <= maxSilenceMs) entry.confirmedAt = now;
      return result;
    } catch (error) {
      if (current === entry) current = undefined;
      throw error;
    }
  };
}
