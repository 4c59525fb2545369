/** The operations that servers need. The kernel checks permissions, file types and existence before it sends one. */

import { constants, statfsSync } from "node:fs";
import { constants as osConstants } from "node:os";
import type { EntryEdit } from "./directory-log.ts";
import { chunkBytes, listDataRanges } from "./directory-storage.ts";
import { serveExtendedAttribute } from "./extended-attributes.ts";
import {
  FallocateFlag,
  FuseReply,
  type FuseRequest,
  type FuseResult,
  maxNameBytes,
  maxTransferBytes,
  Opcode,
  openKeepCache,
  RenameFlag,
  SetattrField,
  seekData,
  writeFromMapping,
} from "./fuse-protocol.ts";
import { getPath, type Inode, type InodeTable, type Link } from "./inodes.ts";

const { EIO, ENAMETOOLONG, ENOENT, ENOSYS, ENOTEMPTY, ENOTTY, ENXIO, EINVAL } = osConstants.errno;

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

export class FileSystem {
  readonly #table: InodeTable;
  readonly #reportUnsupported: (inode: Inode, operation: string) => void;
  readonly #reply = new FuseReply(maxTransferBytes);
  /** By directory handle, so that offsets stay valid while entries are removed. */
  readonly #listings = new Map<number, [string, Inode][]>();
  /** The files whose pages the kernel must drop, each with the handle of the last open that dropped them, or 0. */
  readonly #staleFiles = new WeakMap<Inode, number>();
  #nextHandle = 1;

  constructor(table: InodeTable, reportUnsupported: (inode: Inode, operation: string) => void) {
    this.#table = table;
    this.#reportUnsupported = reportUnsupported;
  }

  /** Each open then drops the file's pages, until the release of one proves that the kernel has finished doing so. */
  markPagesStale(inode: Inode): void {
    this.#staleFiles.set(inode, 0);
  }

