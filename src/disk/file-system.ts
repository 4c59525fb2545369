/** The operations that servers need. The kernel checks permissions, file types and existence before it sends one. */

import { statfsSync } from "node:fs";
import { constants } from "node:os";
import type { EntryEdit } from "./directory-log.ts";
import { chunkBytes, listDataRanges } from "./directory-storage.ts";
import {
  FallocateFlag,
  FuseReply,
  type FuseResult,
  maxNameBytes,
  maxTransferBytes,
  openKeepCache,
  RenameFlag,
} from "./fuse-protocol.ts";
import { getPath, type Inode, type InodeTable, type Link, type Ownership } from "./inodes.ts";

const { EIO, ENAMETOOLONG, ENOENT, ENOTEMPTY, ENXIO, EINVAL } = constants.errno;

export type AttributeChanges = Partial<Pick<Inode, "size" | "modifiedAtMs" | keyof Ownership>>;

/** A request that changes a volume, which is where faults are injected. */
export interface Mutation {
  type: "write" | "sync" | "truncate" | "create" | "rename" | "link" | "unlink";
  /** The file, or the directory of a new or removed entry. */
  inode: Inode;
  /** The new or removed entry, which for a rename is the destination. */
  link?: Link;
  writtenBytes?: number;
  /** The kernel is writing back mapped pages, so no process waits for the result. */
  isFromMapping?: boolean;
  needsSpace?: boolean;
  apply(): FuseResult;
}

/** Tells the kernel what a fault has changed. */
export interface KernelCache {
  /** Drops the file's attributes now, and its pages at the next open. */
  invalidateInode(inode: Inode): void;
  /** Drops the entry before the supervisor's current call returns. */
  invalidateEntry(link: Link): void;
}

/** A method whose name starts with `prepare` changes nothing, and returns the `Mutation` that does. */
export class FileSystem {
  /** The buffer of every reply. It must be cleared before each request. */
  readonly reply = new FuseReply(maxTransferBytes);
  readonly reportUnsupported: (inode: Inode, operation: string) => void;
  readonly #table: InodeTable;
  /** By directory handle, so that offsets stay valid while entries are removed. */
  readonly #listings = new Map<number, [string, Inode][]>();
  /** The files whose pages the kernel must drop, each with the handle of the last open that dropped them, or 0. */
  readonly #staleFiles = new WeakMap<Inode, number>();
  #nextHandle = 1;

  constructor(table: InodeTable, reportUnsupported: (inode: Inode, operation: string) => void) {
    this.#table = table;
    this.reportUnsupported = reportUnsupported;
  }

  /** Each open then drops the file's pages, until the release of one proves that the kernel has finished doing so. */
  markPagesStale(inode: Inode): void {
    this.#staleFiles.set(inode, 0);
  }

  /** Requests that concern no inode carry the id 0. */
  getInode(id: number): Inode {
    const inode = this.#table.inodes.get(id || 1);
    if (!inode) throw new Error(`a FUSE request names the unknown inode ${id}`);
    return inode;
  }

