/** The file system's half of each fault. The supervisor calls the public methods through the control file. */

import { constants } from "node:os";
import type { DiskEffect, LostEntry, PowerCutOptions, SiteCount, UnsyncedFile } from "./actions.ts";
import { createIndexGenerator } from "./corruption.ts";
import { SiteRecorder } from "./crash-sites.ts";
import type { KernelCache, Mutation } from "./file-system.ts";
import type { FuseResult } from "./fuse-protocol.ts";
import { getPath, type Inode, type InodeTable, type Volume } from "./inodes.ts";

const { ENOSPC } = constants.errno;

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

export class FaultInjector {
  readonly #table: InodeTable;
  /** Indexed by node. The first is the shared volume. */
  readonly #volumes: Volume[];
  readonly #kernelCache: KernelCache;
  /** Tells the supervisor that an armed fault has fired. */
  readonly #reportEffect: (faultId: string, effect: DiskEffect) => void;
  readonly #sites: SiteRecorder;
  /** The volumes whose files xce_test is itself replacing. No fault applies to them, and no site is recorded. */
  readonly #suspendedVolumes = new Set<Volume>();
  readonly #armed = new Map<string, ArmedFault>();
  /**
   * The crash points that hold a write, and therefore also the syncs on its volume. Files that were already dirty are
   * exempt, because a commit that is held in progress would keep its locks and block the load.
   */
  readonly #stalls = new Map<string, { volume: Volume; exemptFiles: Map<Inode, number> }>();

  constructor(
    table: InodeTable,
    volumes: Volume[],
    kernelCache: KernelCache,
    reportEffect: (faultId: string, effect: DiskEffect) => void,
  ) {
    this.#table = table;
    this.#volumes = volumes;
    this.#kernelCache = kernelCache;
    this.#reportEffect = reportEffect;
    this.#sites = new SiteRecorder(volumes.flatMap(({ node }) => node ?? []));
  }

