/** One command of a cluster file on one host, across its restarts. */

import { appendFileSync, statSync, truncateSync } from "node:fs";
import { readFileTail, type ServerOptions, ServerProcess } from "../../platform/server-process.ts";

export const maxSavedLogBytes = 256 * 1024;
const maxLogBytes = 4 * 1024 * 1024;
const markContextBytes = 2048;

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
  /** That of the latest start. */
  server?: ServerProcess;
  #starting?: Promise<ServerProcess>;
  #logOffset = 0;

  constructor(options: HostProcessOptions) {
    this.options = options;
  }

  get isRunning(): boolean {
    return this.server?.isRunning ?? false;
  }

  /** Does nothing to a process that is running. */
  async start(): Promise<ServerProcess> {
    this.options.signal.throwIfAborted();
    if (this.server?.isRunning) return this.server;
    this.#starting ??= ServerProcess.start(this.options);
    try {
      this.server = await this.#starting;
      return this.server;
    } finally {
      this.#starting = undefined;
    }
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
    this.#logOffset = 0;
  }

  markLog(): void {
    this.#logOffset = Math.max(0, this.#getLogSize() - markContextBytes);
  }

  readLogSinceMark(maxBytes: number): string {
    // A process that redirects to /dev/stderr truncates its own log.
    const newByteCount = Math.max(markContextBytes, this.#getLogSize() - this.#logOffset);
    return readFileTail(this.options.logPath, Math.min(maxBytes, newByteCount));
  }
}
