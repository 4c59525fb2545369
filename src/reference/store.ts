/** The one SQLite database that the reference nodes share: the jobs, and the lease that picks the primary. */

import { join } from "node:path";
import type { DatabaseSync, StatementSync } from "node:sqlite";
import type { Results } from "../backends/xce/wire.ts";
import type { Job } from "../client/backend.ts";
import { formatId, type JobId } from "../client/ids.ts";

const formatVersion = 1;

const schema = `
  CREATE TABLE lease (term INTEGER NOT NULL, node INTEGER NOT NULL);
  INSERT INTO lease VALUES (0, 0);
  CREATE TABLE scopes (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, total INTEGER NOT NULL DEFAULT 0);
  CREATE TABLE jobs (
    serial INTEGER PRIMARY KEY, scope INTEGER NOT NULL, number INTEGER NOT NULL, element INTEGER NOT NULL,
    command TEXT, UNIQUE (scope, number, element));
  CREATE INDEX jobs_in_order ON jobs (scope);
  PRAGMA user_version = ${formatVersion}`;

export interface Lease {
  term: number;
  node: number;
}

export interface NewJob {
  scope: string;
  number: string;
  elements?: number | null;
  command: string;
}

export const getDatabasePath = (dir: string): string => join(dir, "jobs.db");

export const isBusyError = (error: unknown): boolean => /database is (locked|busy)/.test(String(error));

export class Store {
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  constructor(dir: string) {
    // SQLite is loaded here, since many commands import this file only for the names of the defects.
    this.#database = new (process.getBuiltinModule("node:sqlite").DatabaseSync)(getDatabasePath(dir));
    // With synchronous = FULL every commit is synced, so a node may acknowledge a job once it is committed.
    this.#retryOnBusy(() =>
      this.#database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -131072"),
    );
    const readVersion = (): unknown => this.#retryOnBusy(() => this.prepare("PRAGMA user_version").get()?.user_version);
    // The first read takes no lock, so a restarting node does not wait for a busy primary's write lock.
    if (readVersion() === 0) this.runLocked(() => readVersion() === 0 && this.#database.exec(schema));
    if (readVersion() !== formatVersion)
      throw new Error(`${getDatabasePath(dir)} has format ${readVersion()}; this xce_test reads ${formatVersion}`);
  }

  [Symbol.dispose](): void {
    this.#database.close();
  }