  /** Records the mutation's site. If a crash point must hold the mutation, disarms it and returns its id. */
  reachSite({ type, inode, link = inode.links[0] }: Mutation): string | undefined {
    const { volume } = inode;
    for (const [id, stall] of this.#stalls) {
      if (type === "sync" && volume === stall.volume && !stall.exemptFiles.has(inode)) return id;
    }
    if (!link || this.#suspendedVolumes.has(volume)) return undefined;
    // A sync of a clean file is no site. PostgreSQL syncs each of its files when it recovers.
    if (type === "sync" && !volume.cache.isDirty(inode)) return undefined;
    const siteNames = this.#sites.recordVisit(type, link);
    const armed = this.#findArmed("crash-point", volume, (fault) =>
      fault.site ? siteNames.includes(fault.site) : type === "sync",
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
      if (!diskFull.hasFired) this.#reportEffect(diskFull.id, {});
      diskFull.hasFired = true;
      this.#kernelCache.invalidateInode(inode);
      return ENOSPC;
    }
    const fsyncError = mutation.type === "sync" && this.#findArmed("fsync-error", inode.volume);
    const unsyncedFiles = fsyncError ? describeFile(inode, inode.volume.cache.getUnsyncedBytes().get(inode)) : [];
    if (fsyncError && unsyncedFiles.length) {
      this.#armed.delete(fsyncError.id);
      inode.volume.cache.failSync(inode);
      // As on Linux, each open handle gets EIO once, this request's first: the lost data may be another writer's.
      inode.failedHandles = new Set(inode.openHandles);
      this.#kernelCache.invalidateInode(inode);
      this.#reportEffect(fsyncError.id, { unsyncedFiles });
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

  /** The processes of `nodes` must be gone. Returns what was lost. */
  cutPower(
    nodes: number[],
    options: PowerCutOptions & { tornWriteSeed?: number },
  ): { unsyncedFiles: UnsyncedFile[]; lostEntries: LostEntry[] } {
    const { seed = 0, tornWriteSeed, directoryModel } = options;
    const drawTearIndex = tornWriteSeed === undefined ? undefined : createIndexGenerator(tornWriteSeed);
    const drawChangeIndex = createIndexGenerator(seed);
    const unsyncedFiles: UnsyncedFile[] = [];
    const lostEntries: LostEntry[] = [];
    for (const { node, cache, directoryLog } of this.#getCutVolumes(nodes)) {
      // The files come first, because a size that survives makes the earlier directory changes survive.
      for (const [inode, byteCount] of cache.getUnsyncedBytes()) {
        unsyncedFiles.push(...describeFile(inode, byteCount));
        cache.discard(inode, drawTearIndex);
        this.#kernelCache.invalidateInode(inode);
      }
      for (const { operation, path, undoEdits } of directoryLog.undoPending(directoryModel, drawChangeIndex)) {
        lostEntries.push({ node, operation, path });
        for (const { link } of undoEdits) this.#kernelCache.invalidateEntry(link);
      }
    }
    return { unsyncedFiles, lostEntries };
  }

  /** Whether the volumes that a power cut of `nodes` reaches hold any file, and any that was written after start-up. */
  inspectVolumes(nodes: number[]): { hasFiles: boolean; hasWrittenFiles: boolean } {
    const inodes = this.#getCutVolumes(nodes).flatMap((volume) => this.#table.listInodes(volume));
    return {
      hasFiles: inodes.some(({ children }) => !children),
      hasWrittenFiles: inodes.some(({ written }) => written),
    };
  }

  /** Serves a node's `sync` or `syncfs`. For a caller on no known node, `node` is 0, and every volume is synced. */
  syncNode(node: number): void {
    for (const volume of this.#volumes) if (!node || isReachedBy(volume, [node])) syncVolume(volume);
  }

  /** Makes what the first start-up wrote durable. */
  endStartUp(): void {
    for (const volume of this.#volumes) this.#resetVolume(volume);
    this.#sites.endStartUp(this.#volumes.flatMap((volume) => this.#table.listInodes(volume)));
  }

  suspendFaults(node: number): void {
    this.#suspendedVolumes.add(this.#volumes[node] as Volume);
  }

  /** Also makes the node's files durable. */
  resumeFaults(node: number): void {
    const volume = this.#volumes[node] as Volume;
    this.#resetVolume(volume);
    // `cp` creates each file as mkstemp(3) does.
    for (const { links } of this.#table.listInodes(volume)) for (const link of links) link.isTemporary = false;
    this.#suspendedVolumes.delete(volume);
  }

  takeSites(node: number): SiteCount[] {
    return this.#sites.takeSites(node);
  }

  #resetVolume(volume: Volume): void {
    syncVolume(volume);
    for (const inode of this.#table.listInodes(volume)) inode.written = undefined;
  }

  /** The shared volume loses power only with all nodes. */
  #getCutVolumes(nodes: number[]): Volume[] {
    const volumes = this.#volumes.filter((volume) => isReachedBy(volume, nodes));
    return volumes.length === this.#volumes.length ? volumes : volumes.filter(({ node }) => node !== undefined);
  }

  #findArmed(type: ArmedFault["type"], volume: Volume, isMatch = (_: ArmedFault) => true): ArmedFault | undefined {
    if (!this.#armed.size || this.#suspendedVolumes.has(volume)) return undefined;
    return this.#armed
      .values()
      .find((fault) => fault.type === type && isReachedBy(volume, fault.nodes) && isMatch(fault));
  }
}

function syncVolume({ cache, directoryLog }: Volume): void {
  for (const inode of cache.getUnsyncedBytes().keys()) cache.sync(inode);
  directoryLog.commitAll();
}

const isReachedBy = ({ node }: Volume, nodes: number[]): boolean => node === undefined || nodes.includes(node);

/** Empty for a file that is unlinked, clean, or only extended, as a preallocated one is. */
export function describeFile({ volume, links, syncedAtMs }: Inode, byteCount: number | undefined): UnsyncedFile[] {
  const path = getPath(links[0]);
  if (path === undefined || !byteCount) return [];
  const msSinceSync = syncedAtMs === undefined ? undefined : Math.round(performance.now() - syncedAtMs);
  return [{ node: volume.node, path, byteCount, msSinceSync }];
}
