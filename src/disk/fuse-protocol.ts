/** The messages of /dev/fuse, as <linux/fuse.h> defines them for protocol 7.33 on a little-endian machine. */

import { read, readSync, type StatsFs, write, writeSync } from "node:fs";
import { promisify } from "node:util";
import { getErrorCode } from "../platform/status.ts";
import { chunkBytes } from "./directory-storage.ts";
import type { Inode, Link } from "./inodes.ts";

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
  setxattr: 21,
  getxattr: 22,
  listxattr: 23,
  removexattr: 24,
  init: 26,
  opendir: 27,
  readdir: 28,
  releasedir: 29,
  fsyncdir: 30,
  create: 35,
  ioctl: 39,
  batchForget: 42,
  fallocate: 43,
  rename2: 45,
  lseek: 46,
  tmpfile: 51,
} as const;

export const SetattrField = { mode: 1, uid: 2, gid: 4, size: 8, mtime: 32 } as const;
export const openDirectIo = 1;
/** Without it, an open drops the file's pages from the kernel's cache. */
export const openKeepCache = 2;
export const writeFromMapping = 1;
export const FallocateFlag = { keepSize: 1, punchHole: 2, zeroRange: 16 } as const;
export const RenameFlag = { exchange: 2, whiteout: 4 } as const;
export const seekData = 3;

export const maxTransferBytes = 2 ** 20;
export const maxNameBytes = 255;
const requestHeaderBytes = 40;
const replyHeaderBytes = 16;
/** The kernel may cache for a long time, because only a fault changes a file without its knowledge, and then tells it. */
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

  /** Fills in the header, and returns the whole message. `code` is a negated errno, or the type of a notification. */
  encode(unique: bigint, code: number): Buffer {
    this.bytes.writeUInt32LE(this.length, 0);
    this.bytes.writeInt32LE(code, 4);
    this.bytes.writeBigUInt64LE(unique, 8);
    return this.bytes.subarray(0, this.length);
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
    // Without `handleKillPrivileges`, the kernel would ask for a security attribute before each write.
    const [asyncRead, bigWrites, maxPages, handleKillPrivileges] = [1, 1 << 5, 1 << 22, 1 << 28];
    const flags = asyncRead | bigWrites | maxPages | handleKillPrivileges;
    this.addUint32(7, 33, maxReadaheadBytes, flags, 0, maxTransferBytes, 1);
    return this.addUint32(maxTransferBytes / 4096).addInt64(0, 0, 0, 0);
  }

  addEntry(inode: Inode): this {
    return this.addInt64(inode.id, 0, cacheTimeoutSeconds).addAttributes(inode);
  }

  addAttributes({ id, size, dataChunks, modifiedAtMs, mode, links, uid, gid }: Inode): this {
    const seconds = Math.floor(modifiedAtMs / 1000);
    const nanoseconds = (modifiedAtMs - seconds * 1000) * 1e6;
    const blockCount = Math.ceil(Math.min(size, dataChunks.size * chunkBytes) / 512);
    this.addInt64(cacheTimeoutSeconds, 0, id, size, blockCount, seconds, seconds, seconds);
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

  /** As `receiveRequest`, but it lets the event loop run. It is slower, because it goes through the thread pool. */
  async waitForRequest(): Promise<FuseRequest> {
    await promisify(read)(this.#descriptor, this.#buffer, 0, this.#buffer.length, null);
    return this.#request;
  }

  sendReply(unique: bigint, result: FuseResult): void {
    if (typeof result === "number") this.#send(new FuseReply(0).encode(unique, -result));
    else this.#send(result.encode(unique, 0));
  }

  /** The offset -1 spares the pages. Dropping them here could deadlock on a read that this thread has yet to serve. */
  invalidateAttributes(inode: Inode): void {
    const notifyInvalidateInode = 2;
    this.#send(new FuseReply().addInt64(inode.id, -1, 0).encode(0n, notifyInvalidateInode));
  }

  /** It waits for the directory's lock, whose holder may be waiting for a reply, so requests must be served meanwhile. */
  async invalidateEntry({ parent, name }: Link): Promise<void> {
    const notifyInvalidateEntry = 3;
    const body = new FuseReply(512).addInt64(parent.id).addUint32(name.length, 0).addText(`${name}\0`);
    await promisify(write)(this.#descriptor, body.encode(0n, notifyInvalidateEntry)).catch(ignoreMissingTarget);
  }

  #send(message: Buffer): void {
    try {
      writeSync(this.#descriptor, message);
    } catch (error) {
      ignoreMissingTarget(error);
    }
  }
}

/** ENOENT means that the kernel no longer has the request, the inode or the entry that a message names. */
function ignoreMissingTarget(error: unknown): void {
  if (getErrorCode(error) !== "ENOENT") throw error;
}
