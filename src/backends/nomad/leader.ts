/**
 * Nomad's leader serves reads without asking its followers. One that resumes from a pause therefore serves its old
 * state until it notices its successor, and a job that the successor acknowledged would read as lost.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { array, string } from "valibot";
import type { RequestContext } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { parseReply } from "../http/replies.ts";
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
  let votesNeeded = Math.floor(parseReply(array(string()), peersReply).length / 2);
  if (votesNeeded === 0) return;

  // A successor was elected by a majority, and any two majorities share a server.
  const majority = Promise.withResolvers<true>();
  for (const other of nodes.filter((server) => server !== node)) {
    getLeader(other).then(
      (otherLeader) => otherLeader === leader && --votesNeeded === 0 && majority.resolve(true),
      () => {},
    );
  }
  // The URL may name too few servers for a majority. A leader that outlasts its lease is current too.
  if (await Promise.race([majority.promise, sleep(leaderLeaseMs, false, { ref: false })])) return;
  if ((await getLeader(node)) !== leader) throw new ClusterError("not-ready", `the leader of ${node} has just changed`);
}
