/** What the sentinels report: the primary, the data nodes, and their own readiness for a failover. */

import * as v from "valibot";
import { ClusterError } from "../../client/errors.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { FlatMap, type RedisConnection } from "./connection.ts";

const joinAddress = (host = "", port = ""): string => `${host.includes(":") ? `[${host}]` : host}:${port}`;

const HostAndPort = v.nullable(v.tuple([v.string(), v.string()]));

export async function getPrimaryAddress(sentinel: RedisConnection, masterName: string): Promise<string> {
  const reply = await sentinel.call(HostAndPort, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterName);
  if (reply) return joinAddress(...reply);
  const remedy = "end the URL with ?master=NAME, from SENTINEL MASTERS";
  throw new ClusterError(
    "refused",
    `the sentinel ${sentinel.address} knows no master "${formatExcerpt(masterName)}"; ${remedy}`,
  );
}

export interface SentinelView {
  primary: string;
  /** The data nodes that it knows. A healthy node's flags are `master` or `slave` alone. */
  nodes: { address: string; flags?: string; runId?: string }[];
  /** The replicas that it knows but does not list, because they have `replica-announced no`. */
  unannouncedCount: number;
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
  const unannouncedCount = Number(master.get("num-slaves")) - replicas.length;
  return { primary, nodes, unannouncedCount, unhealthyReason: reasons.find(Boolean) || undefined };
}
