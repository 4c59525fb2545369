/** The supervisor's half of each disk action: the kills and the restarts. */

import { setTimeout as sleep } from "node:timers/promises";
import { getEpochMs } from "../platform/clock.ts";
import { waitUntil } from "../platform/wait.ts";
import type { DiskAction, DiskEffect, SiteCount, UnsyncedFile } from "./actions.ts";
import type { DiskProcess } from "./disk-process.ts";
import { type Hold, isKilled } from "./server.ts";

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

const getNodeNumbers = ({ nodes }: DiskAction): number[] => nodes.map(({ number }) => number);
const getFaultId = (action: DiskAction): string => `${action.type} ${getNodeNumbers(action)}`;

const nextSyncTimeoutMs = 200;
const noWriteReason = "the load wrote no file on the disks that lost power; keep the server's data in DATA_DIR";
const syncAssumption =
  "The server does not rely on sync(2) or syncfs(2), which Linux does not pass to a FUSE file system. " +
  "To check, run it under `strace -f -e trace=sync,syncfs`.";

/** The methods mean what those of `Cluster` do, and each throws once the file system has failed. */
export class NodeDisks {
  readonly #options: DiskOptions;
  readonly #process: DiskProcess;
  /** These three maps are keyed by `getFaultId`. */
  readonly #effects = new Map<string, DiskEffect>();
  readonly #holdListeners = new Map<string, (hold: Hold) => void>();
  readonly #crashes = new Map<string, Promise<void>>();
  #crashError: unknown;

  constructor(diskProcess: DiskProcess, options: DiskOptions) {
    this.#process = diskProcess;
    this.#options = options;
    diskProcess.onTrigger = ({ trigger, effect, hold }) => {
      if (hold) this.#holdListeners.get(trigger)?.(hold);
      else this.#effects.set(trigger, effect);
    };
  }

  async inject(action: DiskAction): Promise<void> {
    const nodes = getNodeNumbers(action);
    const id = getFaultId(action);
    this.#effects.delete(id);
    if (action.type === "power-cut") {
      const hold = action.tornWriteSeed === undefined ? undefined : await this.#holdNextSync(id, nodes);
      await this.#killNodes(nodes, id, hold);
      const effect = describeCut(await this.#process.call("cutPower", nodes, action.tornWriteSeed));
      if (!(await this.#process.call("hasWrittenFiles", nodes))) effect.untestedReason = noWriteReason;
      this.#effects.set(id, effect);
    } else if (action.type === "corrupt-file") {
      const damagedFile = await this.#process.call("corruptFile", nodes[0] as number, action.damage, action.seed);
      if (damagedFile) this.#effects.set(id, { damagedFile });
    } else if (action.type === "crash-point") {
      this.#holdListeners.set(id, (hold) => {
        const crash = this.#crashNodes(action, hold).catch((error) => {
          this.#crashError = error;
        });
        this.#crashes.set(id, crash);
      });
      const { type, site, skipCount } = action;
      await this.#process.call("armFault", { id, type, nodes, site, skipCount });
    } else await this.#process.call("armFault", { id, type: action.type, nodes });
  }

  async revert(action: DiskAction): Promise<void> {
    const id = getFaultId(action);
    if (action.type === "corrupt-file") {
      await this.#options.killNodes(getNodeNumbers(action));
      await this.#process.call("restoreFile", getNodeNumbers(action)[0] as number);
    } else if (action.type !== "power-cut") await this.#process.call("disarmFault", id);
    // A trigger precedes the result of `disarmFault` on the pipe, so a crash that has begun is known by now.
    await this.#crashes.get(id);
    this.assertRunning();
    await this.#options.startNodes(this.#effects.get(id)?.crashedNodes ?? getNodeNumbers(action));
  }

  async readEffect(action: DiskAction): Promise<DiskEffect & { isObserved: boolean }> {
    this.assertRunning();
    const effect = this.#effects.get(getFaultId(action));
    return { isObserved: effect !== undefined, ...effect };
  }

  syncDisks(): Promise<void> {
    return this.#process.call("syncAll");
  }

  takeCrashSites(node: number): Promise<SiteCount[]> {
    return this.#process.call("takeSites", node);
  }

  assertRunning(): void {
    this.#process.assertRunning();
    if (this.#crashError) throw this.#crashError;
  }

  /** A server that syncs promptly has nothing to tear at a random moment, so this holds its next sync, if one comes. */
  async #holdNextSync(id: string, nodes: number[]): Promise<Hold | undefined> {
    let heldSync: Hold | undefined;
    this.#holdListeners.set(id, (hold) => {
      heldSync = hold;
    });
    await this.#process.call("armFault", { id, type: "crash-point", nodes });
    await waitUntil(() => heldSync !== undefined, nextSyncTimeoutMs);
    await this.#process.call("disarmFault", id);
    return heldSync;
  }

  /** A killed thread cannot exit before its held request is answered. Returns the file of a dropped write. */
  async #killNodes(nodes: number[], faultId: string, hold?: Hold): Promise<UnsyncedFile[]> {
    const releaseRequests = async (): Promise<UnsyncedFile[]> => {
      if (!hold) return [];
      await waitUntil(() => isKilled(hold.threadId), 1000);
      return this.#process.call("releaseRequests", faultId);
    };
    return (await Promise.all([this.#options.killNodes(nodes), releaseRequests()]))[1];
  }

  async #crashNodes(action: CrashPoint, hold: Hold): Promise<void> {
    const id = getFaultId(action);
    const allNodes = this.#options.dataDirectories.map((_, index) => index + 1);
    const nodesAtSite = hold.node ? [hold.node] : getNodeNumbers(action);
    const nodes = action.crash === "kill" ? nodesAtSite : allNodes;
    const reachedAt = getEpochMs();
    await sleep(action.holdMs);
    const droppedWrites = await this.#killNodes(nodes, id, hold);
    const files = await this.#process.call(action.crash === "kill" ? "listUnsyncedFiles" : "cutPower", nodes);
    for (const dropped of droppedWrites) {
      const file = files.find(({ node, path }) => node === dropped.node && path === dropped.path);
      if (file) file.byteCount += dropped.byteCount;
      else files.unshift(dropped);
    }
    const effect = action.crash === "kill" ? { unsyncedFiles: files } : describeCut(files);
    this.#effects.set(id, { ...effect, reachedAt, crashedNodes: nodes });
  }
}

const describeCut = (unsyncedFiles: UnsyncedFile[]): DiskEffect =>
  unsyncedFiles.length ? { unsyncedFiles, assumptions: [syncAssumption] } : { unsyncedFiles };
