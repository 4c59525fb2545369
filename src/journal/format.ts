/** The lines of a journal below its header. docs/journals.md describes them for users. */

import { canonicalizeId, getJobNumber } from "../client/ids.ts";
import type { JournalVersion } from "./header.ts";

export type Outcome = "acked" | "refused" | "unknown";

/** A delete has two lines: `deleting` before it is sent, and then one of these. */
export const deleteOutcomes = { acked: "deleted", refused: "delete-refused", unknown: "delete-unknown" } as const;

/** A line about one job: its submit, or a step of its delete. */
export interface Entry {
  /** In the form that `canonicalizeId` returns. */
  id: string;
  outcome: Outcome | "deleting" | (typeof deleteOutcomes)[Outcome];
  /** Milliseconds since the epoch. */
  start: number;
  end: number;
  /** The kind of a failure. A delete that was answered with `removed: 0` has the kind `not-found`. */
  kind?: string;
  /** The address of the node that acknowledged the request. */
  node?: string;
  /** The job's position in the system's log, as its acknowledgement gave it. */
  position?: string;
  /** Set when the payload is from `createPayload`. */
  payloadBytes?: number;
  /** More than one attempt may have taken effect. */
  isResent?: boolean;
}

/** Orders positions of one system. They are decimal or hexadecimal text, so a shorter one is lower. */
export const comparePositions = (a: string, b: string): number => a.length - b.length || Number(a > b) - Number(a < b);

const payloadPrefix = "true ";

/** The command that `load` submits for `id`: a no-op whose argument repeats the job number, `byteCount` bytes long. */
export const createPayload = (id: string, byteCount: number): string =>
  (byteCount > payloadPrefix.length ? payloadPrefix : "").padEnd(byteCount, getJobNumber(id));

export const Marker = {
  /** A purge was sent, so the jobs above this line may have been removed on purpose. */
  purging: "# purging",
  /** The cluster confirmed the purge. In version 1 this means only what `purging` does. */
  purged: "# purged",
  /** `load` was asked to delete jobs, and the cluster has no such operation. */
  noDeletes: "# no-deletes",
} as const;

type Marker = (typeof Marker)[keyof typeof Marker];

/** The `Backend.getInstanceIds` of the cluster that received the jobs from the last `# ids` line on. */
type InstanceLine = `${typeof instancePrefix}${string}`;
export const instancePrefix = "# instance ";

/** A number is a block of ids, from `getIdBlock`, that may be sent before their lines are written. */
export type Row = Entry | Marker | InstanceLine | number;

export const formatIdBlock = (block: number): string => `# ids ${block}\n`;

/** Drops a value from the cluster that contains white space, which would add a column or a line. */
const formatColumn = (value?: string): string => (value && /^[!-~]{1,300}$/.test(value) ? value : "-");

export function formatEntry(entry: Entry, version: JournalVersion = 3): string {
  const { id, outcome, start, end, kind = "", node, position, payloadBytes = "-", isResent } = entry;
  const columns = `${id}\t${outcome}\t${start.toFixed(1)}\t${end.toFixed(1)}`;
  if (version === 1) return `${columns}${kind && `\t${kind}`}\n`;
  return `${columns}\t${kind}\t${formatColumn(node)}\t${formatColumn(position)}\t${payloadBytes}\t${isResent ? 1 : 0}\n`;
}

const entryPattern =
  /^\s*(\S+)[\t ]+(acked|(?:delete-)?(?:refused|unknown)|delet(?:ing|ed))[\t ]+(\d+(?:\.\d+)?)[\t ]+(\d+(?:\.\d+)?)(?:[\t ]+([a-z-]+))?(?:[\t ]+(\S+)[\t ]+(\S+)[\t ]+(-|\d{1,7})[\t ]+([01]))?\s*$/i;

function parseComment(line: string): Row | "invalid" | undefined {
  if (line.trim() === "") return undefined;
  const [, word, block] = /^\s*#\s*(?:(purged|purging|no-deletes)|ids\s+(\d{1,10}))\s*$/i.exec(line) ?? [];
  if (word) return `# ${word.toLowerCase()}` as Marker;
  const [, instanceIds] = /^\s*#\s*instance\s+(\S+)\s*$/i.exec(line) ?? [];
  if (instanceIds) return `${instancePrefix}${instanceIds}`;
  return block ? Number(block) : "invalid";
}

const parseColumn = (text?: string): string | undefined => (text === "-" ? undefined : text);

/** Parses a line below the header. A blank line gives `undefined`. Only an entry is an object. */
export function parseLine(line: string): Row | "invalid" | undefined {
  const match = entryPattern.exec(line);
  if (!match) return parseComment(line);
  const id = canonicalizeId(match[1] as string);
  if (!id) return "invalid";
  return {
    id,
    outcome: (match[2] as string).toLowerCase() as Entry["outcome"],
    start: Number(match[3]),
    end: Number(match[4]),
    kind: match[5],
    node: parseColumn(match[6]),
    position: parseColumn(match[7]),
    payloadBytes: Number(parseColumn(match[8]) ?? 0) || undefined,
    isResent: match[9] === "1",
  };
}

/**
 * Whether a last line that has no newline counts, as it should when an editor has dropped the newline. A complete entry
 * ends in a time with one decimal or in its last two columns, which tells it from a torn write. The line of a failed
 * submit is never needed, since a job with no line may exist or not.
 */
export function isCompleteLine(line: string): boolean {
  const row = parseLine(line);
  if (typeof row !== "object") return Object.values(Marker).some((marker) => marker === row);
  return row.outcome !== "refused" && row.outcome !== "unknown" && /(\.\d|\s(-|\d+)\s+[01])\s*$/.test(line);
}
