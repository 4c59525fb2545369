/**
 * The request loop. All volumes are directories of one FUSE connection, and the supervisor's calls arrive as writes to a
 * file beside them. So one thread blocks on one descriptor, and needs no timer or lock.
 */

import { constants, readFileSync, statSync, writeSync } from "node:fs";
import { constants as osConstants } from "node:os";
import { createDecoder, encodeFrame, type Frame } from "../platform/json-lines.ts";
import type { DiskEffect, UnsyncedFile } from "./actions.ts";
import { Corruptor } from "./corruption.ts";
import { DirectoryStorage } from "./directory-storage.ts";
import { describeFile, FaultInjector } from "./fault-injector.ts";
import { FileSystem, type KernelCache, type Mutation } from "./file-system.ts";
import { type FuseDevice, FuseReply, type FuseRequest, Opcode, openDirectIo } from "./fuse-protocol.ts";
import { type Inode, InodeTable, type Link } from "./inodes.ts";
import { decodeRequest } from "./requests.ts";

/** What the supervisor may call. */
export type ControlMethods = Omit<FaultInjector, "reachSite" | "applyMutation" | "resumeSyncs"> &
  Pick<Corruptor, "corruptFile" | "restoreFile"> &
  Pick<DiskServer, "releaseRequests">;

/** What the server tells the supervisor unasked. `trigger` is the id of an armed fault that has fired. */
export type DiskEvent =
  { trigger: string; effect: DiskEffect; hold?: Hold } | { unsupportedOperation: string; node?: number };

/** The request that a crash point holds. `node` is absent for a request in the shared directory. */
export interface Hold {
  threadId: number;
  node?: number;
}

export const controlFileName = "control";

/** `seq` is that of the call that it answers, or 0. The first frame says that the file system is mounted. */
function sendFrame(frame: { seq: number; result?: unknown } | ({ seq: 0 } & DiskEvent)): void {
  const line = Buffer.from(encodeFrame(frame));
  for (let sent = 0; sent < line.length; ) sent += writeSync(1, line, sent);
}

/** A request in `SHARED_DIR` may be another node's, and must then succeed. The kernel's own requests have thread 0. */
export function isKilled(threadId: number): boolean {
  try {
    // Bit 8 of a mask of pending signals is SIGKILL.
    return /^(Sig|Shd)Pnd:\s*\w*[13579bdf]\w\w$/m.test(readFileSync(`/proc/${threadId}/status`, "latin1"));
  } catch {
    return true;
  }
}

export class DiskServer {
  readonly #device: FuseDevice;
  readonly #fileSystem: FileSystem;
  readonly #injector: FaultInjector;
  readonly #corruptor: Corruptor;
  readonly #controlFile: Inode;
  /** By crash point, a function for each held request that replies to it. The first is for the crash site. */
  readonly #releases = new Map<string, (() => UnsyncedFile[])[]>();
  /** The entries that the current call has changed, which the kernel must drop before the call returns. */
  readonly #staleEntries: Link[] = [];
  #pendingCallCount = 0;

