/** The small files beside the database, by which nodes and `cluster` know which nodes are running. */

import { existsSync, readFileSync, renameSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inspectProcess, isAlive, type ProcessInfo } from "../platform/processes.ts";

/** How long a heartbeat stays fresh, and so about how long a failover takes. */
const heartbeatTimeoutMs = 400;

export const getPidPath = (dir: string, node: number): string => join(dir, `node-${node}.pid`);

const readBootId = (): string => readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();

export function writePid(dir: string, node: number): void {
  const path = getPidPath(dir, node);
  writeFileSync(`${path}.new`, `${process.pid} ${inspectProcess(process.pid)?.started} ${readBootId()}\n`);
  renameSync(`${path}.new`, path);
}

/** The node's process. A pid file outlives its process, so the start time and the boot must match too. */
export function findNodeProcess(dir: string, node: number): ProcessInfo | undefined {
  const path = getPidPath(dir, node);
  const [pid, started, bootId] = existsSync(path) ? readFileSync(path, "utf8").trim().split(" ") : [];
  const isSameProcess = bootId === readBootId() && isAlive({ pid: Number(pid), started: Number(started) });
  return isSameProcess ? inspectProcess(Number(pid)) : undefined;
}

/** A file whose modification time shows that its owner runs. A row in the database would wait for every commit. */
export class Heartbeat {
  readonly #path: string;

  constructor(dir: string, name: string) {
    this.#path = join(dir, `${name}.beat`);
  }

  renew(): void {
    if (!existsSync(this.#path)) writeFileSync(this.#path, "");
    const now = Date.now() / 1000;
    utimesSync(this.#path, now, now);
  }

  get isFresh(): boolean {
    return Math.abs(Date.now() - (statSync(this.#path, { throwIfNoEntry: false })?.mtimeMs ?? 0)) < heartbeatTimeoutMs;
  }
}