  /** Serves a request that changes no data or entry, and returns any other unapplied. FORGET has no reply. */
  decodeRequest(request: FuseRequest): FuseResult | Mutation | undefined {
    const reply = this.#reply.clear();
    const inode = this.#getInode(request.inodeId);
    const getLink = (offset: number): Link => ({ parent: inode, name: request.readName(offset) });
    switch (request.opcode) {
      case Opcode.init:
        return reply.addInit(request.readUint32(8));
      case Opcode.statfs:
        return reply.addStatistics(statfsSync(this.#table.storage.directory));
      case Opcode.lookup: {
        const name = request.readName(0);
        const child = inode.children?.get(name);
        if (child) return this.#addEntry(child);
        return name.length > maxNameBytes ? ENAMETOOLONG : ENOENT;
      }
      case Opcode.forget:
        this.#table.releaseReferences(inode, request.readInt64(0));
        return undefined;
      case Opcode.batchForget:
        for (let offset = 8; offset < 8 + request.readUint32(0) * 16; offset += 16) {
          this.#table.releaseReferences(this.#getInode(request.readInt64(offset)), request.readInt64(offset + 8));
        }
        return undefined;
      case Opcode.getattr:
        return reply.addAttributes(inode);
      case Opcode.setattr: {
        const apply = (): FuseResult => this.#setAttributes(request, inode);
        return request.readUint32(0) & SetattrField.size ? { type: "truncate", inode, apply } : apply();
      }
      case Opcode.readlink:
        return reply.addText(inode.symlinkTarget ?? "");
      case Opcode.open:
        return this.#openFile(inode);
      case Opcode.release:
        inode.openHandles.delete(request.readInt64(0));
        if (this.#staleFiles.get(inode) === request.readInt64(0)) this.#staleFiles.delete(inode);
        return reply;
      case Opcode.opendir:
        return reply.addHandle(this.#nextHandle++);
      case Opcode.releasedir:
        this.#listings.delete(request.readInt64(0));
        return reply;
      case Opcode.readdir:
        return this.#readDirectory(inode, request.readInt64(0), request.readInt64(8), request.readUint32(16));
      case Opcode.read:
        return reply.addBytes(request.readUint32(16), (target) =>
          inode.volume.cache.read(inode, target, request.readInt64(8)),
        );
      case Opcode.write: {
        const data = request.readBytes(40);
        const isFromMapping = Boolean(request.readUint32(20) & writeFromMapping);
        const apply = (): FuseResult => this.#write(inode, data, request.readInt64(8));
        return { type: "write", inode, writtenBytes: data.length, isFromMapping, needsSpace: !isFromMapping, apply };
      }
      case Opcode.fsync:
        return { type: "sync", inode, apply: () => this.#sync(inode, request.readInt64(0)) };
      case Opcode.fsyncdir:
        inode.volume.directoryLog.syncDirectory(inode);
        return reply;
      case Opcode.fallocate:
        return this.#decodeAllocate(inode, request.readInt64(8), request.readInt64(16), request.readUint32(24));
      case Opcode.lseek:
        return this.#seek(inode, request.readInt64(8), request.readUint32(16) === seekData);
      case Opcode.setxattr:
      case Opcode.getxattr:
      case Opcode.listxattr:
      case Opcode.removexattr:
        return serveExtendedAttribute(request, inode, reply, (operation) => this.#reportUnsupported(inode, operation));
      case Opcode.ioctl: {
        // A local file system serves the commands of type `f`, such as FS_IOC_SETFLAGS. It refuses most others too.
        const command = request.readUint32(12);
        if (((command >> 8) & 0xff) === "f".charCodeAt(0))
          this.#reportUnsupported(inode, `ioctl 0x${command.toString(16)}`);
        return ENOTTY;
      }
      case Opcode.tmpfile: {
        const file = this.#table.createInode(inode.volume, {
          mode: request.readUint32(4),
          uid: request.uid,
          gid: request.gid,
        });
        this.#addEntry(file);
        return this.#openFile(file);
      }
      case Opcode.create: {
        const mode = request.readUint32(4);
        const isTemporary = Boolean(request.readUint32(0) & constants.O_EXCL) && (mode & 0o777) === 0o600;
        return this.#decodeCreate(request, { ...getLink(16), isTemporary }, mode);
      }
      case Opcode.mknod:
        return this.#decodeCreate(request, getLink(16), request.readUint32(0));
      case Opcode.mkdir:
        return this.#decodeCreate(request, getLink(8), request.readUint32(0) | constants.S_IFDIR);
      case Opcode.symlink: {
        const link = getLink(0);
        return this.#decodeCreate(request, link, constants.S_IFLNK | 0o777, request.readName(link.name.length + 1));
      }
      case Opcode.link: {
        const link = getLink(8);
        const apply = (): FuseResult => {
          const source = this.#getInode(request.readInt64(0));
          this.#changeEntries("link", [{ link, inode: source }]);
          return this.#addEntry(source);
        };
        return { type: "link", inode, link, apply };
      }
      case Opcode.unlink:
      case Opcode.rmdir:
        return this.#decodeUnlink(getLink(0));
      case Opcode.rename:
      case Opcode.rename2: {
        const [flags, nameOffset] = request.opcode === Opcode.rename ? [0, 8] : [request.readUint32(8), 16];
        const source = getLink(nameOffset);
        const name = request.readName(nameOffset + source.name.length + 1);
        return this.#decodeRename(source, { parent: this.#getInode(request.readInt64(0)), name }, flags);
      }
      default:
        // The kernel then stops sending the operation, and does without it, as it does for FLUSH and COPY_FILE_RANGE.
        return ENOSYS;
    }
  }

  /** Requests that concern no inode carry the id 0. */
  #getInode(id: number): Inode {
    const inode = this.#table.inodes.get(id || 1);
    if (!inode) throw new Error(`a FUSE request names the unknown inode ${id}`);
    return inode;
  }

  #addEntry(inode: Inode): FuseReply {
    inode.referenceCount++;
    return this.#reply.addEntry(inode);
  }

  #openFile(inode: Inode): FuseReply {
    const handle = this.#nextHandle++;
    inode.openHandles.add(handle);
    if (!this.#staleFiles.has(inode)) return this.#reply.addHandle(handle, openKeepCache);
    this.#staleFiles.set(inode, handle);
    return this.#reply.addHandle(handle);
  }

  #sync(inode: Inode, handle: number): FuseResult {
    if (inode.failedHandles?.delete(handle)) return EIO;
    inode.volume.cache.sync(inode);
    inode.volume.directoryLog.commitJournal();
    inode.syncedAtMs = performance.now();
    return this.#reply;
  }

  #write(inode: Inode, data: Buffer, offset: number): FuseResult {
    inode.volume.cache.write(inode, data, offset);
    inode.modifiedAtMs = Date.now();
    const { byteCount = 0, start = offset, end = 0 } = inode.written ?? {};
    inode.written = {
      byteCount: byteCount + data.length,
      start: Math.min(start, offset),
      end: Math.max(end, offset + data.length),
    };
    return this.#reply.addUint32(data.length, 0);
  }

