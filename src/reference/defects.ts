/** Known bugs, planted to show that the soak gives each the right verdict. The correct controller has none of their code. */

import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Results } from "../backends/xce/wire.ts";
import { formatId, type JobId } from "../client/ids.ts";
import { parseChoice } from "../platform/values.ts";
import { Controller, type Submit } from "./controller.ts";
import { findNodeProcess, getPidPath } from "./node-files.ts";
import type { Lease } from "./store.ts";

class AckBeforeCommit extends Controller {
  #newerJobs: Submit[] = [];
  #olderJobs: Submit[] = [];

  override start(): void {
    super.start();
    // Each job is stored after 10 to 20 ms, so under load some acknowledged jobs are always unstored.
    setInterval(() => {
      if (this.#olderJobs.length) this.writeFenced(() => this.store.insert(this.#olderJobs));
      this.#olderJobs = this.#newerJobs.splice(0);
    }, 10);
  }

  protected override submit(job: Submit): void {
    job.respond({ status: "ok", id: job.id });
    this.#newerJobs.push(job);
  }
}

class TruncateOnColdStart extends Controller {
  protected override register(): void {
    const { dir, masters } = this.options;
    // Under the lock, only the first of the nodes that start together finds no other running.
    this.store.runLocked(() => {
      if (!masters.some((_, index) => findNodeProcess(dir, index + 1))) {
        const job = this.store
          .prepare("DELETE FROM jobs WHERE serial = (SELECT max(serial) FROM jobs) RETURNING scope")
          .get();
        if (job) this.store.prepare("UPDATE scopes SET total = total - 1 WHERE id = ?").run(job.scope as number);
      }
      super.register();
    });
  }
}

class StaleReplyId extends Controller {
  #isStale = false;

  protected override startTerm(term: number): void {
    super.startTerm(term);
    this.#isStale = term > 1;
  }

  protected override submit(job: Submit): void {
    if (this.#isStale) job.respond({ status: "ok", id: "63-15--1-1015808" });
    else super.submit(job);
    this.#isStale = false;
  }
}

class SlowCatchUp extends Controller {
  #hiddenJobs = new Map<string, string>();

