/** Keeps each file's contents in the backing directory, named by its inode number. Nothing here is really synced. */

import { closeSync, constants, ftruncateSync, openSync, readSync, rmSync, writeSync } from "node:fs";
import type { CachedFile, Storage } from "./page-cache.ts";

export interface StoredFile extends CachedFile {
  readonly id: number;
  dataChunks: Set<number>;
}

/** The granularity at which data is told from holes. */
export const chunkBytes = 2 ** 16;
const maxOpenFiles = 512;

export class DirectoryStorage implements Storage<StoredFile> {
  readonly directory: string;
  readonly #descriptors = new Map<number, number>();

  constructor(directory: string) {
    this.directory = directory;
  }

  read({ id }: StoredFile, target: Uint8Array, offset: number): void {
    target.fill(0, readSync(this.#open(id), target, 0, target.length, offset));
  }

  write({ id, dataChunks }: StoredFile, data: Uint8Array, offset: number): void {
    for (let done = 0; done < data.length; ) {
      done += writeSync(this.#open(id), data, done, data.length - done, offset + done);
    }
    for (let index = Math.floor(offset / chunkBytes); index * chunkBytes < offset + data.length; index++) {
      dataChunks.add(index);
    }
  }

  resize({ id }: StoredFile, size: number): void {
    ftruncateSync(this.#open(id), size);
  }

  /** Copies the contents of `source` to the empty file `target`, and skips the holes. */
  copy(source: StoredFile, target: StoredFile): void {
    const chunk = new Uint8Array(chunkBytes);
    for (const { start, end } of listDataRanges(source, 0, source.size)) {
      this.read(source, chunk, start);
      this.write(target, chunk.subarray(0, end - start), start);
    }
    target.size = source.size;
  }

  remove({ id }: StoredFile): void {
    this.#close(id);
    rmSync(`${this.directory}/${id}`, { force: true });
  }

  #open(id: number): number {
    let descriptor = this.#descriptors.get(id);
    if (descriptor !== undefined) return descriptor;
    if (this.#descriptors.size >= maxOpenFiles) this.#close(this.#descriptors.keys().next().value as number);
    descriptor = openSync(`${this.directory}/${id}`, constants.O_RDWR | constants.O_CREAT, 0o600);
    this.#descriptors.set(id, descriptor);
    return descriptor;
  }

  #close(id: number): void {
    const descriptor = this.#descriptors.get(id);
    if (descriptor !== undefined) closeSync(descriptor);
    this.#descriptors.delete(id);
  }
}

/** The parts of the file between `start` and `end` that are not holes, one for each chunk, in no particular order. */
export const listDataRanges = (file: StoredFile, start: number, end: number): { start: number; end: number }[] =>
  [...file.dataChunks]
    .map((index) => ({
      start: Math.max(start, index * chunkBytes),
      end: Math.min(end, file.size, (index + 1) * chunkBytes),
    }))
    .filter((range) => range.start < range.end);
