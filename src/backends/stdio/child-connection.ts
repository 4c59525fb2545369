/** A shell command that speaks the XCE wire format on its stdin and stdout. */

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { Duplex } from "node:stream";
import { getSignalExitCode, installDeferredTraps } from "../../platform/signals.ts";
import { getErrorCode } from "../../platform/status.ts";
import { Connection } from "../xce/connection.ts";

/** How long output may still arrive after the exit, when a descendant keeps the pipes open. */
const drainMs = 200;

/** Closing it, or the exit of this process, kills the child's process group. */
export class ChildConnection extends Connection {
  /** As a shell gives it. It is set before the pending requests are rejected. */
  exitCode?: number;

  /** `onStderr` receives each line of stderr, neither masked nor escaped. */
  constructor(name: string, command: string, env: NodeJS.ProcessEnv, onStderr: (line: string) => void) {
    installDeferredTraps();
    // In a separate process group, Ctrl-C does not end it before a soak has finished with it.
    const child = spawn("/bin/sh", ["-c", command], { env, detached: true });
    const killGroup = (): void => {
      process.off("exit", killGroup);
      try {
        if (child.pid) process.kill(-child.pid, "SIGKILL");
      } catch {
        // The group is already empty.
      }
    };
    const stream = new Duplex({
      read() {},
      write(chunk, _, done) {
        child.stdin.write(chunk);
        done();
      },
      destroy(error, done) {
        child.stdin.destroy();
        killGroup();
        done(error);
      },
    });
    super(name, stream);
    process.on("exit", killGroup);
    // A write fails when the child has exited, which is reported below.
    child.stdin.on("error", () => {});
    child.stdout.on("data", (chunk: Buffer) => stream.push(chunk));
    createInterface({ input: child.stderr }).on("line", onStderr);
    const closeAfterExit = (): void => this.close(`exited with status ${this.exitCode}`);
    child.on("error", (error) => this.close(`cannot be started (${getErrorCode(error)})`));
    child.on("exit", (code, signal) => {
      this.exitCode = code ?? getSignalExitCode(signal as NodeJS.Signals);
      const timer = setTimeout(closeAfterExit, drainMs);
      child.once("close", () => {
        clearTimeout(timer);
        setImmediate(closeAfterExit);
      });
    });
  }
}
