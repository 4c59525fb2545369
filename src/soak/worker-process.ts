/** The worker processes of one scope, as the soak starts, follows, signals and stops them. */

import { existsSync } from "node:fs";
import type { ProcessPromise } from "zx";
import { createChildError, type Result, requestExit, startSelf, stopChild, waitForResult } from "../cluster/child.ts";
import { openWorkerJournal, WorkerJournalReader } from "../journal/worker-journal.ts";
import { listProcessTree, signalProcessTree } from "../platform/processes.ts";
import { Failure, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import type { OutputDirectory } from "./output-directory.ts";
import type { Scope } from "./scope.ts";

/** A worker that was paused when the soak was killed must run again, to notice that and exit. */
const resumeAtParentExit = ["setpriv", "--pdeathsig", "CONT"];
const stopTimeoutMs = 2000;

/** `name` is `worker-1`, `worker-2` or `nodes`. */
export const getDeliveriesPath = ({ journalPath }: Scope, name: string): string =>
  journalPath.replace(/journal-(\d+)\.tsv$/, `deliveries-$1-${name}.tsv`);

export interface WorkerPace {
  workMs: number;
  concurrency: number;
}

export class WorkerProcess implements AsyncDisposable {
  readonly number: number;
  readonly journalPath: string;
  /** The jobs that the current process has received and not finished, as of the last `readJournal`. */
  readonly activeIds = new Set<string>();
  finishedCount = 0;
  /** What the current process has written to stderr. */
  stderr = "";
  readonly #scope: Scope;
  readonly #output: OutputDirectory;
  readonly #flags: string[];
  readonly #reader: WorkerJournalReader;
  #child?: ProcessPromise;
  #exit?: Promise<void>;
  #result?: Result;

  constructor(scope: Scope, output: OutputDirectory, number: number, { workMs, concurrency }: WorkerPace) {
    this.number = number;
    this.journalPath = getDeliveriesPath(scope, `worker-${number}`);
    this.#scope = scope;
    this.#output = output;
    this.#flags = ["--work-ms", String(workMs), "--concurrency", String(concurrency)];
    this.#reader = new WorkerJournalReader(this.journalPath, scope.url.scope);
    // The journal is read before the process has opened it.
    if (!existsSync(this.journalPath)) openWorkerJournal(this.journalPath, scope.url.scope);
    this.start();
  }

  start(): void {
    this.readJournal();
    this.activeIds.clear();
    this.finishedCount = 0;
    this.stderr = "";
    this.#result = undefined;
    const { childOptions } = this.#scope;
    const commandPrefix = [...(childOptions.commandPrefix ?? []), ...resumeAtParentExit];
    const args = ["worker", "--journal", this.journalPath, ...this.#flags];
    this.#child = startSelf(args, { ...childOptions, commandPrefix }, "");
    this.#child.stderr.on("data", (chunk) => {
      this.stderr += chunk;
    });
    this.#exit = waitForResult(this.#child).then((result) => {
      this.#output.writeTranscript(`${args.join(" ")} -> exit ${result.status}`, result.stderr);
      this.#result = result;
    });
  }

  /** Returns the ids of the jobs that were delivered since the previous call. */
  readJournal(): string[] {
    const deliveredIds: string[] = [];
    for (const row of this.#reader.readRows()) {
      if (row.type === "delivered") {
        deliveredIds.push(row.id);
        this.activeIds.add(row.id);
      } else if (row.type === "finished") {
        this.activeIds.delete(row.id);
        this.finishedCount++;
      }
    }
    return deliveredIds;
  }

  get hasExited(): boolean {
    return this.#result !== undefined;
  }

  /** Jobs that no worker is there to run say nothing about the queue, so an exit is an ERROR. */
  assertRunning(): void {
    if (!this.#result) return;
    const cause = this.#result.status ? createChildError(this.#result).message : "something sent it a signal";
    throw new Failure(Status.failed, `worker ${this.number} has exited: ${cause}`);
  }

  /** Signals the worker and its adapter. */
  sendSignal(signal: NodeJS.Signals): void {
    if (!this.#result) signalProcessTree(() => listProcessTree(({ pid }) => pid === this.#child?.pid), signal);
  }

  async kill(): Promise<void> {
    this.sendSignal("SIGKILL");
    await this.#exit;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // The worker alone gets the first signal, so that the adapter's `consume` can return.
    requestExit(this.#child as ProcessPromise);
    if (!(await waitUntil(() => this.hasExited, stopTimeoutMs, 20))) await stopChild(this.#child as ProcessPromise);
    await this.#exit;
  }
}