  #decodeAllocate(inode: Inode, offset: number, length: number, flags: number): Mutation | FuseResult {
    if (flags === FallocateFlag.keepSize) return this.#reply;
    const { cache } = inode.volume;
    const apply = (): FuseResult => {
      if (flags & (FallocateFlag.punchHole | FallocateFlag.zeroRange)) {
        for (const { start, end } of listDataRanges(inode, offset, offset + length))
          cache.write(inode, new Uint8Array(end - start), start);
      }
      if (!(flags & FallocateFlag.keepSize)) cache.resize(inode, Math.max(inode.size, offset + length));
      return this.#reply;
    };
    return { type: "truncate", inode, needsSpace: !(flags & FallocateFlag.punchHole), apply };
  }

  /** Finds the next data or the next hole, so that `cp` can skip the holes of a sparse file. */
  #seek({ size, dataChunks, openHandles }: Inode, offset: number, isDataSought: boolean): FuseResult {
    if (offset < 0 || offset >= size) return ENXIO;
    // Another handle may belong to a mapping, whose dirty pages have not arrived yet, so no range is known to be a hole.
    if (openHandles.size > 1) return this.#reply.addInt64(isDataSought ? offset : size);
    let index = Math.floor(offset / chunkBytes);
    while (index * chunkBytes < size && dataChunks.has(index) !== isDataSought) index++;
    const foundOffset = Math.min(size, Math.max(offset, index * chunkBytes));
    return isDataSought && foundOffset === size ? ENXIO : this.#reply.addInt64(foundOffset);
  }

  #setAttributes(request: FuseRequest, inode: Inode): FuseResult {
    const fields = request.readUint32(0);
    if (fields & SetattrField.size) {
      inode.volume.cache.resize(inode, request.readInt64(16));
      inode.modifiedAtMs = Date.now();
    }
    if (fields & SetattrField.mtime) inode.modifiedAtMs = request.readInt64(40) * 1000 + request.readUint32(60) / 1e6;
    if (fields & SetattrField.mode) inode.mode = request.readUint32(68);
    if (fields & SetattrField.uid) inode.uid = request.readUint32(76);
    if (fields & SetattrField.gid) inode.gid = request.readUint32(80);
    return this.#reply.addAttributes(inode);
  }

  #readDirectory(inode: Inode, handle: number, offset: number, maxBytes: number): FuseResult {
    let listing = this.#listings.get(handle);
    if (!listing || offset === 0) {
      listing = [[".", inode], ["..", inode.links[0]?.parent ?? inode], ...(inode.children ?? [])];
      this.#listings.set(handle, listing);
    }
    for (let index = offset; index < listing.length; index++) {
      if (!this.#reply.addDirectoryEntry(...(listing[index] as [string, Inode]), index + 1, maxBytes)) break;
    }
    return this.#reply;
  }

  #decodeCreate(request: FuseRequest, link: Link, mode: number, symlinkTarget?: string): Mutation {
    const apply = (): FuseResult => {
      const inode = this.#table.createInode(link.parent.volume, { mode, uid: request.uid, gid: request.gid });
      if (symlinkTarget) Object.assign(inode, { symlinkTarget, size: symlinkTarget.length });
      this.#changeEntries("create", [{ link, inode }]);
      const reply = this.#addEntry(inode);
      return request.opcode === Opcode.create ? this.#openFile(inode) : reply;
    };
    return { type: "create", inode: link.parent, link, needsSpace: true, apply };
  }

  #decodeUnlink(target: Link): Mutation | number {
    const { link, inode } = this.#table.readEntry(target);
    if (!inode) return ENOENT;
    if (inode.children?.size) return ENOTEMPTY;
    return { type: "unlink", inode: link.parent, link, apply: () => this.#changeEntries("unlink", [{ link }]) };
  }

  /** The kernel itself enforces RENAME_NOREPLACE. */
  #decodeRename(source: Link, link: Link, flags: number): Mutation | number {
    const [inode, replaced] = [this.#table.readEntry(source).inode, this.#table.readEntry(link).inode];
    const isExchange = flags & RenameFlag.exchange;
    if (!inode) return ENOENT;
    if (flags & RenameFlag.whiteout) {
      this.#reportUnsupported(inode, "renameat2 with RENAME_WHITEOUT");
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
    return this.#reply;
  }
}
