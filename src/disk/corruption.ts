/** Damages one file of a stopped node, and restores it. */

import { uniformInt } from "pure-rand/distribution/uniformInt";
import { mersenne } from "pure-rand/generator/mersenne";
import type { DiskEffect } from "./actions.ts";
import { getPath, type Inode, type InodeTable, type Link } from "./inodes.ts";

/** Returns a function that draws an integer below `count`. */
export function createIndexGenerator(seed: number): (count: number) => number {
  const generator = mersenne(seed);
  return (count) => uniformInt(generator, 0, count - 1);
}

export class Corruptor {
  readonly #table: InodeTable;
  readonly #invalidateInode: (inode: Inode) => void;
  /** Each node's last damaged file. The storage holds its copy under the negated node number. */
  readonly #backups = new Map<number, { link: Link; original: Inode; size: number }>();

  constructor(table: InodeTable, invalidateInode: (inode: Inode) => void) {
    this.#table = table;
    this.#invalidateInode = invalidateInode;
  }

  /** Draws a file, weighted by the bytes written to it, and an offset in the written range: the rest may be unused. */
  corruptFile(node: number, damage: "flip-bit" | "truncate", seed: number): DiskEffect["damagedFile"] {
    this.#backups.delete(node);
    const candidates = [...this.#table.inodes.values()].flatMap((inode) => {
      const { volume, written, size, links } = inode;
      return volume.node === node && links[0] && written && written.start < size
        ? [{ inode, link: links[0], ...written }]
        : [];
    });
    if (!candidates.length) return undefined;
    const drawIndex = createIndexGenerator(seed);
    let byteIndex = drawIndex(candidates.reduce((sum, { byteCount }) => sum + byteCount, 0));
    const { inode, link, start, end } = candidates.find(({ byteCount }) => {
      byteIndex -= byteCount;
      return byteIndex < 0;
    }) as (typeof candidates)[number];
    const offset = start + drawIndex(Math.min(end, inode.size) - start);

    this.#table.storage.copy(inode.id, -node);
    this.#backups.set(node, { link, original: inode, size: inode.size });
    const { cache } = inode.volume;
    if (damage === "truncate") cache.resize(inode, offset);
    else {
      const byte = Buffer.alloc(1);
      cache.read(inode, byte, offset);
      cache.write(inode, Uint8Array.of(byte.readUint8() ^ (1 << drawIndex(8))), offset);
    }
    cache.sync(inode);
    this.#invalidateInode(inode);
    return { node, path: getPath(link) as string, offset };
  }

  /** Restores by name, since the node may have replaced or removed the damaged file. */
  restoreFile(node: number): void {
    const backup = this.#backups.get(node);
    this.#backups.delete(node);
    if (!backup) return;
    const { link, original, size } = backup;
    const existing = link.parent.children?.get(link.name);
    const inode = existing ?? this.#table.createInode(original.volume, original);
    if (!existing) this.#table.addLink(link, inode);
    inode.volume.cache.sync(inode);
    this.#table.storage.copy(-node, inode.id);
    inode.size = size;
    this.#invalidateInode(inode);
  }
}