  protected override startTerm(term: number): void {
    super.startTerm(term);
    const query = `SELECT CAST(number AS TEXT) AS number, element, name FROM jobs JOIN scopes ON scope = id
      ORDER BY serial DESC LIMIT 10`;
    const newest = this.store.prepare(query).all() as unknown as (JobId & { name: string })[];
    this.#hiddenJobs = new Map(newest.map((job) => [formatId(job), job.name]));
    setTimeout(() => this.#hiddenJobs.clear(), 1000);
  }

  protected override deleteJob(scope: string, number: string): number {
    this.#hiddenJobs.delete(formatId({ number, element: 0 }));
    return super.deleteJob(scope, number);
  }

  protected override findAbsent(scope: string, ids: JobId[]): Set<string> {
    return super.findAbsent(scope, ids).union(this.#hiddenJobs);
  }

  protected override list(scope: string, after: number, limit: number): Results["list"] {
    const page = this.store.list(scope, after, limit);
    const total = page.total - [...this.#hiddenJobs.values()].filter((name) => name === scope).length;
    return { ...page, total, jobs: page.jobs.filter(({ id }) => !this.#hiddenJobs.has(id)) };
  }
}

class NoElection extends Controller {
  protected override mayReplace({ term, node }: Lease): boolean {
    return term === 0 || node === this.options.node;
  }
}

class NoRejoin extends Controller {
  readonly #isRestarted = existsSync(getPidPath(this.options.dir, this.options.node));

  override tick(): void {
    if (!this.#isRestarted) super.tick();
  }
}

class CorruptOnFailover extends Controller {
  protected override startTerm(term: number): void {
    super.startTerm(term);
    const query = `UPDATE jobs SET command = 'X' || substr(command, 2)
      WHERE serial IN (SELECT serial FROM jobs WHERE scope = (SELECT max(id) FROM scopes) ORDER BY serial LIMIT 3)`;
    if (term > 1) this.writeFenced(() => this.store.prepare(query).run());
  }
}

class FollowerSkipsJob extends Controller {
  readonly #isRestarted = existsSync(getPidPath(this.options.dir, this.options.node));

  #getSkippedIds(scope: string): string[] {
    const isFollower = this.store.getLease().term !== this.term;
    return this.#isRestarted && isFollower ? this.store.list(scope, 0, 1).jobs.map(({ id }) => id) : [];
  }

  protected override findAbsent(scope: string, ids: JobId[]): Set<string> {
    return super.findAbsent(scope, ids).union(new Set(this.#getSkippedIds(scope)));
  }

  protected override list(scope: string, after: number, limit: number): Results["list"] {
    const skippedIds = this.#getSkippedIds(scope);
    const page = super.list(scope, after, limit);
    return { ...page, total: page.total - skippedIds.length, jobs: page.jobs.filter(({ id }) => id !== skippedIds[0]) };
  }
}

/** The schema cannot store an id twice, so the second copy is added to each list. */
class ReplayOnFailover extends Controller {
  protected override list(scope: string, after: number, limit: number): Results["list"] {
    const page = super.list(scope, after, limit);
    if (this.store.getLease().term < 2 || page.total === 0) return page;
    return { ...page, total: page.total + 1, jobs: [...page.jobs.slice(0, after ? 0 : 1), ...page.jobs] };
  }
}

class RefuseAfterCommit extends Controller {
  #submitCount = 0;

  protected override submit(job: Submit): void {
    const isRefused = this.term !== 1 && ++this.#submitCount % 10 === 0;
    const refuse = (): void => job.respond({ status: "error", message: "the queue is full" });
    super.submit(isRefused ? { ...job, respond: refuse } : job);
  }
}

/** Stores again, at the next election, the jobs that a subclass has passed to `saveJobs`. */
class RestoreOnFailover extends Controller {
  readonly #backupPath = join(this.options.dir, "removed.json");

  /** Saves the scope's first three jobs, or the one job `number`. */
  protected saveJobs(scope: string, number?: string): void {
    const query = `SELECT name AS scope, CAST(number AS TEXT) AS number, command FROM jobs JOIN scopes ON scope = id
      WHERE name = ? AND element = 0 ${number ? "AND number = ?" : "ORDER BY serial LIMIT ?"}`;
    const jobs = this.store.prepare(query).all(scope, number ?? 3);
    if (jobs.length > 0) writeFileSync(this.#backupPath, JSON.stringify(jobs));
  }

  protected get hasSavedJobs(): boolean {
    return existsSync(this.#backupPath);
  }

  protected override startTerm(term: number): void {
    super.startTerm(term);
    if (this.hasSavedJobs)
      this.writeFenced(() => this.store.insert(JSON.parse(readFileSync(this.#backupPath, "utf8"))));
    rmSync(this.#backupPath, { force: true });
  }
}

class RestoreAfterPurge extends RestoreOnFailover {
  protected override purge(scope: string): number {
    this.saveJobs(scope);
    return super.purge(scope);
  }
}

/** It restores the first job that was deleted in a term, whose delete was acknowledged long before the failover. */
class RestoreAfterDelete extends RestoreOnFailover {
  protected override deleteJob(scope: string, number: string): number {
    if (!this.hasSavedJobs) this.saveJobs(scope, number);
    return super.deleteJob(scope, number);
  }
}

export const defects = {
  "ack-before-commit": AckBeforeCommit,
  "truncate-on-cold-start": TruncateOnColdStart,
  "stale-reply-id": StaleReplyId,
  "slow-catch-up": SlowCatchUp,
  "no-election": NoElection,
  "no-rejoin": NoRejoin,
  "corrupt-on-failover": CorruptOnFailover,
  "follower-skips-job": FollowerSkipsJob,
  "replay-on-failover": ReplayOnFailover,
  "refuse-after-commit": RefuseAfterCommit,
  "restore-after-purge": RestoreAfterPurge,
  "restore-after-delete": RestoreAfterDelete,
} satisfies Record<string, typeof Controller>;

export type Defect = keyof typeof defects;

const defectNames = Object.keys(defects) as Defect[];

export const defectFlag = {
  type: "string",
  valueHint: "NAME",
  description: `Plant a bug in the reference cluster: ${defectNames.join(", ")}`,
} as const;

export const parseDefect = (name?: string): Defect | undefined =>
  name ? parseChoice("defect", name, defectNames) : undefined;
