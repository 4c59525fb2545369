/** Damages one file of a stopped node, and restores it. */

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

interface Backup {
  damagedFile: Inode;
  /** Each inode of the volume, with its copy from just before the damage. The root's copy is in no directory. */
  copies: Map<Inode, Inode>;
}

export class Corruptor {
  readonly #table: InodeTable;
  readonly #volumes: Volume[];
  readonly #kernelCache: KernelCache;
  readonly #backups = new Map<number, Backup>();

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

    const copies = new Map<Inode, Inode>();
    this.#copyTree(volume.root, copies);
    this.#backups.set(node, { damagedFile: inode, copies });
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
   * Restores the damaged file, and leaves the others, which may hold what the node has acknowledged since. If the server
   * has removed or replaced that file, it has rebuilt its state without it, so all files are restored: the old file among
   * the new ones would be a combination that no server wrote. Returns whether this discarded any change by the server.
   */
  restoreFile(node: number): boolean {
    const { root, directoryLog } = this.#volumes[node] as Volume;
    const backup = this.#backups.get(node);
    if (!backup) return false;
    const { damagedFile, copies } = backup;
    const copy = copies.get(damagedFile) as Inode;
    const isRemoved = !getPath(damagedFile.links[0]);
    const entries = copies.get(root)?.children ?? new Map<string, Inode>();
    const rootLinks = [...new Set([...(root.children?.keys() ?? []), ...entries.keys()])].map((name) => ({
      parent: root,
      name,
    }));
    directoryLog.commitAll();
    for (const link of isRemoved ? rootLinks : [...damagedFile.links]) {
      this.#table.setEntry(link, isRemoved ? entries.get(link.name) : copy);
      this.#kernelCache.invalidateEntry(link);
    }
    this.#dropBackup(node);
    return isRemoved || damagedFile.modifiedAtMs !== copy.modifiedAtMs;
  }

  #dropBackup(node: number): void {
    const rootCopy = this.#backups.get(node)?.copies.get((this.#volumes[node] as Volume).root);
    if (rootCopy) this.#table.releaseReferences(rootCopy, 0);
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
