/** A hunt's `result.json`, format version 1. Its reports are rendered from this file alone. Times are epoch milliseconds. */

import { join, relative } from "node:path";
import * as v from "valibot";
import { getMostSevere } from "../checker/verdict.ts";
import { count, createList, text, time } from "../platform/schema.ts";
import { createUsageError } from "../platform/status.ts";
import { sumBy } from "./format.ts";
import { message, verdict } from "./result.ts";

const counts = v.record(text, count);

const finding = v.object({
  /** The run directory of the shortest plan, relative to the hunt's directory. */
  directory: text,
  verdict,
  /** The kind of the anomaly, or `liveness`. */
  kind: text,
  /** Findings with the same kind and the same actions have the same key, in any hunt. */
  key: text,
  reason: message,
  /** What the shortest plan did, as sentences. */
  steps: createList(message, 10_000),
  /** How many of its steps inject a fault or run a maintenance command. */
  actionCount: count,
  nodeCount: count,
  variants: createList(text),
  /** The shortest plan was run again `replayCount` times, and the finding came back in `recurrenceCount` of them. */
  replayCount: count,
  recurrenceCount: count,
  /** How many of the search's plans had this finding. */
  sightingCount: count,
  /** From the start of the hunt to the first sighting. */
  foundAfterMs: time,
});

export const huntResultSchema = v.object({
  version: v.literal(1),
  /** A soak's result has no `type`. */
  type: v.literal("hunt"),
  verdict,
  reason: message,
  exitCode: count,
  seed: v.number(),
  startedAt: time,
  endedAt: time,
  command: message,
  outputDirectory: text,
  cluster: v.object({ name: text, version: v.optional(message), settings: v.record(text, message) }),
  findings: createList(finding),
  /** What the search ran. The runs that confirm and shrink a finding are not counted. */
  coverage: v.object({
    planCount: count,
    roundCount: count,
    /** The rounds that ended without a verdict on the cluster, or that injected nothing. */
    untestedRoundCount: count,
    /** How often each action was injected, and how many plans had each variant and each number of nodes. */
    actions: counts,
    variants: counts,
    nodeCounts: counts,
    /** How often a node changed its role, by names such as `follower to primary`. */
    roleChanges: counts,
    /** Each crash site that a node reached, and whether a node was crashed at it. */
    sites: createList(v.object({ site: text, isTested: v.boolean() }), 100_000),
  }),
  /** What the hunt could not test, and what it saw but could not confirm. */
  notes: createList(message),
});

export type HuntResult = v.InferOutput<typeof huntResultSchema>;
export type HuntFinding = HuntResult["findings"][number];

/** The same key on another release or under other settings is another finding, so such hunts are not merged. */
function assertMergeable(hunts: HuntResult[]): void {
  const [first] = hunts.toSorted((a, b) => Number(!a.cluster.version) - Number(!b.cluster.version)) as [HuntResult];
  // A hunt whose cluster never started has no version.
  const describeCluster = ({ cluster: { name, version = first.cluster.version, settings } }: HuntResult): string =>
    JSON.stringify([name, version, Object.entries(settings).sort()]);
  for (const hunt of hunts) {
    if (describeCluster(hunt) !== describeCluster(first)) {
      throw createUsageError(
        `${first.outputDirectory} and ${hunt.outputDirectory} differ in their cluster, its version or its settings; merge only hunts of the same cluster`,
      );
    }
    const copy = hunts.find(
      (other) => other !== hunt && other.seed === hunt.seed && other.startedAt === hunt.startedAt,
    );
    if (copy) throw createUsageError(`${hunt.outputDirectory} and ${copy.outputDirectory} are the same hunt`);
  }
}

/** Each finding is represented by the copy that recurred most often. Its `directory` is relative to `outputDirectory`. */
function mergeFindings(hunts: HuntResult[], outputDirectory: string): HuntFinding[] {
  const findings = hunts.flatMap((hunt) =>
    hunt.findings.map((finding) => ({
      ...finding,
      directory: relative(outputDirectory, join(hunt.outputDirectory, finding.directory)),
    })),
  );
  const getRecurrence = ({ recurrenceCount, replayCount }: HuntFinding): number => recurrenceCount / (replayCount || 1);
  return [...Map.groupBy(findings, ({ key }) => key).values()].map((copies) => ({
    ...copies.reduce((best, copy) => (getRecurrence(copy) > getRecurrence(best) ? copy : best)),
    sightingCount: sumBy(copies, ({ sightingCount }) => sightingCount),
    foundAfterMs: Math.min(...copies.map(({ foundAfterMs }) => foundAfterMs)),
  }));
}

function mergeCoverage(coverages: HuntResult["coverage"][]): HuntResult["coverage"] {
  const addCounts = (field: "actions" | "variants" | "nodeCounts" | "roleChanges"): Record<string, number> => {
    const groups = Map.groupBy(
      coverages.flatMap((coverage) => Object.entries(coverage[field])),
      ([name]) => name,
    );
    return Object.fromEntries([...groups].map(([name, entries]) => [name, sumBy(entries, ([, value]) => value)]));
  };
  const sites = Map.groupBy(
    coverages.flatMap((coverage) => coverage.sites),
    ({ site }) => site,
  );
  return {
    planCount: sumBy(coverages, ({ planCount }) => planCount),
    roundCount: sumBy(coverages, ({ roundCount }) => roundCount),
    untestedRoundCount: sumBy(coverages, ({ untestedRoundCount }) => untestedRoundCount),
    actions: addCounts("actions"),
    variants: addCounts("variants"),
    nodeCounts: addCounts("nodeCounts"),
    roleChanges: addCounts("roleChanges"),
    sites: [...sites].map(([site, copies]) => ({ site, isTested: copies.some(({ isTested }) => isTested) })),
  };
}

/** Returns one result for all of `hunts`. Its verdict, seed, times and command are those of the most severe hunt. */
export function mergeHunts(hunts: HuntResult[], outputDirectory: string): HuntResult {
  assertMergeable(hunts);
  const mostSevereVerdict = getMostSevere(hunts).verdict;
  return {
    ...(hunts.find((hunt) => hunt.verdict === mostSevereVerdict) as HuntResult),
    outputDirectory,
    findings: mergeFindings(hunts, outputDirectory),
    coverage: mergeCoverage(hunts.map(({ coverage }) => coverage)),
    notes: [...new Set(hunts.flatMap(({ notes }) => notes))],
  };
}
