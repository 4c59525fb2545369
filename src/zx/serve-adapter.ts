/** The adapter's end of `stdio:`. */

import { parseUrl } from "../backends/registry.ts";
import type { AdapterQuery } from "../backends/stdio/backend.ts";
import type { Member } from "../client/backend.ts";
import { Client } from "../client/client.ts";
import { createDecoder, encodeFrame, maxFrameBytes } from "../platform/json-lines.ts";
import { getErrorMessage } from "../platform/status.ts";
import { type ConsumeOptions, Consumer } from "./serve-consumer.ts";

type Awaitable<Value> = Value | Promise<Value>;

export interface AdapterJob {
  id: string;
  /** As it was submitted. Any difference is a corrupted job. */
  command: string;
  state?: string;
}

export interface Adapter {
  /** Resolves once the job is acknowledged, optionally with the acknowledging node's address and the job's position. */
  submit(job: {
    scope: string;
    id: string;
    command: string;
    // biome-ignore lint/suspicious/noConfusingVoidType: a handler may have no return statement.
  }): Awaitable<{ node?: string; position?: string | number | bigint } | void>;
  /** Every job of the scope, from the primary. It must throw when it cannot read them. With `consume` it is optional. */
  list?(request: { scope: string }): Awaitable<AdapterJob[]>;
  /** Every job of the scope, from the own copy of the member at `node`. Without it, replicas are not tested. */
  listReplica?(request: { scope: string; node: string }): Awaitable<AdapterJob[]>;
  /**
   * The number of jobs on the primary. Without it, each poll for a primary calls `list`. With `consume` it is required,
   * and counts every job that is not completed: waiting, active, delayed, failed or dead-lettered.
   */
  count?(request: { scope: string }): Awaitable<number>;
  /**
   * Deletes one job, and resolves once that is acknowledged as a submit would be. Returns the number of jobs removed,
   * optionally with the acknowledging node's address. Without it, deletes are not tested.
   */
  delete?(job: { scope: string; id: string }): Awaitable<number | boolean | { removed: number; node?: string }>;
  /** Deletes the scope's jobs, and returns their number. */
  purge(request: { scope: string }): Awaitable<number>;
  /** Each node's role. It is optional when the cluster file extends a built-in one. */
  members?(request: { scope: string }): Awaitable<Pick<Member, "address" | "role" | "unhealthyReason">[]>;
  /** Receives and runs jobs until `signal` aborts. If it throws, it is called again. */
  consume?(options: ConsumeOptions): Awaitable<unknown>;
}

/** Thrown by a handler that knows the request was not applied. `no-master` is retried, and `error` is not. */
export class AdapterError extends Error {
  readonly status: "error" | "no-master";

  constructor(status: "error" | "no-master", message: string) {
    super(message);
    this.status = status;
  }
}

type Request = AdapterQuery & { seq: number; scope: string };

/** The lists that are partly sent, by cursor. More than this many are abandoned ones. */
const maxOpenLists = 32;

/** Returns a function that splits each result of `list` or `listReplica` into pages. */
function createPager(adapter: Adapter): (request: Request & { op: "list" }) => Promise<object> {
  const openLists = new Map<string, { jobs: AdapterJob[]; offset: number }>();
  return async ({ scope, node, limit, after }) => {
    if (node && !adapter.listReplica) return { status: "unsupported" };
    if (limit === 0 && !node && adapter.count) return { jobs: [], total: await adapter.count({ scope }) };
    if (!node && !adapter.list) return { status: "unsupported", message: "the adapter has no list function" };
    const readJobs = (): Awaitable<AdapterJob[] | undefined> =>
      node ? adapter.listReplica?.({ scope, node }) : adapter.list?.({ scope });
    const list = after ? openLists.get(after) : { jobs: await readJobs(), offset: 0 };
    if (!list) throw new Error("the list's cursor has expired");
    if (!Array.isArray(list.jobs)) throw new AdapterError("error", "list and listReplica must return an array");
    openLists.delete(after as string);
    const jobs: AdapterJob[] = [];
    // A character takes at most 6 bytes in JSON.
    let remainingCharacters = maxFrameBytes / 12;
    for (const { id, command, state = "listed" } of list.jobs.slice(list.offset, list.offset + limit)) {
      if (remainingCharacters < 0) break;
      jobs.push({ id, state, command });
      remainingCharacters -= command?.length ?? 0;
    }
    const offset = list.offset + jobs.length;
    const next = limit > 0 && offset < list.jobs.length ? crypto.randomUUID() : undefined;
    if (next) openLists.set(next, { jobs: list.jobs, offset });
    if (openLists.size > maxOpenLists) openLists.delete(openLists.keys().next().value as string);
    return { jobs, total: list.jobs.length, next };
  };
}

