import { resolve } from "node:path";
import { type CheckOptions, checkJournals } from "../checker/check.ts";
import { writeStderr } from "../platform/output.ts";
import { createUsageError, Failure } from "../platform/status.ts";
import { escapeLine } from "../platform/text.ts";
import type { Session } from "./session.ts";

export async function expectAcked(session: Session, options: CheckOptions): Promise<void> {
  const { lostFile } = options;
  const { journalPath, isJson } = session.settings;
  if (lostFile && journalPath && resolve(lostFile) === resolve(journalPath))
    throw createUsageError(`--lost would overwrite the journal ${lostFile}; name another file`);
  const { status, message = "", result } = await checkJournals(await session.getClient(), options);
  const counts = `checked=${result.checked} lagged=${result.lagged}${result.deleted ? ` deleted=${result.deleted}` : ""}`;
  session.setResult(result, status ? undefined : `expect-acked ok: ${counts}`);
  const skippedReplicas = result.replicas.flatMap(({ address, state }) =>
    !options.isFull && (state === "lagging" || state === "down") ? `${address} is ${state}, and was not compared` : [],
  );
  if (!isJson) for (const note of [...result.notes, ...skippedReplicas]) await writeStderr(`note: ${escapeLine(note)}`);
  if (status) throw new Failure(status, message);
}
