/** The steps of a roll, each of which verifies the result of the previous one, and the worker process that runs them. */

import { spawn } from "node:child_process";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { getActiveMs } from "../platform/clock.ts";
import { inspectProcess, isAlive, type ProcessIdentity } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { createUsageError, getErrorMessage } from "../platform/status.ts";
import { identifyAgent } from "./agents.ts";
import type { Handover } from "./decision.ts";
import { countEvents } from "./hooks.ts";
import { unfinishedTurnPattern } from "./patterns.ts";
import * as screens from "./screen.ts";
import type { HookCounts, Plan, Rollover } from "./state.ts";
import { getStateDirectory, isInProgress, loadRollover, runWithLock, saveRollover } from "./state.ts";
import { createTmuxPane } from "./tmux.ts";

/** All the I/O of a roll, so that tests can run it on a fake clock. */
interface RollContext {
  pane: ReturnType<typeof createTmuxPane>;
  clock: { getTimeMs(): number; sleep(durationMs: number): Promise<void> };
  clearCommand: string;
  screenAtConfirm: string;
  /** Returns how many times a hook has run since `confirm`, or undefined if the agent is not known to have it. */
  countHookRuns(event: keyof HookCounts): number | undefined;
  /** Throws if the handover file is not what `confirm` saw. */
  checkHandover(): void;
  /** Records what may have been sent, for `cancel` and in case this process dies. */
  recordProgress(detail: string): Promise<void>;
}

/** The progress of a roll that has not yet cleared the context, and so can be cancelled. */
export const progressBeforeClear = {
  nothingSent: "nothing was sent",
  clearTyped: "the clear command was typed but not entered",
};

const pollIntervalMs = 100;
const idleStableMs = 1000;
/** An agent may treat an Enter that directly follows a burst of text as part of a paste. */
const inputStableMs = 500;
const actionMessage = "the screen shows a message, an interruption or a rejection after confirm";

/** Returns the screen once `getReason` has accepted it, unchanged, for `stableMs`. On timeout, throws the last reason. */
async function waitForScreen(
  { pane, clock }: RollContext,
  timeoutSeconds: number,
  stableMs: number,
  getReason: (screen: screens.Screen) => string | undefined,
): Promise<screens.Screen> {
  const deadline = clock.getTimeMs() + timeoutSeconds * 1000;
  let stable: { text: string; sinceMs: number } | undefined;
  for (; ; await clock.sleep(pollIntervalMs)) {
    const nowMs = clock.getTimeMs();
    const { capture, noInputReason } = pane.captureScreen();
    const screen = screens.parseScreen(capture);
    const reason = noInputReason ?? getReason(screen);
    if (reason) stable = undefined;
    else if (stableMs === 0) return screen;
    else if (stable?.text !== screen.text) stable = { text: screen.text, sinceMs: clock.getTimeMs() };
    else if (nowMs - stable.sinceMs >= stableMs) return screen;
    if (nowMs >= deadline) throw new Error(`after ${timeoutSeconds} s, ${reason ?? "the screen is still changing"}`);
  }
}

function checkNoLaterTurn({ countHookRuns }: RollContext): void {
  if (!countHookRuns("prompt") && (countHookRuns("turnEnd") ?? 0) <= 1) return;
  throw new Error("a hook reported another turn after confirm, which the handover does not cover");
}

