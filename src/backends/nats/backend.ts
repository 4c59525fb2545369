/** NATS JetStream. A scope is a file-backed stream, and a job is a message: its id, a space and its command. */

import { type ApiError, DiscardPolicy, JetStreamApiError, type PubAck, StorageType } from "@nats-io/jetstream";
import {
  type Acknowledgement,
  type Backend,
  type Deletion,
  memberTimeoutMs,
  type RequestContext,
  type Submission,
} from "../../client/backend.ts";
import { ClusterError, rethrowAsUnapplied } from "../../client/errors.ts";
import type { ClusterUrl } from "../../client/url.ts";
import { createWriterCache } from "../writer-cache.ts";
import { findStream, listMembers, type StreamView } from "./members.ts";
import { type Replica, readLastSequence, readReplicaPage } from "./reader.ts";
import { callApi, convertError, readConnectionOptions, Server, type Session } from "./server.ts";

const listPeerNames = ({ info, leader }: StreamView): string[] =>
  info ? [leader, ...(info.cluster?.replicas ?? []).map(({ name }) => name)] : [];

/** The server that acknowledged a write, if it is known. A reply names none, and a slow one may be a new leader's. */
const getLeaderAddress = ({ session, leader }: StreamView, sentAt: number): string | undefined =>
  session.name === leader && performance.now() - sentAt < memberTimeoutMs ? session.address : undefined;

export async function openBackend({ masters, scope, options }: ClusterUrl, timeoutMs: number): Promise<Backend> {
  const stream = `xce-test_${scope}`;
  const subject = `xce-test.${scope}`;
  const names = { stream, subject };
  const connectionOptions = await readConnectionOptions();
  const servers = masters.map((address) => new Server(address, connectionOptions, timeoutMs));

  async function createStream(session: Session): Promise<void> {
    const defaultCount = masters.length === 1 && session.connection.info?.cluster ? 3 : Math.min(masters.length, 5);
    const replicaCount = Number(options.replicas ?? defaultCount);
    const config = {
      name: stream,
      subjects: [subject],
      storage: StorageType.File,
      num_replicas: replicaCount,
      // By default a full stream drops its oldest messages, which would be reported as lost.
      ...(options.max_bytes && { max_bytes: Number(options.max_bytes), discard: DiscardPolicy.New }),
    };
    await callApi(session, 2 * memberTimeoutMs, ({ streams }) => streams.add(config));
  }

  const withWriter = createWriterCache(async () => {
    const view = await findStream(servers, names);
    if (view.info) return view;
    await createStream(view.session);
    const created = await findStream(servers, names);
    if (created.info) return created;
    throw new ClusterError("not-ready", `the stream ${stream} was created, but is not listed yet`);
  });

  async function publishJob(view: StreamView, { id, command }: Submission): Promise<Acknowledgement> {
    const { address, connection } = view.session;
    if (connection.isClosed()) throw new ClusterError("no-master", `${address} closed the connection`);
    const startedAt = performance.now();
    let ack: Partial<PubAck> & { error?: ApiError };
    try {
      ack = (await connection.request(subject, `${id} ${command}`, { timeout: timeoutMs })).json();
      if (ack.error) throw new JetStreamApiError(ack.error);
    } catch (error) {
      throw convertError(address, error, true);
    }
    if (!ack.seq || ack.stream !== stream) {
      throw new ClusterError("bad-reply", `${address} sent a reply on ${subject} that is not a PubAck of ${stream}`);
    }
    return { id, node: getLeaderAddress(view, startedAt), position: String(ack.seq) };
  }

  async function deleteJob(view: StreamView, id: string, sequence: number, context: RequestContext): Promise<Deletion> {
    const { session } = view;
    const startedAt = performance.now();
    // A stream that has lost messages gives their sequence numbers to other jobs, so the id is verified first.
    const message = await callApi(session, timeoutMs, ({ streams }) =>
      streams.getMessage(stream, { seq: sequence }),
    ).catch(rethrowAsUnapplied);
    if (!message?.string().startsWith(`${id} `)) return { removed: 0 };
    context.signal.throwIfAborted();
    // As when a work queue completes a job, the message is removed without overwriting its bytes.
    if (await callApi(session, timeoutMs, ({ streams }) => streams.deleteMessage(stream, sequence, false)))
      return { removed: 1, node: getLeaderAddress(view, startedAt) };
    throw new ClusterError("bad-reply", `${session.address} did not confirm the deletion of message ${sequence}`);
  }

  /** Resolves to `undefined` when there is no stream. */
  async function findReplica(address: string): Promise<(Replica & { isPeer: boolean }) | undefined> {
    const server = servers[masters.indexOf(address)] as Server;
    const [view, session] = await Promise.all([findStream(servers, names), server.connect()]);
    const isPeer = listPeerNames(view).includes(session.name);
    return view.info && { session, ...names, serverName: session.name, timeoutMs, isPeer };
  }

  return {
    nodes: [`the leader of the NATS stream ${stream}`],
    // JetStream's deduplication cannot make a retry safe: it lasts two minutes, and a crash can erase its state.
    isSubmitIdempotent: false,
    probe: () => findStream(servers, names),
    submit: (_, job, context) => withWriter(context, (view) => publishJob(view, job)),
    async delete(_, id, context, position) {
      if (!position) throw new Error(`the delete of ${id} needs the position of its acknowledgement`);
      return withWriter(context, (view) => deleteJob(view, id, Number(position), context));
    },
    async readPage(_, { after }, context) {
      const { session, info, leader } = await findStream(servers, names);
      if (!info) return { jobs: [] };
      // Replicas can hold different messages at one sequence number, so a cursor is valid on one server only.
      const [, sequence, serverName = leader] = /^(\d+) (.*)$/s.exec(after ?? "") ?? [];
      const { jobs, next } = await readReplicaPage({ session, ...names, serverName, timeoutMs }, sequence, context);
      const isComplete = !next || (serverName === leader && Number(next) >= info.state.last_seq);
      return { jobs, next: isComplete ? undefined : `${next} ${serverName}` };
    },
    async purge(_, { signal }) {
      const { session, info } = await findStream(servers, names).catch(rethrowAsUnapplied);
      signal.throwIfAborted();
      if (info) await callApi(session, timeoutMs, ({ streams }) => streams.delete(stream));
      return { removed: info?.state.messages ?? 0, done: true };
    },
    listMembers: (context) => listMembers(servers, names, context),
    async describeCluster() {
      const view = await findStream(servers, names);
      const voters = view.info && listPeerNames(view).map((name) => ({ id: name, address: name }));
      return { version: view.session.connection.info?.version, voters };
    },
    replicas: {
      async readPage(address, { after }, context) {
        const replica = await findReplica(address);
        if (!replica) return { jobs: [] };
        return replica.isPeer ? readReplicaPage(replica, after, context) : undefined;
      },
      async getPosition(address, context) {
        const replica = await findReplica(address);
        return replica?.isPeer ? readLastSequence(replica, context) : 0n;
      },
    },
    close() {
      for (const server of servers) server.close();
    },
  };
}
