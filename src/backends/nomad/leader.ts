/**
 * Nomad's leader serves reads without asking its followers. One that resumes from a pause therefore serves its old
 * state until it notices its successor, and a job that the successor acknowledged would read as lost.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { array, string } from "valibot";
import type { RequestContext } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { parseReply } from "../http.ts";
import { waitForMajority } from "../majority.ts";
import type { Api } from "./api.ts";

/** Raft's leader lease: a running leader that has been replaced steps down within this time. */
const leaderLeaseMs = 500;

/** Resolves once the leader to which `node` forwards reads has all that was acknowledged before this call. */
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