/** Returns the idle screen at the end of the turn that called `confirm`, or throws if anything else followed that call. */
async function waitForTurnEnd(plan: Plan, context: RollContext): Promise<screens.Screen> {
  // A single capture can show a frame that is half drawn, so the counts are of consecutive captures.
  let [actionCount, idleCount, draftCount] = [0, 0, 0];
  let [hasShownPrompt, wasUsed] = [screens.hasEmptyPrompt(context.screenAtConfirm, plan), false];
  const idleScreen = await waitForScreen(context, plan.turnSettleSeconds, idleStableMs, (screen) => {
    checkNoLaterTurn(context);
    actionCount = screens.hasNewUserAction(screen, context.screenAtConfirm, plan) ? actionCount + 1 : 0;
    if (actionCount >= 2) throw new Error(actionMessage);
    const hookReason = context.countHookRuns("turnEnd") === 0 ? "no hook has reported the end of the turn" : undefined;
    const reason = screens.getNotIdleReason(screen, plan) ?? hookReason;
    // A later turn may show no message, or show it late, so a draft or new work also stops the roll once it is over.
    if (wasUsed && !reason) throw new Error("the pane was in use again after confirm");
    const hasPrompt = screens.hasEmptyPrompt(screen.content, plan);
    hasShownPrompt ||= hasPrompt;
    draftCount = hasShownPrompt && !hasPrompt && !screens.getBlockedReason(screen, plan) ? draftCount + 1 : 0;
    wasUsed ||= draftCount >= 4 || (idleCount >= 4 && !!reason);
    idleCount = reason ? 0 : idleCount + 1;
    return reason;
  });
  if (unfinishedTurnPattern.test(idleScreen.content)) throw new Error(actionMessage);
  return idleScreen;
}

/** Sent as keys, line breaks and tabs would trigger actions, and a terminal in line mode drops input past 4 KiB. */
const needsPaste = (text: string): boolean => /[\t\n\r]/.test(text) || Buffer.byteLength(text) > 4000;

/** A final `@file`, `$skill` or `/command` opens a completion menu, which would take the Enter. A space closes it. */
const closeCompletion = (text: string): string => text.replace(/(?:(?:^|\s)[@$]|^\/)\S*$/, "$& ");

type RollResult = Pick<Rollover, "state" | "detail" | "evidence">;

export async function rollPane(plan: Plan, context: RollContext): Promise<RollResult> {
  const { pane, clearCommand, countHookRuns } = context;
  const { bootstrapText, clearSettleSeconds } = plan;
  let progress = progressBeforeClear.nothingSent;
  try {
    const oldScreen = await waitForTurnEnd(plan, context);
    context.checkHandover();
    if (needsPaste(bootstrapText) && !pane.acceptsPaste()) {
      throw new Error("the program does not accept a bracketed paste, so bootstrapText must be one short line");
    }

    await context.recordProgress(progressBeforeClear.clearTyped);
    pane.typeText(clearCommand);
    progress = progressBeforeClear.clearTyped;
    await waitForScreen(context, clearSettleSeconds, inputStableMs, (screen) => {
      checkNoLaterTurn(context);
      // Enter would answer a dialog, and the handover does not cover a new turn.
      const activityReason = screens.getActivityReason(screen, plan);
      if (activityReason) throw new Error(activityReason);
      if (screens.isOtherCommandSelected(screen)) return `the menu selects another command than ${clearCommand}`;
      if (!screens.isTextInPrompt(clearCommand, screen, oldScreen, plan))
        return `the prompt does not show exactly ${clearCommand} (is the agent in vim's NORMAL mode?)`;
      return screens.hasNewUserAction(screen, oldScreen.content, plan, clearCommand) ? actionMessage : undefined;
    });
    context.checkHandover();
    await context.recordProgress(`${clearCommand} may have been sent`);
    pane.pressEnter();

    progress = `${clearCommand} was sent, but not bootstrapText`;
    const clearedScreen = await waitForScreen(context, clearSettleSeconds, idleStableMs, (screen) => {
      const reason = screens.getNotIdleReason(screen, plan);
      if (reason) return reason;
      if (countHookRuns("clear") === 0) return "no hook has reported a cleared context";
      if (countHookRuns("clear") || screens.isConversationGone(screen, oldScreen, plan)) return undefined;
      return "the earlier conversation has not left the screen";
    });
    const getSource = (event: keyof HookCounts): "hook" | "screen" => (countHookRuns(event) ? "hook" : "screen");
    const evidence = { turnEnd: getSource("turnEnd"), clear: getSource("clear") };

    context.checkHandover();
    pane.pasteText(closeCompletion(bootstrapText));
    progress = "bootstrapText was pasted but not entered";
    const resemblesDialog = screens.compilePattern(plan.blockedPattern).test(bootstrapText);
    const pastedScreen = await waitForScreen(context, clearSettleSeconds, inputStableMs, (screen) => {
      const isExact = screens.isPasteInPrompt(bootstrapText, screen, clearedScreen, plan);
      if (!isExact) return "the prompt does not show exactly bootstrapText, or the label for a long paste";
      return resemblesDialog ? undefined : screens.getBlockedReason(screen, plan);
    });
    context.checkHandover();
    // An agent need not run its prompt hook for a slash command.
    const promptCount = bootstrapText.startsWith("/") ? undefined : countHookRuns("prompt");
    pane.pressEnter();

    progress = "Enter was pressed after bootstrapText, but there is no evidence that it was submitted";
    await waitForScreen(context, clearSettleSeconds, 0, (screen) => {
      if (promptCount === undefined) return screens.getNotSubmittedReason(screen, pastedScreen, plan);
      return countHookRuns("prompt") === promptCount ? "no hook has reported a prompt" : undefined;
    });
    return { state: "ROLLED", detail: undefined, evidence };
  } catch (error) {
    const state = progress === progressBeforeClear.nothingSent ? "TURN_DID_NOT_SETTLE" : "CLEAR_DID_NOT_SETTLE";
    return { state, detail: `${progress}: ${getErrorMessage(error)}` };
  }
}

