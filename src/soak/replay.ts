/** `xce_test replay`: runs a saved plan again, whole or one round of it. */

import { join } from "node:path";
import { defineCommand } from "citty";
import { getMostSevere, isFinding, verdicts } from "../checker/verdict.ts";
import { findFault } from "../faults/catalog.ts";
import { writeStdout } from "../platform/output.ts";
import { maskSecrets } from "../platform/secrets.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { createUsageError } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { parseAssignments, parseOptionalInteger } from "../platform/values.ts";
import { formatCount } from "../report/format.ts";
import type { RunResult } from "../report/result.ts";
import { createDefaultPath } from "./output-directory.ts";
import { createPlannedCluster, type Plan, selectRound } from "./plan.ts";
import { assertAvailable } from "./planner.ts";
import { readPlan, refuseWithoutConsent } from "./saved-run.ts";
import { runPlan } from "./soak.ts";

const maxRepeatCount = 1000;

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
    round: { type: "string", valueHint: "N", description: "Only this round" },
    set: {
      type: "string",
      valueHint: "NAME=VALUE",
      multiple: true,
      description: "Change a setting of the cluster; may be repeated",
    },
    repeat: { type: "string", valueHint: "N", description: "Run it N times, each in a numbered directory under --out" },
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
    const roundNumber = parseOptionalInteger("--round", args.round, 1);
    const repeatCount = parseOptionalInteger("--repeat", args.repeat, 1, maxRepeatCount) ?? 1;
    const assignments = args.set as unknown as string[];
    const { plan: savedPlan, isRecordedHere } = readPlan(args.dir);
    const plan = roundNumber ? selectRound(savedPlan, roundNumber) : savedPlan;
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
    for (const { fault } of plan.rounds) assertAvailable(findFault(fault), cluster);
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
      const selection = roundNumber ? `, with round ${roundNumber} of the saved plan as round 1` : "";
      await writeStdout(`run ${results.length + 1} of ${repeatCount}${selection}`);
      const { result } = await runPlan({ plan: structuredClone(plan), cluster, customFaults: [] }, { out });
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
