/**
 * `result.json`, format version 1. Every report is rendered from this alone. Times are epoch milliseconds, and the bounds
 * keep a foreign file from exhausting time or memory.
 */

import * as v from "valibot";
import { anomalyKinds } from "../checker/anomalies.ts";
import { type Verdict, verdicts } from "../checker/verdict.ts";
import type { ActionType } from "../cluster/cluster.ts";
import { diskEffectSchema } from "../disk/actions.ts";

const text = v.string();
const flag = v.optional(v.boolean());
const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
/** Epoch milliseconds up to the year 2286, or a duration. A clock step can make a duration negative. */
const time = v.pipe(v.number(), v.minValue(-1e13), v.maxValue(1e13));
const verdict = v.picklist(Object.keys(verdicts) as Verdict[]);
const createList = <Item>(item: v.GenericSchema<Item>, maxLength = 1000): v.GenericSchema<Item[]> =>
  v.pipe(v.array(item), v.maxLength(maxLength));
const nodeNumber = v.pipe(count, v.maxValue(1000));
const nodeNumbers = createList(nodeNumber);

const anomaly = v.object({
  kind: v.picklist(anomalyKinds),
  count,
  /** The nodes that show it. */
  nodes: nodeNumbers,
  addresses: createList(text),
  holders: createList(v.object({ address: text, count })),
  acknowledgements: createList(
    v.object({
      address: v.optional(text),
      count,
      firstAckedAt: time,
      lastAckedAt: time,
      firstPosition: v.optional(text),
      lastPosition: v.optional(text),
    }),
  ),
  jobs: createList(
    v.object({ id: text, ackedAt: v.optional(time), ackedBy: v.optional(text), position: v.optional(text) }),
  ),
});

const action = v.object({
  // Only displayed, so an action that a later release adds to format version 1 still opens.
  type: text as v.GenericSchema<ActionType | "custom">,
  nodes: nodeNumbers,
  /** When it was in place; for a crash point, when the site was reached. */
  injectedAt: time,
  revertedAt: v.optional(time),
  effect: v.object({ ...diskEffectSchema.entries, isObserved: flag, droppedPacketCount: v.optional(count) }),
});

const round = v.object({
  number: count,
  /** As it was named, such as `kill-primary` or `packet-loss+kill-primary`. */
  fault: text,
  /** The cold restart that ends a run, with the load stopped. It is not counted in `totals.rounds`. */
  isClosingRestart: flag,
  crashPoint: v.optional(v.object({ site: text, crash: v.picklist(["kill", "power-cut"]) })),
  /** The nodes that the fault was injected on. */
  nodes: nodeNumbers,
  /** The primary when the fault was injected. */
  primary: v.optional(nodeNumber),
  verdict,
  /** Empty for a PASS. */
  reason: text,
  /** The fault had nothing to act on, as with a site that was not reached again. The reason is in `notes`. */
  isSkipped: flag,
  notes: createList(text),
  startedAt: time,
  endedAt: time,
  actions: createList(action),
  /** The longest gap between acknowledgements around a fault on the primary. */
  failoverMs: v.optional(time),
  /** From the injection to the first acknowledgement by another node, which `--max-failover` limits. */
  takeoverMs: v.optional(time),
  /** Acknowledgements a second, just before the injection. */
  submitRate: v.optional(v.number()),
  acked: count,
  checked: count,
  lagged: count,
  lost: count,
  /** Jobs absent from a cluster that was not healthy. They are not called lost, and are in no anomaly. */
  missing: count,
  anomalies: createList(anomaly, 20),
  replicas: createList(
    v.object({
      node: nodeNumber,
      address: text,
      isPrimary: v.boolean(),
      state: v.picklist(["compared", "lagging", "down", "unreadable", "exempt"]),
      jobCount: v.optional(count),
      missingCount: v.optional(count),
    }),
  ),
  /** Masked, and only for a round that did not pass. */
  logs: createList(v.object({ node: nodeNumber, name: v.optional(text), text })),
});

/** One value for each bucket. */
const buckets = createList(v.number(), 100_000);

const result = v.object({
  version: v.literal(1),
  verdict,
  reason: text,
  exitCode: count,
  seed: v.number(),
  startedAt: time,
  endedAt: time,
  cluster: v.object({
    driver: v.picklist(["reference", "sandbox", "ssh", "control"]),
    name: text,
    system: v.optional(text),
    version: v.optional(text),
    /** For display: an adapter's shows only its program. */
    url: v.optional(text),
    nodes: createList(v.object({ number: nodeNumber, address: text }), 100),
    /** Masked. */
    settings: v.record(text, text),
  }),
  /** The soak's resolved numeric options, by their names in `soak()`. */
  options: v.record(text, v.number()),
  /** The planned faults. */
  faults: createList(text, 100_000),
  /** For display: the command that started the run, with its seed. */
  command: text,
  outputDirectory: text,
  totals: v.object({
    rounds: count,
    acked: count,
    lost: count,
    missing: count,
    unknown: count,
    badReplies: count,
    lagged: count,
    inconclusive: count,
  }),
  rounds: createList(round, 200_000),
  /** Faults, checks such as `replicas`, and crash sites, which this run says nothing about. */
  notTested: createList(text, 10_000),
  /** A sentence for each entry of `notTested`. */
  notTestedReasons: v.record(text, text),
  crashSites: createList(v.object({ site: text, isTested: v.boolean() }), 10_000),
  /** Each node's role as `members` reported it, whenever it changed. */
  roleChanges: createList(
    v.object({ at: time, node: nodeNumber, role: v.picklist(["primary", "follower", "starting", "down"]) }),
    2_000_000,
  ),
  timeline: v.object({
    originAt: time,
    bucketMs: v.pipe(time, v.minValue(1)),
    ackCounts: buckets,
    meanLatenciesMs: buckets,
    maxLatenciesMs: buckets,
  }),
  /** What failed outside any round. */
  errors: createList(text),
  /** What the run left behind, and the commands that deal with it. */
  advice: createList(text),
});

/**
 * Throws a `ValiError`. The return type is inferred so that the declaration file spells it out: `v.InferOutput` would make
 * the types of the `xce-test` module import valibot, which its users do not have.
 */
export const parseResult = (document: unknown) => v.parse(result, document, { abortEarly: true });

export type RunResult = ReturnType<typeof parseResult>;
export type Timeline = RunResult["timeline"];
export type RoundResult = RunResult["rounds"][number];
export type RoundAnomaly = RoundResult["anomalies"][number];
/** One action of a round's fault. */
export type ActionResult = RoundResult["actions"][number];
