/** One of the soak's own scopes in the cluster: its journal, and the script processes through which it is reached. */

import { setTimeout as sleep } from "node:timers/promises";
import { type ClusterUrl, getUrlEnvironment } from "../client/url.ts";
import type { ChildOptions } from "../cluster/child.ts";
import type { ClusterConnection } from "../cluster/cluster.ts";
import { formatHeader } from "../journal/header.ts";
import { getActiveMs } from "../platform/clock.ts";
import { Failure, Status } from "../platform/status.ts";
import type { CommandRecord, CommandResult } from "../script/json.ts";
import type { OutputDirectory } from "./output-directory.ts";
import { assertSuccess, ScriptProcess } from "./script-process.ts";

/** zx keeps all of a child's output, so a process is replaced after this many commands. */
const maxCommandsPerProcess = 2000;
const retryDelayMs = 250;
const maxSubmitAttempts = 3;

export class Scope implements AsyncDisposable {
  readonly url: ClusterUrl;
  readonly journalPath: string;
  readonly childOptions: ChildOptions;
  readonly timeoutArgs: string[];
  readonly #connection: ClusterConnection;
  readonly #timeoutMs?: number;
  readonly #output: OutputDirectory;
  readonly #idleProcesses: ScriptProcess[] = [];
  #checkProcess?: ScriptProcess;

  constructor(
    connection: ClusterConnection,
    name: string,
    journal: string,
    output: OutputDirectory,
    timeoutMs?: number,
  ) {
    this.url = { ...connection.url, scope: name };
    this.journalPath = output.getPath(journal);
    const environment = getUrlEnvironment(this.url);
    this.childOptions = { ...connection, environment: { ...connection.environment, ...environment } };
    this.timeoutArgs = timeoutMs ? ["--timeout", String(timeoutMs)] : [];
    this.#connection = connection;
    this.#timeoutMs = timeoutMs;
    this.#output = output;
    output.writeFile(journal, formatHeader(this.url));
    output.writeEvent({ type: "scope", scope: name, journal, namespace: this.url.namespace });
    output.writeTranscript(`scope: ${name}, journalled in ${journal}`);
    output.throwIfFailed();
  }

  /** A scope beside this one, with the number 0, for the test of an adapter's functions. */
  createTestScope(): Scope {
    const name = this.url.scope.replace(/\d+$/, "0");
    return new Scope(this.#connection, name, "journal-0.tsv", this.#output, this.#timeoutMs);
  }

  startScript(args = this.timeoutArgs): ScriptProcess {
    return new ScriptProcess(args, this.childOptions);
  }

  /** A process whose submits and purges are journalled. */
  startWriter(): ScriptProcess {
    return this.startScript([...this.timeoutArgs, "--journal", this.journalPath]);
  }

  /** Runs a command in `script`, and records it in the transcript. A poll is recorded only if it wrote to stderr. */
  async runIn<Result>(
    script: ScriptProcess,
    line: string,
    signal: AbortSignal,
    isPoll = false,
  ): Promise<CommandRecord<Result>> {
    signal.throwIfAborted();
    const record = await script.run<Result>(line, signal);
    const stderr = script.takeStderr();
    const output = `${JSON.stringify(record.result ?? record.error) ?? ""}\n${stderr}`;
    if (!isPoll || stderr) this.#output.writeTranscript(`script: ${line} -> status ${record.status}`, output);
    return record;
  }

  /** Runs a command in an idle process, so that polling launches nothing. */
  async run<Result>(line: string, signal: AbortSignal, isPoll = false): Promise<CommandRecord<Result>> {
    signal.throwIfAborted();
    const script = this.#idleProcesses.pop() ?? this.startScript();
    let isReusable = false;
    try {
      const record = await this.runIn<Result>(script, line, signal, isPoll);
      isReusable = script.commandCount < maxCommandsPerProcess;
      return record;
    } finally {
      if (isReusable) this.#idleProcesses.push(script);
      else await script[Symbol.asyncDispose]();
    }
  }

  /** Runs a command that waits. One bad reply ends such a command early, so it is run again until `timeoutMs` has passed. */
  async runWait(formatLine: (remainingMs: number) => string, timeoutMs: number, signal: AbortSignal): Promise<void> {
    const deadline = getActiveMs() + timeoutMs;
    for (let remainingMs = Math.max(1, Math.ceil(timeoutMs)); ; ) {
      const record = await this.run(formatLine(remainingMs), signal);
      remainingMs = Math.floor(deadline - getActiveMs()) - retryDelayMs;
      if (record.status !== Status.unavailable || remainingMs < retryDelayMs) return void assertSuccess(record);
      await sleep(retryDelayMs);
    }
  }

  /**
   * Runs a check in a process that lives until one fails, and whose exit code is then the status. A check takes half
   * as long in a process that has run one before.
   */
  async runCheck<Result>(line: string, timeoutMs: number, signal: AbortSignal): Promise<CommandRecord<Result>> {
    this.#checkProcess ??= this.startScript();
    const script = this.#checkProcess;
    // This also closes the connections of the previous round.
    await script.run(`set timeout ${timeoutMs}`, signal);
    const record = await this.runIn<Result>(script, line, signal);
    if (record.status === Status.ok) return record;
    this.#checkProcess = undefined;
    const status = await script.finish();
    if (status !== record.status) throw new Failure(Status.failed, `a child process crashed with status ${status}`);
    return record;
  }

  /** Submits one journalled job. A late election, or the creation of the scope's table or stream, can fail an attempt. */
  async submitJob(signal: AbortSignal): Promise<CommandRecord> {
    await using script = this.startWriter();
    for (let attempt = 1; ; attempt++) {
      const record = await this.runIn<CommandResult>(script, "jobsub", signal);
      if (record.status !== Status.unavailable || attempt === maxSubmitAttempts) return record;
    }
  }

  /** A purge that fails leaves jobs behind, which is not a finding, so its status is returned and not thrown. */
  async purge(signal: AbortSignal): Promise<CommandRecord> {
    await using script = this.startWriter();
    const record = await this.runIn<CommandResult>(script, "jobpurge", signal);
    if (record.status === Status.ok) this.#output.writeEvent({ type: "purged", scope: this.url.scope });
    return record;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const scripts = [...this.#idleProcesses.splice(0), this.#checkProcess];
    this.#checkProcess = undefined;
    await Promise.all(scripts.map((script) => script?.[Symbol.asyncDispose]()));
  }
}
