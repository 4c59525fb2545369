/** Reads a run's plan and events. The directory may come from someone else, and its plan holds shell commands. */

import { join } from "node:path";
import * as v from "valibot";
import type { FaultAction } from "../cluster/cluster.ts";
import { writeStderr } from "../platform/output.ts";
import { createUsageError } from "../platform/status.ts";
import { escapeLines } from "../platform/text.ts";
import { readRunFile } from "../report/read.ts";
import type { RunEvent } from "./output-directory.ts";
import type { Plan } from "./plan.ts";
import { computeOrigin } from "./plan-file.ts";

const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const optionalCount = v.optional(count);
const variables = v.record(v.string(), v.string());

const planSchema: v.GenericSchema<Plan & { origin: string }> = v.object({
  version: v.literal(1),
  origin: v.string(),
  seed: count,
  cluster: v.variant("type", [
    v.object({ type: v.literal("reference"), defect: v.optional(v.string()) }),
    v.object({
      type: v.literal("control"),
      masters: v.string(),
      control: v.optional(v.string()),
      directory: v.string(),
      isSupervised: v.boolean(),
    }),
    v.object({
      type: v.literal("file"),
      definition: v.object({ name: v.string(), text: v.string(), directory: v.string(), bases: v.optional(variables) }),
      settings: variables,
      nodeCount: v.optional(v.pipe(count, v.minValue(1), v.maxValue(9))),
      isSupervised: v.optional(v.boolean()),
    }),
  ]),
  options: v.object({
    ...v.entriesFromList(["jobs", "concurrency", "maxJobs", "linger", "rejoinSettle", "settle"], count),
    ...v.entriesFromList(["rate", "payloadBytes", "electTimeout", "maxFailover", "timeout"], optionalCount),
  }),
  rounds: v.pipe(
    v.array(
      v.object({
        fault: v.string(),
        isNamed: v.boolean(),
        customIndex: optionalCount,
        crashPoint: v.optional(v.object({ site: v.string(), crash: v.picklist(["kill", "power-cut"]) })),
      }),
    ),
    v.minLength(1),
  ),
  roundCount: optionalCount,
  durationMs: v.optional(v.number()),
  roundOffset: count,
  hasClosingRestart: v.boolean(),
  keepGoing: v.boolean(),
  upgrade: v.optional(variables),
  notTested: variables,
  command: v.string(),
});

const nodeSchema = v.object({ number: count, host: v.string(), port: count });
const actionSchema = v.looseObject({ type: v.string(), nodes: v.array(nodeSchema) });

const eventSchema: v.GenericSchema<RunEvent> = v.variant("type", [
  v.object({
    type: v.literal("scope"),
    scope: v.string(),
    journal: v.pipe(v.string(), v.regex(/^journal-\d+\.tsv$/)),
    namespace: v.optional(v.string()),
  }),
  v.object({ type: v.literal("purged"), scope: v.string() }),
  v.object({
    type: v.literal("inject"),
    id: count,
    fault: v.string(),
    revert: v.optional(v.custom<FaultAction>((action) => v.is(actionSchema, action))),
  }),
  v.object({ type: v.literal("reverted"), id: count }),
  v.object({ type: v.literal("step"), round: count, step: v.string(), status: count }),
]);

export function readPlan(directory: string): { plan: Plan; isRecordedHere: boolean } {
  const { origin, ...plan } = readRunFile(directory, "plan.json", (text) => v.parse(planSchema, JSON.parse(text)));
  return { plan, isRecordedHere: origin === computeOrigin(join(directory, "plan.json")) };
}

/** A last line with no newline was cut short, before the change that it describes was made. */
export const readEvents = (directory: string): RunEvent[] =>
  readRunFile(directory, "events.jsonl", (text) =>
    text
      .split("\n")
      .slice(0, -1)
      .filter((line) => line.trim())
      .map((line) => v.parse(eventSchema, JSON.parse(line))),
  );

function formatCommands({ cluster, upgrade }: Plan): string {
  if (cluster.type === "reference") return "the reference cluster, which runs no shell command";
  if (cluster.type === "control")
    return `directory: ${cluster.directory}\nmasters: ${cluster.masters}\ncontrol: ${cluster.control ?? ""}`;
  const settings = [...Object.entries(cluster.settings), ...Object.entries(upgrade ?? {})].map(
    (pair) => `set: ${pair.join("=")}\n`,
  );
  const { directory, text, bases = {} } = cluster.definition;
  return `directory: ${directory}\n${settings.join("")}${[text, ...Object.values(bases)].join("\n---\n").trimEnd()}`;
}

/** Shows what the plan would run, and refuses to go on. */
export async function refuseWithoutConsent(plan: Plan, reason: string): Promise<never> {
  await writeStderr(escapeLines(formatCommands(plan)));
  throw createUsageError(`${reason}; read its commands above, and pass --yes to run them`);
}
