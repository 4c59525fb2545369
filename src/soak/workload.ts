/** A workload is what the cluster is given to do during a round, with the check of what it did. */

import type { ActionStep } from "../faults/step.ts";
import type { Phases } from "./phases.ts";

export interface Workload extends AsyncDisposable {
  /** Resolves once the cluster is doing the work, so that the steps can begin. */
  start(): Promise<void>;
  /** Called just before the first step. It throws if the workload has failed. */
  beginSteps(): Promise<void>;
  /** Waits for `count` more jobs, or for `--jobs`. It throws a Failure with the status `unavailable` if none come. */
  waitForJobs(signal: AbortSignal, count?: number): Promise<unknown>;
  /** Stops submitting until the next `waitForJobs` or the recovery. With `count`, exactly that many jobs come first. */
  waitUntilIdle(count?: number, timeoutMs?: number): Promise<void>;
  /** Runs a step that acts on a worker. Absent if the workload has no workers. */
  runWorkerAction?(step: ActionStep, hasNodeFault: boolean): Promise<void>;
  /** Called after the last step, before the faults are reverted. With `isOutage`, every node is down. */
  endSteps(isOutage: boolean): Promise<void>;
  /** Runs the phases that show that the cluster serves again once the faults are reverted. */
  recover(phases: Phases): Promise<void>;
  /** Submits no more jobs. */
  stop(): Promise<void>;
  /** Runs the phases that check the jobs. */
  check(phases: Phases, isLastRound: boolean): Promise<void>;
}
