/** The roles of Nomad's servers, and the confirmation that their leader is current. */

import { setTimeout as sleep } from "node:timers/promises";
import { array, type InferOutput, object, optional, pipe, regex, string, transform } from "valibot";
import type { ClusterDescription, Member, RequestContext } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { describeFailedMember, pollMember, probeMember } from "../../client/members.ts";
import { getActiveMs } from "../../platform/clock.ts";
import type { Reply } from "../http.ts";
import { parseReply } from "../http.ts";
import { waitForMajority } from "../majority.ts";
import { type Api, createNomadError } from "./api.ts";
import type { ScopeJobs } from "./jobs.ts";

/** A follower learns of a commit shortly after the leader makes it, so on a busy cluster it is given this long. */
const catchUpTimeoutMs = 400;

const Integer = pipe(string(), regex(/^\d+$/), transform(Number));
const Raft = object({
  state: string(),
  applied_index: Integer,
  commit_index: Integer,
  num_peers: Integer,
  latest_configuration: optional(string(), ""),
});
const Tags = object({ id: optional(string()), build: optional(string()), nonvoter: optional(string()) });
const Self = object({
  member: optional(object({ Tags: optional(Tags) })),
  stats: object({ raft: optional(Raft), nomad: optional(object({ leader_addr: string() })) }),
});

type Server = InferOutput<typeof Raft> & InferOutput<typeof Tags> & { leader?: string };

const fetchSelf = (api: Api, node: string, context: RequestContext): Promise<Reply> =>
  api.send(node, "GET", "agent/self", context);

function parseServer(reply: Reply): Server {
  if (reply.status !== 200) throw createNomadError(reply);
  const { member, stats } = parseReply(Self, reply);
  if (!stats.raft) throw new ClusterError("refused", `${reply.node} is a Nomad client; the URL must name the servers`);
  return { ...stats.raft, ...member?.Tags, leader: stats.nomad?.leader_addr };
}

/** Reads the voters from `agent/self`, because `operator/raft/configuration` would need a management token. */
export async function describeServers(api: Api, node: string, context: RequestContext): Promise<ClusterDescription> {
  const reply = await fetchSelf(api, node, context);
  // A token needs no agent policy to submit and check jobs.
  if (reply.status === 403) return {};
  const { build, latest_configuration } = parseServer(reply);
  const voters = [...latest_configuration.matchAll(/\{Suffrage:Voter ID:(\S+) Address:([^\s}]+)\}/g)];
  if (voters.length === 0) throw new ClusterError("not-ready", `${node} has not joined a Raft cluster`);
  return { version: build, voters: voters.map(([, id = "", address = ""]) => ({ id, address })) };
}

export async function listServers(
  api: Api,
  nodes: string[],
  scopeJobs: ScopeJobs,
  context: RequestContext,
): Promise<Member[]> {
  /** A server that has not loaded its state knows no token. A denial counts only when a serving cluster agrees on it. */
  async function isDeniedByAll(node: string): Promise<boolean> {
    const index = await probeMember(context, (probeContext) => scopeJobs.getIndex(node, false, probeContext));
    if (index instanceof ClusterError) return false;
    const replies = await Promise.all(
      nodes.map((other) => probeMember(context, (probeContext) => fetchSelf(api, other, probeContext))),
    );
    return replies.every((reply) => reply instanceof ClusterError || reply.status === 403);
  }

  const pollServer = (node: string): Promise<Server | ClusterError> =>
    probeMember(context, async (probeContext) => {
      const reply = await fetchSelf(api, node, probeContext);
      if (reply.status !== 403 || (await isDeniedByAll(node))) return parseServer(reply);
      throw new ClusterError("not-ready", `${node} does not know the token yet`);
    });

  const servers = await Promise.all(nodes.map(pollServer));
  const leader = servers.find(
    (server): server is Server => !(server instanceof ClusterError) && server.state === "Leader",
  );
  const leaderAddress = leader && nodes[servers.indexOf(leader)];
  /** Resolves to NaN if the server does not answer, so that every comparison with the index is false. */
  async function pollJobsIndex(node: string, stale: boolean): Promise<number> {
    const index = await pollMember(context, (probeContext) => scopeJobs.getIndex(node, stale, probeContext));
    return index instanceof ClusterError ? Number.NaN : index;
  }
  const leaderJobsIndex = leaderAddress ? await pollJobsIndex(leaderAddress, false) : 0;
  const deadline = getActiveMs() + catchUpTimeoutMs;

  return Promise.all(
    nodes.map(async (address, index): Promise<Member> => {
      for (
        let server = servers[index] as Server | ClusterError;
        ;
        server = await sleep(25).then(() => pollServer(address))
      ) {
        if (server instanceof ClusterError) return describeFailedMember(address, server);
        const { id, state } = server;
        if (state === "Leader") return { address, id, role: "primary" };
        // Raft's other states are Candidate and Shutdown.
        if (state !== "Follower" || !server.leader) return { address, id, role: "starting" };
        const follower: Member = { address, id, role: "follower" };
        // Autopilot removes a dead server, and adds it back without a vote at first. It then counts no peers.
        if (server.num_peers === 0 && !server.nonvoter) return { ...follower, unhealthyReason: "has no vote yet" };
        // applied_index counts thousands of entries that are only queued, so the state must have the leader's jobs too.
        const hasLog = server.applied_index >= (leader?.commit_index ?? 0);
        if (hasLog && (await pollJobsIndex(address, true)) >= leaderJobsIndex) return follower;
        if (getActiveMs() > deadline) return { ...follower, unhealthyReason: "has not caught up" };
      }
    }),
  );
}

/** Raft's leader lease: a running leader that has been replaced steps down within this time. */
const leaderLeaseMs = 500;

/**
 * Resolves once the leader to which `node` forwards reads has every job that was acknowledged before this call. Nomad's
 * leader serves reads without asking its followers, so one that resumes from a pause serves its old state until it
 * notices its successor. The jobs that the successor acknowledged would then be reported as lost.
 */
export async function confirmLeader(api: Api, nodes: string[], node: string, context: RequestContext): Promise<void> {
  // With `stale`, each server answers from its own state. These two endpoints need no token.
  const getLeader = async (server: string): Promise<string> =>
    parseReply(string(), await api.call(server, "GET", "status/leader?stale=true", context));
  const [leader, peersReply] = await Promise.all([
    getLeader(node),
    api.call(node, "GET", "status/peers?stale=true", context),
  ]);
  if (!leader) throw new ClusterError("no-master", `${node} says: No cluster leader`);
  const voterCount = parseReply(array(string()), peersReply).length;
  if (voterCount <= 1) return;

  const lease = sleep(leaderLeaseMs, undefined, { ref: false });
  const votes = nodes.map(async (server) => (server === node ? leader : getLeader(server)));
  if ((await Promise.race([waitForMajority(votes, "servers", voterCount).catch(() => {}), lease])) === leader) return;
  // The URL may name too few servers for a majority. A leader that outlasts its lease is current too.
  await lease;
  if ((await getLeader(node)) !== leader) throw new ClusterError("not-ready", `the leader of ${node} has just changed`);
}
