import { resolve } from "node:path";
import { defineCommand } from "citty";
import { writeStdout } from "../platform/output.ts";
import { createUsageError, Status } from "../platform/status.ts";
import { parseChoice } from "../platform/values.ts";
import { actions, runAction } from "./actions.ts";
import { runDoctor } from "./doctor.ts";
import { recordHookEvent } from "./hooks.ts";
import { runWorker } from "./roll.ts";

export const rolloverCommand = defineCommand({
  meta: { name: "xce_test rollover", description: "Replace a lead agent in its own tmux pane, after a handover" },
  args: {
    action: {
      type: "positional",
      required: true,
      description: "open REASON, confirm TOKEN, cancel TOKEN, status [TOKEN], doctor, mcp or hook",
    },
    argument: { type: "positional", required: false, description: "The reason, in quotes, or the token" },
    config: { type: "string", valueHint: "FILE", description: "The YAML file with a leadRollover block (fleetd.yaml)" },
    "operator-confirmed": { type: "boolean", description: "For confirm: the operator has agreed" },
  },
  async run({ args }): Promise<number> {
    const { argument, "operator-confirmed": operatorConfirmed = false } = args;
    if (args.action === "continue") return runWorker(argument ?? "").then(() => Status.ok);
    const action = parseChoice("action", args.action, [...actions, "doctor", "mcp", "hook"]);
    if (operatorConfirmed && action !== "confirm") {
      throw createUsageError("--operator-confirmed belongs to rollover confirm");
    }
    if (argument !== undefined && !actions.some((name) => name === action)) {
      throw createUsageError(`rollover ${action} takes no argument`);
    }
    const configPath = resolve(args.config ?? "fleetd.yaml");
    if (action === "doctor") return runDoctor(configPath, args.config ? ["--config", configPath] : []);
    if (action === "hook") await recordHookEvent();
    else if (action === "mcp") await (await import("./mcp.ts")).serveMcp(configPath);
    else
      for (const line of await runAction({ action, argument, operatorConfirmed, configPath })) await writeStdout(line);
    return Status.ok;
  },
});
