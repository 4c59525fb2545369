/** Keeps each file's contents in the backing directory, named by its inode number. Nothing here is really synced. */

import { closeSync, constants, copyFileSync, ftruncateSync, openSync, readSync, rmSync, writeSync } from "node:fs";
import type { Storage } from "./page-cache.ts";

const maxOpenFiles = 512;

export class DirectoryStorage implements Storage {
  readonly directory: string;
  readonly #descriptors = new Map<number, number>();

  constructor(directory: string) {
    this.directory = directory;
  }

  read(id: number, target: Uint8Array, offset: number): void {
    target.fill(0, readSync(this.#open(id), target, 0, target.length, offset));
  }

  write(id: number, data: Uint8Array, offset: number): void {
    for (let done = 0; done < data.length; ) {
      done += writeSync(this.#open(id), data, done, data.length - done, offset + done);
    }
  }

  resize(id: number, size: number): void {
    ftruncateSync(this.#open(id), size);
  }

  copy(sourceId: number, targetId: number): void {
    this.remove(targetId);
    copyFileSync(this.#getPath(sourceId), this.#getPath(targetId));
  }

  remove(id: number): void {
    this.#close(id);
    rmSync(this.#getPath(id), { force: true });
  }

  #getPath(id: number): string {
    return `${this.directory}/${id}`;
  }

  #open(id: number): number {
    let descriptor = this.#descriptors.get(id);
    if (descriptor !== undefined) return descriptor;
    if (this.#descriptors.size >= maxOpenFiles) this.#close(this.#descriptors.keys().next().value as number);
    descriptor = openSync(this.#getPath(id), constants.O_RDWR | constants.O_CREAT, 0o600);
    this.#descriptors.set(id, descriptor);
    return descriptor;
  }

  #close(id: number): void {
    const descriptor = this.#descriptors.get(id);
    if (descriptor !== undefined) closeSync(descriptor);
    this.#descriptors.delete(id);
  }
}