export function readHandover(path: string): Handover | undefined {
  const file = statSync(path, { throwIfNoEntry: false });
  if (!file?.isFile()) return undefined;
  if (file.size > 10_000_000) throw createUsageError(`${path} is over the limit of 10 MB for a handover; shorten it`);
  return { modifiedAtMs: file.mtimeMs, text: readFileSync(path, "utf8") };
}

/** Starts the detached process that performs a confirmed roll. */
export function startWorker(token: string): ProcessIdentity {
  const [program, ...args] = self;
  const child = spawn(program, [...args, "rollover", "continue", token], { detached: true, stdio: "ignore" });
  child.on("error", () => {}).unref();
  const worker = child.pid && inspectProcess(child.pid);
  if (worker) return worker;
  throw new Error("the detached process did not start; the token is still open, so retry");
}

/** Acts only if `confirm` recorded this process's pid, so that no other caller can start a roll. */
export async function runWorker(token: string): Promise<void> {
  const stored = await runWithLock(() => loadRollover(token));
  if (!stored?.plan || !stored.snapshot || stored.worker?.pid !== process.pid || !isInProgress(stored)) {
    throw createUsageError("only rollover confirm can start a roll");
  }
  const { snapshot, ...rollover } = stored;
  const { pane, agent, handoverPath, hookCounts = {} } = rollover;
  const saveChanges = (changes: object): Promise<void> => runWithLock(() => saveRollover({ ...rollover, ...changes }));
  await saveChanges({});

  function checkHandover(): void {
    const handover = readHandover(handoverPath);
    if (handover?.text === snapshot.handover) return;
    // The context may be cleared already, and then this process has the only copy of the handover.
    const copyPath = `${getStateDirectory()}/${token}.md`;
    writeFileSync(copyPath, snapshot.handover, { mode: 0o600 });
    const change = handover ? "has changed since confirm" : "is gone (HANDOVER_MISSING)";
    throw new Error(`${handoverPath} ${change}; the confirmed handover is in ${copyPath}`);
  }

  const isAgentRunning = (): boolean => !agent || (isAlive(agent) && !!inspectProcess(agent.pid)?.foreground);
  const result = await rollPane(stored.plan, {
    pane: createTmuxPane(pane, () => isAlive(pane) && isAgentRunning()),
    clock: { getTimeMs: getActiveMs, sleep },
    clearCommand: (agent && identifyAgent(agent.pid)?.clearCommand) ?? "/clear",
    screenAtConfirm: snapshot.screen,
    countHookRuns(event) {
      const count = countEvents(agent ?? pane, event) - (hookCounts[event] ?? 0);
      return hookCounts[event] === undefined ? count || undefined : count;
    },
    checkHandover,
    recordProgress: (detail) => saveChanges({ detail }),
  });
  await saveChanges(result);
}
