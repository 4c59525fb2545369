/** What a round works with, and how it observes the cluster. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Member } from "../client/backend.ts";
import type { Cluster, ClusterNode, NodeExit } from "../cluster/cluster.ts";
import { Failure, getStatus, Status } from "../platform/status.ts";
import type { Fault } from "./custom-fault.ts";
import { ignoreUnavailable } from "./effects.ts";
import type { NodeTable } from "./node-table.ts";
import type { OutputDirectory } from "./output-directory.ts";
import { isHuntPlan, type Plan, type PlanOptions } from "./plan.ts";
import type { Scope } from "./scope.ts";
import { assertSuccess } from "./script-process.ts";
import type { RunStatistics } from "./statistics.ts";

export interface RunContext {
  plan: Plan;
  /** The plan's options, with those of the current round. */
  options: PlanOptions;
  cluster: Cluster;
  customFaults: Fault[];
  output: OutputDirectory;
  statistics: RunStatistics;
  nodeTable: NodeTable;
  signal: AbortSignal;
  /** `--elect-timeout`, or the system's default. */
  electTimeoutMs: number;
  scope: Scope;
  /** The scopes whose purge was confirmed, oldest first. */
  purgedScopes: Scope[];
  /** The cluster has been healthy at least once. */
  isPrepared?: boolean;
  /** The adapter has `consume`. This is known once `isPrepared` is set. */
  hasWorkers?: boolean;
  /** The primary's synchronous standbys at the last wait for health. Absent while no primary has had any. */
  synchronousStandbys?: string;
}

const exitPollIntervalMs = 200;

/** A server that has just restarted can take longer to read a large scope than to answer a submit. */
export const getReadTimeoutMs = ({ options, electTimeoutMs }: RunContext): number =>
  options.timeout ?? Math.min(electTimeoutMs, 30_000);

export class NodeExitError extends Failure {
  readonly exits: NodeExit[];

  constructor(exits: NodeExit[]) {
    const lines = exits.map(({ node, detail }) => `${node ? `node ${node}` : "a service"}: ${detail}`);
    super(Status.unavailable, lines.join("\n"));
    this.exits = exits;
  }
}

/** With `isPoll`, the command is left out of the transcript. */
export async function listMembers(context: RunContext, isPoll = false): Promise<Member[]> {
  const { members } = assertSuccess(await context.scope.run<{ members: Member[] }>("members", context.signal, isPoll));
  if (members.some((member) => member.synchronousStandbys)) context.synchronousStandbys ??= "";
  return members;
}

export async function listNodes(context: RunContext, isPoll = false): Promise<ClusterNode[]> {
  return context.nodeTable.update(await listMembers(context, isPoll));
}

/** Runs `wait`, and aborts it with a `NodeExitError` if a node exits, since the wait could then only time out. */
export async function abortOnNodeExit(
  { cluster, signal }: RunContext,
  wait: (signal: AbortSignal) => Promise<unknown>,
): Promise<void> {
  const controller = new AbortController();
  const timer = setInterval(async () => {
    const exits = await cluster.listExits?.().catch((error) => controller.abort(error));
    if (exits?.length) controller.abort(new NodeExitError(exits));
  }, exitPollIntervalMs);
  await wait(AbortSignal.any([signal, controller.signal])).finally(() => clearInterval(timer));
}

/** Resolves to the error of a wait for a cluster that stayed unavailable. Any other error, or a signal, is thrown. */
export async function catchUnavailable(
  { signal }: RunContext,
  wait: () => Promise<unknown>,
): Promise<Error | undefined> {
  try {
    await wait();
    return undefined;
  } catch (error) {
    if (getStatus(error) !== Status.unavailable || signal.aborted) throw error;
    return error as Error;
  }
}

/** Health must last for `holdMs`. It throws a Failure with the status `unavailable` at the timeout. */
export const waitUntilHealthy = (context: RunContext, timeoutMs = context.electTimeoutMs, holdMs = 0): Promise<void> =>
  abortOnNodeExit(context, (signal) =>
    context.scope.runWait((remainingMs) => `wait-healthy ${remainingMs} --hold ${holdMs}`, timeoutMs, signal),
  );

export const waitForPrimary = (context: RunContext, timeoutMs: number, signal = context.signal): Promise<void> =>
  context.scope.runWait((remainingMs) => `wait-primary ${remainingMs}`, timeoutMs, signal);

/** Polls `members` in the background, to record the changes of role, until the result is disposed of. */
export function monitorRoles(context: RunContext, onPoll: (nodes?: ClusterNode[]) => void): Disposable {
  const controller = new AbortController();
  // Under a hunt's slow load, frequent polls would take more of the cluster's CPU time than the jobs do.
  const minIntervalMs = isHuntPlan(context.plan) ? 500 : 100;
  const intervalMs = Math.max(minIntervalMs, 2 * context.scope.url.system.pollIntervalMs);
  const poll = async (): Promise<void> => {
    for (;;) {
      await sleep(intervalMs, undefined, { signal: controller.signal });
      onPoll(await listNodes(context, true).catch(ignoreUnavailable));
    }
  };
  // No verdict depends on these polls, and the round's own commands report any error that ends them.
  poll().catch(() => {});
  return { [Symbol.dispose]: () => controller.abort() };
}