/** Returns a `members` function that asks the built-in client of the system at `url`. */
function createMembersReader(url: string): Adapter["members"] {
  let client: Promise<Client> | undefined;
  return async ({ scope }) => {
    client ??= Client.open({ ...parseUrl(url), scope });
    return (await client).listMembers();
  };
}

/** Answers requests on stdin concurrently, and exits the process at the end of stdin. */
export function serveAdapter(adapter: Adapter): void {
  const baseUrl = process.env.XCE_BASE_URL;
  const listMembers = adapter.members?.bind(adapter) ?? (baseUrl ? createMembersReader(baseUrl) : undefined);
  for (const name of ["submit", adapter.consume ? "count" : "list", "purge"] as const) {
    if (typeof adapter[name] !== "function") throw new Error(`serveAdapter needs a function named ${name}`);
  }
  if (!listMembers)
    throw new Error("serveAdapter needs a function named members, unless the cluster file extends a built-in one");
  const operations = (["delete", "consume"] as const).filter((name) => adapter[name]);
  const consumer = adapter.consume && new Consumer(adapter.consume.bind(adapter));
  const readPage = createPager(adapter);
  async function handleRequest(request: Request): Promise<object | undefined> {
    const { scope, op } = request;
    if (op === "list") return readPage(request);
    if (op === "members") return { members: await listMembers?.({ scope }), operations };
    if (op === "purge") return { removed: await adapter.purge({ scope }) };
    if (op === "delete" && adapter.delete) {
      const result = await adapter.delete({ scope, id: request.id });
      return typeof result === "object" ? { removed: result.removed, node: result.node } : { removed: Number(result) };
    }
    if (op === "receive" && consumer) return consumer.receiveEvents(scope, request.concurrency);
    if (op === "finish" && consumer) return void consumer.finishRuns(request.tokens);
    if (op === "stop" && consumer) return void (await consumer.stop());
    if (op !== "submit") return { status: "unsupported" };
    const { node, position } = (await adapter.submit({ scope, id: request.id, command: request.command })) ?? {};
    return { id: request.id, node, position: position?.toString() };
  }

  // Replies that are ready in one turn of the event loop share one write.
  const replies: string[] = [];
  const flushReplies = (): boolean => process.stdout.write(replies.splice(0).join(""));
  let pendingCount = 0;
  async function answerRequest(request: Request): Promise<void> {
    pendingCount++;
    const reply = await handleRequest(request).catch((error) => {
      const defaultStatus = request.op === "list" || request.op === "members" ? "no-master" : "unknown";
      return { status: error instanceof AdapterError ? error.status : defaultStatus, message: getErrorMessage(error) };
    });
    pendingCount--;
    if (replies.push(encodeFrame({ seq: request.seq, status: "ok", ...reply })) === 1) process.nextTick(flushReplies);
  }

  // Stdout carries only replies.
  Object.assign(console, { log: console.error, info: console.error, debug: console.error });
  const decodeChunk = createDecoder((frame) => answerRequest(frame as Request));
  // The delay lets a person who pipes in a request see its reply.
  process.stdin.on("data", decodeChunk).on("end", () => setTimeout(() => process.exit(0), pendingCount ? 1000 : 0));
}
