/** Roles. The primary is the leader of the scope's stream, which need not be the metadata leader. */

import { setTimeout as sleep } from "node:timers/promises";
import { JetStreamApiCodes, JetStreamApiError, type PeerInfo, type StreamInfo } from "@nats-io/jetstream";
import { type Member, memberTimeoutMs, type RequestContext } from "../../client/backend.ts";
import { ClusterError, isRefusal, selectError } from "../../client/errors.ts";
import { pollMember } from "../../client/members.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { convertError } from "./errors.ts";
import { callApi, type Server, type Session } from "./server.ts";

interface StreamNames {
  stream: string;
  subject: string;
}

/** What one server can learn of the stream. */
export interface StreamView {
  session: Session;
  /** Absent when the metadata leader has no such stream. */
  info?: StreamInfo;
  /** Empty when there is no stream. */
  leader: string;
}

const absenceConfirmationMs = 300;

/** Only the metadata leader answers this, from the cluster's assignments and not from its own disk. */
const isStreamAssigned = (session: Session, { stream, subject }: StreamNames): Promise<boolean> =>
  callApi(session, memberTimeoutMs, async ({ streams }) => (await streams.names(subject).next()).includes(stream));

async function readView(session: Session, names: StreamNames): Promise<StreamView> {
  const info = await callApi(session, memberTimeoutMs, ({ streams }) =>
    streams.info(names.stream).catch((error) => {
      if (error instanceof JetStreamApiError && error.code === JetStreamApiCodes.StreamNotFound) return undefined;
      throw error;
    }),
  );
  // A server that has not recovered the stream yet also replies "stream not found".
  if (!info && !(await isStreamAssigned(session, names))) return { session, leader: "" };
  if (info && String(info.config?.subjects) !== names.subject) {
    throw new ClusterError(
      "refused",
      `the stream ${names.stream} is not xce_test's: its subject is not ${names.subject}`,
    );
  }
  const leader = info && (info.cluster ? info.cluster.leader : session.name);
  if (leader) return { session, info, leader };
  throw new ClusterError("not-ready", `${session.address} knows no leader of the stream ${names.stream}`);
}

/** The view that a majority of `servers` shares, through the leader where possible. One alone may be partitioned. */
async function readMajorityView(servers: Server[], names: StreamNames): Promise<StreamView> {
  const { promise: majority, resolve } = Promise.withResolvers<StreamView>();
  const views: StreamView[] = [];
  const errors: ClusterError[] = [];
  const polls = servers.map(async (server) => {
    try {
      const session = await server.connect();
      const view = await readView(session, names).catch((error: ClusterError) => {
        const cause = "it is electing a leader, or is blocked, as by a full disk";
        const detail = `JetStream does not answer through ${session.address}: ${cause}`;
        throw error.kind === "timeout" ? new ClusterError("not-ready", detail) : error;
      });
      views.push(view);
      const agreeing = views.filter(({ leader }) => leader === view.leader);
      if (agreeing.length <= servers.length / 2) return;
      const direct = agreeing.find(({ session, leader }) => !leader || session.name === leader);
      if (direct) resolve(direct);
      else setTimeout(resolve, 100, view);
      await majority;
    } catch (error) {
      errors.push(error as ClusterError);
    }
  });
  const view = await Promise.race([
    majority,
    Promise.all(polls).then(() => undefined),
    sleep(2 * memberTimeoutMs, undefined, { ref: false }),
  ]);
  if (view) return view;
  const error = selectError(errors);
  if (error?.isFinal && errors.filter(({ isFinal }) => isFinal).length >= servers.length / 2) throw error;
  const reason = error?.detail ?? "they disagree, or do not answer";
  const kind = error?.kind === "not-ready" ? "not-ready" : "no-master";
  throw new ClusterError(kind, `no majority of the servers names one stream leader: ${reason}`);
}

/** A new metadata leader answers before it has applied all of its log, so a stream is absent only if it stays so. */
export async function findStream(servers: Server[], names: StreamNames): Promise<StreamView> {
  const view = await readMajorityView(servers, names);
  return view.info ? view : sleep(absenceConfirmationMs).then(() => readMajorityView(servers, names));
}

function getPeerProblem({ current, offline, active, lag = 0 }: PeerInfo): string | undefined {
  const silenceMs = active / 1e6;
  // The leader sends a heartbeat every second, but keeps `current` for ten.
  if (offline || silenceMs > 3000) return "does not answer the stream's leader";
  // Under load, a follower that answers is often a few entries behind.
  const isKeepingUp = silenceMs > 0 && silenceMs < 250 && lag < 1000;
  return current || isKeepingUp ? undefined : `is not current (lag ${lag})`;
}

type Poll = Member & { view?: StreamView; refusal?: ClusterError };

async function pollServer(server: Server, names: StreamNames, context: RequestContext): Promise<Poll> {
  const { address } = server;
  let member: Member = { address, role: "down" };
  const view = await pollMember(context, async () => {
    const session = await server.connect();
    // JetStream is silent during an election, so only a PING shows that the server is up.
    await session.connection.flush().catch((error) => Promise.reject(convertError(address, error, false)));
    member = { address, role: "starting", id: session.name };
    return (await Promise.all([readView(session, names), isStreamAssigned(session, names)]))[0];
  });
  if (isRefusal(view)) return { address, role: "starting", unhealthyReason: view.detail, refusal: view };
  return view instanceof ClusterError ? member : { ...member, view };
}

export async function listMembers(servers: Server[], names: StreamNames, context: RequestContext): Promise<Member[]> {
  const polls = await Promise.all(servers.map((server) => pollServer(server, names, context)));
  const refusals = polls.flatMap(({ refusal }) => refusal ?? []);
  if (refusals.length >= servers.length / 2) throw refusals[0];
  // Without a stream there is no leader, and listing the members must not create one.
  const substitute = polls.some(({ view }) => view?.info) ? undefined : polls.find(({ view }) => view)?.id;
  return polls.map(({ view, refusal, ...member }): Member => {
    if (!view) return member;
    if (!view.info) return substitute ? { ...member, role: member.id === substitute ? "primary" : "follower" } : member;
    if (view.leader === member.id) return { ...member, role: "primary" };
    const peer = view.info.cluster?.replicas?.find(({ name }) => name === member.id);
    const isLeaderListed = polls.some(({ id }) => id === view.leader);
    const unhealthyReason = isLeaderListed
      ? peer && getPeerProblem(peer)
      : `follows ${formatExcerpt(view.leader)}, which is down or is not in the URL`;
    return { ...member, role: "follower", unhealthyReason, isExempt: !peer || undefined };
  });
}
