/** Runs each scenario as `xce_test replay` through zx, in a sandbox of its own. The exit code is the verdict. */

import { rmSync } from "node:fs";
import { join } from "node:path";
import pLimit, { type LimitFunction } from "p-limit";
import { isFinding, type Verdict, verdicts } from "../checker/verdict.ts";
import { createChildError, requestExit, startSelf, waitForResult } from "../cluster/child.ts";
import { getErrorMessage } from "../platform/status.ts";
import { findDecidingRound } from "../report/cause.ts";
import { readResult } from "../report/read.ts";
import type { RoundResult, RunResult } from "../report/result.ts";
import { OutputDirectory } from "../soak/output-directory.ts";
import type { Plan } from "../soak/plan.ts";
import { writePlan } from "../soak/saved-run.ts";

/** One run of a plan. Disposing of it deletes its directory. */
export interface Trial extends Disposable {
  /** Absent if the run was interrupted. */
  verdict?: Verdict;
  reason: string;
  /** Of a finding: the kind of its anomaly, `exit` for a node that exited at each start, or `liveness`. */
  kind?: string;
  /** The round that has the verdict. */
  round?: RoundResult;
  runDirectory: string;
  result?: RunResult;
}

/** A busy machine can make a correct cluster slow, but it cannot make a node exit or change its data. */
export const needsIdleMachine = ({ kind }: Trial): boolean => kind === "liveness" || kind === "stalled";

export class TrialRunner {
  /** Its `concurrency` is the number of sandboxes that run at once. */
  readonly limit: LimitFunction;
  readonly #workDirectory: string;
  #trialCount = 0;

  constructor(workDirectory: string, parallelCount: number) {
    this.#workDirectory = workDirectory;
    this.limit = pLimit(parallelCount);
  }

  /** Waits for a free sandbox. `signal` ends the run, which still writes its result. `flags` are those of `replay`. */
  run(plan: Plan, signal: AbortSignal, flags: string[] = []): Promise<Trial> {
    return this.limit(async () => {
      const directory = join(this.#workDirectory, String(++this.#trialCount));
      const runDirectory = join(directory, "run");
      const trial: Trial = {
        reason: "",
        runDirectory,
        [Symbol.dispose]: () => rmSync(directory, { recursive: true, force: true }),
      };
      if (signal.aborted) return trial;
      const planDirectory = OutputDirectory.create(directory);
      writePlan(planDirectory, plan);
      planDirectory.throwIfFailed();

      const child = startSelf(["replay", directory, "--out", runDirectory, ...flags], {}, "");
      const interrupt = (): void => requestExit(child);
      signal.addEventListener("abort", interrupt);
      const exit = await waitForResult(child).finally(() => signal.removeEventListener("abort", interrupt));
      const verdict = (Object.keys(verdicts) as Verdict[]).find((name) => verdicts[name] === exit.status);
      if (!verdict && signal.aborted) return Object.assign(trial, readOutcome(runDirectory));
      if (!verdict) return Object.assign(trial, { verdict: "ERROR", reason: createChildError(exit).message });
      return Object.assign(trial, readOutcome(runDirectory, verdict));
    });
  }
}

function readOutcome(runDirectory: string, verdict?: Verdict): Partial<Trial> {
  try {
    const result = readResult(runDirectory);
    const round = verdict && findDecidingRound(result);
    const kind = round?.anomalies[0]?.kind ?? (round?.exitedNodes ? "exit" : "liveness");
    return { verdict, reason: result.reason, kind: verdict && isFinding(verdict) ? kind : undefined, round, result };
  } catch (error) {
    return { verdict: verdict && "ERROR", reason: getErrorMessage(error) };
  }
}
