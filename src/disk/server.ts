/**
 * The request loop. All volumes are directories of one FUSE connection, and the supervisor's calls arrive as writes to a
 * file beside them. So one thread blocks on one descriptor, with no thread pool, timer or lock.
 */

import { constants, readFileSync, statSync, writeSync } from "node:fs";
import { constants as osConstants } from "node:os";
import type { DiskEffect, UnsyncedFile } from "./actions.ts";
import { Corruptor } from "./corruption.ts";
import { DirectoryStorage } from "./directory-storage.ts";
import { describeFile, FaultInjector } from "./fault-injector.ts";
import { FileSystem, type Mutation } from "./file-system.ts";
import { type FuseDevice, FuseReply, type FuseRequest, Opcode, openDirectIo } from "./fuse-protocol.ts";
import { type Inode, InodeTable } from "./inodes.ts";

/** What the supervisor may call. A call is the JSON array `[callId, method, ...parameters]`. */
export type ControlMethods = Omit<FaultInjector, "reachSite" | "applyMutation" | "resumeSyncs"> &
  Pick<Corruptor, "corruptFile" | "restoreFile"> &
  Pick<DiskServer, "releaseRequests">;

/** A frame on stdout. `seq` is the id of the call, and call 0 is the start. */
export type ServerMessage =
  { seq: number; result?: unknown } | { seq: 0; trigger: string; effect: DiskEffect; hold?: Hold };

/** The request that a crash point holds. `node` is absent for a request in the shared directory. */
export interface Hold {
  threadId: number;
  node?: number;
}

export const controlFileName = "control";

function sendMessage(message: ServerMessage): void {
  const line = Buffer.from(`${JSON.stringify(message)}\n`);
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

  /** The directory `N` of the root is for `mountPoints[N]`, whose owner and mode it takes. The first is the shared one. */
  constructor(device: FuseDevice, storageDirectory: string, mountPoints: string[]) {
    const table = new InodeTable(new DirectoryStorage(storageDirectory));
    const rootVolume = table.createVolume();
    const root = table.createInode(rootVolume, { mode: constants.S_IFDIR | 0o700, uid: 0, gid: 0 });
    root.lookupCount = 1;
    this.#controlFile = table.createInode(rootVolume, { mode: constants.S_IFREG | 0o600, uid: 0, gid: 0 });
    table.addLink({ parent: root, name: controlFileName }, this.#controlFile);
    const volumes = mountPoints.map((mountPoint, index) => {
      const volume = table.createVolume(index || undefined);
      table.addLink({ parent: root, name: String(index) }, table.createInode(volume, statSync(mountPoint)));
      return volume;
    });
    this.#device = device;
    this.#fileSystem = new FileSystem(table);
    this.#corruptor = new Corruptor(table, this.#invalidateInode);
    this.#injector = new FaultInjector(table, volumes, {
      invalidateInode: this.#invalidateInode,
      reportTrigger: (trigger, effect) => sendMessage({ seq: 0, trigger, effect }),
    });
  }

  /** Any error, such as a full backing directory, ends the process: it must never look like a fault of the disk. */
  serveRequests(): never {
    sendMessage({ seq: 0 });
    for (;;) {
      const request = this.#device.receiveRequest();
      const decoded = this.#serveControlFile(request) ?? this.#fileSystem.decodeRequest(request);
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
    const decodeMutation = (): Mutation => this.#fileSystem.decodeRequest(request) as Mutation;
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
      this.#invalidateInode(inode);
      return describeFile(inode, writtenBytes);
    });
    const hold = { threadId: request.threadId, node: inode.volume.node };
    if (releases.length === 1) sendMessage({ seq: 0, trigger: faultId, effect: {}, hold });
  }

  readonly #invalidateInode = (inode: Inode): void => {
    this.#fileSystem.markPagesStale(inode);
    this.#device.invalidateAttributes(inode);
  };

  #serveControlFile(request: FuseRequest): FuseReply | undefined {
    if (request.inodeId !== this.#controlFile.id) return undefined;
    // Direct I/O delivers each call in one request.
    if (request.opcode === Opcode.open) return new FuseReply().addHandle(0, openDirectIo);
    if (request.opcode !== Opcode.write) return undefined;
    const call = request.readBytes(40);
    const [callId, method, ...parameters] = JSON.parse(call.toString()) as [number, keyof ControlMethods, ...unknown[]];
    const target = [this.#injector, this.#corruptor].find((candidate) => method in candidate) ?? this;
    sendMessage({
      seq: callId,
      result: Reflect.apply(Reflect.get(target, method) as () => unknown, target, parameters),
    });
    return new FuseReply().addUint32(call.length, 0);
  }
}
