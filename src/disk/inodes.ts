/** The directory tree and the attributes. They are durable at once, so they live in memory and no fault changes them. */

import { constants } from "node:fs";
import type { DirectoryStorage } from "./directory-storage.ts";
import { PageCache } from "./page-cache.ts";

/** A node's `DATA_DIR`, or `SHARED_DIR`. */
export interface Volume {
  /** Absent for `SHARED_DIR`. */
  node?: number;
  cache: PageCache<Inode>;
}

export interface Ownership {
  mode: number;
  uid: number;
  gid: number;
}

/** Names are Latin-1 strings, which preserve any bytes. */
export interface Link {
  parent: Inode;
  name: string;
}

export interface Inode extends Ownership {
  readonly id: number;
  readonly volume: Volume;
  size: number;
  modifiedAtMs: number;
  links: Link[];
  /** The references that the kernel holds, which keep an unlinked file readable. */
  lookupCount: number;
  openHandles: Set<number>;
  /** The handles whose next sync reports an earlier failure. */
  failedHandles?: Set<number>;
  children?: Map<string, Inode>;
  symlinkTarget?: string;
  syncedAtMs?: number;
  /** What was written since the cluster was first healthy, and the range that holds it. */
  written?: { byteCount: number; start: number; end: number };
}

export class InodeTable {
  readonly inodes = new Map<number, Inode>();
  readonly storage: DirectoryStorage;
  /** FUSE requires that the first inode, the root, is number 1. */
  #nextId = 1;

  constructor(storage: DirectoryStorage) {
    this.storage = storage;
  }

  createVolume(node?: number): Volume {
    return { node, cache: new PageCache(this.storage, () => performance.now()) };
  }

  createInode(volume: Volume, { mode, uid, gid }: Ownership): Inode {
    const id = this.#nextId++;
    const children = (mode & constants.S_IFMT) === constants.S_IFDIR ? new Map() : undefined;
    const inode: Inode = {
      id,
      volume,
      mode,
      uid,
      gid,
      size: 0,
      modifiedAtMs: Date.now(),
      links: [],
      lookupCount: 0,
      openHandles: new Set(),
      children,
    };
    this.inodes.set(id, inode);
    return inode;
  }

  /** Replaces any entry of that name. */
  addLink(link: Link, inode: Inode): void {
    this.removeLink(link);
    link.parent.children?.set(link.name, inode);
    inode.links.push(link);
  }

  removeLink({ parent, name }: Link): void {
    parent.modifiedAtMs = Date.now();
    const inode = parent.children?.get(name);
    if (!inode) return;
    parent.children?.delete(name);
    inode.links = inode.links.filter((link) => link.parent !== parent || link.name !== name);
    this.releaseLookups(inode, 0);
  }

  releaseLookups(inode: Inode, count: number): void {
    inode.lookupCount -= count;
    if (inode.lookupCount || inode.links.length) return;
    inode.volume.cache.sync(inode);
    this.storage.remove(inode.id);
    this.inodes.delete(inode.id);
  }
}

/** The path within the volume. `undefined` for an unlinked file, which has no link, and for a volume's own root. */
export function getPath(link: Link | undefined): string | undefined {
  if (!link?.parent.links.length) return undefined;
  const directory = getPath(link.parent.links[0]);
  const name = /[\x80-\xff]/.test(link.name) ? Buffer.from(link.name, "latin1").toString() : link.name;
  return directory === undefined ? name : `${directory}/${name}`;
}
