/** Any system with a client library, through a long-lived adapter of the user's. */

import type { Acknowledgement, Backend, ClusterDescription, Member, Page } from "../../client/backend.ts";
import { ClusterError, rethrowAsClusterError } from "../../client/errors.ts";
import { canonicalizeId } from "../../client/ids.ts";
import type { ClusterUrl } from "../../client/url.ts";
import { getActiveMs } from "../../platform/clock.ts";
import type { Frame } from "../../platform/json-lines.ts";
import { writeStderr } from "../../platform/output.ts";
import { RpcClient } from "../../platform/rpc.ts";
import { createArgumentMasker } from "../../platform/secrets.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { findInvalidReplyField, listsOperation } from "../xce/wire.ts";

export type AdapterQuery =
  | { op: "submit"; id: string; command: string }
  | { op: "list"; limit: number; after?: string; node?: string }
  | { op: "delete"; id: string }
  | { op: "purge" }
  | { op: "members" }
  | { op: "receive"; concurrency: number }
  | { op: "finish"; tokens: string[] }
  | { op: "stop" };

/** One delivery of a job. The adapter chooses `token`, and gets it back in `finish`. */
export interface Delivery {
  token: string;
  id: string;
  command: string;
}

/** What has happened in the adapter since its previous reply to `receive`. */
export interface ReceivedEvents {
  deliveries: Delivery[];
  /** The ids of the jobs whose completion the queue has confirmed. */
  confirmed: string[];
}

/** The requests of a worker. They go only to an adapter that lists `consume` in its `operations`. */
export interface QueueBackend extends Backend {
  receiveEvents(concurrency: number): Promise<ReceivedEvents>;
  finishRuns(tokens: string[]): Promise<void>;
  stopConsuming(): Promise<void>;
}

/** An adapter answers `receive` within this time even if it has no events, which shows that it is running. */
export const receiveTimeoutMs = 100;

const adapterName = "the adapter";
const pageSize = 10_000;
/** The minimum time between two starts of an adapter that exits without any reply. */
const restartDelayMs = 1000;
const initialMaxSilenceMs = 5000;

const isAddress = (value: unknown): boolean => typeof value === "string" && /^[^\s\p{Cc}]{1,255}:\d{1,5}$/u.test(value);

const isMember = (member: Member | null): boolean =>
  isAddress(member?.address) &&
  ["primary", "follower", "starting", "down"].includes(member?.role as string) &&
  [member?.unhealthyReason, member?.synchronousStandbys].every((text) => typeof (text ?? "") === "string");

const isJobId = (id: unknown): boolean => typeof id === "string" && canonicalizeId(id) === id;

const isDelivery = (delivery: Delivery | null): boolean =>
  isJobId(delivery?.id) && typeof delivery?.token === "string" && typeof delivery.command === "string";

const isArrayOf = <Item>(value: unknown, isValid: (item: Item) => boolean): value is Item[] =>
  Array.isArray(value) && value.every(isValid);

/** Names the field that makes an `ok` reply to `op` invalid. */
function findInvalidField(frame: Frame, op: AdapterQuery["op"]): string | undefined {
  const { members, node, position } = frame;
  if (op === "members" && !isArrayOf(frame.operations ?? [], (name) => typeof name === "string")) return "operations";
  if (op === "members") return isArrayOf(members, isMember) && members.length > 0 ? undefined : "members";
  if (op === "receive" && !isArrayOf(frame.deliveries, isDelivery)) return "deliveries";
  if (op === "receive") return isArrayOf(frame.confirmed, isJobId) ? undefined : "confirmed";
  if (op === "finish" || op === "stop") return undefined;
  if ((op === "submit" || op === "delete") && node != null && !isAddress(node)) return "node";
  if (op === "submit" && position != null && !(typeof position === "string" && /^[!-~]{1,100}$/.test(position)))
    return "position";
  return findInvalidReplyField(frame, op);
}

