import { createInterface } from "node:readline";
import type { ProcessPromise } from "zx";
import { type ChildOptions, createChildError, startSelf, stopChild, waitForResult } from "../cluster/child.ts";
import { Failure, Status } from "../platform/status.ts";
import { rejectOnAbort } from "../platform/wait.ts";
import type { CommandRecord } from "../script/json.ts";

/** Turns a command's status into an error that carries it. */
export function assertSuccess<Result>({ status, result, error }: CommandRecord<Result>): Result {
  if (status) throw new Failure(status as Status, error ?? `status ${status}`);
  return result as Result;
}

/** A running `xce_test --json` that is sent one command at a time. */
export class ScriptProcess implements AsyncDisposable {
  commandCount = 0;
  readonly #child: ProcessPromise;
  readonly #lines: AsyncIterator<string>;
  #stderr = "";

  constructor(args: string[], options: ChildOptions) {
    this.#child = startSelf(["--json", "--detailed-exit-code", ...args], options);
    this.#child.stdin.on("error", () => {});
    this.#child.stderr.on("data", (chunk) => {
      this.#stderr += chunk;
    });
    this.#lines = createInterface({ input: this.#child.stdout })[Symbol.asyncIterator]();
    // A failure must not end the script. Its exit code is still the most severe status.
    this.#child.stdin.write("set +e\n");
  }

  /** Throws only if the process crashes or `signal` aborts. After either, it must not be used again. */
  async run<Result>(line: string, signal: AbortSignal): Promise<CommandRecord<Result>> {
    this.#child.stdin.write(`${line}\n`);
    const lineNumber = ++this.commandCount + 1;
    for (;;) {
      const { done, value } = await rejectOnAbort(this.#lines.next(), signal);
      if (done) throw new Failure(Status.failed, createChildError(await waitForResult(this.#child)).message);
      const record: CommandRecord<Result> = JSON.parse(value);
      if (record.line === lineNumber) return record;
    }
  }

  /** What it has written to stderr since the previous call, an adapter's output included. */
  takeStderr(): string {
    const text = this.#stderr;
    this.#stderr = "";
    return text;
  }

  /** Ends the script, and resolves to its exit code. */
  async finish(): Promise<number> {
    this.#child.stdin.end();
    return (await waitForResult(this.#child)).status;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await stopChild(this.#child);
    await this.#child;
  }
}
