/** The file system's half of each fault. The supervisor calls the public methods through the control file. */

import { constants } from "node:os";
import type { FaultEffect, UnsyncedFile } from "../cluster/cluster.ts";
import { createIndexGenerator } from "./corruption.ts";
import { formatCrashSite } from "./crash-sites.ts";
import type { Mutation } from "./file-system.ts";
import type { FuseResult } from "./fuse-protocol.ts";
import { getPath, type Inode, type InodeTable, type Volume } from "./inodes.ts";

const { ENOSPC } = constants.errno;
const maxSiteCount = 1000;

export type ArmedType = "fsync-error" | "disk-full" | "crash-point";

interface ArmedFault {
  nodes: number[];
  /** A crash point with no `site` is the next sync of any dirty file. */
  site?: string;
  hasFired?: boolean;
}

/** What the injector needs of the request loop. */
export interface InjectorHost {
  /** Makes the kernel drop the file's attributes now, and its pages at the next open. */
  invalidateInode(inode: Inode): void;
  /** Tells the supervisor that an armed fault has fired. */
  reportTrigger(type: ArmedType, effect: FaultEffect): void;
}

export class FaultInjector {
  readonly #table: InodeTable;
  readonly #volumes: Volume[];
  readonly #host: InjectorHost;
  readonly #sites = new Map<Volume, Set<string>>();
  /** Each applies to the volumes of `nodes`, and to the shared one, where the node of a request is unknown. */
  readonly #armed = new Map<ArmedType, ArmedFault>();
  /** Files that were already dirty are exempt: stalling a commit in progress would keep its locks from the load. */
  #stall: { volume: Volume; exemptFiles: Map<Inode, number> } | undefined;

  constructor(table: InodeTable, volumes: Volume[], host: InjectorHost) {
    this.#table = table;
    this.#volumes = volumes;
    this.#host = host;
  }

  /** Records the mutation's site, and returns whether it must be held. Reaching the crash point disarms it. */
  reachSite({ type, inode, link = inode.links[0] }: Mutation): boolean {
    const { volume } = inode;
    if (type === "sync" && volume === this.#stall?.volume && !this.#stall.exemptFiles.has(inode)) return true;
    const path = getPath(link);
    if (path === undefined) return false;
    const site = formatCrashSite(type, path, volume.node === undefined);
    const sites = this.#sites.get(volume) ?? new Set();
    if (sites.size < maxSiteCount) this.#sites.set(volume, sites.add(site));
    const armed = this.#getArmed("crash-point", volume);
    if (!armed) return false;
    const isReached = armed.site ? armed.site === site : type === "sync" && volume.cache.getUnsyncedBytes().has(inode);
    // A sync of another file during the hold can mask the loss, as etcd's database commit does every 100 ms. The power
    // cut at the file's sync drops the same write, and lets other syncs through.
    if (isReached && type === "write") this.#stall = { volume, exemptFiles: volume.cache.getUnsyncedBytes() };
    return isReached && this.#armed.delete("crash-point");
  }

  resumeSyncs(): void {
    this.#stall = undefined;
  }

  /** Applies the mutation, unless an armed fault makes it fail. */
  applyMutation(mutation: Mutation): FuseResult {
    const { inode } = mutation;
    const diskFull = mutation.needsSpace && this.#getArmed("disk-full", inode.volume);
    if (diskFull) {
      if (!diskFull.hasFired) this.#host.reportTrigger("disk-full", {});
      diskFull.hasFired = true;
      this.#host.invalidateInode(inode);
      return ENOSPC;
    }
    const shouldFail = mutation.type === "sync" && this.#getArmed("fsync-error", inode.volume);
    const unsyncedFiles = shouldFail ? describeFile(inode, inode.volume.cache.getUnsyncedBytes().get(inode)) : [];
    if (unsyncedFiles.length) {
      this.#armed.delete("fsync-error");
      inode.volume.cache.failSync(inode);
      // As on Linux, each open handle gets EIO once, this request's first: the lost data may be another writer's.
      inode.failedHandles = new Set(inode.openHandles);
      this.#host.invalidateInode(inode);
      this.#host.reportTrigger("fsync-error", { unsyncedFiles });
    }
    return mutation.apply();
  }

  armFault(type: ArmedType, fault: ArmedFault): void {
    this.#armed.set(type, fault);
  }

  disarmFault(type: ArmedType): void {
    this.#armed.delete(type);
  }

  /** Includes the shared volume. */
  listUnsyncedFiles(nodes: number[]): UnsyncedFile[] {
    return this.#volumes
      .filter((volume) => isReachedBy(volume, nodes))
      .flatMap(({ cache }) => [...cache.getUnsyncedBytes()])
      .flatMap(([inode, byteCount]) => describeFile(inode, byteCount));
  }

  /** The processes of `nodes` must be gone. Returns the files that had unsynced bytes. */
  cutPower(nodes: number[], tornWriteSeed?: number): UnsyncedFile[] {
    const drawIndex = typeof tornWriteSeed === "number" ? createIndexGenerator(tornWriteSeed) : undefined;
    const unsyncedFiles: UnsyncedFile[] = [];
    for (const { cache } of this.#getCutVolumes(nodes)) {
      for (const [inode, byteCount] of cache.getUnsyncedBytes()) {
        unsyncedFiles.push(...describeFile(inode, byteCount));
        cache.discard(inode, drawIndex);
        this.#host.invalidateInode(inode);
      }
    }
    return unsyncedFiles;
  }

  /** Whether a power cut of `nodes` reaches any file that was written since `syncAll`. */
  hasWrittenFiles(nodes: number[]): boolean {
    const volumes = this.#getCutVolumes(nodes);
    return this.#table.inodes.values().some(({ volume, written }) => written && volumes.includes(volume));
  }

  syncAll(): void {
    for (const inode of this.#table.inodes.values()) {
      inode.volume.cache.sync(inode);
      inode.written = undefined;
    }
  }

  /** In descending order, so that the writes come first: a loss there needs no more than a kill. */
  takeSites(node: number): string[] {
    const volumes = this.#volumes.filter((volume) => isReachedBy(volume, [node]));
    const sites = volumes.flatMap((volume) => [...(this.#sites.get(volume) ?? [])]);
    for (const volume of volumes) this.#sites.delete(volume);
    return sites.sort().reverse();
  }

  /** The shared volume loses power only with all nodes. */
  #getCutVolumes(nodes: number[]): Volume[] {
    const volumes = this.#volumes.filter((volume) => isReachedBy(volume, nodes));
    return volumes.length === this.#volumes.length ? volumes : volumes.filter(({ node }) => node !== undefined);
  }

  #getArmed(type: ArmedType, volume: Volume): ArmedFault | undefined {
    const armed = this.#armed.get(type);
    return armed && isReachedBy(volume, armed.nodes) ? armed : undefined;
  }
}

const isReachedBy = ({ node }: Volume, nodes: number[]): boolean => node === undefined || nodes.includes(node);

/** Empty for a file that is unlinked, clean, or only extended, as a preallocated one is. */
export function describeFile({ volume, links, syncedAtMs }: Inode, byteCount: number | undefined): UnsyncedFile[] {
  const path = getPath(links[0]);
  if (path === undefined || !byteCount) return [];
  const msSinceSync = syncedAtMs === undefined ? undefined : Math.round(performance.now() - syncedAtMs);
  return [{ node: volume.node, path, byteCount, msSinceSync }];
}
