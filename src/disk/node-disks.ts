/** The supervisor's half of each disk action: the kills and the restarts. */

import { setTimeout as sleep } from "node:timers/promises";
import pLimit, { type LimitFunction } from "p-limit";
import { getEpochMs } from "../platform/clock.ts";
import { waitUntil } from "../platform/wait.ts";
import type { DiskAction, DiskEffect, PowerCutOptions, SiteCount, UnsyncedFile } from "./actions.ts";
import { DiskProcess } from "./mount.ts";
import { type DiskEvent, type Hold, isKilled } from "./server.ts";
import { interceptSystemCalls } from "./system-calls.ts";

export interface DiskOptions {
  /** Existing empty directories to mount on: each node's `DATA_DIR` in the order of the node numbers, and `SHARED_DIR`. */
  dataDirectories: string[];
  sharedDirectory: string;
  /** The path of each node's network namespace, in the order of the node numbers. */
  networkNamespaces: string[];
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
const maxLostEntryCount = 1000;
const untestedReasons = {
  noFile:
    "the disks that lost power hold no file; turn on the server's persistence, and keep the server's data in DATA_DIR",
  noWrite: "the server wrote no file under load on the disks that lost power; turn on its persistence",
};
const assumptions = {
  noSyncCall:
    "The server does not rely on sync(2) or syncfs(2), which xce_test cannot intercept on this machine. " +
    "To check, run it under `strace -f -e trace=sync,syncfs`.",
  restore:
    "The node acknowledged nothing to its peers between the damage and its failure. " +
    "It changed the damaged file in that time, and restoring the file discarded those changes.",
  ordered: "A directory change is durable only after a later sync on the same disk, or after 5 s, as on ext4.",
  strict:
    "A directory change is durable only after a sync of that directory, or after 5 s. " +
    "POSIX allows this loss, but ext4 would usually have kept the entries, because any later sync commits its journal.",
};

/** The methods mean what those of `Cluster` do, and each throws once the file system has failed. */
export class NodeDisks {
  /** Whether `sync` and `syncfs` reach the file system. */
  #isSyncIntercepted = false;
  readonly #options: DiskOptions;
  readonly #process: DiskProcess;
  /** These three maps are keyed by `getFaultId`. */
  readonly #effects = new Map<string, DiskEffect>();
  readonly #holdListeners = new Map<string, (hold: Hold) => void>();
  readonly #crashes = new Map<string, Promise<void>>();
  /** By node, the last operation that the file system refused although a local one supports it. */
  readonly #unsupportedOperations = new Map<number, string>();
  /** Runs one crash or one start at a time. A process that started in the middle of a crash would survive it. */
  readonly runExclusively: LimitFunction = pLimit(1);
  #crashError: unknown;

  /** Called by the supervisor inside the sandbox, before any node starts. */
  static async mountDisks(options: DiskOptions): Promise<NodeDisks> {
    const { sharedDirectory, dataDirectories, backingDirectory, networkNamespaces } = options;
    const mountPoints = [sharedDirectory, ...dataDirectories];
    const disks = new NodeDisks(await DiskProcess.mountVolumes(backingDirectory, mountPoints), options);
    disks.#isSyncIntercepted = await interceptSystemCalls(
      { controlPath: disks.#process.controlPath, mountPoints, networkNamespaces },
      (node) => disks.#recordUnsupported("preadv2 or pwritev2 with RWF_NOWAIT", node),
    );
    return disks;
  }

  private constructor(diskProcess: DiskProcess, options: DiskOptions) {
    this.#process = diskProcess;
    this.#options = options;
    diskProcess.onNotification = (frame) => {
      const event = frame as unknown as DiskEvent;
      if ("unsupportedOperation" in event) this.#recordUnsupported(event.unsupportedOperation, event.node);
      else if (event.hold) this.#holdListeners.get(event.trigger)?.(event.hold);
      else this.#effects.set(event.trigger, event.effect);
    };
  }

  async inject(action: DiskAction): Promise<void> {
    const nodes = getNodeNumbers(action);
    const id = getFaultId(action);
    this.#effects.delete(id);
    if (action.type === "power-cut") {
      const hold = action.tornWriteSeed === undefined ? undefined : await this.#holdNextSync(id, nodes);
      await this.#killNodes(nodes, id, hold);
      const effect = await this.#cutPower(nodes, action);
      const { hasFiles, hasWrittenFiles } = await this.#process.call("inspectVolumes", nodes);
      if (!hasWrittenFiles) effect.untestedReason = hasFiles ? untestedReasons.noWrite : untestedReasons.noFile;
      this.#effects.set(id, effect);
    } else if (action.type === "corrupt-file") {
      // A process that kept running, such as a sentinel, would refuse its damaged file only at a start in a later round.
      await this.#options.killNodes(nodes);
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
    } else {
      // A node may exit on the injected error, and that exit says nothing about an operation that was refused earlier.
      for (const node of nodes) this.#unsupportedOperations.delete(node);
      await this.#process.call("armFault", { id, type: action.type, nodes });
    }
  }

