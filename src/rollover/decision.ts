/** Decides whether a call is allowed. It does no I/O: the caller's pane, the time and the files are parameters. */

import { Failure, Status } from "../platform/status.ts";
import type { Config } from "./config.ts";
import type { PaneIdentity, Rollover } from "./state.ts";

export const createRefusal = (name: Uppercase<string>, message: string): Failure =>
  new Failure(Status.failed, `${name}: ${message}`);

export interface Handover {
  modifiedAtMs: number;
  text: string;
}

interface ConfirmContext {
  rollover: Rollover | undefined;
  callerPane: PaneIdentity;
  config: Config;
  operatorConfirmed: boolean;
  readHandover: (path: string) => Handover | undefined;
  /** The panes that are being rolled. */
  rollingPanes: PaneIdentity[];
  /** The time by the wall clock, because a monotonic clock stops while a laptop sleeps. */
  nowMs: number;
}

/** File times come from a coarser clock, so a write just after `open` can be dated just before it. */
const fileClockLagMs = 1000;

export const isSamePane = (a: PaneIdentity, b: PaneIdentity): boolean =>
  (["socket", "server", "id", "pid", "started"] as const).every((key) => a[key] === b[key]);

/** Returns `rollover` if the caller opened it and its state allows the call, and otherwise throws a refusal. */
export function checkOwner(rollover: Rollover | undefined, callerPane: PaneIdentity, isAllowed: boolean): Rollover {
  if (!rollover || !isAllowed) {
    const reason = rollover ? `is no longer open (${rollover.state})` : "was never opened";
    throw createRefusal("UNKNOWN_TOKEN", `this token ${reason}; get a new one from rollover open`);
  }
  if (isSamePane(rollover.pane, callerPane)) return rollover;
  throw createRefusal("NOT_YOUR_ROLLOVER", "another pane opened this token; get your own from rollover open");
}

/** Returns the rollover that may proceed, or throws the first refusal that applies. */
export function checkConfirm(context: ConfirmContext): Rollover {
  const { callerPane, nowMs } = context;
  const { requireOperatorConfirm, maxDocAgeSeconds } = context.config;
  const rollover = checkOwner(context.rollover, callerPane, context.rollover?.state === "OPEN");
  if (requireOperatorConfirm && !context.operatorConfirmed) {
    const remedy = "ask the operator, and if they agree, add --operator-confirmed (in MCP, operatorConfirmed)";
    throw createRefusal("OPERATOR_NOT_CONFIRMED", remedy);
  }
  const path = rollover.handoverPath;
  const handover = context.readHandover(path);
  if (!handover) throw createRefusal("HANDOVER_MISSING", `there is no file ${path}; write the handover there`);
  const { modifiedAtMs, text } = handover;
  if (text.trim() === "") throw createRefusal("HANDOVER_EMPTY", `${path} is blank; write the handover there`);
  if (modifiedAtMs === rollover.modifiedAtOpen || modifiedAtMs < rollover.openedAt - fileClockLagMs) {
    throw createRefusal("HANDOVER_STALE", `${path} has not changed since rollover open; update it`);
  }
  if (Math.abs(nowMs - modifiedAtMs) > maxDocAgeSeconds * 1000) {
    throw createRefusal("HANDOVER_STALE", `${path} was not written in the last ${maxDocAgeSeconds} s; update it`);
  }
  if (context.rollingPanes.some((pane) => isSamePane(pane, callerPane))) {
    throw createRefusal("ROLL_UNDER_WAY", "this pane is being rolled already; end the turn, or see rollover status");
  }
  return rollover;
}
