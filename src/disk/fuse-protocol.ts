/** The messages of /dev/fuse, as <linux/fuse.h> defines them for protocol 7.31 on a little-endian machine. */

import { readSync, type StatsFs, writeSync } from "node:fs";
import { getErrorCode } from "../platform/status.ts";
import type { Inode } from "./inodes.ts";

export const Opcode = {
  lookup: 1,
  forget: 2,
  getattr: 3,
  setattr: 4,
  readlink: 5,
  symlink: 6,
  mknod: 8,
  mkdir: 9,
  unlink: 10,
  rmdir: 11,
  rename: 12,
  link: 13,
  open: 14,
  read: 15,
  write: 16,
  statfs: 17,
  release: 18,
  fsync: 20,
  init: 26,
  opendir: 27,
  readdir: 28,
  releasedir: 29,
  create: 35,
  batchForget: 42,
  fallocate: 43,
} as const;

export const SetattrField = { mode: 1, uid: 2, gid: 4, size: 8, mtime: 32 } as const;
export const openDirectIo = 1;
/** Without it, an open drops the file's pages from the kernel's cache. */
export const openKeepCache = 2;
export const writeFromMapping = 1;
export const fallocateKeepSize = 1;

export const maxTransferBytes = 2 ** 20;
export const maxNameBytes = 255;
const requestHeaderBytes = 40;
const replyHeaderBytes = 16;
/** Only a fault changes anything behind the kernel's back, and it invalidates what it changes. */
const cacheTimeoutSeconds = 86_400;

