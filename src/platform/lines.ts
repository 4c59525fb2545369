/** Reads scripts and journals as lines, in batches, as the bytes arrive. */

import { read } from "node:fs";
import { retryOnEagain } from "./output.ts";

// An import statement would evaluate every export of this module at each start-up.
const { isUtf8 } = process.getBuiltinModule("node:buffer");

const maxLineBytes = 2 ** 20;

export interface LineBatch {
  /** Without their line ends. */
  lines: string[];
  /** This is the end of the file, which had no newline. */
  unterminated?: boolean;
  /** What is wrong with the line after these. Nothing more follows. */
  validationError?: string;
}

const encodingError = "this is not UTF-8 text, or holds a NUL; save the file as UTF-8";
const lengthError = "the line is longer than the limit of 1 MiB";

// ASCII text in UTF-16 without a byte order mark is valid UTF-8, so only its NUL bytes reveal it.
const isText = (bytes: Buffer): boolean => isUtf8(bytes) && !bytes.includes(0);

/** The offset of the first line that is not text. */
function findInvalidLine(bytes: Buffer): number {
  let start = 0;
  for (let end = bytes.indexOf(10); end >= 0 && isText(bytes.subarray(start, end)); end = bytes.indexOf(10, start))
    start = end + 1;
  return start;
}

/** Returns the lines before an invalid one too, so that the result does not depend on how the bytes were batched. */
function decodeLines(bytes: Buffer, isFirst: boolean): LineBatch {
  if (!isText(bytes)) {
    const offset = findInvalidLine(bytes);
    const validPart = offset ? decodeLines(bytes.subarray(0, offset - 1), isFirst) : { lines: [] };
    return { validationError: encodingError, ...validPart };
  }
  const decoded = bytes.toString();
  const text = isFirst && decoded.startsWith("\ufeff") ? decoded.slice(1) : decoded;
  // A lone CR ends a line too. Otherwise a file with CR line ends that starts with a comment would run nothing.
  const lines = (text.includes("\r") ? text.replace(/\r$/, "").replace(/\r\n?/g, "\n") : text).split("\n");
  const longIndex =
    bytes.length > maxLineBytes ? lines.findIndex((line) => Buffer.byteLength(line) > maxLineBytes) : -1;
  return longIndex < 0 ? { lines } : { lines: lines.slice(0, longIndex), validationError: lengthError };
}

/** Reads to the end of the file, or to `size` bytes of it. A file of zero bytes yields nothing. */
export async function* readLines(fd: number, size = Number.POSITIVE_INFINITY): AsyncGenerator<LineBatch> {
  // Room for the longest line, with a byte order mark and CRLF.
  const buffer = Buffer.allocUnsafe(maxLineBytes + 5);
  let bufferedBytes = 0;
  let isFirst = true;
  for (let remainingBytes = size; remainingBytes > 0; ) {
    const count = await retryOnEagain((done) =>
      read(fd, buffer, bufferedBytes, Math.min(buffer.length - bufferedBytes, remainingBytes), null, done),
    );
    if (count === 0) break;
    remainingBytes -= count;
    const newline = buffer.subarray(bufferedBytes, bufferedBytes + count).lastIndexOf(10);
    const end = bufferedBytes + newline;
    bufferedBytes += count;
    if (newline < 0) {
      if (bufferedBytes === buffer.length) return yield { lines: [], validationError: lengthError };
      continue;
    }
    const batch = decodeLines(buffer.subarray(0, end), isFirst);
    yield batch;
    if (batch.validationError) return;
    bufferedBytes = buffer.copy(buffer, 0, end + 1, bufferedBytes);
    isFirst = false;
  }
  if (bufferedBytes) yield { ...decodeLines(buffer.subarray(0, bufferedBytes), isFirst), unterminated: true };
}
