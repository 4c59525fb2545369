/** Roles, from what each server reports of itself. Several can be writable; the highest timeline is the primary. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Member, RequestContext } from "../../client/backend.ts";
import { ClusterError, selectError } from "../../client/errors.ts";
import { describeFailedMember, pollMember } from "../../client/members.ts";
import type { Server } from "./server.ts";

/** Patroni's default for `maximum_lag_on_failover`. */
const maxLagBytes = 2 ** 20;

interface ServerStatus {
  isStandby: boolean;
  /** Null on a standby that is not streaming, and on any standby for a user without pg_read_all_stats. */
  timeline: number | null;
  /** Null if the standby has a WAL receiver whose status is hidden from a user without pg_read_all_stats. */
  isStreaming: boolean | null;
  /** Bytes of WAL that a standby has received. */
  receivedPosition: number | null;
  /** Bytes of WAL flushed on a primary, or replayed on a standby. */
  position: number;
  /** With the port, it tells apart servers that share a `system_identifier`. */
  startTime: string;
  port: string;
  standbyNames: string;
}

const statusQuery = `
  SELECT standby AS "isStandby",
    CASE WHEN standby THEN (SELECT received_tli FROM pg_stat_wal_receiver WHERE status = 'streaming')
      ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END AS timeline,
    'streaming' IN (SELECT status FROM pg_stat_wal_receiver) AS "isStreaming",
    (pg_last_wal_receive_lsn() - '0/0')::float8 AS "receivedPosition",
    (CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::float8 AS position,
    extract(epoch FROM pg_postmaster_start_time())::text AS "startTime", current_setting('port') AS port,
    current_setting('synchronous_standby_names') AS "standbyNames"
  FROM pg_is_in_recovery() AS standby`;

interface Poll {
  server: Server;
  status?: ServerStatus;
  error?: ClusterError;
}

async function pollServers(servers: Server[], context: RequestContext): Promise<Poll[]> {
  const polls = await Promise.all(
    servers.map(async (server): Promise<Poll> => {
      const rows = await pollMember(context, () => server.read<ServerStatus>(statusQuery), server.address);
      return rows instanceof ClusterError ? { server, error: rows } : { server, status: rows[0] };
    }),
  );
  // One server's refusal does not end a command that the others can serve.
  const refusal = polls.find(({ error }) => error?.isFinal)?.error;
  if (refusal && polls.filter(({ status }) => status).length <= servers.length / 2) throw refusal;
  return polls;
}

/** The writable servers on the highest timeline. There are none if a standby streams from an even higher timeline. */
function selectPrimaries(polls: Poll[]): Poll[] {
  const highestTimeline = Math.max(...polls.map(({ status }) => status?.timeline ?? 0));
  return polls.filter(({ status }) => status && !status.isStandby && status.timeline === highestTimeline);
}

const formatServerId = ({ startTime, port }: ServerStatus): string => `${port}@${startTime}`;

export async function findPrimary(servers: Server[], context: RequestContext): Promise<Server> {
  const polls = await pollServers(servers, context);
  const [primary, ...others] = selectPrimaries(polls);
  if (!primary?.status) {
    const error = selectError(polls.flatMap(({ error }) => error ?? []));
    const detail = `no server is the primary: ${error?.detail ?? "all are standbys, or on an old timeline"}`;
    throw new ClusterError(error?.isFinal ? "refused" : "no-master", detail);
  }
  const primaryId = formatServerId(primary.status);
  const otherPrimary = others.find(({ status }) => status && formatServerId(status) !== primaryId);
  if (!otherPrimary) return primary.server;
  const addresses = `${primary.server.address} and ${otherPrimary.server.address}`;
  throw new ClusterError("not-ready", `${addresses} are both writable on timeline ${primary.status.timeline}`);
}

function getUnhealthyReason(status: ServerStatus, primary: ServerStatus | undefined): string | undefined {
  if (status.isStandby && !status.isStreaming) return "is not streaming from a primary";
  if (status.timeline !== null && status.timeline !== primary?.timeline && (primary || !status.isStandby)) {
    return `is on the old timeline ${status.timeline}`;
  }
  const lagBytes = (primary?.position ?? 0) - status.position;
  return lagBytes > maxLagBytes ? `is ${lagBytes} bytes of WAL behind the primary` : undefined;
}

/**
 * A receiver whose status is hidden may be stalled, as on a former primary whose WAL has diverged. It counts as streaming
 * only if it has exactly the primary's WAL, or receives more between two polls.
 */
async function pollWithStreamingStatus(servers: Server[], context: RequestContext): Promise<Poll[]> {
  async function pollAndCompare(previousPolls?: Poll[]): Promise<Poll[]> {
    const polls = await pollServers(servers, context);
    const primaryPosition = selectPrimaries(polls)[0]?.status?.position;
    for (const [index, { status }] of polls.entries()) {
      if (status?.isStreaming !== null) continue;
      const previousPosition = previousPolls?.[index]?.status?.receivedPosition ?? Infinity;
      const position = status.receivedPosition ?? 0;
      if (position === primaryPosition || position > previousPosition) status.isStreaming = true;
    }
    return polls;
  }
  const polls = await pollAndCompare();
  return polls.some(({ status }) => status?.isStreaming === null) ? sleep(100, polls).then(pollAndCompare) : polls;
}

/** Until Patroni's strict mode has chosen a standby, it names `*`, `ANY 1 (*)` or, from version 5, a placeholder. */
const noStandbyPattern = /^$|\*|__patroni_strict_sync_replica_placeholder__/;

export async function listMembers(servers: Server[], context: RequestContext): Promise<Member[]> {
  const polls = await pollWithStreamingStatus(servers, context);
  const [primary] = selectPrimaries(polls);
  return polls.map(({ server: { address }, status, error }): Member => {
    if (!status) return describeFailedMember(address, error as ClusterError);
    const { isStandby, standbyNames } = status;
    return {
      address,
      role: isStandby ? "follower" : "primary",
      id: formatServerId(status),
      unhealthyReason: getUnhealthyReason(status, primary?.status),
      synchronousStandbys: isStandby || noStandbyPattern.test(standbyNames) ? undefined : standbyNames,
    };
  });
}