/** A view of one request. Offsets count from the end of the header. */
export class FuseRequest {
  readonly #bytes: Buffer;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  get opcode(): number {
    return this.#bytes.readUInt32LE(4);
  }
  get unique(): bigint {
    return this.#bytes.readBigUInt64LE(8);
  }
  get inodeId(): number {
    return this.#bytes.readUInt32LE(16);
  }
  get uid(): number {
    return this.#bytes.readUInt32LE(24);
  }
  get gid(): number {
    return this.#bytes.readUInt32LE(28);
  }
  get threadId(): number {
    return this.#bytes.readUInt32LE(32);
  }

  readUint32(offset: number): number {
    return this.#bytes.readUInt32LE(requestHeaderBytes + offset);
  }

  readInt64(offset: number): number {
    return this.readUint32(offset) + (this.readUint32(offset + 4) | 0) * 2 ** 32;
  }

  readName(offset: number): string {
    const start = requestHeaderBytes + offset;
    return this.#bytes.toString("latin1", start, this.#bytes.indexOf(0, start));
  }

  readBytes(offset: number): Buffer {
    return this.#bytes.subarray(requestHeaderBytes + offset, this.#bytes.readUInt32LE(0));
  }

  /** The device reuses its buffer for the next request. */
  clone(): FuseRequest {
    return new FuseRequest(Buffer.from(this.#bytes.subarray(0, this.#bytes.readUInt32LE(0))));
  }
}

/** Builds the body of a reply by appending fields. */
export class FuseReply {
  readonly bytes: Buffer;
  length = replyHeaderBytes;

  constructor(capacity = 256) {
    this.bytes = Buffer.alloc(replyHeaderBytes + capacity);
  }

  clear(): this {
    this.length = replyHeaderBytes;
    return this;
  }

  clone(): FuseReply {
    const body = this.bytes.subarray(replyHeaderBytes, this.length);
    return new FuseReply(body.length).addBytes(body.length, (target) => body.copy(target));
  }

  addUint32(...values: number[]): this {
    for (const value of values) this.length = this.bytes.writeUInt32LE(value >>> 0, this.length);
    return this;
  }

  addInt64(...values: number[]): this {
    for (const value of values) this.addUint32(value, Math.floor(value / 2 ** 32));
    return this;
  }

  addText(text: string): this {
    this.length += this.bytes.write(text, this.length, "latin1");
    return this;
  }

  /** `fill` returns the number of bytes that it wrote. */
  addBytes(maxBytes: number, fill: (target: Buffer) => number): this {
    this.length += fill(this.bytes.subarray(this.length, this.length + maxBytes));
    return this;
  }

  /** Locks stay in the kernel, and there is no write-back cache, so that each write arrives before it returns. */
  addInit(maxReadaheadBytes: number): this {
    const [asyncRead, bigWrites, maxPages] = [1, 1 << 5, 1 << 22];
    this.addUint32(7, 31, maxReadaheadBytes, asyncRead | bigWrites | maxPages, 0, maxTransferBytes, 1);
    return this.addUint32(maxTransferBytes / 4096).addInt64(0, 0, 0, 0);
  }

  addEntry(inode: Inode): this {
    return this.addInt64(inode.id, 0, cacheTimeoutSeconds).addAttributes(inode);
  }

  addAttributes({ id, size, modifiedAtMs, mode, links, uid, gid }: Inode): this {
    const seconds = Math.floor(modifiedAtMs / 1000);
    const nanoseconds = (modifiedAtMs - seconds * 1000) * 1e6;
    this.addInt64(cacheTimeoutSeconds, 0, id, size, Math.ceil(size / 512), seconds, seconds, seconds);
    return this.addUint32(nanoseconds, nanoseconds, nanoseconds, mode, links.length, uid, gid, 0, 4096, 0);
  }

  addHandle(handle: number, flags = 0): this {
    return this.addInt64(handle).addUint32(flags, 0);
  }

  /** Returns false, and adds nothing, if the body would exceed `maxBytes`. */
  addDirectoryEntry(name: string, { id, mode }: Inode, nextOffset: number, maxBytes: number): boolean {
    const paddedName = name.padEnd(Math.ceil(name.length / 8) * 8, "\0");
    if (this.length - replyHeaderBytes + 24 + paddedName.length > maxBytes) return false;
    this.addInt64(id, nextOffset).addUint32(name.length, mode >> 12);
    this.addText(paddedName);
    return true;
  }

  addStatistics({ blocks, bfree, bavail, files, ffree, bsize }: StatsFs): this {
    return this.addInt64(blocks, bfree, bavail, files, ffree)
      .addUint32(bsize, maxNameBytes, bsize, 0)
      .addInt64(0, 0, 0);
  }
}

/** A reply, or an errno. */
export type FuseResult = FuseReply | number;

export class FuseDevice {
  readonly #descriptor: number;
  readonly #buffer = Buffer.alloc(maxTransferBytes + 4096);
  readonly #request = new FuseRequest(this.#buffer);

  constructor(descriptor: number) {
    this.#descriptor = descriptor;
  }

  /** Blocks. The request is valid until the next call. */
  receiveRequest(): FuseRequest {
    for (;;) {
      try {
        readSync(this.#descriptor, this.#buffer, 0, this.#buffer.length, null);
        return this.#request;
      } catch (error) {
        if (getErrorCode(error) !== "EINTR") throw error;
      }
    }
  }

  sendReply(unique: bigint, result: FuseResult): void {
    if (typeof result === "number") this.#send(unique, -result, new FuseReply(0));
    else this.#send(unique, 0, result);
  }

  /** The offset -1 spares the pages. Dropping them here could deadlock on a read that this thread has yet to serve. */
  invalidateAttributes(inode: Inode): void {
    const notifyInvalidateInode = 2;
    this.#send(0n, notifyInvalidateInode, new FuseReply().addInt64(inode.id, -1, 0));
  }

  #send(unique: bigint, code: number, { bytes, length }: FuseReply): void {
    bytes.writeUInt32LE(length, 0);
    bytes.writeInt32LE(code, 4);
    bytes.writeBigUInt64LE(unique, 8);
    try {
      writeSync(this.#descriptor, bytes, 0, length);
    } catch (error) {
      // The kernel no longer has that request or inode.
      if (getErrorCode(error) !== "ENOENT") throw error;
    }
  }
}
