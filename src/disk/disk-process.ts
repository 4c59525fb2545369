/** The supervisor's handle on the process that serves the file system. No call blocks the supervisor's event loop. */

import { spawn } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { createDecoder, type Frame } from "../platform/json-lines.ts";
import { inspectProcess } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { formatLastLines } from "../platform/text.ts";
import { rejectOnAbort } from "../platform/wait.ts";
import { type ControlMethods, controlFileName, type ServerMessage } from "./server.ts";

export class DiskProcess {
  /** Resolves once the root is mounted. */
  readonly started: Promise<unknown>;
  onTrigger?: (message: Extract<ServerMessage, { trigger: string }>) => void;
  readonly #controlPath: string;
  readonly #pid: number | undefined;
  readonly #failure = new AbortController();
  readonly #resolvers = new Map<number, (result: unknown) => void>();
  #lastCallId = 0;

  constructor(root: string, storage: string, volumes: string[]) {
    const [program, ...selfArguments] = self;
    const child = spawn(program, [...selfArguments, "disk", "--root", root, "--storage", storage, ...volumes], {
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.#controlPath = `${root}/${controlFileName}`;
    this.#pid = child.pid;
    let stderr = "";
    child.stderr.on("data", (chunk) => {
      stderr += chunk;
    });
    child.on("error", (error) => this.#fail(error.message));
    child.on("close", (code, signal) => this.#fail(formatLastLines(stderr) || `it ended with ${signal ?? code}`));
    const receiveMessage = (frame: Frame): void => {
      const message = frame as ServerMessage;
      if ("trigger" in message) this.onTrigger?.(message);
      else this.#resolvers.get(message.seq)?.(message.result);
    };
    child.stdout.on("data", createDecoder(receiveMessage));
    this.started = this.#waitForResult(0);
  }

  async call<Method extends keyof ControlMethods>(
    method: Method,
    ...parameters: Parameters<ControlMethods[Method]>
  ): Promise<ReturnType<ControlMethods[Method]>> {
    const callId = ++this.#lastCallId;
    const result = this.#waitForResult(callId);
    // When the process has died, its stderr is the better error, and it arrives a moment later.
    writeFile(this.#controlPath, JSON.stringify([callId, method, ...parameters]), { flag: "r+" }).catch((error) =>
      setTimeout(() => this.#fail(error.message), 1000),
    );
    return (await result) as ReturnType<ControlMethods[Method]>;
  }

  assertRunning(): void {
    this.#failure.signal.throwIfAborted();
    // A server's exit on ENOTCONN may be noticed before the `close` event.
    if (!inspectProcess(this.#pid as number)) throw createFailure("its process ended");
  }

  #waitForResult(callId: number): Promise<unknown> {
    const result = new Promise((resolve) => this.#resolvers.set(callId, resolve));
    return rejectOnAbort(result, this.#failure.signal).finally(() => this.#resolvers.delete(callId));
  }

  #fail(detail: string): void {
    this.#failure.abort(createFailure(detail));
  }
}

const createFailure = (detail: string): Error => new Error(`the fault-injecting file system failed: ${detail}`);
