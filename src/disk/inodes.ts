/** The volumes, their directory trees and the attributes of their files, all in memory. */

import { constants } from "node:fs";
import { DirectoryLog } from "./directory-log.ts";
import type { DirectoryStorage } from "./directory-storage.ts";
import { PageCache } from "./page-cache.ts";

/** A node's `DATA_DIR`, or `SHARED_DIR`. */
export interface Volume {
  /** Absent for `SHARED_DIR`. */
  node?: number;
  root: Inode;
  cache: PageCache<Inode>;
  directoryLog: DirectoryLog<Inode>;
}

export interface Ownership {
  mode: number;
  uid: number;
  gid: number;
}

/** A directory entry. Names are Latin-1 strings, which preserve any bytes. */
export interface Link {
  parent: Inode;
  name: string;
  /** The file was created as mkstemp(3) creates one, so its name may be random. */
  isTemporary?: boolean;
}

export interface Inode extends Ownership {
  readonly id: number;
  readonly volume: Volume;
  size: number;
  /** The indexes of the chunks that were ever written. The rest of the file is holes. */
  dataChunks: Set<number>;
  modifiedAtMs: number;
  links: Link[];
  /** The references of the kernel and of the directory log, which keep an unlinked file readable. */
  referenceCount: number;
  openHandles: Set<number>;
  /** The handles whose next sync reports an earlier failure. */
  failedHandles?: Set<number>;
  children?: Map<string, Inode>;
  symlinkTarget?: string;
  extendedAttributes?: Map<string, string>;
  syncedAtMs?: number;
  /** How many bytes were written since the cluster was first healthy, and the range that holds them. */
  written?: { byteCount: number; start: number; end: number };
}

export class InodeTable {
  readonly inodes = new Map<number, Inode>();
  readonly storage: DirectoryStorage;
  readonly getTimeMs: () => number;
  /** FUSE requires that the first inode, the root, is number 1. */
  #nextId = 1;

  constructor(storage: DirectoryStorage, getTimeMs = () => performance.now()) {
    this.storage = storage;
    this.getTimeMs = getTimeMs;
  }

  createVolume(rootOwnership: Ownership, node?: number): Volume {
    const directoryLog = new DirectoryLog<Inode>(this);
    // ext4 journals a file's size, so a size that reaches the disk takes all earlier directory changes with it.
    const cache = new PageCache<Inode>(this.storage, this.getTimeMs, () => directoryLog.commitJournal());
    const volume = { node, cache, directoryLog } as Volume;
    volume.root = this.createInode(volume, rootOwnership);
    return volume;
  }

  createInode(volume: Volume, { mode, uid, gid }: Ownership): Inode {
    const inode: Inode = {
      id: this.#nextId++,
      volume,
      mode,
      uid,
      gid,
      size: 0,
      dataChunks: new Set(),
      modifiedAtMs: Date.now(),
      links: [],
      referenceCount: 0,
      openHandles: new Set(),
      children: (mode & constants.S_IFMT) === constants.S_IFDIR ? new Map() : undefined,
    };
    this.inodes.set(inode.id, inode);
    return inode;
  }

  /** Returns the inode of the entry with the name of `link`, and that entry's own `Link`, if the entry exists. */
  readEntry(link: Link): { link: Link; inode?: Inode } {
    const inode = link.parent.children?.get(link.name);
    return {
      link: inode?.links.find(({ parent, name }) => parent === link.parent && name === link.name) ?? link,
      inode,
    };
  }

  /** Replaces any entry with the name of `link`. Without `inode`, it only removes the entry. */
  setEntry(link: Link, inode?: Inode): void {
    const previous = this.readEntry(link);
    link.parent.modifiedAtMs = Date.now();
    if (inode) link.parent.children?.set(link.name, inode);
    else link.parent.children?.delete(link.name);
    previous.inode?.links.splice(previous.inode.links.indexOf(previous.link), 1);
    inode?.links.push(link);
    if (previous.inode) this.releaseReferences(previous.inode, 0);
  }

  /** Frees the inode once it has neither a reference nor a link. */
  releaseReferences(inode: Inode, count: number): void {
    inode.referenceCount -= count;
    if (inode.referenceCount || inode.links.length) return;
    // A directory still has entries here if a fault removed it.
    for (const name of inode.children?.keys() ?? []) this.setEntry({ parent: inode, name });
    inode.volume.cache.sync(inode);
    this.storage.remove(inode);
    this.inodes.delete(inode.id);
  }

  /** The inodes that can be reached from the volume's root, without the root. */
  listInodes(volume: Volume): Inode[] {
    return [...this.inodes.values()].filter(
      (inode) => inode.volume === volume && inode !== volume.root && getPath(inode.links[0]),
    );
  }
}

export const decodeName = (name: string): string => Buffer.from(name, "latin1").toString();

/** The path within the volume, or `undefined` if the file or one of its directories has been removed. */
export function getPath(link: Link | undefined): string | undefined {
  if (!link) return undefined;
  if (link.parent === link.parent.volume.root) return decodeName(link.name);
  const directory = getPath(link.parent.links[0]);
  return directory && `${directory}/${decodeName(link.name)}`;
}
