/** `result.json`, format version 1. Every report is rendered from this file alone. Times are epoch milliseconds. */

import * as v from "valibot";
import { anomalySchema, replicaSchema } from "../checker/check-result.ts";
import { type Verdict, verdicts } from "../checker/verdict.ts";
import type { ActionType } from "../cluster/cluster.ts";
import { diskEffectSchema } from "../disk/actions.ts";
import { count, createList, flag, nodeNumber, text, time } from "../platform/schema.ts";
import { maskSecrets } from "../platform/secrets.ts";

/** Text that may quote a user, a server or a command. Parsing masks its credentials. Plain `text` is for identifiers. */
export const message = v.pipe(text, v.transform(maskSecrets));
export const verdict = v.picklist(Object.keys(verdicts) as Verdict[]);
const nodeNumbers = createList(nodeNumber);

const action = v.object({
  // Only displayed, so an action that a later release adds to format version 1 still opens.
  type: text as v.GenericSchema<ActionType | "kill-worker" | "pause-worker" | "custom">,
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
  /** The nodes whose exit ended a wait for the cluster. */
  exitedNodes: v.optional(nodeNumbers),
  verdict,
  /** Empty for a PASS. */
  reason: message,
  /** The fault had nothing to act on, as with a site that was not reached again. The reason is in `notes`. */
  isSkipped: flag,
  notes: createList(message),
  startedAt: time,
  endedAt: time,
  /** What the round did, as sentences, each with the time at which it began. */
  steps: v.optional(createList(v.object({ text: message, at: time }), 10_000)),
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
  /** `nodes` has the numbers of the anomaly's `addresses`. */
  anomalies: createList(v.object({ ...anomalySchema.entries, nodes: nodeNumbers }), 20),
  replicas: createList(v.object({ ...replicaSchema.entries, node: nodeNumber })),
  /** Only for a round that did not pass. */
  logs: createList(v.object({ node: nodeNumber, name: v.optional(text), text: message })),
});

/** One value for each bucket. */
const buckets = createList(v.number(), 100_000);

const resultSchema = v.object({
  version: v.literal(1),
  verdict,
  reason: message,
  exitCode: count,
  seed: v.number(),
  startedAt: time,
  endedAt: time,
  cluster: v.object({
    driver: v.picklist(["reference", "sandbox", "ssh", "control"]),
    name: text,
    system: v.optional(text),
    version: v.optional(message),
    /** For display: an adapter's shows only its program. */
    url: v.optional(message),
    nodes: createList(v.object({ number: nodeNumber, address: text }), 100),
    settings: v.record(text, message),
    /** It is a job queue, whose adapter has `consume`. */
    hasWorkers: v.optional(v.boolean()),
  }),
  /** The soak's resolved numeric options, by their names in `soak()`. */
  options: v.record(text, v.number()),
  /** The planned faults. */
  faults: createList(text, 100_000),
  /** For display: the command that started the run, with its seed. */
  command: message,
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
  notTestedReasons: v.record(text, message),
  /** The built-in faults and groups that `--faults` did not select. */
  notSelected: v.optional(createList(text)),
  /** `triggers` says what the nodes were doing when they reached the site: `load`, `recovery` or `maintenance NAME`. */
  crashSites: createList(
    v.object({ site: text, isTested: v.boolean(), triggers: v.optional(createList(text)) }),
    10_000,
  ),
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
  errors: createList(message),
  /** What the run left behind, and the commands that deal with it. */
  advice: createList(message),
});

/** Throws a `ValiError` at the first invalid field. */
export const parseResult = (document: unknown): RunResult => v.parse(resultSchema, document, { abortEarly: true });

/** Returns `result` with its credentials masked. A field that exceeds its bound is kept, so that no run loses its result. */
export const maskResult = (result: RunResult): RunResult => v.safeParse(resultSchema, result).output as RunResult;

export type RunResult = v.InferOutput<typeof resultSchema>;
export type Timeline = RunResult["timeline"];
export type RoundResult = RunResult["rounds"][number];
export type RoundAnomaly = RoundResult["anomalies"][number];
/** One action of a round's fault. */
export type ActionResult = RoundResult["actions"][number];
