/** A row of numbers for each job, found by its id. The rows are in typed arrays: a million take about 50 MB. */

/**
 * The numbers of a row. An id has too many digits for one number: `low` is the last 15 digits of its job number, and
 * `high` combines the other digits with its array element.
 */
export const Column = { high: 0, low: 1, start: 2, end: 3, attributes: 4 } as const;
const columnCount = 5;
const chunkBits = 13;
const chunkMask = 2 ** chunkBits - 1;
const elementLimit = 1e9;
export class JobTable {
  size = 0;
  readonly #chunks: Float64Array[] = [];
  /** An open-addressing hash table of each index plus one. */
  #slots = new Int32Array(1024);
  /** Some id has two rows. Only the hash table tells which of them is current. */
  #hasRepeatedIds = false;
  /** The result of `#parseId`, kept here so that no object is allocated for each job. */
  #high = 0;
  #low = 0;

  /** Returns the index of a canonical id, or -1. A correct `expectedIndex` avoids the hash table's cache misses. */
  findIndex(id: string, expectedIndex = this.size): number {
    this.#parseId(id);
    if (expectedIndex < this.size && this.#hasParsedId(expectedIndex) && !this.#hasRepeatedIds) return expectedIndex;
    return (this.#slots[this.#findSlot()] as number) - 1;
  }

  getId(index: number): string {
    const high = this.getValue(index, Column.high);
    const low = String(this.getValue(index, Column.low));
    const number = high < elementLimit ? low : `${Math.floor(high / elementLimit)}${low.padStart(15, "0")}`;
    return high % elementLimit ? `0-0-${number}[${high % elementLimit}]` : `0-0-${number}-0`;
  }

  protected getValue(index: number, column: number): number {
    return (this.#chunks[index >> chunkBits] as Float64Array)[(index & chunkMask) * columnCount + column] as number;
  }

  protected setValue(index: number, column: number, value: number): void {
    (this.#chunks[index >> chunkBits] as Float64Array)[(index & chunkMask) * columnCount + column] = value;
  }

  /** Adds a row for the id that was last given to `findIndex`, which saves parsing it again. Returns its index. */
  protected appendRow(start: number, end: number, attributes: number): number {
    const index = this.size++;
    if ((index & chunkMask) === 0) this.#chunks.push(new Float64Array((chunkMask + 1) * columnCount));
    this.setValue(index, Column.high, this.#high);
    this.setValue(index, Column.low, this.#low);
    this.setValue(index, Column.start, start);
    this.setValue(index, Column.end, end);
    this.setValue(index, Column.attributes, attributes);
    const slot = this.#findSlot();
    if (this.#slots[slot]) this.#hasRepeatedIds = true;
    this.#slots[slot] = index + 1;
    if (this.size * 2 > this.#slots.length) this.#growHashTable();
    return index;
  }

  #growHashTable(): void {
    this.#slots = new Int32Array(this.#slots.length * 2);
    for (let index = 0; index < this.size; index++) {
      this.#high = this.getValue(index, Column.high);
      this.#low = this.getValue(index, Column.low);
      this.#slots[this.#findSlot()] = index + 1;
    }
  }

  #parseId(id: string): void {
    const isElement = id.endsWith("]");
    const numberEnd = isElement ? id.indexOf("[") : id.length - 2;
    let high = 0;
    let low = 0;
    let offset = 4;
    for (; offset < numberEnd - 15; offset++) high = high * 10 + id.charCodeAt(offset) - 48;
    for (; offset < numberEnd; offset++) low = low * 10 + id.charCodeAt(offset) - 48;
    this.#high = high * elementLimit + (isElement ? Number(id.slice(numberEnd + 1, -1)) : 0);
    this.#low = low;
  }

  #hasParsedId(index: number): boolean {
    return this.getValue(index, Column.low) === this.#low && this.getValue(index, Column.high) === this.#high;
  }

  /** The slot that has the parsed id, or the empty one where it belongs. */
  #findSlot(): number {
    const slots = this.#slots;
    const low = this.#low;
    const hash = Math.imul(Math.imul(this.#high | 0, 0x85ebca6b) ^ (low | 0) ^ (low / 2 ** 32), 0x9e3779b1);
    for (let slot = hash >>> Math.clz32(slots.length - 1); ; slot = (slot + 1) & (slots.length - 1)) {
      const index = (slots[slot] as number) - 1;
      if (index < 0 || this.#hasParsedId(index)) return slot;
    }
  }
}