export function openBackend({ masters: [command = ""], scope }: ClusterUrl, timeoutMs: number): QueueBackend {
  const maskArguments = createArgumentMasker(command);
  let connection: RpcClient | undefined;
  let restartAt = 0;
  /** It doubles at each restart until a reply comes, or an adapter that is slow to start would never get to answer. */
  let maxSilenceMs = initialMaxSilenceMs;
  let stderrWrites = Promise.resolve();

  function forwardStderr(line: string): undefined {
    stderrWrites = stderrWrites.then(() => writeStderr(`adapter: ${formatExcerpt(maskArguments(line), 2000)}`));
  }

  function getConnection(): RpcClient {
    if (connection && !connection.closeError && connection.silenceMs > Math.max(timeoutMs, maxSilenceMs)) {
      connection.abort("stayed silent", "timeout");
      maxSilenceMs *= 2;
    }
    if (connection && !connection.closeError && connection.exitCode === undefined) return connection;
    if (connection?.exitCode !== undefined && getActiveMs() < restartAt)
      throw new ClusterError("no-master", `${adapterName} exited with status ${connection.exitCode}`);
    restartAt = getActiveMs() + restartDelayMs;
    connection = new RpcClient(adapterName, ["/bin/sh", "-c", command], {
      env: { ...process.env, XCE_SCOPE: scope },
      filterStderr: forwardStderr,
      isKilledAtExit: true,
    });
    return connection;
  }

  function createReplyError({ status, message }: Frame, op: string): ClusterError {
    const suffix = typeof message === "string" ? `: ${formatExcerpt(maskArguments(message))}` : "";
    const detail = `${adapterName} answered ${op} with "${status}"${suffix}`;
    if (status === "error" || status === "unsupported") return new ClusterError("refused", detail);
    if (status === "no-master" || status === "unknown")
      return new ClusterError("no-master", detail, { maybeApplied: status === "unknown" });
    return new ClusterError("bad-reply", `${adapterName} answered ${op} with no valid "status"`);
  }

  /** Resolves to an `ok` reply, or to `undefined` for an unsupported replica read. */
  async function sendQuery<Result>(query: AdapterQuery): Promise<Result> {
    const child = getConnection();
    let frame: Frame;
    try {
      frame = await child.send({ scope, ...query }).catch(rethrowAsClusterError);
    } catch (error) {
      await stderrWrites;
      // 126 and 127: the shell cannot run a program, which no retry repairs.
      if (child.exitCode !== 126 && child.exitCode !== 127) throw error;
      throw new ClusterError("refused", (error as ClusterError).detail, { maybeApplied: true });
    }
    restartAt = 0;
    maxSilenceMs = initialMaxSilenceMs;
    if (frame.status === "unsupported" && "node" in query) return undefined as Result;
    if (frame.status !== "ok") throw createReplyError(frame, query.op);
    const invalidField = findInvalidField(frame, query.op);
    if (!invalidField) return frame as Result;
    throw new ClusterError(
      "bad-reply",
      `${adapterName} answered ${query.op} with no valid "${invalidField}": ${formatExcerpt(maskArguments(JSON.stringify(frame)))}`,
    );
  }

  async function readPage(after?: string, node?: string): Promise<Page | undefined> {
    const page = await sendQuery<Page | undefined>({ op: "list", limit: pageSize, after, ...(node && { node }) });
    const jobs = page?.jobs.map(({ id, state, command }) => ({ id, state, command }));
    return jobs && { jobs, total: page?.total, next: page?.next };
  }

  const countJobs = async (): Promise<number> => (await sendQuery<{ total: number }>({ op: "list", limit: 0 })).total;

  return {
    nodes: [adapterName],
    isSubmitIdempotent: false,
    retryAfterMs: 3000,
    probe: countJobs,
    countJobs,
    async submit(_, { id, command }) {
      const reply = await sendQuery<Acknowledgement>({ op: "submit", id, command });
      return { id: reply.id, node: reply.node ?? undefined, position: reply.position ?? undefined };
    },
    supportsDelete: async () => listsOperation(await sendQuery({ op: "members" }), "delete"),
    async delete(_, id) {
      const reply = await sendQuery<{ removed: number; node?: string }>({ op: "delete", id });
      return { removed: reply.removed, node: reply.node ?? undefined };
    },
    readPage: (_, { after }) => readPage(after) as Promise<Page>,
    replicas: { readPage: (address, { after }) => readPage(after, address) },
    purge: async () => ({ removed: (await sendQuery<{ removed: number }>({ op: "purge" })).removed, done: true }),
    async listMembers() {
      const { members } = await sendQuery<{ members: Member[] }>({ op: "members" });
      return members.map(({ address, role, unhealthyReason, synchronousStandbys, isExempt }) => ({
        address,
        role,
        unhealthyReason: unhealthyReason ? formatExcerpt(maskArguments(unhealthyReason)) : undefined,
        synchronousStandbys: synchronousStandbys ?? undefined,
        isExempt: isExempt === true || undefined,
      }));
    },
    describeCluster: async () => ({ operations: (await sendQuery<ClusterDescription>({ op: "members" })).operations }),
    receiveEvents: (concurrency) => sendQuery({ op: "receive", concurrency }),
    finishRuns: (tokens) => sendQuery({ op: "finish", tokens }),
    stopConsuming: () => sendQuery({ op: "stop" }),
    close: () => connection?.abort("is no longer needed"),
  };
}
