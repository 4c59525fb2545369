/** Job identities: `0-0-N-0` is a job, `0-0-N` an array, and `0-0-N[k]` its k-th element. */

export const maxElements = 100_000;

export interface JobId {
  /** Decimal digits with no leading zero. It is a string because it can be as large as 2^63 - 1. */
  number: string;
  /** The element's index, starting at 1, or 0 for a job that is not part of an array. */
  element: number;
}

const idPattern = /^0+-0+-0*(\d{1,19})(?:-0+|\[0*([1-9]\d{0,8})\])?$/;
const isBelowLimit = (number: string): boolean => number.length < 19 || number < "9223372036854775808";

export function parseId(text: string): JobId | undefined {
  const match = idPattern.exec(text);
  const number = match?.[1];
  return number && isBelowLimit(number) ? { number, element: Number(match[2] ?? 0) } : undefined;
}

export const formatId = ({ number, element }: JobId): string =>
  element ? `0-0-${number}[${element}]` : `0-0-${number}-0`;

// Nearly every id is already in this form, and a check of a million jobs reads each one twice.
const canonicalPattern = /^0-0-[1-9]\d{0,18}-0$/;

/** Returns the form in which ids are compared, without leading zeros, or `undefined` for a malformed id. */
export function canonicalizeId(text: string): string | undefined {
  if (canonicalPattern.test(text) && (text.length < 25 || text < "0-0-9223372036854775808")) return text;
  const id = parseId(text);
  return id && formatId(id);
}

// A process's job numbers are consecutive values from a random start, times 2^63 over the golden ratio. So they are
// spread evenly, and one line of a journal can declare them all before any is sent.
const multiplier = 0x4f1bbcdcbfa53e0bn;
const inverseMultiplier = 0x270957fa0feedda3n;
let sequence: bigint | undefined;

/** A new id for a job, or for an array when it has elements. */
export function generateId(elements?: number): string {
  sequence = (sequence ?? (crypto.getRandomValues(new BigUint64Array(1))[0] as bigint)) + 1n;
  return `0-0-${BigInt.asUintN(63, sequence * multiplier)}${elements ? "" : "-0"}`;
}

/** The job number of a canonical id or an array's id. */
export function getJobNumber(id: string): string {
  const end = id.endsWith("]") ? id.indexOf("[") : id.indexOf("-", 4);
  return id.slice(4, end < 0 ? undefined : end);
}

/** Which of 2^31 blocks an id is in. `generateId` stays in one block for up to 2^32 ids. */
export const getIdBlock = (id: string): number =>
  Number(BigInt.asUintN(63, BigInt(getJobNumber(id)) * inverseMultiplier) >> 32n);

/** The ids under which a submitted job is listed. */
export const getListedIds = (id: string, elements?: number): string[] =>
  elements ? Array.from({ length: elements }, (_, index) => `${id}[${index + 1}]`) : [id];
