/** Damages one file of a stopped node, and restores the node's volume. */

import { uniformInt } from "pure-rand/distribution/uniformInt";
import { mersenne } from "pure-rand/generator/mersenne";
import type { DiskEffect } from "./actions.ts";
import type { KernelCache } from "./file-system.ts";
import { getPath, type Inode, type InodeTable, type Volume } from "./inodes.ts";

/** Returns a function that draws an integer below `count`. */
export function createIndexGenerator(seed: number): (count: number) => number {
  const generator = mersenne(seed);
  return (count) => uniformInt(generator, 0, count - 1);
}

export class Corruptor {
  readonly #table: InodeTable;
  readonly #volumes: Volume[];
  readonly #kernelCache: KernelCache;
  /** By node, an unlinked copy of its volume's root from just before the last damage. */
  readonly #backups = new Map<number, Inode>();

  constructor(table: InodeTable, volumes: Volume[], kernelCache: KernelCache) {
    this.#table = table;
    this.#volumes = volumes;
    this.#kernelCache = kernelCache;
  }

  /** Draws a file, weighted by the bytes written to it, and an offset in the written range: the rest may be unused. */
  corruptFile(node: number, damage: "flip-bit" | "truncate", seed: number): DiskEffect["damagedFile"] {
    const volume = this.#volumes[node] as Volume;
    this.#dropBackup(node);
    const candidates = this.#table
      .listInodes(volume)
      .flatMap((inode) => (inode.written && inode.written.start < inode.size ? [{ inode, ...inode.written }] : []));
    if (!candidates.length) return undefined;
    const drawIndex = createIndexGenerator(seed);
    let byteIndex = drawIndex(candidates.reduce((sum, { byteCount }) => sum + byteCount, 0));
    const { inode, start, end } = candidates.find(({ byteCount }) => {
      byteIndex -= byteCount;
      return byteIndex < 0;
    }) as (typeof candidates)[number];
    const offset = start + drawIndex(Math.min(end, inode.size) - start);

    this.#backups.set(node, this.#copyTree(volume.root, new Map()));
    if (damage === "truncate") volume.cache.resize(inode, offset);
    else {
      const byte = Buffer.alloc(1);
      volume.cache.read(inode, byte, offset);
      volume.cache.write(inode, Uint8Array.of(byte.readUint8() ^ (1 << drawIndex(8))), offset);
    }
    volume.cache.sync(inode);
    volume.directoryLog.commitAll();
    this.#kernelCache.invalidateInode(inode);
    return { node, path: getPath(inode.links[0]) as string, offset };
  }

  /**
   * Restores every file of the node. A server that started with the damaged file may have changed others to match it,
   * and restoring that file alone would leave a combination that no server wrote.
   */
  restoreVolume(node: number): void {
    const { root, directoryLog } = this.#volumes[node] as Volume;
    const entries = this.#backups.get(node)?.children;
    if (!entries) return;
    directoryLog.commitAll();
    for (const name of new Set([...(root.children?.keys() ?? []), ...entries.keys()])) {
      this.#table.setEntry({ parent: root, name }, entries.get(name));
      this.#kernelCache.invalidateEntry({ parent: root, name });
    }
    this.#dropBackup(node);
  }

  #dropBackup(node: number): void {
    const backup = this.#backups.get(node);
    if (backup) this.#table.releaseReferences(backup, 0);
    this.#backups.delete(node);
  }

  /** `copies` maps each inode to its copy, so that hard links stay hard links. */
  #copyTree(source: Inode, copies: Map<Inode, Inode>): Inode {
    const copy = this.#table.createInode(source.volume, source);
    copies.set(source, copy);
    this.#table.storage.copy(source, copy);
    for (const [name, child] of source.children ?? []) {
      this.#table.setEntry({ parent: copy, name }, copies.get(child) ?? this.#copyTree(child, copies));
    }
    const { modifiedAtMs, symlinkTarget, written, extendedAttributes } = source;
    return Object.assign(copy, {
      modifiedAtMs,
      symlinkTarget,
      written,
      extendedAttributes: new Map(extendedAttributes),
    });
  }
}
