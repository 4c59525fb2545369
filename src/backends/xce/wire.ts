/** The messages of the XCE protocol, which is this project's own. The client and the reference cluster share this file. */

import type { Job } from "../../client/backend.ts";
import type { Frame } from "../../platform/json-lines.ts";

export const maxFindIds = 10_000;

// The messages are declared with plain type guards, because a schema library would slow every one-liner's start.
type Guard<Value> = (value: unknown) => value is Value;
type Shapes = Record<string, Record<string, Guard<unknown>>>;
/** The object that a shape accepts. A field whose guard accepts `undefined` is optional. */
type Fields<Shape, Values = { [Name in keyof Shape]: Shape[Name] extends Guard<infer Value> ? Value : never }> = {
  [Name in keyof Values as undefined extends Values[Name] ? never : Name]: Values[Name];
} & Partial<Values>;
/** The union of the messages in `Table`, each with its name in the field `Tag`. */
type Messages<Table, Tag extends string> = {
  [Name in keyof Table]: Record<Tag, Name> & Fields<Table[Name]>;
}[keyof Table];

const isString = (value: unknown): value is string => typeof value === "string";
const isBoolean = (value: unknown): value is boolean => typeof value === "boolean";
const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;
const isStrings = (value: unknown): value is string[] => Array.isArray(value) && value.every(isString);
const isJobs = (value: unknown): value is Job[] =>
  Array.isArray(value) && value.every((job) => isString(job?.id) && isString(job.state) && isString(job.command));
const allowAbsent =
  <Value>(isValid: Guard<Value>) =>
  (value: unknown): value is Value | undefined =>
    value === undefined || value === null || isValid(value);

/** The fields of a request, by its `op`. Each request also has a `seq` and a `scope`. */
const queryShapes = {
  submit: { id: isString, command: isString, elements: allowAbsent(isCount) },
  list: { limit: isCount, after: allowAbsent(isString), replica: allowAbsent(isBoolean) },
  find: { ids: isStrings, replica: allowAbsent(isBoolean) },
  delete: { id: isString },
  purge: {},
};
/** The fields of an `ok` reply, by the request's `op`. */
const resultShapes = {
  submit: { id: isString },
  list: { jobs: isJobs, total: isCount, next: allowAbsent(isString) },
  find: { found: isStrings },
  delete: { removed: isCount },
  purge: { removed: isCount },
};
/** The fields of any other reply, by its `status`. Each means that the request was not applied. */
const denialShapes = {
  redirect: { primary: isString },
  "no-master": {},
  "not-ready": {},
  error: { message: isString },
};

export type Query = Messages<typeof queryShapes, "op">;
export type Request = Query & { seq: number; scope: string };
/** `operations` names the optional operations that a node accepts. Only the reply to a probe needs it. */
export type Results = { [Op in Query["op"]]: Fields<(typeof resultShapes)[Op]> & { operations?: string[] } };
export type Denial = Messages<typeof denialShapes, "status">;
export type Reply<Op extends Query["op"] = Query["op"]> = ({ status: "ok" } & Results[Op]) | Denial;

function findInvalidField(frame: Frame, shapes: Shapes, tag: string, name = frame[tag]): string | undefined {
  if (typeof name !== "string" || !Object.hasOwn(shapes, name)) return tag;
  const shape = shapes[name];
  for (const field in shape) if (!shape[field]?.(frame[field])) return field;
  return undefined;
}

/** Names a field that keeps the frame from being a request. */
export const findInvalidRequestField = (frame: Frame): string | undefined =>
  findInvalidField(frame, queryShapes, "op") ?? (isString(frame.scope) ? undefined : "scope");

/** Names a field that keeps the frame from being a reply to `op`. */
export const findInvalidReplyField = (frame: Frame, op: Query["op"]): string | undefined =>
  frame.status === "ok"
    ? findInvalidField(frame, resultShapes, "op", op)
    : findInvalidField(frame, denialShapes, "status");

/** Whether a reply declares the optional operation `op`. A peer that does not is never sent it. */
export const listsOperation = ({ operations }: { operations?: unknown }, op: string): boolean =>
  Array.isArray(operations) && operations.includes(op);