  /** SQLite's own busy handler backs off so far that it can miss every gap between a busy primary's commits. */
  #retryOnBusy<Result>(operation: () => Result, timeoutMs = 10_000): Result {
    for (const deadline = performance.now() + timeoutMs; ; ) {
      try {
        return operation();
      } catch (error) {
        if (!isBusyError(error) || performance.now() > deadline) throw error;
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.05);
      }
    }
  }

  prepare(text: string): StatementSync {
    const statement = this.#statements.get(text) ?? this.#database.prepare(text);
    this.#statements.set(text, statement);
    return statement;
  }

  /** Runs `work` in one transaction, holding the write lock. */
  runLocked<Result>(work: () => Result, timeoutMs?: number): Result {
    this.#retryOnBusy(() => this.#database.exec("BEGIN IMMEDIATE"), timeoutMs);
    return this.#finishTransaction(work);
  }

  #finishTransaction<Result>(work: () => Result): Result {
    try {
      const result = work();
      this.#database.exec("COMMIT");
      return result;
    } finally {
      if (this.#database.isTransaction) this.#database.exec("ROLLBACK");
    }
  }

  /** Even a read is refused while another node recovers the write-ahead log, and a node must outlive that. */
  getLease(): Lease {
    return this.#retryOnBusy(() => this.prepare("SELECT term, node FROM lease").get()) as unknown as Lease;
  }

  setLease({ term, node }: Lease): void {
    this.prepare("UPDATE lease SET term = ?, node = ?").run(term, node);
  }

  #getScope(name: string): { id: number; total: number } {
    const row = this.prepare("SELECT id, total FROM scopes WHERE name = ?").get(name);
    return (row as { id: number; total: number } | undefined) ?? { id: 0, total: 0 };
  }

  insert(jobs: NewJob[]): void {
    const insert = this.prepare("INSERT OR IGNORE INTO jobs (scope, number, element, command) VALUES (?, ?, ?, ?)");
    for (const [name, group] of Map.groupBy(jobs, (job) => job.scope)) {
      const scope =
        this.#getScope(name).id || this.prepare("INSERT INTO scopes (name) VALUES (?)").run(name).lastInsertRowid;
      let addedCount = 0;
      for (const { number, elements, command } of group) {
        // An array's command is stored once, with its first element.
        for (let element = elements ? 1 : 0; element <= (elements ?? 0); element++) {
          addedCount += Number(insert.run(scope, number, element, element > 1 ? null : command).changes);
        }
      }
      this.prepare("UPDATE scopes SET total = total + ? WHERE id = ?").run(addedCount, scope);
    }
  }

  /** Returns those of `ids` that the scope does not have, in their canonical form. */
  findAbsent(scope: string, ids: JobId[]): Set<string> {
    // The pairs go as an object with repeated keys, which SQLite reads faster than nested arrays.
    const pairs = `{${ids.map(({ number, element }) => `"${element}":${number}`)}}`;
    const query = `SELECT CAST(value AS TEXT) AS number, CAST(key AS INTEGER) AS element FROM json_each(?)
      WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE scope = ? AND jobs.number = value AND jobs.element = CAST(key AS INTEGER))`;
    return new Set((this.prepare(query).all(pairs, this.#getScope(scope).id) as unknown as JobId[]).map(formatId));
  }

  /** One page of jobs, in the order of their submission. It ends early rather than approach the size limit of a frame. */
  list(name: string, after: number, limit: number): Results["list"] {
    // A follower reads while the primary writes, and the total must match the rows.
    this.#database.exec("BEGIN");
    return this.#finishTransaction(() => {
      const { id: scope, total } = this.#getScope(name);
      const query = `SELECT serial, '0-0-' || number || iif(element, '[' || element || ']', '-0') AS id, coalesce(command,
          (SELECT command FROM jobs WHERE scope = job.scope AND number = job.number AND element = 1)) AS command
        FROM jobs AS job WHERE scope = ? AND serial > ? ORDER BY serial LIMIT ?`;
      const jobs: Job[] = [];
      let characterCount = 0;
      for (const row of this.prepare(query).iterate(scope, after, limit)) {
        const { serial, id, command } = row as { serial: number; id: string; command: string };
        jobs.push({ id, state: "pending", command });
        characterCount += command.length;
        if (jobs.length === limit || characterCount > 2 ** 20) return { jobs, total, next: String(serial) };
      }
      return { jobs, total };
    });
  }

  /** Deletes a job that is not an array, and returns how many jobs that removed: 1 or 0. */
  deleteJob(scopeName: string, number: string): number {
    const { id } = this.#getScope(scopeName);
    const { changes } = this.prepare("DELETE FROM jobs WHERE scope = ? AND number = ? AND element = 0").run(id, number);
    this.prepare("UPDATE scopes SET total = total - ? WHERE id = ?").run(changes, id);
    return Number(changes);
  }

  /** Deletes the scope's jobs, and returns their number. */
  purge(scopeName: string): number {
    const { id, total } = this.#getScope(scopeName);
    this.prepare("DELETE FROM scopes WHERE id = ?").run(id);
    const otherCount = this.prepare("SELECT total(total) AS count FROM scopes").get()?.count as number;
    // Deleting rows one by one visits the index at random, which gets slower per row as the index outgrows the caches.
    // Emptying a table only frees its pages, so that is faster as long as few jobs must be put back.
    if (otherCount * 4 < total) {
      this.#database.exec(`
        CREATE TABLE kept AS SELECT * FROM jobs WHERE scope IN (SELECT id FROM scopes);
        DELETE FROM jobs;
        INSERT INTO jobs SELECT * FROM kept;
        DROP TABLE kept`);
    } else this.prepare("DELETE FROM jobs WHERE scope = ?").run(id);
    return total;
  }
}
