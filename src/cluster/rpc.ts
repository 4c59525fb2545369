/** Calls to the methods of a child process, as JSON lines on its stdin and stdout. Any number may be in flight. */

import { type ChildProcessWithoutNullStreams, type SpawnOptionsWithoutStdio, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { createDecoder, encodeFrame, type Frame } from "../backends/xce/wire.ts";
import { writeStdout } from "../platform/output.ts";
import { listProcessTree, signalProcessTree } from "../platform/processes.ts";
import { getErrorMessage } from "../platform/status.ts";
import { formatLastLines } from "../platform/text.ts";
import { rejectOnAbort, waitUntil } from "../platform/wait.ts";

type MethodTable<Methods> = Record<keyof Methods, (...args: never[]) => unknown>;

interface RpcOptions extends SpawnOptionsWithoutStdio {
  /** Applied to each line of stderr, whose end goes in a `ConnectionError`. */
  maskOutput?(line: string): string;
}

/** The call got no reply, and may or may not have run. */
export class ConnectionError extends Error {}

/** How long output may still arrive after the exit, when a descendant such as ssh's control master holds the pipes. */
const drainMs = 200;

export class RpcClient<Methods extends MethodTable<Methods>> {
  readonly #name: string;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #controller = new AbortController();
  /** Aborted with a `ConnectionError` once the child has exited or `abort` was called. */
  readonly signal = this.#controller.signal;
  readonly #pendingCalls = new Map<number, (reply: Frame) => void>();
  #seq = 0;
  #stderr = "";

  /** `name` is the subject of each `ConnectionError`. */
  constructor(name: string, [program = "", ...args]: string[], { maskOutput = String, ...options }: RpcOptions) {
    this.#name = name;
    // Its own session keeps the terminal's Ctrl-C from it, so that the soak can still revert a fault and read the logs.
    const child = spawn(program, args, { ...options, detached: true });
    this.#child = child;
    const reportExit = (): void => this.abort(`exited with ${child.signalCode ?? `status ${child.exitCode}`}`);
    child.on("error", ({ message }) => this.abort(`could not start in ${options.cwd ?? "."} (${message})`));
    child.on("close", reportExit).on("exit", () => setTimeout(reportExit, drainMs).unref());
    // A write fails when the child has exited, which is reported above.
    child.stdin.on("error", () => {});
    createInterface(child.stderr).on("line", (line) => {
      this.#stderr = `${this.#stderr}\n${maskOutput(line)}`.slice(-4096);
    });
    const decodeChunk = createDecoder((reply) => this.#pendingCalls.get(reply.seq)?.(reply));
    child.stdout.on("data", (chunk: Buffer) => {
      try {
        decodeChunk(chunk);
      } catch (error) {
        this.abort(`sent ${getErrorMessage(error)}`);
      }
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  async call<Method extends keyof Methods>(
    method: Method,
    ...args: Parameters<Methods[Method]>
  ): Promise<Awaited<ReturnType<Methods[Method]>>> {
    this.signal.throwIfAborted();
    const seq = ++this.#seq;
    const reply = new Promise<Frame>((resolve) => this.#pendingCalls.set(seq, resolve));
    this.#child.stdin.write(encodeFrame({ seq, method, args }));
    const { result, error } = await rejectOnAbort(reply, this.signal).finally(() => this.#pendingCalls.delete(seq));
    if (error !== undefined) throw new Error(String(error));
    return result as Awaited<ReturnType<Methods[Method]>>;
  }

  /** Ends the child's stdin, and gives it `timeoutMs` to exit. */
  async close(timeoutMs: number): Promise<void> {
    this.#child.stdin.end();
    if (!(await waitUntil(() => this.signal.aborted, timeoutMs))) this.abort("was closed");
  }

  /** Kills the child's process group, and rejects every pending and later call. */
  abort(cause: string): void {
    if (this.signal.aborted) return;
    const { pid, exitCode, signalCode, stdin, stdout, stderr } = this.#child;
    // Until it is reaped, its pid cannot be that of another group.
    const isUnreaped = pid && exitCode === null && signalCode === null;
    if (isUnreaped) signalProcessTree(() => listProcessTree(({ groupId }) => groupId === pid), "SIGKILL");
    for (const stream of [stdin, stdout, stderr]) stream.destroy();
    const detail = formatLastLines(this.#stderr);
    this.#controller.abort(new ConnectionError(`${this.#name} ${cause}${detail && `: ${detail}`}`));
  }
}

/** The child's half. It resolves at the end of stdin, so when its caller has closed it or died. */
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
