/** Starts the process that serves the file system, and mounts it on each node's `DATA_DIR` and on `SHARED_DIR`. */

import { closeSync, mkdirSync, openSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { inspectProcess } from "../platform/processes.ts";
import { runProgram } from "../platform/programs.ts";
import { RpcClient } from "../platform/rpc.ts";
import { self } from "../platform/runtime.ts";
import { getErrorCode } from "../platform/status.ts";
import { rejectOnAbort } from "../platform/wait.ts";
import { type ControlMethods, controlFileName } from "./server.ts";

const peerName = "the fault-injecting file system failed: it";

/** Why this user cannot mount the file system, with the remedy. It is called outside the sandbox. */
export function getDiskUnsupportedReason(): string | undefined {
  try {
    closeSync(openSync("/dev/fuse", "r+"));
    return undefined;
  } catch (error) {
    const code = getErrorCode(error);
    const remedy = code === "EACCES" ? "chmod 666 /dev/fuse" : "modprobe fuse";
    return `cannot open /dev/fuse (${code}); run \`${remedy}\` as root, or start the container with \`--device /dev/fuse\``;
  }
}

/** The process blocks on the FUSE device and never reads its stdin, so calls are written to a file that it serves. */
export class DiskProcess extends RpcClient<ControlMethods> {
  readonly controlPath: string;
  #lastWrite = Promise.resolve();

  private constructor(root: string, storage: string, mountPoints: string[]) {
    super(peerName, [...self, "disk", "--root", root, "--storage", storage, ...mountPoints]);
    this.controlPath = `${root}/${controlFileName}`;
  }

  /** The first mount point is the shared directory. The mounts last as long as the mount namespace. */
  static async mountVolumes(backingDirectory: string, mountPoints: string[]): Promise<DiskProcess> {
    const [root, storage] = [`${backingDirectory}/root`, `${backingDirectory}/storage`];
    for (const directory of [root, storage]) mkdirSync(directory);
    const diskProcess = new DiskProcess(root, storage, mountPoints);
    const mounted = new Promise((resolve) => {
      diskProcess.onNotification = resolve;
    });
    await rejectOnAbort(mounted, diskProcess.signal);
    await Promise.all(
      mountPoints.map((path, index) => runProgram(["mount", "-n", "--bind", `${root}/${index}`, path])),
    );
    return diskProcess;
  }

  assertRunning(): void {
    this.signal.throwIfAborted();
    // A server's exit on ENOTCONN may be noticed before the exit of the file system is.
    if (!inspectProcess(this.pid as number)) throw new Error(`${peerName} has exited`);
  }

  protected override writeText(text: string): void {
    this.#lastWrite = this.#lastWrite
      .then(() => writeFile(this.controlPath, text, { flag: "r+" }))
      // When the process has died, its stderr is the better error, and that arrives a moment later.
      .catch((error) => void setTimeout(() => this.abort(`refused a call (${error.message})`), 1000));
  }
}
