/** Stores each rollover as a JSON file named after its token, in a directory that only the user can read. */

import * as fs from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import * as v from "valibot";
import { inspectProcess, isAlive } from "../platform/processes.ts";
import { waitUntil } from "../platform/wait.ts";

const processSchema = v.object({ pid: v.number(), started: v.number() });
const paneSchema = v.object({ socket: v.string(), server: v.string(), id: v.string(), ...processSchema.entries });

const planSchema = v.object({
  turnSettleSeconds: v.number(),
  clearSettleSeconds: v.number(),
  bootstrapText: v.string(),
  idlePattern: v.string(),
  busyPattern: v.string(),
  blockedPattern: v.string(),
});

const countSchema = v.optional(v.number());
const hookCountsSchema = v.object({ prompt: countSchema, turnEnd: countSchema, clear: countSchema });
const evidenceSchema = v.picklist(["hook", "screen"]);

const schema = v.object({
  version: v.literal(1),
  token: v.string(),
  state: v.picklist(["OPEN", "SCHEDULED", "CANCELLED", "ROLLED", "TURN_DID_NOT_SETTLE", "CLEAR_DID_NOT_SETTLE"]),
  detail: v.optional(v.string()),
  reason: v.string(),
  pane: paneSchema,
  openedAt: v.number(),
  handoverPath: v.string(),
  modifiedAtOpen: v.optional(v.number()),
  // `confirm` adds these fields.
  plan: v.optional(planSchema),
  agent: v.optional(processSchema),
  worker: v.optional(processSchema),
  hookCounts: v.optional(hookCountsSchema),
  // The worker removes this field from the file as soon as it has read it.
  snapshot: v.optional(v.object({ screen: v.string(), handover: v.string() })),
  // A completed roll adds this field.
  evidence: v.optional(v.object({ turnEnd: evidenceSchema, clear: evidenceSchema })),
});

/** How many times each hook had run at `confirm`. A hook that had never run has no count. */
export type HookCounts = v.InferOutput<typeof hookCountsSchema>;
/** tmux reuses pane ids, so an identity also includes the server and the pane's process. */
export type PaneIdentity = v.InferOutput<typeof paneSchema>;
/** The settings as `confirm` saw them. A later edit does not change a roll in progress. */
export type Plan = v.InferOutput<typeof planSchema>;
export type Rollover = v.InferOutput<typeof schema>;

export const getStateDirectory = (): string =>
  resolve(process.env.XDG_STATE_HOME || join(homedir(), ".local/state"), "xce-test/rollover");
const getStatePath = (token: string): string => join(getStateDirectory(), `${token}.json`);

export function createStateDirectory(): void {
  fs.mkdirSync(getStateDirectory(), { recursive: true, mode: 0o700 });
  fs.chmodSync(getStateDirectory(), 0o700);
}

export function loadRollover(token: string): Rollover | undefined {
  const path = getStatePath(token);
  if (!/^[0-9a-f]{16}$/.test(token) || !fs.existsSync(path)) return undefined;
  const { success, output } = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), fs.readFileSync(path, "utf8"));
  if (success) return output;
  throw new Error(`${path} is not a version 1 state file; use the xce_test that wrote it, or delete it`);
}

/** Returns every stored rollover, the oldest first. */
export const loadRollovers = (): Rollover[] =>
  (fs.existsSync(getStateDirectory()) ? fs.readdirSync(getStateDirectory()) : [])
    .flatMap((name) => loadRollover(name.replace(/\.json$/, "")) ?? [])
    .sort((a, b) => a.openedAt - b.openedAt);

export function saveRollover(rollover: Rollover): void {
  const path = getStatePath(rollover.token);
  createStateDirectory();
  fs.writeFileSync(`${path}.new`, `${JSON.stringify(rollover)}\n`, { mode: 0o600 });
  fs.renameSync(`${path}.new`, path);
}

export const isInProgress = ({ state, worker }: Rollover): boolean =>
  state === "SCHEDULED" && !!worker && isAlive(worker);

/** Runs `work` under a lock. The lock file names its process, so a process that has died holds no lock. */
export async function runWithLock<Result>(work: () => Result): Promise<Result> {
  createStateDirectory();
  const directory = getStateDirectory();
  const ownName = `${process.pid}-${inspectProcess(process.pid)?.started}.lock`;
  const isOtherLock = (name: string): boolean => name !== ownName && name.endsWith(".lock") && isOwnerAlive(name);
  let result: Result | undefined;
  // This function must be synchronous, because concurrent calls in one MCP server have the same lock file.
  function tryWork(): boolean {
    fs.writeFileSync(join(directory, ownName), "");
    try {
      if (fs.readdirSync(directory).some(isOtherLock)) return false;
      result = work();
      return true;
    } finally {
      fs.rmSync(join(directory, ownName), { force: true });
    }
  }
  // A random interval keeps contending processes from colliding again.
  if (await waitUntil(tryWork, 10_000, 5 + Math.random() * 20)) return result as Result;
  throw new Error(`another rollover call holds a lock in ${directory}; retry when it has ended`);
}

/** Whether the process that a file named PID-STARTED.* belongs to is alive. */
export function isOwnerAlive(fileName: string): boolean {
  const [, pid, started] = /^(\d+)-(\d+)\./.exec(fileName) ?? [];
  return !!pid && isAlive({ pid: Number(pid), started: Number(started) });
}
