/** The operations that servers need. The kernel checks permissions, file types and existence before it sends one. */

import { constants, statfsSync } from "node:fs";
import { constants as osConstants } from "node:os";
import {
  FuseReply,
  type FuseRequest,
  type FuseResult,
  fallocateKeepSize,
  maxNameBytes,
  maxTransferBytes,
  Opcode,
  openKeepCache,
  SetattrField,
  writeFromMapping,
} from "./fuse-protocol.ts";
import type { Inode, InodeTable, Link } from "./inodes.ts";

const { EIO, ENAMETOOLONG, ENOENT, ENOSYS, ENOTEMPTY, ENOTSUP } = osConstants.errno;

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

export class FileSystem {
  readonly #table: InodeTable;
  readonly #reply = new FuseReply(maxTransferBytes);
  /** By directory handle, so that offsets stay valid while entries are removed. */
  readonly #listings = new Map<number, [string, Inode][]>();
  /** The files whose pages the kernel must drop, each with the handle of the last open that dropped them, or 0. */
  readonly #staleFiles = new WeakMap<Inode, number>();
  #nextHandle = 1;

  constructor(table: InodeTable) {
    this.#table = table;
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
        this.#table.releaseLookups(inode, request.readInt64(0));
        return undefined;
      case Opcode.batchForget:
        for (let offset = 8; offset < 8 + request.readUint32(0) * 16; offset += 16) {
          this.#table.releaseLookups(this.#getInode(request.readInt64(offset)), request.readInt64(offset + 8));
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
      case Opcode.fallocate: {
        const mode = request.readUint32(24);
        if (mode) return mode === fallocateKeepSize ? reply : ENOTSUP;
        const apply = (): FuseResult => {
          inode.volume.cache.resize(inode, Math.max(inode.size, request.readInt64(8) + request.readInt64(16)));
          return reply;
        };
        return { type: "truncate", inode, needsSpace: true, apply };
      }
      case Opcode.create:
        return this.#decodeCreate(request, getLink(16), request.readUint32(4));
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
          this.#table.addLink(link, source);
          return this.#addEntry(source);
        };
        return { type: "link", inode, link, apply };
      }
      case Opcode.unlink:
      case Opcode.rmdir:
        return this.#decodeRemove("unlink", getLink(0));
      case Opcode.rename: {
        const source = getLink(8);
        const name = request.readName(9 + source.name.length);
        return this.#decodeRemove("rename", source, { parent: this.#getInode(request.readInt64(0)), name });
      }
      default:
        // The kernel stops sending the operation: FLUSH and FSYNCDIR then succeed, and the rest fall back or fail.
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
    inode.lookupCount++;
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
      this.#table.addLink(link, inode);
      const reply = this.#addEntry(inode);
      return request.opcode === Opcode.create ? this.#openFile(inode) : reply;
    };
    return { type: "create", inode: link.parent, link, needsSpace: true, apply };
  }

  /** Removes the entry `source`, after linking its inode at `destination` if there is one. */
  #decodeRemove(type: "unlink" | "rename", source: Link, destination?: Link): Mutation | number {
    const inode = source.parent.children?.get(source.name);
    const link = destination ?? source;
    if (!inode) return ENOENT;
    if (link.parent.children?.get(link.name)?.children?.size) return ENOTEMPTY;
    const apply = (): FuseResult => {
      if (destination) this.#table.addLink(destination, inode);
      this.#table.removeLink(source);
      return this.#reply;
    };
    return { type, inode: link.parent, link, apply };
  }
}
