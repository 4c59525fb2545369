/** The roll: wait for the turn to end, clear, verify, and send the bootstrap text. All I/O is in its parameters. */

import { getErrorMessage } from "../platform/status.ts";
import {
  clearCommand,
  compilePattern,
  getActivityReason,
  getBlockedReason,
  getNotIdleReason,
  isClearTyped,
  isConversationGone,
  parseScreen,
  type Screen,
} from "./screen.ts";
import type { Plan, Rollover } from "./state.ts";

/** Each method throws when the pane has closed or its agent has exited. */
export interface Pane {
  /** The screen with its styles, and the reason if keys would not reach the agent. */
  captureScreen(): { capture: string; noInputReason?: string };
  /** False when the program is known to treat a paste as keys. */
  acceptsPaste(): boolean;
  typeText(text: string): void;
  pasteText(text: string): void;
  pressEnter(): void;
}

interface RollContext {
  pane: Pane;
  clock: { getTimeMs(): number; sleep(durationMs: number): Promise<void> };
  /** Each is present if that hook is installed, and returns whether it has run since the roll began. */
  hooks: { hasTurnEnded?(): boolean; hasCleared?(): boolean };
  /** Throws if the handover file is missing or blank. */
  checkHandover(): void;
  /** Records what may have been sent, in case this process dies. */
  recordProgress(detail: string): void;
}

const pollIntervalMs = 100;
const idleStableMs = 1000;
/** An agent may treat an Enter that directly follows a burst of text as part of a paste. */
const inputStableMs = 500;

/** Returns the screen once it has had no `getReason` and no change for `stableMs`, or throws the last reason. */
async function waitForScreen(
  { pane, clock }: RollContext,
  timeoutSeconds: number,
  stableMs: number,
  getReason: (screen: Screen) => string | undefined,
): Promise<Screen> {
  const deadline = clock.getTimeMs() + timeoutSeconds * 1000;
  let stable: { text: string; sinceMs: number } | undefined;
  for (; ; await clock.sleep(pollIntervalMs)) {
    const nowMs = clock.getTimeMs();
    const { capture, noInputReason } = pane.captureScreen();
    const screen = parseScreen(capture);
    const reason = noInputReason ?? getReason(screen);
    if (reason) stable = undefined;
    else if (stable?.text !== screen.text) stable = { text: screen.text, sinceMs: clock.getTimeMs() };
    else if (nowMs - stable.sinceMs >= stableMs) return screen;
    if (nowMs >= deadline) throw new Error(`after ${timeoutSeconds} s, ${reason ?? "the screen is still changing"}`);
  }
}

/** As keys, line breaks and tabs would act, and a terminal in line mode drops input past 4 KiB. */
const needsPaste = (text: string): boolean => /[\t\n\r]/.test(text) || Buffer.byteLength(text) > 4000;

type RollResult = Pick<Rollover, "state" | "detail" | "evidence">;

export async function rollPane(plan: Plan, context: RollContext): Promise<RollResult> {
  const { pane, hooks } = context;
  const { bootstrapText, turnSettleSeconds, clearSettleSeconds } = plan;
  let state: Rollover["state"] = "TURN_DID_NOT_SETTLE";
  let progress = "nothing was sent";
  try {
    const oldScreen = await waitForScreen(context, turnSettleSeconds, idleStableMs, (screen) => {
      const hookReason = hooks.hasTurnEnded?.() === false ? "no hook has reported the end of the turn" : undefined;
      return getNotIdleReason(screen, plan) ?? hookReason;
    });
    context.checkHandover();
    if (needsPaste(bootstrapText) && !pane.acceptsPaste()) {
      throw new Error("the program does not accept a bracketed paste, so bootstrapText must be one short line");
    }

    context.recordProgress("/clear may have been sent");
    pane.typeText(clearCommand);
    state = "CLEAR_DID_NOT_SETTLE";
    progress = "/clear was typed but not entered";
    await waitForScreen(context, clearSettleSeconds, inputStableMs, (screen) => {
      // Enter would answer a dialog, and the handover does not cover a new turn.
      const activityReason = getActivityReason(screen, plan);
      if (activityReason) throw new Error(activityReason);
      if (isClearTyped(screen, oldScreen, plan)) return undefined;
      return "the prompt does not show exactly /clear (is the agent in vim's NORMAL mode?)";
    });
    pane.pressEnter();

    progress = "/clear was sent, but not bootstrapText";
    const clearedScreen = await waitForScreen(context, clearSettleSeconds, idleStableMs, (screen) => {
      const isCleared = hooks.hasCleared?.() ?? isConversationGone(screen, oldScreen, plan);
      const clearReason = hooks.hasCleared
        ? "no hook has reported a cleared context"
        : "the earlier conversation has not left the screen";
      return getNotIdleReason(screen, plan) ?? (isCleared ? undefined : clearReason);
    });

    pane.pasteText(bootstrapText);
    progress = "bootstrapText was pasted but not entered";
    const resemblesDialog = compilePattern(plan.blockedPattern).test(bootstrapText);
    await waitForScreen(context, clearSettleSeconds, inputStableMs, (screen) => {
      if (screen.text === clearedScreen.text) return "the prompt does not show the paste";
      return resemblesDialog ? undefined : getBlockedReason(screen, plan);
    });
    pane.pressEnter();
    const getSource = (hook: unknown): "hook" | "screen" => (hook ? "hook" : "screen");
    const evidence = { turnEnd: getSource(hooks.hasTurnEnded), clear: getSource(hooks.hasCleared) };
    return { state: "ROLLED", detail: undefined, evidence };
  } catch (error) {
    return { state, detail: `${progress}: ${getErrorMessage(error)}` };
  }
}
