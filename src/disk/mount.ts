/** Mounts the file system on each node's `DATA_DIR` and on `SHARED_DIR`. */

import { execFile } from "node:child_process";
import { closeSync, mkdirSync, openSync } from "node:fs";
import { promisify } from "node:util";
import { getErrorCode } from "../platform/status.ts";
import { DiskProcess } from "./disk-process.ts";
import { type DiskOptions, NodeDisks } from "./node-disks.ts";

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

/** Called by the supervisor inside the sandbox, before any node starts. The mounts last as long as the sandbox. */
export async function mountDisks(options: DiskOptions): Promise<NodeDisks> {
  const [root, storage] = [`${options.backingDirectory}/root`, `${options.backingDirectory}/storage`];
  for (const directory of [root, storage]) mkdirSync(directory);
  const volumes = [options.sharedDirectory, ...options.dataDirectories];
  const diskProcess = new DiskProcess(root, storage, volumes);
  await diskProcess.started;
  await Promise.all(
    volumes.map((path, index) => promisify(execFile)("mount", ["-n", "--bind", `${root}/${index}`, path])),
  );
  return new NodeDisks(diskProcess, options);
}
