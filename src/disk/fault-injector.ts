/** The file system's half of each fault. The supervisor calls the public methods through the control file. */

import { constants } from "node:os";
import type { DiskEffect, SiteCount, UnsyncedFile } from "./actions.ts";
import { createIndexGenerator } from "./corruption.ts";
import { formatCrashSite } from "./crash-sites.ts";
import type { Mutation } from "./file-system.ts";
import type { FuseResult } from "./fuse-protocol.ts";
import { getPath, type Inode, type InodeTable, type Volume } from "./inodes.ts";

const { ENOSPC } = constants.errno;
const maxSiteCount = 1000;

interface ArmedFault {
  /** The supervisor's name for the action. */
  id: string;
  type: "fsync-error" | "disk-full" | "crash-point";
  /** The fault also applies to the shared volume, where the node of a request is unknown. */
  nodes: number[];
  /** A crash point with no `site` is the next sync of any dirty file. */
  site?: string;
  skipCount?: number;
  hasFired?: boolean;
}

/** What the injector needs of the request loop. */
export interface InjectorHost {
  /** Makes the kernel drop the file's attributes now, and its pages at the next open. */
  invalidateInode(inode: Inode): void;
  /** Tells the supervisor that an armed fault has fired. */
  reportTrigger(faultId: string, effect: DiskEffect): void;
}

export class FaultInjector {
  readonly #table: InodeTable;
  readonly #volumes: Volume[];
  readonly #host: InjectorHost;
  /** By node, how many times each site was reached. */
  readonly #siteCounts = new Map<number, Map<string, number>>();
  readonly #armed = new Map<string, ArmedFault>();
  /**
   * The crash points that hold a write, and therefore also the syncs on its volume. Files that were already dirty are
   * exempt, because a commit that is held in progress would keep its locks and block the load.
   */
  readonly #stalls = new Map<string, { volume: Volume; exemptFiles: Map<Inode, number> }>();

  constructor(table: InodeTable, volumes: Volume[], host: InjectorHost) {
    this.#table = table;
    this.#volumes = volumes;
    this.#host = host;
    for (const { node } of volumes) if (node) this.#siteCounts.set(node, new Map());
  }

  /** Records the mutation's site. If a crash point must hold the mutation, disarms it and returns its id. */
  reachSite({ type, inode, link = inode.links[0] }: Mutation): string | undefined {
    const { volume } = inode;
    for (const [id, stall] of this.#stalls) {
      if (type === "sync" && volume === stall.volume && !stall.exemptFiles.has(inode)) return id;
    }
    const path = getPath(link);
    if (path === undefined) return undefined;
    const site = formatCrashSite(type, path, volume.node === undefined);
    for (const [node, counts] of this.#siteCounts) {
      const hasRoom = counts.size < maxSiteCount || counts.has(site);
      if (hasRoom && isReachedBy(volume, [node])) counts.set(site, (counts.get(site) ?? 0) + 1);
    }
    const armed = this.#findArmed("crash-point", volume, (fault) =>
      fault.site ? fault.site === site : type === "sync" && volume.cache.getUnsyncedBytes().has(inode),
    );
    if (!armed) return undefined;
    if (armed.skipCount) {
      armed.skipCount--;
      return undefined;
    }
    // A sync of another file during the hold can mask the loss, as etcd's database commit does every 100 ms. The power
    // cut at the file's sync drops the same write, and lets other syncs through.
    if (type === "write") this.#stalls.set(armed.id, { volume, exemptFiles: volume.cache.getUnsyncedBytes() });
    this.#armed.delete(armed.id);
    return armed.id;
  }

  resumeSyncs(faultId: string): void {
    this.#stalls.delete(faultId);
  }

  /** Applies the mutation, unless an armed fault makes it fail. */
  applyMutation(mutation: Mutation): FuseResult {
    const { inode } = mutation;
    const diskFull = mutation.needsSpace && this.#findArmed("disk-full", inode.volume);
    if (diskFull) {
      if (!diskFull.hasFired) this.#host.reportTrigger(diskFull.id, {});
      diskFull.hasFired = true;
      this.#host.invalidateInode(inode);
      return ENOSPC;
    }
    const fsyncError = mutation.type === "sync" && this.#findArmed("fsync-error", inode.volume);
    const unsyncedFiles = fsyncError ? describeFile(inode, inode.volume.cache.getUnsyncedBytes().get(inode)) : [];
    if (fsyncError && unsyncedFiles.length) {
      this.#armed.delete(fsyncError.id);
      inode.volume.cache.failSync(inode);
      // As on Linux, each open handle gets EIO once, this request's first: the lost data may be another writer's.
      inode.failedHandles = new Set(inode.openHandles);
      this.#host.invalidateInode(inode);
      this.#host.reportTrigger(fsyncError.id, { unsyncedFiles });
    }
    return mutation.apply();
  }

  armFault(fault: ArmedFault): void {
    this.#armed.set(fault.id, fault);
  }

  disarmFault(faultId: string): void {
    this.#armed.delete(faultId);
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

  takeSites(node: number): SiteCount[] {
    const counts = this.#siteCounts.get(node) ?? new Map<string, number>();
    const sites = [...counts].map(([site, count]) => ({ site, count }));
    counts.clear();
    return sites;
  }

  /** The shared volume loses power only with all nodes. */
  #getCutVolumes(nodes: number[]): Volume[] {
    const volumes = this.#volumes.filter((volume) => isReachedBy(volume, nodes));
    return volumes.length === this.#volumes.length ? volumes : volumes.filter(({ node }) => node !== undefined);
  }

  #findArmed(type: ArmedFault["type"], volume: Volume, isMatch = (_: ArmedFault) => true): ArmedFault | undefined {
    return this.#armed
      .values()
      .find((fault) => fault.type === type && isReachedBy(volume, fault.nodes) && isMatch(fault));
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
