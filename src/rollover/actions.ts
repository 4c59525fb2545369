/** The actions that the command line and the MCP server share. */

import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { createUsageError } from "../platform/status.ts";
import { escapeLine } from "../platform/text.ts";
import { findCaller } from "./caller.ts";
import { type Config, readConfig } from "./config.ts";
import { checkConfirm, checkOwner, createRefusal } from "./decision.ts";
import { readHookCounts } from "./hooks.ts";
import { isInProgress, loadRollover, loadRollovers, type Rollover, runWithLock, saveRollover } from "./state.ts";
import { readHandover, startWorker } from "./worker.ts";

export const actions = ["open", "confirm", "cancel", "status"] as const;

interface ActionRequest {
  action: (typeof actions)[number];
  /** The reason for `open`, and the token for the others. */
  argument: string | undefined;
  operatorConfirmed: boolean;
  configPath: string;
}

const maxArgumentLength = 1000;

function openRollover(reason: string, { handoverPath }: Config): string {
  const { pane } = findCaller();
  const token = randomBytes(8).toString("hex");
  const modifiedAtOpen = statSync(handoverPath, { throwIfNoEntry: false })?.mtimeMs;
  saveRollover({ version: 1, token, state: "OPEN", reason, pane, openedAt: Date.now(), handoverPath, modifiedAtOpen });
  return token;
}

async function confirmRollover(token: string, config: Config, operatorConfirmed: boolean): Promise<string> {
  const { pane, agent } = findCaller();
  await runWithLock(() => {
    const rollover = checkConfirm({
      rollover: loadRollover(token),
      callerPane: pane,
      config,
      operatorConfirmed,
      readHandover,
      rollingPanes: loadRollovers().flatMap((other) => (isInProgress(other) ? other.pane : [])),
      nowMs: Date.now(),
    });
    const bootstrapText =
      config.bootstrapText ?? `You are taking over as the lead: read ${rollover.handoverPath} and carry on from there.`;
    saveRollover({
      ...rollover,
      state: "SCHEDULED",
      detail: "nothing was sent",
      plan: { ...config, bootstrapText },
      agent,
      hookCounts: readHookCounts(agent ?? pane),
      worker: startWorker(token),
    });
  });
  return "scheduled";
}

async function cancelRollover(token: string): Promise<string> {
  const { pane } = findCaller();
  await runWithLock(() => saveRollover({ ...checkOwner(loadRollover(token), pane), state: "CANCELLED" }));
  return "cancelled";
}

function formatStatus(loaded: Rollover | undefined): string[] {
  if (!loaded)
    throw createRefusal("UNKNOWN_TOKEN", "this token was never opened; rollover status alone lists them all");
  const isRunning = isInProgress(loaded);
  // The worker may have saved its result and exited since the file was read.
  const { state, token, pane, openedAt, reason, detail } = isRunning ? loaded : (loadRollover(loaded.token) ?? loaded);
  const hasDied = !isRunning && loaded.state === "SCHEDULED" && state === "SCHEDULED";
  const note = hasDied ? `the detached process died; ${detail}` : state !== "SCHEDULED" && detail;
  const summary = `${state} ${token} ${pane.id} ${new Date(openedAt).toISOString()} ${reason}`;
  return [summary, ...(note ? [`  ${note}`] : [])].map(escapeLine);
}

export function requireConfig(configPath: string): Config {
  const config = readConfig(configPath);
  if (config) return config;
  throw createRefusal("NOT_CONFIGURED", `found no leadRollover block in ${configPath}; add one, or use --config`);
}

/** Returns the output lines, or throws a refusal or a usage error. */
export async function runAction({ action, argument, operatorConfirmed, configPath }: ActionRequest): Promise<string[]> {
  const value = argument?.trim() ?? "";
  const token = value.toLowerCase();
  const argumentName = action === "open" ? "REASON" : "TOKEN";
  if (!value && action !== "status") throw createUsageError(`rollover ${action} needs a ${argumentName}`);
  if (value.length > maxArgumentLength) {
    throw createUsageError(`a ${argumentName} is at most ${maxArgumentLength} characters, not ${value.length}`);
  }
  if (action === "open") return [openRollover(value, requireConfig(configPath))];
  if (action === "confirm") return [await confirmRollover(token, requireConfig(configPath), operatorConfirmed)];
  // These need no configuration, but still report an invalid one.
  readConfig(configPath);
  if (action === "cancel") return [await cancelRollover(token)];
  return (argument === undefined ? loadRollovers() : [loadRollover(token)]).flatMap(formatStatus);
}
