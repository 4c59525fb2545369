/** The kinds of anomaly, and the sentence for each that `expect-acked`, the soak and the reports all use. */

/** In the order in which they are reported. */
export const anomalyKinds = [
  "lost",
  "corrupted",
  "diverged",
  "duplicated",
  "unexpected",
  "resurrected",
  "position-reused",
  "repeated",
  "stalled",
] as const;

interface AnomalySummary {
  kind: (typeof anomalyKinds)[number];
  count: number;
  /** The number of jobs that had to exist. A loss is stated as a share of it. */
  checked?: number;
  /** The acknowledged deletes that were undone. Any other resurrected job was purged. */
  deletes?: { count: number }[];
}

/** Returns a sentence with no full stop. `location` names the replicas that show the anomaly, as in "nodes 1 and 2". */
export function describeAnomaly(
  { kind, count, checked, deletes = [] }: AnomalySummary,
  location = "the cluster",
): string {
  const number = count.toLocaleString("en-US");
  const [jobs, is, was, has] = count === 1 ? ["job", "is", "was", "has"] : ["jobs", "are", "were", "have"];
  const deletedCount = deletes.reduce((sum, range) => sum + range.count, 0);
  const removal = deletedCount === 0 ? "purge" : deletedCount === count ? "delete" : "delete or purge";
  return {
    lost: `${checked ? `${count} of ${checked} acknowledged jobs` : `${number} acknowledged ${jobs}`} ${is} missing from ${location}`,
    corrupted: `${number} ${jobs} on ${location} ${has} a payload other than the one submitted`,
    diverged: `${number} acknowledged ${jobs} that the primary has ${is} missing from ${location}`,
    duplicated: `${number} ${jobs} that ${was} sent once ${is} stored more than once on ${location}`,
    unexpected: `${number} ${jobs} that ${was} refused or never sent ${is} stored on ${location}`,
    resurrected: `${number} ${jobs} ${is} back on ${location} after an acknowledged ${removal}`,
    "position-reused": `${number} ${jobs} ${was} acknowledged at a position that is not above that of an earlier job`,
    repeated: `${number} ${jobs} ${was} delivered again after the queue had confirmed the completion`,
    stalled: `${number} acknowledged ${jobs} never finished a run, and may still be in the queue`,
  }[kind];
}
