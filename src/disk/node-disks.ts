/** The supervisor's half of each disk action: the kills and the restarts. */

import { setTimeout as sleep } from "node:timers/promises";
import { type DiskAction, type FaultEffect, getNodeNumbers, type UnsyncedFile } from "../cluster/cluster.ts";
import { getEpochMs } from "../platform/clock.ts";
import { waitUntil } from "../platform/wait.ts";
import type { DiskProcess } from "./disk-process.ts";
import { isKilled } from "./server.ts";

export interface DiskOptions {
  /** Existing empty directories to mount on: each node's `DATA_DIR` in the order of the node numbers, and `SHARED_DIR`. */
  dataDirectories: string[];
  sharedDirectory: string;
  /** An existing empty directory, for the mount point and the files' contents. */
  backingDirectory: string;
  /** Sends SIGKILL to every process of the nodes before its first await, and resolves when all of them are gone. */
  killNodes(nodes: number[]): Promise<void>;
  /** Starts whatever is not running on the nodes. */
  startNodes(nodes: number[]): Promise<void>;
}

type CrashPoint = Extract<DiskAction, { type: "crash-point" }>;

const nextSyncTimeoutMs = 200;
const noWriteReason = "the load wrote no file on the disks that lost power; keep the server's data in DATA_DIR";
const syncAssumption =
  "The server does not rely on sync(2) or syncfs(2), which Linux does not pass to a FUSE file system. " +
  "To check, run it under `strace -f -e trace=sync,syncfs`.";

/** The methods mean what those of `Cluster` do, and each throws once the file system has failed. */
export class NodeDisks {
  readonly #options: DiskOptions;
  readonly #process: DiskProcess;
  readonly #effects = new Map<DiskAction["type"], FaultEffect>();
  #onHold: ((threadId: number) => void) | undefined;
  #crash: Promise<void> | undefined;
  #crashError: unknown;

  constructor(diskProcess: DiskProcess, options: DiskOptions) {
    this.#process = diskProcess;
    this.#options = options;
    diskProcess.onTrigger = ({ trigger, effect, threadId = 0 }) => {
      if (trigger === "crash-point") this.#onHold?.(threadId);
      else this.#effects.set(trigger, effect);
    };
  }

  async inject(action: DiskAction): Promise<void> {
    const nodes = getNodeNumbers(action);
    this.#effects.delete(action.type);
    if (action.type === "power-cut") {
      await this.#killNodes(nodes, action.tornWriteSeed === undefined ? undefined : await this.#holdNextSync(nodes));
      const effect = describeCut(await this.#process.call("cutPower", nodes, action.tornWriteSeed));
      if (!(await this.#process.call("hasWrittenFiles", nodes))) effect.untestedReason = noWriteReason;
      this.#effects.set(action.type, effect);
    } else if (action.type === "corrupt-file") {
      const damagedFile = await this.#process.call("corruptFile", nodes[0] as number, action.damage, action.seed);
      if (damagedFile) this.#effects.set(action.type, { damagedFile });
    } else if (action.type === "crash-point") {
      this.#onHold = (threadId) => {
        this.#crash = this.#crashNodes(action, threadId).catch((error) => {
          this.#crashError = error;
        });
      };
      await this.#process.call("armFault", action.type, { nodes, site: action.site });
    } else await this.#process.call("armFault", action.type, { nodes });
  }

  async revert(action: DiskAction): Promise<void> {
    if (action.type === "corrupt-file") {
      await this.#options.killNodes(getNodeNumbers(action));
      await this.#process.call("restoreFile", getNodeNumbers(action)[0] as number);
    } else if (action.type !== "power-cut") await this.#process.call("disarmFault", action.type);
    // A trigger precedes the result of `disarmFault` on the pipe, so a crash that has begun is known by now.
    await this.#crash;
    this.assertRunning();
    await this.#options.startNodes(this.#getAffectedNodes(action));
  }

  async readEffect({ type }: DiskAction): Promise<FaultEffect> {
    this.assertRunning();
    return { isObserved: this.#effects.has(type), ...this.#effects.get(type) };
  }

  syncDisks(): Promise<void> {
    return this.#process.call("syncAll");
  }

  takeCrashSites(node: number): Promise<string[]> {
    return this.#process.call("takeSites", node);
  }

  assertRunning(): void {
    this.#process.assertRunning();
    if (this.#crashError) throw this.#crashError;
  }

  #getAffectedNodes(action: DiskAction): number[] {
    const isTotal = action.type === "crash-point" && action.crash === "power-cut";
    return isTotal ? this.#options.dataDirectories.map((_, index) => index + 1) : getNodeNumbers(action);
  }

  /** A server that syncs promptly has nothing to tear at a random moment. Returns the held thread, if a sync came. */
  async #holdNextSync(nodes: number[]): Promise<number | undefined> {
    let heldThreadId: number | undefined;
    this.#onHold = (threadId) => {
      heldThreadId = threadId;
    };
    await this.#process.call("armFault", "crash-point", { nodes });
    await waitUntil(() => heldThreadId !== undefined, nextSyncTimeoutMs);
    await this.#process.call("disarmFault", "crash-point");
    return heldThreadId;
  }

  /** A killed thread cannot exit before its held request is answered. Returns the file of a dropped write. */
  async #killNodes(nodes: number[], heldThreadId?: number): Promise<UnsyncedFile[]> {
    const releaseRequests = async (): Promise<UnsyncedFile[]> => {
      if (heldThreadId === undefined) return [];
      await waitUntil(() => isKilled(heldThreadId), 1000);
      return this.#process.call("releaseRequests");
    };
    return (await Promise.all([this.#options.killNodes(nodes), releaseRequests()]))[1];
  }

  async #crashNodes(action: CrashPoint, threadId: number): Promise<void> {
    const nodes = this.#getAffectedNodes(action);
    const reachedAt = getEpochMs();
    await sleep(action.holdMs);
    const droppedWrites = await this.#killNodes(nodes, threadId);
    const files = await this.#process.call(action.crash === "kill" ? "listUnsyncedFiles" : "cutPower", nodes);
    for (const dropped of droppedWrites) {
      const file = files.find(({ node, path }) => node === dropped.node && path === dropped.path);
      if (file) file.byteCount += dropped.byteCount;
      else files.unshift(dropped);
    }
    const effect = action.crash === "kill" ? { unsyncedFiles: files } : describeCut(files);
    this.#effects.set(action.type, { ...effect, reachedAt });
  }
}

const describeCut = (unsyncedFiles: UnsyncedFile[]): FaultEffect =>
  unsyncedFiles.length ? { unsyncedFiles, assumptions: [syncAssumption] } : { unsyncedFiles };
