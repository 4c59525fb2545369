/** Roles. The primary is the leader of the scope's stream, which need not be the metadata leader. */

import { setTimeout as sleep } from "node:timers/promises";
import { JetStreamApiCodes, JetStreamApiError, type PeerInfo, type StreamInfo } from "@nats-io/jetstream";
import { type Member, memberTimeoutMs, type RequestContext } from "../../client/backend.ts";
import { ClusterError, isRefusal } from "../../client/errors.ts";
import { describeFailedMember, pollMember } from "../../client/members.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { waitForMajority } from "../majority.ts";
import { callApi, convertError, type Server, type Session } from "./server.ts";

interface StreamNames {
  stream: string;
  subject: string;
}

/** The state of the stream, as one server reports it. */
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

/** As `readView`, connecting first. It gives up on a server whose connection hangs. */
async function pollView(server: Server, names: StreamNames): Promise<StreamView> {
  const session = await Promise.race([server.connect(), sleep(2 * memberTimeoutMs, undefined, { ref: false })]);
  if (!session) throw new ClusterError("timeout", `${server.address} did not answer`);
  return readView(session, names).catch((error: ClusterError) => {
    const cause = "it is electing a leader, or is blocked, as by a full disk";
    const detail = `JetStream does not answer through ${server.address}: ${cause}`;
    throw error.kind === "timeout" ? new ClusterError("not-ready", detail) : error;
  });
}

/** The view that a majority of `servers` shares. It is the leader's own, unless the leader is slow to answer. */
async function readMajorityView(servers: Server[], names: StreamNames): Promise<StreamView> {
  const views = servers.map((server) => pollView(server, names));
  const leader = await waitForMajority(
    views.map(async (view) => (await view).leader),
    "servers",
  );
  return Promise.any(
    views.map(async (pendingView) => {
      const view = await pendingView;
      if (view.leader !== leader) throw new Error("this server is not part of the majority");
      return leader && view.session.name !== leader ? sleep(100, view) : view;
    }),
  );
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
  let member: Member | undefined;
  const view = await pollMember(context, async () => {
    const session = await server.connect();
    // JetStream is silent during an election, so only a PING shows that the server is up.
    await session.connection.flush().catch((error) => Promise.reject(convertError(address, error, false)));
    member = { address, role: "starting", id: session.name };
    return (await Promise.all([readView(session, names), isStreamAssigned(session, names)]))[0];
  });
  if (isRefusal(view)) return { address, role: "starting", unhealthyReason: view.detail, refusal: view };
  if (view instanceof ClusterError) return member ?? describeFailedMember(address, view);
  return { address, role: "starting", id: view.session.name, view };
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
