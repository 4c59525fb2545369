/** The XCE wire format, which is this project's own: one JSON object a line, over TCP. Both ends use only this file. */

import type { Job } from "../../client/backend.ts";

export const maxFrameBytes = 16 * 2 ** 20;
export const maxFindIds = 10_000;

export type Query =
  | { op: "submit"; id: string; command: string; elements?: number }
  | { op: "list"; limit: number; after?: string; replica?: boolean }
  | { op: "find"; ids: string[]; replica?: boolean }
  | { op: "purge" };

export type Request = Query & { seq: number; scope: string };

/** The fields of an `ok` reply, by the request's `op`. */
export interface Results {
  submit: { id: string };
  list: { jobs: Job[]; total: number; next?: string };
  find: { found: string[] };
  purge: { removed: number };
}

/** None of these has applied the request. */
export type Denial =
  | { status: "redirect"; primary: string }
  | { status: "no-master" | "not-ready" }
  | { status: "error"; message: string };

export type Reply<Op extends Query["op"] = Query["op"]> = ({ status: "ok" } & Results[Op]) | Denial;

/** A line that has parsed, and of which only `seq` is checked. */
export type Frame = { seq: number } & Record<string, unknown>;

export const encodeFrame = (message: Frame): string => `${JSON.stringify(message)}\n`;

function parseFrame(line: string): Frame {
  let frame: Frame | null;
  try {
    frame = JSON.parse(line);
  } catch {
    throw new Error("a line that is not JSON");
  }
  if (typeof frame?.seq !== "number") throw new Error("a line with no seq");
  return frame;
}

/** Returns a function to feed a connection's bytes to. It throws at the first line that is not a frame. */
export function createDecoder(receive: (frame: Frame) => void): (chunk: Buffer) => void {
  const decoder = new TextDecoder();
  let bufferedText = "";
  let bufferedBytes = 0;
  return (chunk) => {
    const firstEnd = chunk.indexOf(10);
    if (bufferedBytes + (firstEnd < 0 ? chunk.length : firstEnd) > maxFrameBytes) throw new Error("a line over 16 MiB");
    bufferedBytes = firstEnd < 0 ? bufferedBytes + chunk.length : chunk.length - chunk.lastIndexOf(10) - 1;
    bufferedText += decoder.decode(chunk, { stream: true });
    if (firstEnd < 0) return;
    const lines = bufferedText.split("\n");
    bufferedText = lines.pop() as string;
    for (const line of lines) receive(parseFrame(line));
  };
}

// The checks are plain functions because a schema library would add to every one-liner's start-up.
type Check = (value: unknown) => boolean;
const isString: Check = (value) => typeof value === "string";
const isBoolean: Check = (value) => typeof value === "boolean";
const isCount: Check = (value) => Number.isSafeInteger(value) && (value as number) >= 0;
const allowAbsent =
  (check: Check): Check =>
  (value) =>
    value === undefined || value === null || check(value);
const requireArrayOf =
  (check: Check): Check =>
  (value) =>
    Array.isArray(value) && value.every(check);
const isJob: Check = (value) =>
  isString((value as Job)?.id) && isString((value as Job).state) && isString((value as Job).command);

type Shapes = Record<string, Record<string, Check>>;

const queryShapes: Shapes = {
  submit: { scope: isString, id: isString, command: isString, elements: allowAbsent(isCount) },
  list: { scope: isString, limit: isCount, after: allowAbsent(isString), replica: allowAbsent(isBoolean) },
  find: { scope: isString, ids: requireArrayOf(isString), replica: allowAbsent(isBoolean) },
  purge: { scope: isString },
};
const resultShapes: Shapes = {
  submit: { id: isString },
  list: { jobs: requireArrayOf(isJob), total: isCount, next: allowAbsent(isString) },
  find: { found: requireArrayOf(isString) },
  purge: { removed: isCount },
};
const denialShapes: Shapes = {
  redirect: { primary: isString },
  "no-master": {},
  "not-ready": {},
  error: { message: isString },
};

function findInvalidField(frame: Frame, shapes: Shapes, tag: string, name = frame[tag]): string | undefined {
  if (typeof name !== "string" || !Object.hasOwn(shapes, name)) return tag;
  const shape = shapes[name];
  for (const field in shape) if (!shape[field]?.(frame[field])) return field;
  return undefined;
}

/** Names a field that keeps the frame from being a request. */
export const findInvalidRequestField = (frame: Frame): string | undefined => findInvalidField(frame, queryShapes, "op");

/** Names a field that keeps the frame from being a reply to `op`. */
export const findInvalidReplyField = (frame: Frame, op: Query["op"]): string | undefined =>
  frame.status === "ok"
    ? findInvalidField(frame, resultShapes, "op", op)
    : findInvalidField(frame, denialShapes, "status");
