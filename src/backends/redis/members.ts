/** The data nodes' roles, as each reports its own. The sentinels' views lag, and count only towards health. */

import { isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import * as v from "valibot";
import type { Member, RequestContext } from "../../client/backend.ts";
import { ClusterError, isRefusal } from "../../client/errors.ts";
import { describeFailedMember, pollMember, probeMember } from "../../client/members.ts";
import { splitAddress } from "../../client/url.ts";
import { formatExcerpt } from "../../platform/text.ts";
import type { Info, RedisConnection } from "./connection.ts";
import { getSentinelView, type SentinelView } from "./sentinels.ts";

/** Sentinels poll the primary for its replicas this often. */
const discoveryIntervalSeconds = 10;
const compareAddresses = new Intl.Collator("en", { numeric: true }).compare;

type SentinelPoll = SentinelView | ClusterError;

/** One process. Sentinels may know it under a host name and under an IP address. */
interface DataNode {
  address: string;
  aliases: string[];
  info: Info | ClusterError;
}

const isLoading = (info: Info): boolean => info.loading === "1" || info.async_loading === "1";

/** Why a follower's data and offset cannot be compared with the primary's, or `undefined` if they can. */
export function getReplicationError(info: Info, primary: Info | undefined): string | undefined {
  if (isLoading(info)) return "is loading its data";
  if (info.master_sync_in_progress === "1") return "is resynchronising with the primary";
  const isLinked = info.role === "master" ? info.run_id === primary?.run_id : info.master_link_status === "up";
  return isLinked && info.master_replid === primary?.master_replid ? undefined : "does not replicate the primary";
}

function findMismatch(view: SentinelPoll, aliases: string[], isPrimary: boolean): string | undefined {
  if (view instanceof ClusterError) return view.kind === "refused" ? `refuses: ${view.detail}` : "does not answer";
  if (isPrimary && !aliases.includes(view.primary)) return `names ${formatExcerpt(view.primary)} as the primary`;
  const flags = view.nodes.filter(({ address }) => aliases.includes(address)).map((node) => node.flags);
  if (flags.length === 0) return "does not know it yet";
  return flags.includes(isPrimary ? "master" : "slave")
    ? view.unhealthyReason
    : `flags it as ${formatExcerpt(flags.join())}`;
}

async function pollSentinels(
  sentinels: RedisConnection[],
  masterName: string,
  context: RequestContext,
): Promise<SentinelPoll[]> {
  const views = await Promise.all(
    sentinels.map((sentinel) => pollMember(context, () => getSentinelView(sentinel, masterName, sentinels.length))),
  );
  const refusals = views.filter(isRefusal);
  if (refusals.length >= sentinels.length / 2) throw refusals[0];
  if (views.some((view) => !(view instanceof ClusterError))) return views;
  throw refusals[0] ?? new ClusterError("no-master", "no sentinel answers, so the data nodes are not known");
}

/** Merges the addresses that have one `run_id`. For a node that is down, it uses the last one that a sentinel saw. */
async function pollDataNodes(
  views: SentinelPoll[],
  getInfo: (address: string) => Promise<DataNode["info"]>,
): Promise<DataNode[]> {
  const rowsByAddress = Map.groupBy(
    views.flatMap((view) => (view instanceof ClusterError ? [] : view.nodes)),
    ({ address }) => address,
  );
  const rows = await Promise.all(
    [...rowsByAddress].map(async ([address, sentinelRows]) => {
      const info = await getInfo(address);
      const runId = info instanceof ClusterError ? sentinelRows.find((row) => row.runId)?.runId : info.run_id;
      return { address, info, runId, isIpAddress: Number(isIP(splitAddress(address).host) > 0) };
    }),
  );
  // A host name comes from the configuration and its IP address appears only after a failover, so the name is kept.
  rows.sort((a, b) => a.isIpAddress - b.isIpAddress || compareAddresses(a.address, b.address));
  return [...Map.groupBy(rows, ({ runId, address }) => runId ?? address).values()]
    .map((group): DataNode => {
      const aliases = group.map(({ address }) => address);
      const { info } = group.find((row) => !(row.info instanceof ClusterError)) ?? (group[0] as (typeof rows)[0]);
      return { address: aliases[0] as string, aliases, info };
    })
    .sort((a, b) => compareAddresses(a.address, b.address));
}

export async function listDataNodes(
  sentinels: RedisConnection[],
  masterName: string,
  connect: (address: string) => RedisConnection,
  context: RequestContext,
): Promise<(Member & { aliases: string[] })[]> {
  const getInfo = (address: string): Promise<DataNode["info"]> =>
    probeMember(context, () => connect(address).getInfo());
  const views = await pollSentinels(sentinels, masterName, context);
  const nodes = await pollDataNodes(views, getInfo);
  const primary = nodes
    .map(({ info }) => info)
    .find((info): info is Info => !(info instanceof ClusterError) && info.role === "master");

  async function getLagReason(address: string, info: Info): Promise<string | undefined> {
    const hasCaughtUp = (current: DataNode["info"]): boolean =>
      !(current instanceof ClusterError) && Number(current.master_repl_offset) >= Number(primary?.master_repl_offset);
    // On a busy cluster a replica is always slightly behind, so it is polled twice.
    if (hasCaughtUp(info) || hasCaughtUp(await sleep(100).then(() => getInfo(address)))) return undefined;
    return "has not caught up with the primary";
  }

  /** A failed save blocks writes only under some settings, and then `PING` fails as a write would. */
  async function getDiskError(address: string, info: Info): Promise<string | undefined> {
    if (info.rdb_last_bgsave_status !== "err" && info.aof_last_write_status !== "err") return undefined;
    const reply = await pollMember(context, () => connect(address).call(v.string(), "PING"));
    return isRefusal(reply) && reply.detail.includes("MISCONF")
      ? `cannot write to its disk: ${reply.detail}`
      : undefined;
  }

  function getPrimaryError(info: Info): string | undefined {
    const replicaCount = Number(info.connected_slaves);
    const maxMemory = Number(info.maxmemory);
    if (
      maxMemory &&
      info.maxmemory_policy === "noeviction" &&
      Number(info.used_memory) - Number(info.mem_not_counted_for_evict) > maxMemory
    )
      return "is over its maxmemory, and refuses writes";
    const unannouncedCount = Math.max(
      ...views.map((view) => (view instanceof ClusterError ? 0 : view.unannouncedCount)),
    );
    if (replicaCount >= nodes.length + unannouncedCount) return "has a replica that no sentinel knows yet";
    // Just after a start, the replicas may not have connected yet. A primary that stays alone is taken to have none.
    const isStarting = sentinels.length > 1 && Number(info.uptime_in_seconds) <= discoveryIntervalSeconds;
    return replicaCount === 0 && isStarting ? "has no replica" : undefined;
  }

  return Promise.all(
    nodes.map(async ({ address, aliases, info }) => {
      if (info instanceof ClusterError) return { ...describeFailedMember(address, info), aliases };
      if (isLoading(info)) return { address, aliases, role: "starting" };
      const isPrimary = info.role === "master";
      const mismatches = sentinels.map((sentinel, index) => {
        const mismatch = findMismatch(views[index] as SentinelPoll, aliases, isPrimary);
        return mismatch && `waits for the sentinel ${sentinel.address}, which ${mismatch}`;
      });
      const unhealthyReason =
        (await getDiskError(address, info)) ??
        (isPrimary
          ? getPrimaryError(info)
          : (getReplicationError(info, primary) ?? (await getLagReason(address, info)))) ??
        mismatches.find(Boolean);
      return { address, aliases, role: isPrimary ? "primary" : "follower", unhealthyReason };
    }),
  );
}
