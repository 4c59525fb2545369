/** What the sentinels report: the primary, the data nodes, and their own readiness for a failover. */

import * as v from "valibot";
import { ClusterError, selectError } from "../../client/errors.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { FlatMap, type RedisConnection } from "./connection.ts";

const joinAddress = (host = "", port = ""): string => `${host.includes(":") ? `[${host}]` : host}:${port}`;

const HostAndPort = v.nullable(v.tuple([v.string(), v.string()]));

async function getPrimaryAddress(sentinel: RedisConnection, masterName: string): Promise<string> {
  const reply = await sentinel.call(HostAndPort, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterName);
  if (reply) return joinAddress(...reply);
  const advice = "end the URL with ?master=NAME, from SENTINEL MASTERS";
  throw new ClusterError(
    "refused",
    `the sentinel ${sentinel.address} knows no master "${formatExcerpt(masterName)}"; ${advice}`,
  );
}

/**
 * The node that a majority of the sentinels name. One sentinel is not enough: it may be partitioned with an old primary.
 * Any two majorities share a sentinel, so a job is never looked up on a primary older than the one that stored it.
 */
export function getMajorityPrimary(sentinels: RedisConnection[], masterName: string): Promise<string> {
  return new Promise((resolve, reject) => {
    const votes: string[] = [];
    const errors: ClusterError[] = [];
    const polls = sentinels.map(async (sentinel) => {
      try {
        const address = await getPrimaryAddress(sentinel, masterName);
        votes.push(address);
        if (votes.filter((vote) => vote === address).length > sentinels.length / 2) resolve(address);
      } catch (error) {
        if (!(error instanceof ClusterError)) return reject(error);
        errors.push(error);
        // A refusal is final only when so many refuse that no majority is left.
        if (errors.filter(({ isFinal }) => isFinal).length >= sentinels.length / 2) reject(error);
      }
    });
    Promise.all(polls).then(() => {
      const cause = selectError(errors)?.detail ?? `they name ${formatExcerpt(votes.join(", "))}`;
      reject(new ClusterError("no-master", `no majority of the sentinels names one primary: ${cause}`));
    });
  });
}

export interface SentinelView {
  primary: string;
  /** The data nodes that it knows. A healthy node's flags are `master` or `slave` alone. */
  nodes: { address: string; flags?: string; runId?: string }[];
  /** Why it could not take part in a failover. */
  unhealthyReason?: string;
}

export async function getSentinelView(
  sentinel: RedisConnection,
  masterName: string,
  sentinelCount: number,
): Promise<SentinelView> {
  const primary = await getPrimaryAddress(sentinel, masterName);
  const [master, replicas, info, quorum] = await Promise.all([
    sentinel.call(FlatMap, "SENTINEL", "MASTER", masterName),
    sentinel.call(v.array(FlatMap), "SENTINEL", "REPLICAS", masterName),
    sentinel.getInfo(),
    sentinel
      .call(v.string(), "SENTINEL", "CKQUORUM", masterName)
      .catch((error: ClusterError) => (error.detail.includes("NOQUORUM") ? undefined : Promise.reject(error))),
  ]);
  const nodes = [master, ...replicas].map((node) => ({
    address: joinAddress(node.get("ip"), node.get("port")),
    flags: node.get("flags"),
    runId: node.get("runid"),
  }));
  const reasons = [
    !quorum && "cannot reach a quorum",
    Number(master.get("num-other-sentinels")) + 1 < sentinelCount && "has not discovered every other sentinel",
    info.sentinel_tilt === "1" && "is in TILT mode",
  ];
  return { primary, nodes, unhealthyReason: reasons.find(Boolean) || undefined };
}
