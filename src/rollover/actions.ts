/** The actions that the command line and the MCP server share. */

import { randomBytes } from "node:crypto";
import { existsSync, realpathSync, statSync } from "node:fs";
import { isAlive, signalProcess } from "../platform/processes.ts";
import { createUsageError } from "../platform/status.ts";
import { escapeLine } from "../platform/text.ts";
import { findCaller } from "./agents.ts";
import { type Config, readConfig } from "./config.ts";
import { checkConfirm, checkOwner, createRefusal, isSamePane } from "./decision.ts";
import { readHookCounts } from "./hooks.ts";
import { progressBeforeClear, readHandover, startWorker } from "./roll.ts";
import { parseScreen } from "./screen.ts";
import { isInProgress, loadRollover, loadRollovers, type Rollover, runWithLock, saveRollover } from "./state.ts";
import { createTmuxPane } from "./tmux.ts";

export const actions = ["open", "confirm", "cancel", "status"] as const;

interface ActionRequest {
  action: (typeof actions)[number];
  /** The reason for `open`, and the token for the others. */
  argument: string | undefined;
  operatorConfirmed: boolean;
  configPath: string;
}

const maxArgumentLength = 1000;

function checkHandoverIsFree(path: string, callerPane: Rollover["pane"]): void {
  const resolveLinks = (link: string): string => (existsSync(link) ? realpathSync(link) : link);
  for (const { pane, handoverPath } of loadRollovers().filter(isInProgress)) {
    if (!isAlive(pane) || isSamePane(pane, callerPane) || resolveLinks(handoverPath) !== resolveLinks(path)) continue;
    throw createRefusal("HANDOVER_IN_USE", `the roll of pane ${pane.id} is using ${path}; do not write it yet`);
  }
}

function openRollover(reason: string, { handoverPath }: Config): string {
  const { pane } = findCaller();
  checkHandoverIsFree(handoverPath, pane);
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
    checkHandoverIsFree(rollover.handoverPath, pane);
    const screen = parseScreen(createTmuxPane(pane, () => true).captureScreen().capture).content;
    const bootstrapText =
      config.bootstrapText ?? `You are taking over as the lead: read ${rollover.handoverPath} and carry on from there.`;
    saveRollover({
      ...rollover,
      state: "SCHEDULED",
      detail: progressBeforeClear.nothingSent,
      plan: { ...config, bootstrapText },
      agent,
      hookCounts: readHookCounts(agent ?? pane),
      snapshot: { screen, handover: readHandover(rollover.handoverPath)?.text ?? "" },
      worker: startWorker(token),
    });
  });
  return "scheduled";
}

/** The worker records its progress under the same lock before it presses Enter, so a cancelled roll never clears. */
async function cancelRollover(token: string): Promise<string> {
  const { pane } = findCaller();
  await runWithLock(() => {
    const stored = loadRollover(token);
    const isBeforeClear = Object.values(progressBeforeClear).some((progress) => stored?.detail?.startsWith(progress));
    const rollover = checkOwner(
      stored,
      pane,
      stored?.state === "OPEN" || (isBeforeClear && stored?.state !== "CANCELLED"),
    );
    if (rollover.worker) signalProcess(rollover.worker, "SIGKILL");
    saveRollover({ ...rollover, state: "CANCELLED", snapshot: undefined });
  });
  return "cancelled";
}

function formatStatus(loaded: Rollover | undefined): string[] {
  if (!loaded) throw createRefusal("UNKNOWN_TOKEN", "this token was never opened; omit it to list all tokens");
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
  // `cancel` and `status` need no configuration, but they still report an invalid one.
  readConfig(configPath);
  if (action === "cancel") return [await cancelRollover(token)];
  return (argument === undefined ? loadRollovers() : [loadRollover(token)]).flatMap(formatStatus);
}
