/** Counts the hook events of each agent process. An event appends one byte to a file, so no lock or clock is needed. */

import { appendFileSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import * as v from "valibot";
import type { ProcessIdentity } from "../platform/processes.ts";
import { findCaller, identifyAgent } from "./agents.ts";
import { createStateDirectory, getStateDirectory, type HookCounts, isOwnerAlive } from "./state.ts";

type HookEvent = keyof HookCounts | "sessionStart";

const eventsByHookName: Record<string, HookEvent> = {
  SessionStart: "sessionStart",
  UserPromptSubmit: "prompt",
  BeforeAgent: "prompt",
  Stop: "turnEnd",
  AfterAgent: "turnEnd",
};

const payloadSchema = v.object({ hook_event_name: v.string(), source: v.optional(v.string()) });

const getCounterPath = ({ pid, started }: ProcessIdentity, event: HookEvent): string =>
  join(getStateDirectory(), `${pid}-${started}.${event}.count`);

export const countEvents = (agent: ProcessIdentity, event: HookEvent): number =>
  statSync(getCounterPath(agent, event), { throwIfNoEntry: false })?.size ?? 0;

/** Says whether `agent` has run a hook or, if not, whether `path` in its project or the home directory installs it. */
export function describeHook(agent: ProcessIdentity, path: string, hookName: string): string {
  if (countEvents(agent, eventsByHookName[hookName] as HookEvent) > 0) return "installed, and has run";
  for (const directory of [homedir(), `/proc/${agent.pid}/cwd`]) {
    try {
      const { hooks } = JSON.parse(readFileSync(join(directory, path), "utf8"));
      if (JSON.stringify(hooks[hookName]).includes("rollover hook")) return "installed, but has not run yet";
    } catch {
      // The file is missing, is not JSON, or has no such hook.
    }
  }
  return `not found in ~/${path}, or in the project's ${path}`;
}

/** Returns a count for each event that `agent` is known to report. A configured hook may be disabled or untrusted. */
export function readHookCounts(agent: ProcessIdentity): HookCounts {
  const reportsClear = identifyAgent(agent.pid)?.hooks?.names.includes("SessionStart") ?? true;
  return {
    prompt: countEvents(agent, "prompt") || undefined,
    turnEnd: countEvents(agent, "turnEnd") || undefined,
    clear: reportsClear && countEvents(agent, "sessionStart") > 0 ? countEvents(agent, "clear") : undefined,
  };
}

/** Records the event that an agent's hook describes on stdin, and deletes the counters of agents that have exited. */
export async function recordHookEvent(): Promise<void> {
  const payload = v.safeParse(payloadSchema, await json(process.stdin).catch(() => undefined));
  // This is not a usage error, because exit code 2 tells an agent to continue its turn or to discard the prompt.
  if (!payload.success) throw new Error("rollover hook expects a JSON object with hook_event_name on stdin");
  const { hook_event_name: hookName, source } = payload.output;
  const event = eventsByHookName[hookName];
  let owner: ProcessIdentity;
  try {
    const { agent, pane } = findCaller();
    owner = agent ?? pane;
  } catch {
    // The hook also runs in sessions that have no pane, and those cannot be rolled.
    return;
  }
  createStateDirectory();
  for (const name of readdirSync(getStateDirectory())) {
    if (name.endsWith(".count") && !isOwnerAlive(name)) rmSync(join(getStateDirectory(), name), { force: true });
  }
  const addEvent = (name: HookEvent): void => appendFileSync(getCounterPath(owner, name), ".", { mode: 0o600 });
  if (event) addEvent(event);
  if (event === "sessionStart" && source === "clear") addEvent("clear");
}
