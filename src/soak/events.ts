/** The lines of `events.jsonl`. The runner only appends them, and the result is computed from them. */

import * as v from "valibot";
import type { CheckResult } from "../checker/check-result.ts";
import type { Phase, PhaseOutcome } from "../checker/verdict.ts";
import type { ClusterNode, FaultAction, FaultEffect, NodeLog } from "../cluster/cluster.ts";
import { count, text } from "../platform/schema.ts";
import type { ActionResult, RoundResult, RunResult } from "../report/result.ts";
import { roundSchema } from "./plan.ts";

const actionSchema = v.looseObject({
  type: text,
  nodes: v.array(v.object({ number: count, host: text, port: count })),
});

/** The events that `cleanup` and `replay` read back. Each is written before the change that it describes, or after its undoing. */
export const savedEventSchema = v.variant("type", [
  v.object({
    type: v.literal("scope"),
    scope: text,
    journal: v.pipe(text, v.regex(/^journal-\d+\.tsv$/)),
    namespace: v.optional(text),
  }),
  v.object({ type: v.literal("purged"), scope: text }),
  /** `revert` is absent when a function of a zx script reverts the fault. */
  v.object({
    type: v.literal("inject"),
    id: count,
    fault: text,
    revert: v.optional(v.custom<FaultAction>((action) => v.is(actionSchema, action))),
  }),
  /** `nodes` is given when only some nodes of the injection were started. */
  v.object({ type: v.literal("reverted"), id: count, nodes: v.optional(v.array(count)) }),
  /** The round as it runs, with its crash site and the seed of this pass over the plan. */
  v.object({ type: v.literal("round"), number: count, round: roundSchema }),
]);

export type SavedEvent = v.InferOutput<typeof savedEventSchema>;

export type Measurement = Pick<RoundResult, "submitRate" | "failoverMs" | "takeoverMs" | "exitedNodes"> & {
  acked?: number;
};

export type RunEvent =
  | SavedEvent
  | { type: "run"; outputDirectory: string; isOwned: boolean; electTimeoutMs: number }
  /** Each adds to what the earlier ones said of the cluster. */
  | { type: "cluster"; cluster: Partial<RunResult["cluster"]> }
  | { type: "role"; node: number; role: ClusterNode["role"] }
  | { type: "phase"; phase: Phase }
  /** How a phase of the current round ended. */
  | ({ type: "outcome" } & PhaseOutcome)
  /** The cluster is healthy and under load, and the first step follows. */
  | { type: "steps-start"; primary: number }
  /** A step begins. `text` names the nodes that its target resolved to. */
  | { type: "sentence"; text: string }
  /** This follows `inject` at once, and `injected` follows when the action is in place. */
  | { type: "action"; id: number; action: ActionResult["type"]; nodes: number[] }
  | { type: "injected"; id: number }
  | { type: "effect"; id: number; effect: FaultEffect }
  /** `trigger` is what the nodes were doing: `load`, `recovery` or `maintenance NAME`. `counts` has each site's visits. */
  | { type: "sites"; trigger: string; sites: string[]; counts: number[]; isDiscovery?: boolean }
  | ({ type: "measurement" } & Measurement)
  | {
      type: "check";
      result: CheckResult;
      /** The number of the node at each address. */
      nodes: Record<string, number>;
      /** The cluster was healthy and its adapter passed the self-test, so the anomalies are findings. */
      isConclusive: boolean;
      isPurgedScope: boolean;
    }
  | { type: "note"; text: string }
  /** The round's fault had nothing to act on. */
  | { type: "skipped"; reason: string }
  | { type: "logs"; logs: NodeLog[] }
  | { type: "round-end" }
  /** Without a `reason`, it withdraws the earlier event of that name. */
  | { type: "not-tested"; name: string; reason?: string }
  /** Something failed outside any round. */
  | ({ type: "error" } & PhaseOutcome)
  /** Every planned round has run. */
  | { type: "complete" }
  /** The nodes' data was saved in this subdirectory of the run directory. */
  | { type: "evidence"; name: string }
  | { type: "end"; signalExitCode?: number };

/** `at` is in epoch milliseconds. */
export type TimedEvent = RunEvent & { at: number };

export const filterEvents = <Event extends { type: string }, Type extends Event["type"]>(
  events: Event[],
  type: Type,
): Extract<Event, { type: Type }>[] =>
  events.filter((event) => event.type === type) as Extract<Event, { type: Type }>[];
