/** `xce_test replay`: runs a saved plan again, whole or one round of it. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { defineCommand } from "citty";
import { getMostSevere, isFinding, verdicts } from "../checker/verdict.ts";
import { writeStdout } from "../platform/output.ts";
import { maskSecrets } from "../platform/secrets.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { createUsageError } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { parseAssignments, parseDurationMs, parseInteger, parseOptionalInteger } from "../platform/values.ts";
import { formatCount } from "../report/format.ts";
import { readResult } from "../report/read.ts";
import type { RunResult } from "../report/result.ts";
import { assertAvailable } from "./availability.ts";
import { filterEvents } from "./events.ts";
import { createDefaultPath } from "./output-directory.ts";
import { createPlannedCluster, type Plan } from "./plan.ts";
import { readEvents, readPlan, refuseWithoutConsent } from "./saved-run.ts";
import { selectRounds } from "./schedule.ts";
import { runPlan } from "./soak.ts";

const maxRepeatCount = 1000;

function parseRoundRange(text: string): [first: number, last: number] {
  const [firstText = "", lastText = firstText] = text.split(/-(.*)/s);
  const first = parseInteger("--round", firstText, 1);
  return [first, parseInteger("the end of --round", lastText, first, first + maxRepeatCount)];
}

function selectSavedRounds(directory: string, plan: Plan, range: [number, number]): Plan {
  const hasFile = (name: string): boolean => existsSync(join(directory, name));
  const events = hasFile("events.jsonl") ? readEvents(directory) : [];
  // The events of a run whose plan has version 1 name no rounds, so only its result tells which was the closing restart.
  const closingRestart = hasFile("result.json")
    ? readResult(directory).rounds.find((round) => round.isClosingRestart)
    : undefined;
  const executedRounds = filterEvents(events, "round").map(({ round }) => round);
  return selectRounds(plan, executedRounds, range, closingRestart?.number);
}

function applySettings(plan: Plan, settings: Record<string, string>): void {
  if (Object.keys(settings).length === 0) return;
  if (plan.cluster.type !== "file") throw createUsageError("--set needs a run that had --cluster");
  Object.assign(plan.cluster.settings, settings);
}

export const replayCommand = defineCommand({
  meta: {
    name: "xce_test replay",
    description: "Run a soak's saved plan again, and count how often its finding comes back",
  },
  args: {
    dir: { type: "positional", required: true, description: "The run's directory" },
    round: { type: "string", valueHint: "N[-M]", description: "Only this round, or these rounds" },
    set: {
      type: "string",
      valueHint: "NAME=VALUE",
      multiple: true,
      description: "Change a setting of the cluster; may be repeated",
    },
    repeat: { type: "string", valueHint: "N", description: "Run it N times, each in a numbered directory under --out" },
    "stop-after": { type: "string", valueHint: "TIME", description: "Start no further round of a run after this long" },
    out: {
      type: "string",
      valueHint: "DIR",
      description: "For the journals and reports (a new directory under xce-soak/)",
    },
    yes: {
      type: "boolean",
      description: "Run a plan that was recorded elsewhere, or that breaks a cluster that already runs",
    },
  },
  async run({ args }): Promise<number> {
    const range = args.round === undefined ? undefined : parseRoundRange(args.round);
    const repeatCount = parseOptionalInteger("--repeat", args.repeat, 1, maxRepeatCount) ?? 1;
    const stopAfter = args["stop-after"];
    const stopAfterMs = stopAfter === undefined ? undefined : parseDurationMs("--stop-after", stopAfter);
    const assignments = args.set as unknown as string[];
    const { plan: savedPlan, isRecordedHere } = readPlan(args.dir);
    const plan = range ? selectSavedRounds(args.dir, savedPlan, range) : savedPlan;
    if (
      plan.rounds.some(({ customIndex }) => customIndex !== undefined) ||
      (plan.cluster.type === "control" && !plan.cluster.control)
    ) {
      throw createUsageError(
        `the plan uses functions of a zx script, so run that again: ${formatExcerpt(plan.command, 1000)}`,
      );
    }
    if (!isRecordedHere && !args.yes)
      await refuseWithoutConsent(plan, "this user did not record the run on this machine");
    applySettings(plan, parseAssignments("--set", assignments));
    const cluster = await createPlannedCluster(plan.cluster);
    if (!cluster.isOwned && !args.yes)
      await refuseWithoutConsent(plan, "the plan injects faults into a cluster that xce_test did not start");
    for (const round of plan.rounds) assertAvailable(round, cluster);
    const flags = [
      ...(args.round ? ["--round", args.round] : []),
      ...assignments.flatMap((assignment) => ["--set", assignment]),
    ];
    plan.command = maskSecrets(["xce_test", "replay", args.dir, ...flags].map(quoteShellWord).join(" "));

    const directory = args.out ?? createDefaultPath();
    const results: RunResult[] = [];
    while (results.length < repeatCount) {
      const out = repeatCount === 1 ? directory : join(directory, String(results.length + 1));
      // A selected round runs as round 1 of its own plan.
      const selection = range ? `, with round ${range[0]} of the saved plan as round 1` : "";
      await writeStdout(`run ${results.length + 1} of ${repeatCount}${selection}`);
      const { result } = await runPlan({ plan, cluster, customFaults: [], stopAfterMs }, { out });
      if (result.exitCode > 128) return result.exitCode;
      results.push(result);
      if (result.verdict === "ERROR") break;
    }
    const { verdict } = getMostSevere(results);
    const counts = [...Map.groupBy(results, (result) => result.verdict)].map(
      ([name, runs]) => `${name}: ${runs.length}`,
    );
    const findingCount = results.filter((result) => isFinding(result.verdict)).length;
    await writeStdout(
      `${verdict}: a finding came back in ${findingCount} of ${formatCount(results.length, "run")} (${counts.join(", ")})`,
    );
    return verdicts[verdict];
  },
});
