/** One command of a cluster file on one host, across its restarts. */

import { appendFileSync, statSync, truncateSync } from "node:fs";
import { readFileTail, type ServerOptions, ServerProcess } from "../../platform/server-process.ts";
import { formatExcerpt } from "../../platform/text.ts";

export const maxSavedLogBytes = 256 * 1024;
const maxLogBytes = 4 * 1024 * 1024;
const markContextBytes = 2048;

/** The line that says why Go, Rust, Java, C, PostgreSQL or Redis crashed. A long stack trace often follows it. */
const panicPattern =
  /^(panic|fatal error): .*|^Exception in thread .*|^.*(PANIC: |Assertion .* failed|crashed by signal).*|^.*(panicked at|ASSERTION FAILED).*\n.*/gm;
const writeErrorPattern = /^.*read-only file ?system.*/gim;
const writeErrorHint =
  "the machine's files are read-only in the sandbox, so keep data in DATA_DIR, or list the path under writable";

/** `environment` is read at each start, so that a changed setting applies to the next one. */
interface HostProcessOptions extends ServerOptions {
  /** Absent for a service and for a command on the client's host. */
  node?: number;
  name: string;
  /** Aborted once the sandbox has stopped, after which nothing starts. */
  signal: AbortSignal;
}

export const listServers = (commands: HostProcess[]): ServerProcess[] => commands.flatMap(({ server }) => server ?? []);

export class HostProcess {
  readonly options: HostProcessOptions;
  /** The process of the latest start, which may have exited. */
  server?: ServerProcess;
  #starting?: Promise<ServerProcess>;
  #startCount = 0;
  /** The log's size at the latest start, and shortly before the latest `markLog`. */
  #logOffsets = { start: 0, mark: 0 };
  #exitDescription?: string;

  constructor(options: HostProcessOptions) {
    this.options = options;
  }

  /** Does nothing to a process that is running. */
  async start(): Promise<ServerProcess> {
    this.options.signal.throwIfAborted();
    if (this.server?.isRunning) return this.server;
    this.#starting ??= this.#spawnServer();
    try {
      this.server = await this.#starting;
      return this.server;
    } finally {
      this.#starting = undefined;
    }
  }

  #spawnServer(): Promise<ServerProcess> {
    this.#logOffsets.start = this.#getLogSize();
    this.#exitDescription = undefined;
    const environment = { START_COUNT: String(++this.#startCount), ...this.options.environment };
    return ServerProcess.start({ ...this.options, environment });
  }

  /** Describes an exit that no action caused. A panic or a refused write comes first, wherever it is in the log. */
  describeExit(): string | undefined {
    const exit = this.server?.unexpectedExit;
    if (!exit || this.#exitDescription) return this.#exitDescription;
    const panic = this.#findLogLine(panicPattern);
    const causes = [panic && !exit.includes(panic) && `it logged "${panic}"`, this.describeWriteError()];
    const [status, ...logTail] = exit.split("; ");
    this.#exitDescription = [status, ...causes.filter(Boolean), ...logTail].join("; ");
    return this.#exitDescription;
  }

  describeWriteError(): string | undefined {
    const line = this.#findLogLine(writeErrorPattern);
    return line && `it logged "${line}"; ${writeErrorHint}`;
  }

  /** The last match since the latest start. */
  #findLogLine(pattern: RegExp): string | undefined {
    const line = this.readLog("start", maxLogBytes).match(pattern)?.at(-1);
    return line && formatExcerpt(line.replace("\n", " / "), 400);
  }

  #getLogSize(): number {
    return statSync(this.options.logPath, { throwIfNoEntry: false })?.size ?? 0;
  }

  /** Discards all but the end of a long log. The process appends, so it continues at the new end. */
  trimLog(): void {
    if (this.#getLogSize() <= maxLogBytes) return;
    const { logPath } = this.options;
    const tail = readFileTail(logPath, maxSavedLogBytes);
    truncateSync(logPath);
    appendFileSync(logPath, tail);
    this.#logOffsets = { start: 0, mark: 0 };
  }

  markLog(): void {
    this.#logOffsets.mark = Math.max(0, this.#getLogSize() - markContextBytes);
  }

  readLog(since: "start" | "mark", maxBytes: number): string {
    const newByteCount = this.#getLogSize() - this.#logOffsets[since];
    // The count is negative if the process has truncated its own log, as a redirection to /dev/stderr does.
    return readFileTail(this.options.logPath, newByteCount < 0 ? maxBytes : Math.min(maxBytes, newByteCount));
  }
}
