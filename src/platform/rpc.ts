/** JSON lines on the stdin and stdout of a child process, and method calls over them. */

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { createDecoder, encodeFrame, type Frame, JsonLinesClient } from "./json-lines.ts";
import { writeStdout } from "./output.ts";
import { maskSecrets } from "./secrets.ts";
import { getSignalExitCode, installDeferredTraps } from "./signals.ts";
import { getErrorMessage, type TransportError } from "./status.ts";
import { formatLastLines } from "./text.ts";
import { waitUntil } from "./wait.ts";

type MethodTable<Methods> = Record<keyof Methods, (...args: never[]) => unknown>;

interface RpcOptions {
  /** The complete environment. Without it, the child inherits this process's. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** Receives each line of stderr. What it returns, by default the line, goes in the error when the connection ends. */
  filterStderr?(line: string): string | undefined;
  /** Kills the child when this process exits. Otherwise the child must exit at the end of its stdin. */
  isKilledAtExit?: boolean;
}

/** How long output may still arrive after the exit, when a descendant such as ssh's control master holds the pipes. */
const drainMs = 200;

/** A `JsonLinesClient` whose peer is a child process. `abort` kills the child's process group. */
export class RpcClient<Methods extends MethodTable<Methods> = object> extends JsonLinesClient {
  readonly pid?: number;
  /** As a shell reports it. It is set before the pending requests are rejected. */
  exitCode?: number;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #controller = new AbortController();
  /** Aborted with `closeError` when the connection ends. */
  readonly signal = this.#controller.signal;
  #stderrTail = "";

  constructor(peerName: string, [program = "", ...args]: string[], options: RpcOptions = {}) {
    super(peerName);
    const { env, cwd, filterStderr = String, isKilledAtExit } = options;
    installDeferredTraps();
    // In a session of its own the child gets no Ctrl-C, so a soak can still use it to revert a fault and read the logs.
    const child = spawn(program, args, { env, cwd, detached: true });
    this.#child = child;
    this.pid = child.pid;
    this.isConnected = true;
    if (isKilledAtExit) process.on("exit", this.#killGroup);
    child.on("error", ({ message }) => this.abort(`could not start in ${cwd ?? "."} (${message})`));
    child.on("exit", (code, signal) => {
      this.exitCode = code ?? getSignalExitCode(signal as NodeJS.Signals);
      const reportExit = (): void => this.abort(`exited with ${signal ?? `status ${code}`}`);
      const timer = setTimeout(reportExit, drainMs);
      child.once("close", () => {
        clearTimeout(timer);
        setImmediate(reportExit);
      });
    });
    // A write fails when the child has exited, which is reported above.
    child.stdin.on("error", () => {});
    child.stdout.on("data", this.receiveChunk);
    createInterface(child.stderr).on("line", (line) => {
      this.#stderrTail = `${this.#stderrTail}\n${maskSecrets(filterStderr(line) ?? "")}`.slice(-4096);
    });
  }

  /** Calls a method of the object that the child has passed to `serveCalls`. */
  async call<Method extends keyof Methods>(
    method: Method,
    ...args: Parameters<Methods[Method]>
  ): Promise<Awaited<ReturnType<Methods[Method]>>> {
    const { result, error } = await this.send({ method, args });
    if (error !== undefined) throw new Error(String(error));
    return result as Awaited<ReturnType<Methods[Method]>>;
  }

  /** Ends the child's stdin, and gives it `timeoutMs` to exit. */
  async close(timeoutMs: number): Promise<void> {
    this.#child.stdin.end();
    if (!(await waitUntil(() => this.signal.aborted, timeoutMs))) this.abort("was closed");
  }

  override abort(reason: string, kind?: TransportError["kind"]): void {
    const stderr = formatLastLines(this.#stderrTail);
    super.abort(stderr ? `${reason}: ${stderr}` : reason, kind);
  }

  protected writeText(text: string): void {
    this.#child.stdin.write(text);
  }

  protected destroyTransport(): void {
    this.#killGroup();
    for (const stream of this.#child.stdio) stream?.destroy();
    this.#controller.abort(this.closeError);
  }

  readonly #killGroup = (): void => {
    process.off("exit", this.#killGroup);
    try {
      if (this.pid) process.kill(-this.pid, "SIGKILL");
    } catch {
      // The process group is already empty.
    }
  };
}

/** The child's half of `call`. It resolves at the end of stdin, that is, when the parent has closed it or died. */
export async function serveCalls<Methods extends MethodTable<Methods>>(methods: Methods): Promise<void> {
  let pendingWrite = Promise.resolve();
  async function answerCall({ seq, method, args }: Frame): Promise<void> {
    const reply = await Promise.try(() => methods[method as keyof Methods](...(args as never[]))).then(
      (result) => encodeFrame({ seq, result }),
      (error) => encodeFrame({ seq, error: getErrorMessage(error) }),
    );
    // A long reply takes several writes, which must not interleave with another's. A failure precedes the end of stdin.
    pendingWrite = pendingWrite.then(() => writeStdout(reply, "")).catch(() => {});
  }
  await once(process.stdin.on("data", createDecoder(answerCall)), "end");
}
