/** The messages of the XCE protocol, which is this project's own. The client and the reference cluster share this file. */

import type { Job } from "../../client/backend.ts";
import type { Frame } from "../../platform/json-lines.ts";

export const maxFindIds = 10_000;

export type Query =
  | { op: "submit"; id: string; command: string; elements?: number }
  | { op: "list"; limit: number; after?: string; replica?: boolean }
  | { op: "find"; ids: string[]; replica?: boolean }
  | { op: "delete"; id: string }
  | { op: "purge" };

export type Request = Query & { seq: number; scope: string };

/** The fields of an `ok` reply, by the request's `op`. */
export interface Results {
  submit: { id: string };
  list: { jobs: Job[]; total: number; next?: string };
  /** `operations` names the optional operations that the node accepts. Only a probe, which has no ids, needs it. */
  find: { found: string[]; operations?: string[] };
  delete: { removed: number };
  purge: { removed: number };
}

/** None of these has applied the request. */
export type Denial =
  | { status: "redirect"; primary: string }
  | { status: "no-master" | "not-ready" }
  | { status: "error"; message: string };

export type Reply<Op extends Query["op"] = Query["op"]> = ({ status: "ok" } & Results[Op]) | Denial;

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
  delete: { scope: isString, id: isString },
  purge: { scope: isString },
};
const resultShapes: Shapes = {
  submit: { id: isString },
  list: { jobs: requireArrayOf(isJob), total: isCount, next: allowAbsent(isString) },
  find: { found: requireArrayOf(isString) },
  delete: { removed: isCount },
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

/** Whether a reply declares the optional operation `op`. A peer that does not is never sent it. */
export const listsOperation = ({ operations }: { operations?: unknown }, op: string): boolean =>
  Array.isArray(operations) && operations.includes(op);