  async revert(action: DiskAction): Promise<void> {
    const nodes = getNodeNumbers(action);
    if (action.type === "power-cut") await this.#options.startNodes(nodes);
    else if (action.type === "corrupt-file") {
      // A kill stops only the member, and another process of the node, such as a sentinel, may have files here too.
      await this.#options.killNodes(nodes);
      const hasDiscardedWrites = await this.#process.call("restoreFile", nodes[0] as number);
      const effect = this.#effects.get(getFaultId(action));
      if (effect && hasDiscardedWrites) effect.assumptions = [assumptions.restore];
    } else {
      await this.#process.call("disarmFault", getFaultId(action));
      // A trigger precedes the result of `disarmFault` on the pipe, so a crash that has begun is known by now.
      await this.#crashes.get(getFaultId(action));
    }
    this.assertRunning();
  }

  async readEffect(action: DiskAction): Promise<DiskEffect & { isObserved: boolean }> {
    this.assertRunning();
    const effect = this.#effects.get(getFaultId(action));
    return { isObserved: effect !== undefined, ...effect };
  }

  syncDisks(): Promise<void> {
    return this.#process.call("endStartUp");
  }

  /** Runs `replaceFiles` on a stopped node's volume with no fault applied and no site recorded, and then syncs it. */
  async rewriteDisk(node: number, replaceFiles: () => Promise<unknown>): Promise<void> {
    await this.#process.call("suspendFaults", node);
    await replaceFiles().finally(() => this.#process.call("resumeFaults", node));
  }

  takeCrashSites(node: number): Promise<SiteCount[]> {
    return this.#process.call("takeSites", node);
  }

  assertRunning(): void {
    this.#process.assertRunning();
    if (this.#crashError) throw this.#crashError;
  }

  /** Without `node`, as in the shared directory, the operation may be that of any node. */
  #recordUnsupported(operation: string, node?: number): void {
    for (const number of node ? [node] : this.#listNodes()) this.#unsupportedOperations.set(number, operation);
  }

  /** Throws if a node exited after an unsupported operation, because the file system may be to blame for that exit. */
  assertNoUnsupportedExit(exits: { node?: number; detail: string }[]): void {
    for (const { node = 0, detail } of exits) {
      const operation = this.#unsupportedOperations.get(node);
      if (!operation) continue;
      throw new Error(
        `node ${node} failed after it called ${operation}, which the fault-injecting file system does not support; ` +
          `turn off that feature of the server, or run no disk fault: ${detail}`,
      );
    }
  }

  #listNodes(): number[] {
    return this.#options.dataDirectories.map((_, index) => index + 1);
  }

  async #cutPower(nodes: number[], options: PowerCutOptions): Promise<DiskEffect> {
    const { unsyncedFiles, lostEntries } = await this.#process.call("cutPower", nodes, options);
    const effect: DiskEffect = { unsyncedFiles };
    if (lostEntries.length) {
      effect.lostEntries = lostEntries.slice(0, maxLostEntryCount);
      effect.assumptions = [assumptions[options.directoryModel ?? "ordered"]];
    }
    if (!this.#isSyncIntercepted && unsyncedFiles.length + lostEntries.length > 0) {
      effect.assumptions = [...(effect.assumptions ?? []), assumptions.noSyncCall];
    }
    return effect;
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
    const nodesAtSite = hold.node ? [hold.node] : getNodeNumbers(action);
    const nodes = action.crash === "kill" ? nodesAtSite : this.#listNodes();
    const reachedAt = getEpochMs();
    await sleep(action.holdMs);
    const { droppedWrites, effect } = await this.runExclusively(async () => ({
      droppedWrites: await this.#killNodes(nodes, id, hold),
      effect:
        action.crash === "kill"
          ? { unsyncedFiles: await this.#process.call("listUnsyncedFiles", nodes) }
          : await this.#cutPower(nodes, action),
    }));
    const files = effect.unsyncedFiles ?? [];
    for (const dropped of droppedWrites) {
      const file = files.find(({ node, path }) => node === dropped.node && path === dropped.path);
      if (file) file.byteCount += dropped.byteCount;
      else files.unshift(dropped);
    }
    this.#effects.set(id, { ...effect, reachedAt, crashedNodes: nodes });
  }
}
