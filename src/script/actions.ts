/** The commands that contact the cluster. */

import { ClusterError } from "../client/errors.ts";
import { generateId } from "../client/ids.ts";
import { Failure, Status } from "../platform/status.ts";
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
