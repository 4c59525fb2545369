/**
 * The durability model of one volume's file contents. It does no I/O of its own. A change goes to the storage at once and
 * leaves an undo record. A sync drops the file's records, and a power cut applies them. So a read or a sync copies
 * nothing, and the record of an append holds no data.
 */

/** Holds the current contents of the files. */
export interface Storage<File> {
  /** Fills `target`, with zeros past the end of the file. */
  read(file: File, target: Uint8Array, offset: number): void;
  write(file: File, data: Uint8Array, offset: number): void;
  resize(file: File, size: number): void;
}

export interface CachedFile {
  size: number;
}

interface UndoRecord {
  offset: number;
  /** 0 for a change of size. */
  writtenBytes: number;
  oldSize: number;
  /** What the change overwrote or removed at `offset`. */
  oldData: Uint8Array<ArrayBuffer>;
}

interface UndoLog {
  dirtiedAtMs: number;
  byteCount: number;
  records: UndoRecord[];
}

/** Linux's default `vm.dirty_expire_centisecs`. */
export const writeBackAgeMs = 30_000;
export const sectorBytes = 512;
/** Charged for each record, so that the cap also bounds the memory of tiny writes. */
const recordOverheadBytes = 256;
const noData = new Uint8Array();

export class PageCache<File extends CachedFile> {
  readonly #storage: Storage<File>;
  readonly #getTimeMs: () => number;
  readonly #onWriteBack: () => void;
  readonly #maxUnsyncedBytes: number;
  /** In the order in which the files became dirty. */
  readonly #logs = new Map<File, UndoLog>();
  #chargedBytes = 0;

  /** `onWriteBack` is called when a change of size may have become durable without a sync. */
  constructor(
    storage: Storage<File>,
    getTimeMs: () => number,
    onWriteBack: () => void,
    maxUnsyncedBytes = 32 * 2 ** 20,
  ) {
    this.#storage = storage;
    this.#getTimeMs = getTimeMs;
    this.#onWriteBack = onWriteBack;
    this.#maxUnsyncedBytes = maxUnsyncedBytes;
  }

  /** Returns the number of bytes read, which is short only at the end of the file. */
  read(file: File, target: Uint8Array, offset: number): number {
    const length = Math.max(0, Math.min(target.length, file.size - offset));
    if (length) this.#storage.read(file, target.subarray(0, length), offset);
    return length;
  }

  write(file: File, data: Uint8Array, offset: number): void {
    if (!data.length) return;
    this.#addRecord(file, offset, data.length, Math.min(data.length, file.size - offset));
    this.#storage.write(file, data, offset);
    file.size = Math.max(file.size, offset + data.length);
  }

  resize(file: File, size: number): void {
    if (size === file.size) return;
    this.#addRecord(file, size, 0, file.size - size);
    this.#storage.resize(file, size);
    file.size = size;
  }

  sync(file: File): void {
    const log = this.#logs.get(file);
    if (!log) return;
    this.#chargedBytes -= log.byteCount + log.records.length * recordOverheadBytes;
    this.#logs.delete(file);
    // Detaching frees the memory now. The garbage collector would let it grow to several times the cap.
    for (const { oldData } of log.records) if (oldData.length >= 4096) oldData.buffer.transfer(0);
  }

  /** Loses the unsynced data, as Linux does when it evicts the pages of a failed sync. Changes of size stay pending. */
  failSync(file: File): void {
    const { size } = file;
    const minSize = (this.#logs.get(file)?.records ?? []).reduce((min, { oldSize }) => Math.min(min, oldSize), size);
    this.discard(file);
    this.resize(file, minSize);
    this.resize(file, size);
  }

  isDirty(file: File): boolean {
    return this.#logs.has(file);
  }

  /** The bytes written to or removed from each dirty file. */
  getUnsyncedBytes(): Map<File, number> {
    this.#writeBack(0);
    return new Map([...this.#logs].map(([file, { byteCount }]) => [file, byteCount]));
  }

  /**
   * Undoes the file's unsynced changes. With `drawIndex`, which returns an integer below `count`, it keeps a prefix of
   * them that ends at a sector boundary within a write.
   */
  discard(file: File, drawIndex?: (count: number) => number): void {
    this.#writeBack(0);
    const records = this.#logs.get(file)?.records;
    if (!records) return;
    const totalBoundaries = records.reduce((sum, record) => sum + countBoundaries(record), 0);
    let skippedBoundaries = drawIndex && totalBoundaries ? drawIndex(totalBoundaries) : totalBoundaries;
    for (const record of records.toReversed()) {
      const { offset, writtenBytes, oldSize, oldData } = record;
      const isTorn = skippedBoundaries < countBoundaries(record);
      const start = isTorn ? (getSector(offset + writtenBytes) - skippedBoundaries) * sectorBytes : offset;
      if (start - offset < oldData.length) this.#storage.write(file, oldData.subarray(start - offset), start);
      file.size = isTorn ? Math.max(oldSize, start) : oldSize;
      if (isTorn) break;
      skippedBoundaries -= countBoundaries(record);
    }
    if (file.size !== records[0]?.oldSize) this.#onWriteBack();
    this.#storage.resize(file, file.size);
    this.sync(file);
  }

  #addRecord(file: File, offset: number, writtenBytes: number, replacedBytes: number): void {
    const byteCount = Math.max(writtenBytes, replacedBytes);
    const chargedBytes = byteCount + recordOverheadBytes;
    if (chargedBytes > this.#maxUnsyncedBytes) {
      this.sync(file);
      this.#onWriteBack();
      return;
    }
    this.#writeBack(chargedBytes);
    const oldData = replacedBytes > 0 ? new Uint8Array(replacedBytes) : noData;
    this.read(file, oldData, offset);
    const log = this.#logs.get(file) ?? { dirtiedAtMs: this.#getTimeMs(), byteCount: 0, records: [] };
    log.records.push({ offset, writtenBytes, oldSize: file.size, oldData });
    log.byteCount += byteCount;
    this.#logs.set(file, log);
    this.#chargedBytes += chargedBytes;
  }

  /** Syncs the files that have expired, and then the oldest until `neededBytes` fit under the cap. */
  #writeBack(neededBytes: number): void {
    for (const [file, { dirtiedAtMs }] of this.#logs) {
      const isExpired = this.#getTimeMs() - dirtiedAtMs >= writeBackAgeMs;
      if (!isExpired && this.#chargedBytes + neededBytes <= this.#maxUnsyncedBytes) return;
      this.sync(file);
      this.#onWriteBack();
    }
  }
}

const getSector = (offset: number): number => Math.floor(offset / sectorBytes);

/** The sector boundaries after the start of a write, up to and including its end. */
const countBoundaries = ({ offset, writtenBytes }: UndoRecord): number =>
  getSector(offset + writtenBytes) - getSector(offset);
