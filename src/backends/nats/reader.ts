/** Reads one server's copy of the stream. An unreplicated consumer runs on one server, and reads that server's store. */

import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, type ConsumerConfig, type ConsumerInfo, DeliverPolicy } from "@nats-io/jetstream";
import { createInbox, nanos } from "@nats-io/transport-node";
import type { Job, Page, RequestContext } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { callApi, convertError, type Session } from "./server.ts";

const maxPageMessages = 50_000;
const maxPageBytes = 8 * 2 ** 20;
const maxPullsPerPage = 500;
const maxPlacementAttempts = 60;
/** A consumer that is assigned to a dead server gets no reply, so the next is requested after this long. */
const hedgeDelayMs = 150;

export interface Replica {
  session: Session;
  stream: string;
  subject: string;
  serverName: string;
  timeoutMs: number;
}

/** The cluster picks a consumer's server at random, so consumers are created until one is on `serverName`. */
async function withConsumer<Result>(
  { session, stream, serverName, timeoutMs }: Replica,
  start: Partial<ConsumerConfig>,
  { signal }: RequestContext,
  use: (consumer: ConsumerInfo) => Promise<Result>,
): Promise<Result> {
  const config = {
    ...start,
    ack_policy: AckPolicy.None,
    num_replicas: 1,
    mem_storage: true,
    inactive_threshold: nanos(2 * timeoutMs),
  };
  const deleteConsumer = ({ name }: ConsumerInfo): Promise<unknown> =>
    callApi(session, timeoutMs, ({ consumers }) => consumers.delete(stream, name)).catch(() => {});
  let consumer: ConsumerInfo | undefined;
  let failure: unknown;
  for (let attempt = 0; attempt < maxPlacementAttempts && !consumer && !failure && !signal.aborted; attempt++) {
    const creation = callApi(session, timeoutMs, ({ consumers }) => consumers.add(stream, { ...config })).then(
      (created) => {
        if (!consumer && (created.cluster?.leader ?? serverName) === serverName) consumer = created;
        else deleteConsumer(created);
      },
      (error: ClusterError) => {
        if (error.kind !== "timeout") failure = error;
      },
    );
    await Promise.race([creation, sleep(hedgeDelayMs)]);
  }
  if (!consumer)
    throw failure ?? new ClusterError("not-ready", `no consumer was placed on ${formatExcerpt(serverName)}`);
  try {
    return await use(consumer);
  } finally {
    deleteConsumer(consumer);
  }
}

/** The last sequence number in the server's own store. */
export const readLastSequence = (replica: Replica, context: RequestContext): Promise<bigint> =>
  withConsumer(replica, { deliver_policy: DeliverPolicy.New }, context, async ({ delivered }) =>
    BigInt(delivered.stream_seq),
  );

/**
 * Resolves to `undefined` if no message arrives within `expiryMs`. The library's `fetch` is not used, because it does
 * not tell a timeout from the end of the stream.
 */
function pullPage(
  { session, stream, serverName, timeoutMs }: Replica,
  consumer: ConsumerInfo,
  expiryMs: number,
): Promise<Page | undefined> {
  const { address, connection } = session;
  const { promise, resolve, reject } = Promise.withResolvers<Page | undefined>();
  const fail = (reason: string): void =>
    reject(new ClusterError("not-ready", `${formatExcerpt(serverName)} ${reason}`));
  // The server's max_request_batch becomes the consumer's max_batch, and a larger pull request is rejected.
  const batchSize = consumer.config.max_batch || maxPageMessages;
  const pageSize = Math.min(consumer.num_pending, maxPageMessages, batchSize * maxPullsPerPage);
  const jobs: Job[] = [];
  let byteCount = 0;
  let lastSequence = "";
  const subscription = connection.subscribe(createInbox(), {
    callback(error, message) {
      if (error) return reject(convertError(address, error, false));
      const { reply, subject, data } = message;
      // A message without a reply subject is the status that ends the pull request.
      if (!reply) return resolve(jobs.length ? { jobs, next: lastSequence } : undefined);
      // The reply subject ends in STREAM_SEQUENCE.CONSUMER_SEQUENCE.TIME.PENDING; its long form has 3 tokens more.
      const tokens = reply.split(".");
      const offset = tokens.length === 9 ? 5 : 7;
      if (Number(tokens[offset + 1]) !== jobs.length + 1) return fail("dropped a message on its way to the client");
      lastSequence = tokens[offset] as string;
      const text = message.string();
      const separator = text.indexOf(" ");
      jobs.push({ id: text.slice(0, separator), state: "stored", command: text.slice(separator + 1) });
      byteCount += subject.length + reply.length + data.length;
      // No status follows a batch that fills either limit exactly.
      if (jobs.length === pageSize || byteCount >= maxPageBytes) {
        subscription.unsubscribe();
        resolve({ jobs, next: lastSequence });
      } else if (jobs.length % batchSize === 0) requestBatch();
    },
  });
  function requestBatch(): void {
    const batch = Math.min(batchSize, pageSize - jobs.length);
    const request = { batch, max_bytes: maxPageBytes, no_wait: true, expires: nanos(Math.ceil(expiryMs)) };
    const options = { reply: subscription.getSubject() };
    connection.publish(`$JS.API.CONSUMER.MSG.NEXT.${stream}.${consumer.name}`, JSON.stringify(request), options);
  }
  requestBatch();
  const timer = setTimeout(fail, timeoutMs, "did not finish a page");
  return promise.finally(() => {
    clearTimeout(timer);
    subscription.unsubscribe();
  });
}

/** A list ends only where a new consumer has nothing pending, since a running count can be wrong after a crash. */
export async function readReplicaPage(
  replica: Replica,
  after: string | undefined,
  context: RequestContext,
): Promise<Page> {
  const start = { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: Number(after ?? 0) + 1 };
  const tryPage = (config: Partial<ConsumerConfig>, expiryMs: number): Promise<Page | undefined> =>
    withConsumer(replica, config, context, async (consumer) =>
      consumer.num_pending
        ? Promise.try(pullPage, replica, consumer, expiryMs).catch((error) =>
            Promise.reject(convertError(replica.session.address, error, false)),
          )
        : { jobs: [] },
    );
  // NATS 2.9 counts the deleted messages at the end of a stream as pending, unless the consumer has a filter. A filter
  // relies on an index that a crash can damage, so it is used only when the first consumer delivers nothing.
  const page =
    (await tryPage(start, Math.min(500, replica.timeoutMs / 4))) ??
    (await tryPage({ ...start, filter_subject: replica.subject }, replica.timeoutMs / 2));
  if (page) return page;
  throw new ClusterError("not-ready", `${formatExcerpt(replica.serverName)} counts more messages, but delivers none`);
}
