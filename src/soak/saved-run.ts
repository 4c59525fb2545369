/** Writes and reads a run's plan, and reads its events. The directory may come from someone else, and its plan holds shell commands. */

import { hash } from "node:crypto";
import { existsSync, lstatSync, readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import * as v from "valibot";
import { findFault } from "../faults/catalog.ts";
import { listActionTypes } from "../faults/step.ts";
import { writeStderr } from "../platform/output.ts";
import { deriveSeed } from "../platform/random.ts";
import { count, text } from "../platform/schema.ts";
import { registerCommandSecrets, registerSecretVariables } from "../platform/secrets.ts";
import { createUsageError } from "../platform/status.ts";
import { escapeLines } from "../platform/text.ts";
import { readRunFile } from "../report/read.ts";
import { type SavedEvent, savedEventSchema, type TimedEvent } from "./events.ts";
import type { OutputDirectory } from "./output-directory.ts";
import { createRound, type Plan, planSchema, setCrashPoint } from "./plan.ts";

/** Identifies the file itself on this machine, so that no copy of it, and no file made elsewhere, can match. */
function computeOrigin(path: string): string {
  const { ino, uid, birthtimeMs } = lstatSync(path);
  const machineId = existsSync("/etc/machine-id") ? readFileSync("/etc/machine-id", "utf8") : "";
  const identity = [machineId, hostname(), ino, Math.floor(birthtimeMs / 1000), uid, process.geteuid?.()];
  return hash("sha256", JSON.stringify(identity));
}

export function writePlan(output: OutputDirectory, plan: Plan): void {
  // The origin depends on the file's inode, so the file must exist first.
  output.writeFile("plan.json", "", "a");
  if (output.failure) return;
  const origin = computeOrigin(output.getPath("plan.json"));
  output.writeFile("plan.json", `${JSON.stringify({ ...plan, origin }, null, 2)}\n`);
}

/** In version 1, a round was only the name of a built-in fault. */
const planVersion1Schema = v.pipe(
  v.object({
    ...v.omit(planSchema, ["actionTypes"]).entries,
    version: v.literal(1),
    rounds: v.pipe(
      v.array(
        v.object({
          fault: text,
          isNamed: v.boolean(),
          customIndex: v.optional(count),
          crashPoint: v.optional(v.object({ site: text, crash: v.picklist(["kill", "power-cut"]) })),
        }),
      ),
      v.minLength(1),
    ),
  }),
  v.transform((plan): Plan => {
    const rounds = plan.rounds.map(({ fault: name, isNamed, customIndex, crashPoint }, index) => {
      const round = createRound(
        customIndex === undefined ? findFault(name) : { name, steps: [] },
        deriveSeed(plan.seed, index),
      );
      return { ...setCrashPoint(round, crashPoint?.site, crashPoint?.crash), isNamed, customIndex };
    });
    return { ...plan, version: 2, rounds, actionTypes: rounds.flatMap(({ steps }) => listActionTypes(steps)) };
  }),
);

export function readPlan(directory: string): { plan: Plan; isRecordedHere: boolean } {
  return readRunFile(directory, "plan.json", (content) => {
    const document = JSON.parse(content);
    const plan = v.parse(document?.version === 1 ? planVersion1Schema : planSchema, document);
    return { plan, isRecordedHere: document.origin === computeOrigin(join(directory, "plan.json")) };
  });
}

const savedEventTypes: string[] = savedEventSchema.options.map(({ entries }) => entries.type.literal);

/** Only the `type` of each event is validated. A last line without a newline was cut short, and is left out. */
const parseEvents = (content: string): { type: string }[] =>
  content
    .split("\n")
    .slice(0, -1)
    .filter((line) => line.trim())
    .map((line) => v.parse(v.looseObject({ type: text }), JSON.parse(line)));

/** An event is written before the change that it describes, so one that was cut short describes none. */
export const readEvents = (directory: string): SavedEvent[] =>
  readRunFile(directory, "events.jsonl", (content) =>
    parseEvents(content)
      .filter(({ type }) => savedEventTypes.includes(type))
      .map((event) => v.parse(savedEventSchema, event)),
  );

/** Every event of a run that this same program has just written, which therefore needs no validation. */
export const readOwnEvents = (directory: string): TimedEvent[] =>
  readRunFile(directory, "events.jsonl", parseEvents) as TimedEvent[];

function formatCommands({ cluster, upgrade = {} }: Plan): string {
  if (cluster.type === "reference") return "the reference cluster, which runs no shell command";
  if (cluster.type === "control")
    return `directory: ${cluster.directory}\nmasters: ${cluster.masters}\ncontrol: ${cluster.control ?? ""}`;
  const { directory, text: fileText, bases = {} } = cluster.definition;
  registerSecretVariables(cluster.settings);
  registerSecretVariables(upgrade);
  const settings = [...Object.entries(cluster.settings), ...Object.entries(upgrade)].map(
    (pair) => `set: ${pair.join("=")}\n`,
  );
  return `directory: ${directory}\n${settings.join("")}${[fileText, ...Object.values(bases)].join("\n---\n").trimEnd()}`;
}

/** Shows what the plan would run, and refuses to go on. */
export async function refuseWithoutConsent(plan: Plan, reason: string): Promise<never> {
  const commands = formatCommands(plan);
  registerCommandSecrets(commands);
  const shownCommands = escapeLines(commands);
  await writeStderr(shownCommands);
  const remark = shownCommands.includes("[secret]") ? " and the text of each [secret] in plan.json" : "";
  throw createUsageError(`${reason}; read its commands above${remark}, and pass --yes to run them`);
}
