/** Reads a list page by page, and fails unless it is complete, because an incomplete list would look like lost data. */

import type { Job, Page } from "./backend.ts";
import { ClusterError } from "./errors.ts";
import { canonicalizeId } from "./ids.ts";

const maxJobs = 5_000_000;
const maxPages = 20_000;
const maxRetainedCharacters = 2 ** 29;
const maxAttempts = 3;

export type FetchPage = (after?: string) => Promise<Page & { node: string }>;

/** Receives the jobs of one attempt at a list. */
export interface JobSink {
  /** `job.id` is canonical. Returns false when this list has shown the id before. */
  addJob(job: Job): boolean;
  /** A repeated id is a second stored job, and counts towards the list's total. */
  readonly countsRepeats?: boolean;
  /** Called if the list had more entries than its total, which shows that a repeated id was one job listed twice. */
  discardRepeats?(): void;
  /** How many characters of job data the sink keeps in memory. */
  readonly retainedCharacters?: number;
}

/** Every attempt at a list ended with fewer jobs than the list's total. `sink` has the jobs of the last attempt. */
export class ShortListError extends ClusterError {
  readonly sink: JobSink;

  constructor(detail: string, sink: JobSink) {
    super("bad-reply", detail);
    this.sink = sink;
  }
}

/** Makes one attempt at a list. Returns an error if another attempt may succeed, and throws one if it cannot. */
async function scanOnce(fetchPage: FetchPage, sink: JobSink): Promise<ClusterError | undefined> {
  const cursors = new Set<string>();
  let page = await fetchPage();
  const { node, total: firstTotal = 0 } = page;
  const createError = (detail: string): ClusterError => new ClusterError("bad-reply", `${node} ${detail}`);
  let cursorCharacters = 0;
  let distinctCount = 0;
  let entryCount = 0;
  for (;;) {
    const { next, total, jobs } = page;
    // The server prepares the next page while this one is processed.
    const nextPage = typeof next === "string" ? fetchPage(next) : undefined;
    nextPage?.catch(() => {});
    if (nextPage) await new Promise(setImmediate);
    for (const job of jobs) {
      const id = canonicalizeId(job.id);
      if (!id) throw createError("listed a job with a malformed id");
      job.id = id;
      if (sink.addJob(job)) distinctCount++;
    }
    entryCount += jobs.length;
    if (total !== undefined && distinctCount > total)
      return createError(`listed more jobs than the ${total} that it counts`);
    if (Math.max(distinctCount, firstTotal) > maxJobs)
      throw createError(`lists more than ${maxJobs} jobs, which is the limit`);
    if (typeof next !== "string" || !nextPage) {
      const countsRepeats = sink.countsRepeats && entryCount <= (total ?? entryCount);
      if (!countsRepeats) sink.discardRepeats?.();
      const jobCount = countsRepeats ? entryCount : distinctCount;
      // Jobs may be added and deleted during a list, so it need only reach the smaller of the first and last totals.
      const expectedCount = Math.min(firstTotal, total ?? 0);
      if (jobCount >= expectedCount) return undefined;
      return new ShortListError(`${node} ended its list at ${jobCount} of ${expectedCount} jobs`, sink);
    }
    if (cursors.has(next)) throw createError("sent a list that never ends: a page came twice");
    if (cursors.add(next).size >= maxPages) throw createError(`sent a list that had not ended after ${maxPages} pages`);
    cursorCharacters += next.length;
    if (cursorCharacters + (sink.retainedCharacters ?? 0) > maxRetainedCharacters)
      throw createError("sent a list that had not ended after 512 MiB");
    page = await nextPage;
    if (page.node !== node && !page.isCursorPortable)
      return createError("stopped answering before the end of its list");
  }
}

/** Resolves to the sink that received a complete list. Each attempt gets a new one. */
export async function scanList<Sink extends JobSink>(fetchPage: FetchPage, createSink: () => Sink): Promise<Sink> {
  for (let attempt = 1; ; attempt++) {
    const sink = createSink();
    const error = await scanOnce(fetchPage, sink);
    if (!error) return sink;
    if (attempt === maxAttempts) throw error;
  }
}

/** Keeps each job that is not cancelled, once. */
export class JobCollector implements JobSink {
  readonly jobs = new Map<string, Job>();
  retainedCharacters = 0;

  addJob(job: Job): boolean {
    if (this.jobs.has(job.id)) return false;
    if (!job.isCancelled) this.jobs.set(job.id, job);
    this.retainedCharacters += job.id.length + job.command.length + job.state.length;
    return true;
  }
}
