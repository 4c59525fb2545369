import type { RequestContext } from "../client/backend.ts";
import { rethrowAsUnapplied } from "../client/errors.ts";

const maxSilenceMs = 1000;

/**
 * Sends writes to one node for as long as it acknowledges them, as an application does.
 * `findWriter` runs again after a failure, and after `maxSilenceMs` with no acknowledgement.
 */
export function createWriterCache<Writer>(
  findWriter: () => Promise<Writer>,
): <Result>(context: RequestContext, write: (writer: Writer) => Promise<Result>) => Promise<Result> {
  let current: { writer: Writer; confirmedAt: number } | undefined;
  let lookup: Promise<NonNullable<typeof current>> | undefined;

  return async (context, write) => {
    let entry = current;
    if (!entry || performance.now() - entry.confirmedAt > maxSilenceMs) {
      current = undefined;
      lookup ??= findWriter()
        .then((writer) => (current = { writer, confirmedAt: performance.now() }), rethrowAsUnapplied)
        .finally(() => (lookup = undefined));
      entry = await lookup;
      // The outcome may be in the journal by now, and a late write could make it false.
      context.signal.throwIfAborted();
    }
    try {
      const result = await write(entry.writer);
      const now = performance.now();
      if (now - entry.confirmedAt <= maxSilenceMs) entry.confirmedAt = now;
      return result;
    } catch (error) {
      if (current === entry) current = undefined;
      throw error;
    }
  };
}
