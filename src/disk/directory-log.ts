/**
 * The durability model of one volume's directory entries. A change is applied at once and leaves an undo record, which
 * serves both models, because only a power cut says which one applies:
 *
 * - Ordered, as ext4's journal: any sync on the volume makes every earlier change durable.
 * - Strict, as POSIX: only a sync of a directory makes its changes durable.
 */

import type { LostEntry } from "./actions.ts";

interface TreeNode {
  children?: unknown;
  links: unknown[];
  referenceCount: number;
}

/** Sets the entry `link` to `inode`, or removes it. */
export interface EntryEdit<Inode> {
  link: { parent: Inode; name: string };
  inode?: Inode;
}

/** What the log needs of `InodeTable`. */
interface Tree<Inode> {
  getTimeMs(): number;
  readEntry(link: EntryEdit<Inode>["link"]): EntryEdit<Inode>;
  setEntry(link: EntryEdit<Inode>["link"], inode?: Inode): void;
  releaseReferences(inode: Inode, count: number): void;
}

interface DirectoryChange<Inode> {
  operation: LostEntry["operation"];
  path: string;
  /** The edits that undo the change. Each holds a reference to its inode, which keeps a removed file's contents. */
  undoEdits: EntryEdit<Inode>[];
  /** The directories whose entries changed, and any directory that was removed. */
  directories: Set<Inode>;
  changedAtMs: number;
  isInJournal?: boolean;
}

/** ext4's default `commit` interval. */
export const commitIntervalMs = 5000;

export class DirectoryLog<Inode extends TreeNode> {
  readonly #table: Tree<Inode>;
  /** The changes that are not durable under the strict model, oldest first. */
  #changes: DirectoryChange<Inode>[] = [];

  constructor(table: Tree<Inode>) {
    this.#table = table;
  }

  /** Applies `edits` as one atomic change. `path` is for the report of a power cut that undoes it. */
  applyChange(operation: LostEntry["operation"], path: string, edits: EntryEdit<Inode>[]): void {
    const undoEdits = edits.map(({ link }) => this.#table.readEntry(link));
    for (const { inode } of undoEdits) if (inode) inode.referenceCount++;
    for (const { link, inode } of edits) this.#table.setEntry(link, inode);
    const directories = new Set(edits.map(({ link }) => link.parent));
    for (const { inode } of undoEdits) if (inode?.children && !inode.links.length) directories.add(inode);
    this.#changes.push({ operation, path, undoEdits, directories, changedAtMs: this.#table.getTimeMs() });
    this.commitExpired();
  }

  /** Makes every change so far durable under the ordered model. */
  commitJournal(): void {
    for (let index = this.#changes.length - 1; index >= 0; index--) {
      const change = this.#changes[index] as DirectoryChange<Inode>;
      if (change.isInJournal) break;
      change.isInJournal = true;
    }
    this.commitExpired();
  }

  /**
   * A change that involves two directories, such as a move between them, becomes durable together with all earlier
   * changes. Otherwise undoing an earlier one could detach the moved file from both directories.
   */
  syncDirectory(directory: Inode): void {
    this.commitJournal();
    const lastIndex = this.#changes.findLastIndex(
      ({ directories }) => directories.has(directory) && directories.size > 1,
    );
    this.#dropChanges((change, index) => index <= lastIndex || change.directories.has(directory));
  }

  commitExpired(): void {
    const isExpired = ({ changedAtMs }: DirectoryChange<Inode>): boolean =>
      this.#table.getTimeMs() - changedAtMs >= commitIntervalMs;
    while (this.#changes[0] && isExpired(this.#changes[0]))
      this.#releaseInodes(this.#changes.shift() as DirectoryChange<Inode>);
  }

  commitAll(): void {
    this.#dropChanges(() => true);
  }

  /**
   * Undoes what a power cut loses, and returns it, oldest first. The ordered model keeps a prefix of the pending changes,
   * whose length comes from `drawIndex`. The strict model keeps none.
   */
  undoPending(model: "strict" | undefined, drawIndex: (count: number) => number): DirectoryChange<Inode>[] {
    this.commitExpired();
    const pending = this.#changes.filter(({ isInJournal }) => model === "strict" || !isInJournal);
    const lost = model === "strict" ? pending : pending.slice(drawIndex(pending.length + 1));
    for (const { undoEdits } of lost.toReversed()) {
      for (const { link, inode } of undoEdits) this.#table.setEntry(link, inode);
    }
    this.commitAll();
    return lost;
  }

  #dropChanges(isDurable: (change: DirectoryChange<Inode>, index: number) => boolean): void {
    for (const change of this.#changes.filter(isDurable)) this.#releaseInodes(change);
    this.#changes = this.#changes.filter((change, index) => !isDurable(change, index));
  }

  #releaseInodes({ undoEdits }: DirectoryChange<Inode>): void {
    for (const { inode } of undoEdits) if (inode) this.#table.releaseReferences(inode, 1);
  }
}
