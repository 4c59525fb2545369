/**
 * Cuts a scope's keys into pages. etcd counts all the keys of a range for each page of it, which would make a long
 * list take quadratic time, so each request names only the range that should fill it.
 */

import type { Job } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { computePageSize, samplePageSize } from "../page-size.ts";

export const firstKeyLimit = 2000;
const maxLimit = 20_000;
const sampleWidth = 100;
/** A scope with at most this many keys in the sampled range is small enough to count. */
const maxSmallSampleCount = 64;
/** etcd reads a range on one processor, so a page asks for this many ranges at once. */
const rangesPerPage = 3;

/** Every id is at least `idRangeStart` and less than `idRangeEnd`, in byte order. */
export const idRangeStart = "0-0-0";
export const idRangeEnd = "0-0-:";

/** Where a range starts, how many of the 10,000 four-digit id prefixes it spans, and the most keys to read from it. */
type Cursor = [from: string, width: number, limit: number];

export const getFirstCursor = (keysOnly: boolean): Cursor => [
  idRangeStart,
  10_000,
  keysOnly ? firstKeyLimit : samplePageSize,
];

export interface RangeReply {
  kvs: { key: string; value: string }[];
  more: boolean;
  /** The number of keys in the whole range. */
  count: number;
}

export interface RangeReader {
  node: string;
  /** What comes before the id in each key. */
  prefix: string;
  fetch(from: string, to: string, limit: number): Promise<RangeReply>;
}

interface Batch {
  jobs: Job[];
  count: number;
  next?: Cursor;
  /** The number of keys in the scope, where they were all counted. */
  total?: number;
}

/** The range that follows this one, unless this one reaches the end. */
function getNextRange([from, width, limit]: Cursor): Cursor | undefined {
  const end = Number(/^\d{0,4}/.exec(from.slice(4))?.[0].padEnd(4, "0")) + width;
  return end > 9999 ? undefined : [`0-0-${String(end).padStart(4, "0")}`, width, limit];
}

/** Ids are spread evenly, so the `count` of one range tells how wide a range stays a little under `limit` keys. */
const computeWidth = (width: number, count: number, limit: number): number =>
  Math.max(1, Math.floor((0.7 * width * limit) / count));

export async function readRange({ node, prefix, fetch }: RangeReader, cursor: Cursor): Promise<Batch> {
  const [from, width, limit] = cursor;
  const nextRange = getNextRange(cursor);
  const { kvs, more, count } = await fetch(from, nextRange?.[0] ?? idRangeEnd, limit);
  const jobs = kvs.map(({ key, value }): Job => {
    if (!key.startsWith(prefix)) throw new ClusterError("bad-reply", `${node} listed a key of another scope`);
    return { id: key.slice(prefix.length), state: "stored", command: value };
  });
  const last = jobs.at(-1);
  if (more ? !last || jobs.length >= count : jobs.length !== count)
    throw new ClusterError("bad-reply", `${node} listed ${jobs.length} of the ${count} keys that it counts`);
  if (!more) return { jobs, count, next: nextRange };
  const nextLimit = computePageSize(jobs, maxLimit);
  return { jobs, count, next: [`${last?.id}\0`, computeWidth(width, count, nextLimit), nextLimit] };
}

/** Reads up to `rangesPerPage` consecutive ranges. The result's `count` is the number of keys in the first one. */
export async function readPage(reader: RangeReader, first: Cursor): Promise<Batch> {
  const cursors: Cursor[] = [];
  for (let cursor: Cursor | undefined = first; cursor && cursors.length < rangesPerPage; cursor = getNextRange(cursor))
    cursors.push(cursor);
  const ranges = await Promise.all(cursors.map((cursor) => readRange(reader, cursor)));
  // A range that overflowed leaves a gap before the next one, so the page ends with it.
  const end = ranges.findIndex(({ next }, index) => !next || next[0] !== cursors[index + 1]?.[0]);
  const jobs = ranges.slice(0, end + 1).flatMap((range) => range.jobs);
  return { jobs, count: ranges[0]?.count ?? 0, next: ranges[end]?.next };
}

/** Counting a large scope takes as long as reading a fifth of it, so its size is estimated from a narrow range. */
export async function readFirstPage(reader: RangeReader, keysOnly: boolean): Promise<Batch> {
  const { jobs, count } = await readRange(reader, ["0-0-5000", sampleWidth, samplePageSize]);
  if (count <= maxSmallSampleCount) {
    const page = await readPage(reader, getFirstCursor(keysOnly));
    return { ...page, total: page.count };
  }
  const limit = computePageSize(jobs, maxLimit);
  return readPage(reader, [idRangeStart, computeWidth(sampleWidth, count, limit), limit]);
}
