/**
 * What `expect-acked --json` reports. A node is named by its address in `members`, and times are epoch milliseconds.
 * The check itself imports only types from here, so that it does not pay for loading valibot.
 */

import * as v from "valibot";
import { count, createList, text, time } from "../platform/schema.ts";
import { anomalyKinds } from "./wording.ts";

/** The requests that one node acknowledged. `address` is absent if the journal does not record it. */
const rangeSchema = v.object({
  address: v.optional(text),
  count,
  firstAckedAt: time,
  lastAckedAt: time,
  firstPosition: v.optional(text),
  lastPosition: v.optional(text),
});

/** A job that was never acknowledged has only its `id`. */
const jobSchema = v.object({
  id: text,
  ackedAt: v.optional(time),
  ackedBy: v.optional(text),
  position: v.optional(text),
  /** For a job that is back after a delete: when the delete was acknowledged, and by which node. */
  deletedAt: v.optional(time),
  deletedBy: v.optional(text),
  /** What the workers saw of the job, in the order of time. Only the first few jobs of a queue's anomaly have it. */
  events: v.optional(
    createList(v.object({ type: v.picklist(["delivered", "finished", "confirmed"]), at: time, worker: count })),
  ),
});

/** A check reports at most one anomaly of each kind. */
export const anomalySchema = v.object({
  kind: v.picklist(anomalyKinds),
  /** The number of distinct jobs. */
  count,
  /** The replicas that show the anomaly. */
  addresses: createList(text),
  /** The replicas that hold an intact copy of some of these jobs, and how many each holds. */
  holders: createList(v.object({ address: text, count })),
  /** The submits of these jobs, grouped by the node that acknowledged them. */
  acknowledgements: createList(rangeSchema),
  /** For `resurrected`: the deletes that were undone, grouped in the same way. */
  deletes: v.optional(createList(rangeSchema)),
  /** For `position-reused`: the job whose position the first of `jobs` failed to exceed. */
  earlierJob: v.optional(jobSchema),
  /** The first 200 jobs, in the order of the journal. */
  jobs: createList(jobSchema),
});

export const replicaSchema = v.object({
  address: text,
  isPrimary: v.boolean(),
  /** Only a `compared` replica can show an anomaly. One that stays `lagging` or `down` fails `--full` with status 3. */
  state: v.picklist(["compared", "lagging", "down", "unreadable", "exempt"]),
  jobCount: v.optional(count),
  /** The number of acknowledged jobs that the replica lacks. */
  missingCount: v.optional(count),
});

const checkResultSchema = v.object({
  /** The number of jobs that had to exist. */
  checked: count,
  /** How many of them were missing at first, and then appeared. */
  lagged: count,
  /** With `--full`, the number of jobs that had to be absent because of a delete, unless it is 0. */
  deleted: v.optional(count),
  /** For a queue, the number of jobs that were delivered more than once and are no anomaly. */
  redelivered: v.optional(count),
  anomalies: createList(anomalySchema, 20),
  replicas: createList(replicaSchema),
  /** What this check could not cover, such as `replicas` or `payloads`, each with the reason. */
  notTested: v.record(text, text),
  notes: createList(text),
});

export type CheckResult = v.InferOutput<typeof checkResultSchema>;
export type ReplicaSummary = CheckResult["replicas"][number];
export type Anomaly = CheckResult["anomalies"][number];
export type AnomalyKind = Anomaly["kind"];
export type AcknowledgementRange = Anomaly["acknowledgements"][number];
