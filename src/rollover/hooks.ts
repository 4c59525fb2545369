/** Counts each agent process's hook events. An event appends one byte to a file, so counting needs no lock or clock. */

import { appendFileSync, readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import * as v from "valibot";
import { identifyAgent } from "./agents.ts";
import { findCaller } from "./caller.ts";
import { createStateDirectory, getStateDirectory, isOwnerAlive, type ProcessIdentity, type Rollover } from "./state.ts";

type HookEvent = "turnEnd" | "sessionStart" | "clear";

const payloadSchema = v.object({ hook_event_name: v.string(), source: v.optional(v.string()) });

const getCounterPath = ({ pid, started }: ProcessIdentity, event: HookEvent): string =>
  join(getStateDirectory(), `${pid}-${started}.${event}.count`);

export const countEvents = (agent: ProcessIdentity, event: HookEvent): number =>
  statSync(getCounterPath(agent, event), { throwIfNoEntry: false })?.size ?? 0;

/** The counts for the hooks that have run in `agent`, which shows that they are installed. */
export function readHookCounts(agent: ProcessIdentity): NonNullable<Rollover["hookCounts"]> {
  const hasClearHook = countEvents(agent, "sessionStart") > 0 && !identifyAgent(agent.pid)?.defersClearHook;
  return {
    turnEnd: countEvents(agent, "turnEnd") || undefined,
    clear: hasClearHook ? countEvents(agent, "clear") : undefined,
  };
}

function deleteStaleCounters(): void {
  for (const name of readdirSync(getStateDirectory())) {
    if (name.endsWith(".count") && !isOwnerAlive(name)) rmSync(join(getStateDirectory(), name), { force: true });
  }
}

/** Records the event that an agent's hook describes on stdin. */
export async function recordHookEvent(): Promise<void> {
  const payload = v.safeParse(payloadSchema, await json(process.stdin).catch(() => undefined));
  // Not a usage error: exit code 2 tells an agent to continue its turn.
  if (!payload.success) throw new Error("rollover hook expects a JSON object with hook_event_name on stdin");
  const { hook_event_name: name, source } = payload.output;
  const events: HookEvent[] = [];
  if (name === "Stop" || name === "AfterAgent") events.push("turnEnd");
  if (name === "SessionStart") events.push("sessionStart", ...(source === "clear" ? ["clear" as const] : []));
  let owner: ProcessIdentity;
  try {
    const { agent, pane } = findCaller();
    owner = agent ?? pane;
  } catch {
    // The hook also runs in sessions that have no pane, and that cannot be rolled.
    return;
  }
  createStateDirectory();
  deleteStaleCounters();
  for (const event of events) appendFileSync(getCounterPath(owner, event), ".", { mode: 0o600 });
}
