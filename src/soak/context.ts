/** What a round works with, and how it observes the cluster. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Member } from "../client/backend.ts";
import type { Cluster, ClusterNode, NodeExit } from "../cluster/cluster.ts";
import { ignoreUnavailable } from "../faults/effects.ts";
import { Failure, Status } from "../platform/status.ts";
import type { NodeTable } from "./node-table.ts";
import type { OutputDirectory } from "./output-directory.ts";
import type { Plan } from "./plan.ts";
import type { Scope } from "./scope.ts";
import { assertSuccess } from "./script-process.ts";
import type { RunStatistics } from "./statistics.ts";

export interface RunContext {
  plan: Plan;
  cluster: Cluster;
  output: OutputDirectory;
  statistics: RunStatistics;
  nodeTable: NodeTable;
  signal: AbortSignal;
  /** `--elect-timeout`, or the system's default. */
  timeoutMs: number;
  scope: Scope;
  /** The scopes whose purge was confirmed, oldest first. */
  retiredScopes: Scope[];
  /** For each thing that the run says nothing about, the reason. */
  notTested: Map<string, string>;
  /** Absent until the cluster has been healthy once. */
  description?: { version?: string };
  /** Empty once a primary has had synchronous standbys, and then those of the last wait for health. */
  synchronousStandbys?: string;
}

const exitPollIntervalMs = 200;

export class NodeExitError extends Failure {
  readonly exits: NodeExit[];

  constructor(exits: NodeExit[]) {
    super(
      Status.unavailable,
      exits.map(({ node, detail }) => `${node ? `node ${node}` : "a service"}: ${detail}`).join("\n"),
    );
    this.exits = exits;
  }
}

export async function listMembers(context: RunContext, isPoll = false): Promise<Member[]> {
  const { members } = assertSuccess(await context.scope.run<{ members: Member[] }>("members", context.signal, isPoll));
  if (members.some((member) => member.synchronousStandbys)) context.synchronousStandbys ??= "";
  return members;
}

export async function listNodes(context: RunContext, isPoll = false): Promise<ClusterNode[]> {
  return context.nodeTable.update(await listMembers(context, isPoll));
}

/** Runs `wait` until it settles or a node exits, which no wait could outlast. */
export async function abortOnNodeExit(
  context: RunContext,
  wait: (signal: AbortSignal) => Promise<void>,
): Promise<void> {
  const { cluster, signal } = context;
  if (!cluster.listExits) return wait(signal);
  const controller = new AbortController();
  const timer = setInterval(async () => {
    const exits = await cluster.listExits?.().catch((error) => controller.abort(error));
    if (exits?.length) controller.abort(new NodeExitError(exits));
  }, exitPollIntervalMs);
  await wait(AbortSignal.any([signal, controller.signal])).finally(() => clearInterval(timer));
}

export const waitUntilHealthy = (context: RunContext, timeoutMs = context.timeoutMs, holdMs = 0): Promise<void> =>
  abortOnNodeExit(context, (signal) =>
    context.scope.runWait((remainingMs) => `wait-healthy ${remainingMs} --hold ${holdMs}`, timeoutMs, signal),
  );

export const waitForPrimary = ({ scope, signal }: RunContext, timeoutMs: number, abortSignal = signal): Promise<void> =>
  scope.runWait((remainingMs) => `wait-primary ${remainingMs}`, Math.max(1, Math.ceil(timeoutMs)), abortSignal);

/** Polls `members` in the background, for the role lanes and for `onPoll`, until the result is disposed of. */
export function monitorRoles(context: RunContext, onPoll: (nodes?: ClusterNode[]) => void): Disposable {
  const controller = new AbortController();
  const intervalMs = Math.max(100, 2 * context.scope.url.system.pollIntervalMs);
  const poll = async (): Promise<void> => {
    for (;;) {
      await sleep(intervalMs, undefined, { signal: controller.signal });
      onPoll(await listNodes(context, true).catch(ignoreUnavailable));
    }
  };
  // No verdict rests on these polls, and the round's own commands meet any error that ends them.
  poll().catch(() => {});
  return { [Symbol.dispose]: () => controller.abort() };
}
