/** Reads a scope's jobs from squeue, the cancelled ones included. */

import { randomUUID } from "node:crypto";
import type { Job } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { canonicalizeId, getListedIds, maxElements } from "../../client/ids.ts";

export type SlurmJob = Job & { number: string; userId: string };

/** The states of a job that has ended. It stays in the queue for `MinJobAge`. */
const endedStatePattern =
  /^(CANCELLED|COMPLETED|FAILED|TIMEOUT|DEADLINE|PREEMPTED|NODE_FAIL|BOOT_FAIL|OUT_OF_MEMORY|REVOKED)$/;

/**
 * A pending array is one record, and cancelling an element erases its index from it. The array's size is therefore
 * stored as its nice value, which only lowers the priority of a job that never runs.
 */
export const getArrayFlags = (elementCount: number): string[] => [
  `--array=1-${elementCount}`,
  `--nice=${elementCount}`,
];

const createFormatError = (): ClusterError =>
  new ClusterError("bad-reply", "squeue did not print the format it was given");

/** `prefix` is what precedes the id in a job's name. */
export async function readQueue(prefix: string, runSqueue: (args: string[]) => Promise<string>): Promise<SlurmJob[]> {
  // Other users' job names and comments can hold any character, including a newline, so the separators are random.
  const [rowSeparator, fieldSeparator] = [`<${randomUUID().slice(-12)}>`, `<${randomUUID().slice(-12)}>`];
  const format = rowSeparator + ["%j", "%F", "%K", "%T", "%U", "%y", "%k"].join(fieldSeparator);
  const [preamble, ...rows] = (await runSqueue(["--all", "--array", "--states=all", `--format=${format}`])).split(
    rowSeparator,
  );
  if (preamble && rows.length === 0) throw createFormatError();

  const jobs: SlurmJob[] = [];
  const arrays = new Map<string, { job: SlurmJob; elementCount: number }>();
  for (const row of rows) {
    const [name = "", number = "", index, state = "", userId = "", nice, command] = row
      .replace(/\n$/, "")
      .split(fieldSeparator);
    if (command === undefined) throw createFormatError();
    const baseId = name.slice(prefix.length);
    const id = name.startsWith(prefix) && canonicalizeId(index === "N/A" ? baseId : `${baseId}[${index}]`);
    if (!id) continue;
    const job = { id, number, userId, state: state.toLowerCase(), command, isCancelled: endedStatePattern.test(state) };
    const isArray = /^0-0-\d+$/.test(baseId);
    if (isArray) arrays.set(baseId, { job, elementCount: Math.min(Number(nice), maxElements) });
    if (!isArray || index !== "N/A" || !job.isCancelled) jobs.push(job);
  }
  const listedIds = new Set(jobs.map(({ id }) => id));
  for (const [baseId, { job, elementCount }] of arrays) {
    for (const id of elementCount > 0 ? getListedIds(baseId, elementCount) : []) {
      if (!listedIds.has(id)) jobs.push({ ...job, id, state: "cancelled", isCancelled: true });
    }
  }
  return jobs;
}