  /** The directory `N` of the root is for `mountPoints[N]`, whose owner and mode it takes. The first is the shared one. */
  constructor(device: FuseDevice, storageDirectory: string, mountPoints: string[]) {
    const table = new InodeTable(new DirectoryStorage(storageDirectory));
    const { root } = table.createVolume({ mode: constants.S_IFDIR | 0o700, uid: 0, gid: 0 });
    root.referenceCount = 1;
    this.#controlFile = table.createInode(root.volume, { mode: constants.S_IFREG | 0o600, uid: 0, gid: 0 });
    table.setEntry({ parent: root, name: controlFileName }, this.#controlFile);
    const volumes = mountPoints.map((mountPoint, index) => {
      const volume = table.createVolume(statSync(mountPoint), index || undefined);
      table.setEntry({ parent: root, name: String(index) }, volume.root);
      return volume;
    });
    this.#device = device;
    this.#fileSystem = new FileSystem(table, ({ volume }, unsupportedOperation) =>
      sendFrame({ seq: 0, unsupportedOperation, node: volume.node }),
    );
    this.#corruptor = new Corruptor(table, volumes, this.#kernelCache);
    this.#injector = new FaultInjector(table, volumes, this.#kernelCache, (trigger, effect) =>
      sendFrame({ seq: 0, trigger, effect }),
    );
  }

  /** Any error, such as a full backing directory, ends the process: it must never look like a fault of the disk. */
  async serveRequests(): Promise<never> {
    sendFrame({ seq: 0 });
    for (;;) {
      const request = this.#pendingCallCount ? await this.#device.waitForRequest() : this.#device.receiveRequest();
      const decoded = this.#serveControlFile(request) ?? decodeRequest(request, this.#fileSystem);
      if (decoded === undefined) continue;
      if (typeof decoded === "number" || decoded instanceof FuseReply) this.#device.sendReply(request.unique, decoded);
      else this.#serveMutation(request, decoded);
    }
  }

  #serveMutation(request: FuseRequest, mutation: Mutation): void {
    const faultId = this.#injector.reachSite(mutation);
    if (faultId) this.#holdRequest(faultId, request.clone());
    else this.#device.sendReply(request.unique, this.#injector.applyMutation(mutation));
  }

  /** Ends the hold at a crash point. Returns the file of a write that is dropped because its process was killed. */
  releaseRequests(faultId: string): UnsyncedFile[] {
    this.#injector.resumeSyncs(faultId);
    const releases = this.#releases.get(faultId) ?? [];
    this.#releases.delete(faultId);
    return releases.flatMap((release) => release());
  }

  /** A write or a sync waits unapplied. Any other operation is applied first, since its danger lies just after it. */
  #holdRequest(faultId: string, request: FuseRequest): void {
    const decodeMutation = (): Mutation => decodeRequest(request, this.#fileSystem) as Mutation;
    const { type, isFromMapping, inode, writtenBytes } = decodeMutation();
    const isDroppable = type === "sync" || (type === "write" && !isFromMapping);
    const applied = isDroppable ? undefined : this.#injector.applyMutation(decodeMutation());
    const heldResult = applied instanceof FuseReply ? applied.clone() : applied;
    const releases = this.#releases.get(faultId) ?? [];
    this.#releases.set(faultId, releases);
    releases.push(() => {
      const isDropped = isDroppable && isKilled(request.threadId);
      const result = heldResult ?? (isDropped ? osConstants.errno.EIO : this.#injector.applyMutation(decodeMutation()));
      this.#device.sendReply(request.unique, result);
      if (!isDropped || type !== "write") return [];
      // The kernel copied the data into its pages before it sent the write.
      this.#kernelCache.invalidateInode(inode);
      return describeFile(inode, writtenBytes);
    });
    const hold = { threadId: request.threadId, node: inode.volume.node };
    if (releases.length > 1) return;
    // A power cut at the site keeps this operation and all earlier ones, so it finds a rename before the file's sync.
    inode.volume.directoryLog.commitJournal();
    sendFrame({ seq: 0, trigger: faultId, effect: {}, hold });
  }

  readonly #kernelCache: KernelCache = {
    invalidateInode: (inode) => {
      this.#fileSystem.markPagesStale(inode);
      this.#device.invalidateAttributes(inode);
    },
    invalidateEntry: (link) => void this.#staleEntries.push(link),
  };

  #serveControlFile(request: FuseRequest): FuseReply | undefined {
    if (request.inodeId !== this.#controlFile.id) return undefined;
    // Direct I/O delivers each call in one request.
    if (request.opcode === Opcode.open) return new FuseReply().addHandle(0, openDirectIo);
    if (request.opcode !== Opcode.write) return undefined;
    const calls = request.readBytes(40);
    this.#decodeCalls(calls);
    return new FuseReply().addUint32(calls.length, 0);
  }

  readonly #decodeCalls = createDecoder(({ seq, method, args }: Frame) => {
    const target = [this.#injector, this.#corruptor].find((candidate) => String(method) in candidate) ?? this;
    const result = Reflect.apply(Reflect.get(target, String(method)) as () => unknown, target, args as unknown[]);
    // A call with the `seq` 0 needs no reply.
    if (seq) void this.#finishCall(seq, result);
  });

  async #finishCall(seq: number, result: unknown): Promise<void> {
    this.#pendingCallCount++;
    for (const link of this.#staleEntries.splice(0)) await this.#device.invalidateEntry(link);
    this.#pendingCallCount--;
    sendFrame({ seq, result });
  }
}
