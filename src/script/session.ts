import { getDefaultUrl, getEnvironmentUrl } from "../backends/cluster-flags.ts";
import { Client, getDefaultTimeoutMs } from "../client/client.ts";
import type { ClusterUrl } from "../client/url.ts";
import type { JournalWriter } from "../journal/writer.ts";
import { writeStdout } from "../platform/output.ts";
import { installDeferredTraps, type TerminatingSignal } from "../platform/signals.ts";
import { Failure, getErrorMessage, Status } from "../platform/status.ts";
import { type CommandRecord, type CommandResult, formatRecord } from "./json.ts";
import type { Variables } from "./words.ts";

interface Settings {
  /** Stop at the first failure. */
  errexit: boolean;
  /** The script comes from stdin, so `!` commands must not inherit it. */
  isPiped: boolean;
  /** Stdout carries one `CommandRecord` for each command, and nothing else. */
  isJson?: boolean;
  url?: ClusterUrl;
  timeoutMs?: number;
  journalPath?: string;
}

/** What a script's commands share: its settings, variables, cluster and output. */
export class Session {
  readonly settings: Settings;
  /** The value of `--masters`, to which a bare `client` returns. */
  readonly defaultUrl?: ClusterUrl;
  readonly variables: Variables = { "$?": "0" };
  /** Once this is set, no further line runs. */
  isEnded = false;
  /** Set while a `!` command runs. */
  terminateShell?: (signal: TerminatingSignal) => Promise<void>;
  #client?: Client;
  #journal?: JournalWriter;
  #result?: CommandResult;
  #pendingLines: string[] = [];

  constructor(settings: Settings) {
    this.settings = settings;
    this.defaultUrl = settings.url;
  }

  /** The cluster in use, whether or not it has been contacted. */
  get url(): ClusterUrl {
    return this.settings.url ?? getEnvironmentUrl();
  }

  get timeoutMs(): number {
    return this.settings.timeoutMs ?? getDefaultTimeoutMs(this.url);
  }

  updateSettings(settings: Pick<Settings, "url" | "timeoutMs">): void {
    Object.assign(this.settings, settings);
    this.disconnect();
  }

  async getClient(): Promise<Client> {
    this.settings.url ??= await getDefaultUrl();
    this.#client ??= await Client.open(this.settings.url, this.timeoutMs);
    return this.#client;
  }

  /** Call it before a request that changes the cluster, so that no change goes unrecorded. */
  async getJournal(): Promise<JournalWriter | undefined> {
    const { journalPath } = this.settings;
    if (!journalPath) return undefined;
    installDeferredTraps();
    this.#journal ??= new (await import("../journal/writer.ts")).JournalWriter(journalPath, this.url);
    return this.#journal;
  }

  /** Cancels the requests in flight. The next command connects again. */
  disconnect(): void {
    this.#client?.close();
    this.#client = undefined;
    // The journal is closed later, because a cancelled submit has yet to write its line.
    const journal = this.#journal;
    if (journal) setImmediate(() => journal.close());
    this.#journal = undefined;
  }

  /** Sets the running command's `result` for `--json`, and queues `text` otherwise. */
  setResult(result: CommandResult, text?: string): void {
    this.#result = result;
    if (text !== undefined) this.printLine(text);
  }

  /** Queues a line of text. The queue is flushed before the script next waits. */
  printLine(line: string): void {
    if (!this.settings.isJson) this.#pendingLines.push(line);
  }

  /** Ends the running command, and queues its record under `--json`. */
  printRecord({ error, ...record }: Omit<CommandRecord, "result">): void {
    if (this.settings.isJson) this.#pendingLines.push(formatRecord({ ...record, result: this.#result, error }));
    this.#result = undefined;
  }

  async flush(): Promise<void> {
    if (this.#pendingLines.length === 0) return;
    try {
      await writeStdout(this.#pendingLines.splice(0).join("\n"));
    } catch (error) {
      this.isEnded = true;
      throw new Failure(Status.failed, `cannot write to standard output: ${getErrorMessage(error)}`);
    }
  }
}
