/** The detached process that performs a confirmed roll. */

import { spawn } from "node:child_process";
import { readFileSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { getActiveMs } from "../platform/clock.ts";
import { inspectProcess, isAlive } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { createUsageError } from "../platform/status.ts";
import { isInForeground } from "./caller.ts";
import { checkHandover, type Handover } from "./decision.ts";
import { countEvents } from "./hooks.ts";
import { rollPane } from "./roll.ts";
import { isInProgress, loadRollover, type ProcessIdentity, runWithLock, saveRollover } from "./state.ts";
import { createTmuxPane } from "./tmux.ts";

export function readHandover(path: string): Handover | undefined {
  const file = statSync(path, { throwIfNoEntry: false });
  if (!file?.isFile()) return undefined;
  if (file.size > 10_000_000) throw createUsageError(`${path} is over the limit of 10 MB for a handover; shorten it`);
  return { modifiedAtMs: file.mtimeMs, isBlank: readFileSync(path, "utf8").trim() === "" };
}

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
  const rollover = await runWithLock(() => loadRollover(token));
  if (!rollover?.plan || rollover.worker?.pid !== process.pid || !isInProgress(rollover)) {
    throw createUsageError("only rollover confirm can start a roll");
  }
  const { pane, agent, handoverPath, hookCounts } = rollover;
  function watchHook(event: "turnEnd" | "clear"): (() => boolean) | undefined {
    const initialCount = hookCounts?.[event];
    return initialCount === undefined ? undefined : () => countEvents(agent ?? pane, event) > initialCount;
  }
  const result = await rollPane(rollover.plan, {
    pane: createTmuxPane(pane, () => isAlive(pane) && (!agent || isInForeground(agent))),
    clock: { getTimeMs: getActiveMs, sleep },
    hooks: { hasTurnEnded: watchHook("turnEnd"), hasCleared: watchHook("clear") },
    checkHandover: () => checkHandover(handoverPath, readHandover(handoverPath)),
    recordProgress: (detail) => saveRollover({ ...rollover, detail }),
  });
  saveRollover({ ...rollover, ...result });
}
