/** Describes the anomalies of a check, as data and as text. */

import type { ClusterUrl } from "../client/url.ts";
import { comparePositions, type Entry } from "../journal/format.ts";
import { type JournalSnapshot, readJournal } from "../journal/reader.ts";
import type { AnomalyJobs, Comparison, ObservedReplica } from "./anomalies.ts";
import type { AcknowledgementRange, Anomaly, AnomalyKind } from "./check-result.ts";
import { collectGarbage, type History } from "./history.ts";
import { Mismatch } from "./snapshot.ts";
import { anomalyKinds, describeAnomaly } from "./wording.ts";

const maxReportedJobs = 200;
const maxPrintedIds = 20;
/** The journal lines of a job that are still to be found. */
const [submitBit, deleteBit] = [1, 2];

const describeSubmit = ({ id, end, node, position }: Entry): Anomaly["jobs"][number] => ({
  id,
  ackedAt: end,
  ackedBy: node,
  position,
});

function createAnomaly(kind: AnomalyKind, jobs: AnomalyJobs, history: History, replicas: ObservedReplica[]): Anomaly {
  const { indexes } = jobs;
  const { earlierJob } = history.positions;
  const hasIntactCopies = kind === "lost" || kind === "corrupted" || kind === "diverged";
  const holders = replicas.flatMap(({ address, observation: { mismatches } }) => {
    const isIntact = (index: number): boolean => !((mismatches[index] ?? 0) & (Mismatch.missing | Mismatch.corrupted));
    const count = indexes.reduce((sum, index) => sum + Number(isIntact(index)), 0);
    return hasIntactCopies && address && count ? { address, count } : [];
  });
  return {
    kind,
    count: indexes.length,
    addresses: replicas.flatMap((replica) => (jobs.replicas.has(replica) && replica.address) || []),
    holders,
    acknowledgements: [],
    ...(kind === "position-reused" && earlierJob && { earlierJob: describeSubmit(earlierJob) }),
    jobs: indexes.slice(0, maxReportedJobs).map((index) => ({ id: history.getId(index) })),
  };
}

function addAcknowledgement(ranges: AcknowledgementRange[], { node: address, end, position }: Entry): void {
  const range = ranges.find((candidate) => candidate.address === address);
  if (!range) {
    ranges.push({
      address,
      count: 1,
      firstAckedAt: end,
      lastAckedAt: end,
      firstPosition: position,
      lastPosition: position,
    });
    return;
  }
  range.count++;
  range.firstAckedAt = Math.min(range.firstAckedAt, end);
  range.lastAckedAt = Math.max(range.lastAckedAt, end);
  // Concurrent replies arrive in any order, so the first in time need not have the lowest position.
  const positions = [range.firstPosition, range.lastPosition, position]
    .flatMap((text) => text ?? [])
    .sort(comparePositions);
  Object.assign(range, { firstPosition: positions[0], lastPosition: positions.at(-1) });
}

function addEvidence(anomaly: Anomaly, entry: Entry, job: object): void {
  if (entry.outcome === "acked") {
    addAcknowledgement(anomaly.acknowledgements, entry);
    Object.assign(job, describeSubmit(entry));
  } else {
    anomaly.deletes ??= [];
    addAcknowledgement(anomaly.deletes, entry);
    Object.assign(job, { deletedAt: entry.end, deletedBy: entry.node });
  }
}

/** The history does not keep nodes and positions, so the journals are read again for the jobs that need them. */
export async function collectEvidence(
  comparison: Pick<Comparison, "anomalies">,
  replicas: ObservedReplica[],
  history: History,
  journals: JournalSnapshot[],
  url: ClusterUrl,
): Promise<Anomaly[]> {
  const reports = anomalyKinds.flatMap((kind) => {
    const jobs = comparison.anomalies.get(kind);
    if (!jobs) return [];
    const pendingLines = new Uint8Array(history.size);
    for (const index of jobs.indexes) pendingLines[index] = kind === "resurrected" ? submitBit | deleteBit : submitBit;
    const anomaly = createAnomaly(kind, jobs, history, replicas);
    return { anomaly, pendingLines, jobsById: new Map(anomaly.jobs.map((job) => [job.id, job])) };
  });
  for (const journal of reports.length > 0 ? journals : []) {
    for await (const { rows } of readJournal(journal, url)) {
      collectGarbage(history.size, rows.length);
      for (const row of rows) {
        if (typeof row !== "object" || (row.outcome !== "acked" && row.outcome !== "deleted")) continue;
        const index = history.resolveIndex(row.id);
        const bit = row.outcome === "acked" ? submitBit : deleteBit;
        for (const { anomaly, pendingLines, jobsById } of reports) {
          const pendingBits = pendingLines[index] ?? 0;
          if (!(pendingBits & bit)) continue;
          pendingLines[index] = pendingBits & ~bit;
          addEvidence(anomaly, row, jobsById.get(row.id) ?? {});
        }
      }
    }
  }
  return reports.map(({ anomaly }) => anomaly);
}

/** The text that `expect-acked` prints for one anomaly. */
export function formatAnomaly(anomaly: Anomaly, checked: number, hasLostFile: boolean): string {
  const { kind, count, addresses, jobs } = anomaly;
  const heading = `${kind}: ${describeAnomaly({ ...anomaly, checked }, addresses.join(", ") || undefined)}:`;
  const lines = [heading, ...jobs.slice(0, maxPrintedIds).map(({ id }) => id)];
  const hint = kind === "lost" && !hasLostFile ? "; --lost FILE writes them all" : "";
  if (count > maxPrintedIds) lines.push(`and ${count - maxPrintedIds} more${hint}`);
  return lines.join("\n  ");
}