  readStatistics(): FuseReply {
    return this.reply.addStatistics(statfsSync(this.#table.storage.directory));
  }

  lookUpEntry({ parent, name }: Link): FuseResult {
    const child = parent.children?.get(name);
    if (child) return this.#addEntry(child);
    return name.length > maxNameBytes ? ENAMETOOLONG : ENOENT;
  }

  forgetInode(id: number, referenceCount: number): undefined {
    this.#table.releaseReferences(this.getInode(id), referenceCount);
  }

  #addEntry(inode: Inode): FuseReply {
    inode.referenceCount++;
    return this.reply.addEntry(inode);
  }

  openFile(inode: Inode): FuseReply {
    const handle = this.#nextHandle++;
    inode.openHandles.add(handle);
    if (!this.#staleFiles.has(inode)) return this.reply.addHandle(handle, openKeepCache);
    this.#staleFiles.set(inode, handle);
    return this.reply.addHandle(handle);
  }

  /** The file has no entry until a link is made to it, as with O_TMPFILE. */
  openUnnamedFile(directory: Inode, ownership: Ownership): FuseReply {
    const file = this.#table.createInode(directory.volume, ownership);
    this.#addEntry(file);
    return this.openFile(file);
  }

  openDirectory(): FuseReply {
    return this.reply.addHandle(this.#nextHandle++);
  }

  releaseHandle(inode: Inode, handle: number): FuseReply {
    this.#listings.delete(handle);
    inode.openHandles.delete(handle);
    if (this.#staleFiles.get(inode) === handle) this.#staleFiles.delete(inode);
    return this.reply;
  }

  prepareSync(inode: Inode, handle: number): Mutation {
    const apply = (): FuseResult => {
      if (inode.failedHandles?.delete(handle)) return EIO;
      inode.volume.cache.sync(inode);
      inode.volume.directoryLog.commitJournal();
      inode.syncedAtMs = performance.now();
      return this.reply;
    };
    return { type: "sync", inode, apply };
  }

  prepareWrite(inode: Inode, data: Buffer, offset: number, isFromMapping: boolean): Mutation {
    const apply = (): FuseResult => {
      inode.volume.cache.write(inode, data, offset);
      inode.modifiedAtMs = Date.now();
      const { byteCount = 0, start = offset, end = 0 } = inode.written ?? {};
      inode.written = {
        byteCount: byteCount + data.length,
        start: Math.min(start, offset),
        end: Math.max(end, offset + data.length),
      };
      return this.reply.addUint32(data.length, 0);
    };
    return { type: "write", inode, writtenBytes: data.length, isFromMapping, needsSpace: !isFromMapping, apply };
  }

  prepareAllocate(inode: Inode, offset: number, length: number, flags: number): Mutation | FuseResult {
    if (flags === FallocateFlag.keepSize) return this.reply;
    const { cache } = inode.volume;
    const apply = (): FuseResult => {
      if (flags & (FallocateFlag.punchHole | FallocateFlag.zeroRange)) {
        for (const { start, end } of listDataRanges(inode, offset, offset + length))
          cache.write(inode, new Uint8Array(end - start), start);
      }
      if (!(flags & FallocateFlag.keepSize)) cache.resize(inode, Math.max(inode.size, offset + length));
      return this.reply;
    };
    return { type: "truncate", inode, needsSpace: !(flags & FallocateFlag.punchHole), apply };
  }

  /** Finds the next data or the next hole, so that `cp` can skip the holes of a sparse file. */
  seekOffset({ size, dataChunks, openHandles }: Inode, offset: number, isDataSought: boolean): FuseResult {
    if (offset < 0 || offset >= size) return ENXIO;
    // Another handle may belong to a mapping, whose dirty pages have not arrived yet, so no range is known to be a hole.
    if (openHandles.size > 1) return this.reply.addInt64(isDataSought ? offset : size);
    let index = Math.floor(offset / chunkBytes);
    while (index * chunkBytes < size && dataChunks.has(index) !== isDataSought) index++;
    const foundOffset = Math.min(size, Math.max(offset, index * chunkBytes));
    return isDataSought && foundOffset === size ? ENXIO : this.reply.addInt64(foundOffset);
  }

  /** A change of the size is returned unapplied. */
  setAttributes(inode: Inode, { size, ...attributes }: AttributeChanges): FuseResult | Mutation {
    const applyAttributes = (): FuseResult => this.reply.addAttributes(Object.assign(inode, attributes));
    if (size === undefined) return applyAttributes();
    const apply = (): FuseResult => {
      inode.volume.cache.resize(inode, size);
      inode.modifiedAtMs = Date.now();
      return applyAttributes();
    };
    return { type: "truncate", inode, apply };
  }

  readDirectory(inode: Inode, handle: number, offset: number, maxBytes: number): FuseResult {
    let listing = this.#listings.get(handle);
    if (!listing || offset === 0) {
      listing = [[".", inode], ["..", inode.links[0]?.parent ?? inode], ...(inode.children ?? [])];
      this.#listings.set(handle, listing);
    }
    for (let index = offset; index < listing.length; index++) {
      if (!this.reply.addDirectoryEntry(...(listing[index] as [string, Inode]), index + 1, maxBytes)) break;
    }
    return this.reply;
  }

  prepareCreate(link: Link, ownership: Ownership, { symlinkTarget = "", isOpened = false } = {}): Mutation {
    const apply = (): FuseResult => {
      const inode = this.#table.createInode(link.parent.volume, ownership);
      if (symlinkTarget) Object.assign(inode, { symlinkTarget, size: symlinkTarget.length });
      this.#changeEntries("create", [{ link, inode }]);
      const reply = this.#addEntry(inode);
      return isOpened ? this.openFile(inode) : reply;
    };
    return { type: "create", inode: link.parent, link, needsSpace: true, apply };
  }

  prepareLink(link: Link, source: Inode): Mutation {
    const apply = (): FuseResult => {
      this.#changeEntries("link", [{ link, inode: source }]);
      return this.#addEntry(source);
    };
    return { type: "link", inode: link.parent, link, apply };
  }

  prepareUnlink(target: Link): Mutation | number {
    const { link, inode } = this.#table.readEntry(target);
    if (!inode) return ENOENT;
    if (inode.children?.size) return ENOTEMPTY;
    return { type: "unlink", inode: link.parent, link, apply: () => this.#changeEntries("unlink", [{ link }]) };
  }

  /** The kernel itself enforces RENAME_NOREPLACE. */
  prepareRename(source: Link, link: Link, flags: number): Mutation | number {
    const [inode, replaced] = [this.#table.readEntry(source).inode, this.#table.readEntry(link).inode];
    const isExchange = flags & RenameFlag.exchange;
    if (!inode) return ENOENT;
    if (flags & RenameFlag.whiteout) {
      this.reportUnsupported(inode, "renameat2 with RENAME_WHITEOUT");
      return EINVAL;
    }
    if (!isExchange && replaced?.children?.size) return ENOTEMPTY;
    const edits = [
      { link, inode },
      { link: source, inode: isExchange ? replaced : undefined },
    ];
    return { type: "rename", inode: link.parent, link, apply: () => this.#changeEntries("rename", edits) };
  }

  /** The first edit names the change. */
  #changeEntries(operation: "create" | "rename" | "link" | "unlink", edits: EntryEdit<Inode>[]): FuseReply {
    const { link } = edits[0] as EntryEdit<Inode>;
    link.parent.volume.directoryLog.applyChange(operation, getPath(link) ?? link.name, edits);
    return this.reply;
  }
}
