/**
 * What `expect-acked --json` reports. A node is named by its address in `members`, and times are epoch milliseconds.
 * The check itself imports only types from here, so that it does not pay for loading valibot.
 */

import * as v from "valibot";
import { count, createList, text, time } from "../platform/schema.ts";
import { anomalyKinds } from "./wording.ts";

/** A check reports at most one anomaly of each kind. */
export const anomalySchema = v.object({
  kind: v.picklist(anomalyKinds),
  /** The number of distinct jobs. */
  count,
  /** The replicas that show the anomaly. */
  addresses: createList(text),
  /** The replicas that hold an intact copy of some of these jobs, and how many each holds. */
  holders: createList(v.object({ address: text, count })),
  /** These jobs, grouped by the node that acknowledged them. `address` is absent if the journal does not record it. */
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
  /** The first 200 jobs, in the order of the journal. One that was never acknowledged has only its `id`. */
  jobs: createList(
    v.object({ id: text, ackedAt: v.optional(time), ackedBy: v.optional(text), position: v.optional(text) }),
  ),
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

export const checkResultSchema = v.object({
  /** The number of jobs that had to exist. */
  checked: count,
  /** How many of them were missing at first, and then appeared. */
  lagged: count,
  anomalies: createList(anomalySchema, 20),
  replicas: createList(replicaSchema),
  /** What this check could not cover, such as `replicas` or `payloads`, each with the reason. */
  notTested: v.record(text, text),
  notes: createList(text),
});

/** The types come from this function, as in `report/result.ts`, so that the declaration files spell them out. */
export const parseCheckResult = (document: unknown) => v.parse(checkResultSchema, document);

export type CheckResult = ReturnType<typeof parseCheckResult>;
export type ReplicaSummary = CheckResult["replicas"][number];
export type Anomaly = CheckResult["anomalies"][number];
export type AnomalyKind = Anomaly["kind"];
export type AcknowledgementRange = Anomaly["acknowledgements"][number];
