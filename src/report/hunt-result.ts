/** A hunt's `result.json`, format version 1. Its reports are rendered from this file alone. Times are epoch milliseconds. */

import * as v from "valibot";
import { type Verdict, verdicts } from "../checker/verdict.ts";
import { count, createList, text, time } from "../platform/schema.ts";
import { maskSecrets } from "../platform/secrets.ts";

const message = v.pipe(text, v.transform(maskSecrets));
const verdict = v.picklist(Object.keys(verdicts) as Verdict[]);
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
