/** The lines of a journal below its header. docs/journals.md describes them for users. */

import { canonicalizeId, getJobNumber } from "../client/ids.ts";
import type { JournalVersion } from "./header.ts";

export type Outcome = "acked" | "refused" | "unknown";

export interface Entry {
  /** Canonical. */
  id: string;
  outcome: Outcome;
  /** Milliseconds since the epoch. */
  start: number;
  end: number;
  /** For a failure, its kind. */
  kind?: string;
  /** For an acknowledgement: the address of the node that gave it, and the job's position in that system. */
  node?: string;
  position?: string;
  /** Set when the payload is from `createPayload`. */
  payloadBytes?: number;
  /** More than one attempt may have taken effect. */
  isResent?: boolean;
}

const payloadPrefix = "true ";

/** The command that `load` submits for `id`: a no-op whose argument repeats the job number, `byteCount` bytes long. */
export const createPayload = (id: string, byteCount: number): string =>
  (byteCount > payloadPrefix.length ? payloadPrefix : "").padEnd(byteCount, getJobNumber(id));

/** The jobs above this line may have been deleted on purpose. */
export const purgeStartMarker = "# purging";
/** The cluster confirmed the purge. In version 1 it means no more than `purgeStartMarker`. */
export const purgeMarker = "# purged";

/** A number is a block of ids, from `getIdBlock`, that may be sent before their lines are written. */
export type Row = Entry | typeof purgeStartMarker | typeof purgeMarker | number;

export const formatIdBlock = (block: number): string => `# ids ${block}\n`;

/** A value from a cluster cannot add a column or a line. */
const formatColumn = (value?: string): string => (value && /^[!-~]{1,300}$/.test(value) ? value : "-");

export function formatEntry(entry: Entry, version: JournalVersion = 2): string {
  const { id, outcome, start, end, kind = "", node, position, payloadBytes = "-", isResent } = entry;
  const columns = `${id}\t${outcome}\t${start.toFixed(1)}\t${end.toFixed(1)}`;
  if (version === 1) return `${columns}${kind && `\t${kind}`}\n`;
  return `${columns}\t${kind}\t${formatColumn(node)}\t${formatColumn(position)}\t${payloadBytes}\t${isResent ? 1 : 0}\n`;
}

const entryPattern =
  /^\s*(\S+)[\t ]+(acked|refused|unknown)[\t ]+(\d+(?:\.\d+)?)[\t ]+(\d+(?:\.\d+)?)(?:[\t ]+([a-z-]+))?(?:[\t ]+(\S+)[\t ]+(\S+)[\t ]+(-|\d{1,7})[\t ]+([01]))?\s*$/i;

function parseComment(line: string): Row | "invalid" | undefined {
  if (line.trim() === "") return undefined;
  const [, word, block] = /^\s*#\s*(?:(purged|purging)|ids\s+(\d{1,10}))\s*$/i.exec(line) ?? [];
  if (word) return word.toLowerCase() === "purged" ? purgeMarker : purgeStartMarker;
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
    outcome: (match[2] as string).toLowerCase() as Outcome,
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
 * Whether a last line with no newline still counts, as when an editor has dropped it. An acknowledgement ends in a
 * time with one decimal or in a flag, so a truncation is detected. No verdict depends on the other lines.
 */
export function isCompleteLine(line: string): boolean {
  const row = parseLine(line);
  if (typeof row !== "object") return row === purgeMarker || row === purgeStartMarker;
  return row.outcome === "acked" && /(\.\d|\s[01])\s*$/.test(line);
}
