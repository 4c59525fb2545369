/** The commands that contact the cluster. The checker is imported only when it is needed, to keep start-up short. */

import type { CheckOptions, CheckOutcome } from "../checker/check.ts";
import type { DeliveryCheckOptions } from "../checker/check-deliveries.ts";
import { ClusterError } from "../client/errors.ts";
import { generateId } from "../client/ids.ts";
import { writeStderr } from "../platform/output.ts";
import { createUsageError, Failure, Status } from "../platform/status.ts";
import { escapeLine } from "../platform/text.ts";
import type { Session } from "./session.ts";

export async function submitJob(session: Session, command: string, elements?: number): Promise<void> {
  const client = await session.getClient();
  const journal = await session.getJournal();
  const job = { id: generateId(elements), command, elements };
  try {
    if (journal) {
      const { error } = await journal.submit(client, job);
      journal.flush();
      if (error) throw error;
    } else await client.submit(job);
  } catch (error) {
    throw error instanceof ClusterError ? new Failure(error.status, `jobsubmit failed: ${error.message}`) : error;
  }
  session.variables.$jobid = job.id;
  session.setResult({ id: job.id }, `jobsubmit ok: JobId: ${job.id}`);
}

const formatJobRow = (id: string, state: string, command: string): string =>
  `${id.padEnd(31)} ${state.padEnd(8)} ${command}`;

export async function listJobs(session: Session): Promise<void> {
  const jobs = await (await session.getClient()).listJobs();
  session.setResult({ jobs }, formatJobRow("JobId", "State", "Command"));
  for (const [index, { id, state, command }] of jobs.entries()) {
    session.printLine(formatJobRow(id, escapeLine(state), escapeLine(command)));
    if (index % 1000 === 999) await session.flush();
  }
  session.variables.$jobcount = String(jobs.length);
}

export async function purgeJobs(session: Session): Promise<void> {
  const client = await session.getClient();
  const journal = await session.getJournal();
  const removed = await (journal ? journal.purge(client) : client.purge());
  session.setResult({ removed }, `jobpurge ok: removed=${removed}`);
}

export async function listMembers(session: Session): Promise<void> {
  const members = await (await session.getClient()).listMembers();
  const rows = members.map(({ address, role }, index) => `${index + 1} ${escapeLine(address)} ${role}`);
  session.setResult({ members }, rows.join("\n"));
}

export async function expectJobCount(session: Session, expected: number): Promise<void> {
  const actual = await (await session.getClient()).countJobs();
  session.setResult({ expected, actual });
  if (actual !== expected) throw new Failure(Status.untrue, `expected ${expected}, actual ${actual}`);
}

/** `--lost` is refused for any existing journal, but the script's own journal may not have been written yet. */
function assertNotOwnJournal({ settings: { journalPath } }: Session, lostFile?: string): void {
  const { resolve } = process.getBuiltinModule("node:path");
  if (lostFile && journalPath && resolve(lostFile) === resolve(journalPath))
    throw createUsageError(`--lost would overwrite the journal ${lostFile}; name another file`);
}

async function reportCheck(
  session: Session,
  outcome: CheckOutcome,
  summary: string,
  moreNotes: string[] = [],
): Promise<void> {
  const { status, message = "", result } = outcome;
  session.setResult(result, status ? undefined : summary);
  if (!session.settings.isJson)
    for (const note of [...result.notes, ...moreNotes]) await writeStderr(`note: ${escapeLine(note)}`);
  if (status) throw new Failure(status, message);
}

export async function expectAcked(session: Session, options: CheckOptions): Promise<void> {
  assertNotOwnJournal(session, options.lostFile);
  const outcome = await (await import("../checker/check.ts")).checkJournals(await session.getClient(), options);
  const { checked, lagged, deleted, replicas } = outcome.result;
  const summary = `expect-acked ok: checked=${checked} lagged=${lagged}${deleted ? ` deleted=${deleted}` : ""}`;
  const skippedReplicas = replicas.flatMap(({ address, state }) =>
    !options.isFull && (state === "lagging" || state === "down") ? `${address} is ${state}, and was not compared` : [],
  );
  await reportCheck(session, outcome, summary, skippedReplicas);
}

export async function expectCompleted(session: Session, options: DeliveryCheckOptions): Promise<void> {
  assertNotOwnJournal(session, options.lostFile);
  const { checkDeliveries } = await import("../checker/check-deliveries.ts");
  const outcome = await checkDeliveries(await session.getClient(), options);
  const { checked, redelivered } = outcome.result;
  await reportCheck(session, outcome, `expect-completed ok: checked=${checked} redelivered=${redelivered}`);
}
