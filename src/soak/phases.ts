/** Runs the phases of one round, and records how each ended. The round's verdict follows from these outcomes alone. */

import { computeRoundVerdict, isHealthy, type Phase, type PhaseOutcome, type Verdict } from "../checker/verdict.ts";
import { getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { NodeExitError, type RunContext } from "./context.ts";
import { restartExitedNodes } from "./health.ts";

export const createFailedOutcome = (phase: Phase, error: unknown): PhaseOutcome => ({
  phase,
  status: getStatus(error),
  detail: formatExcerpt(getErrorMessage(error ?? "failed").replaceAll("\n", "; "), 2000),
});

export class Phases {
  readonly outcomes: PhaseOutcome[] = [];
  /** A node may exit under this round's faults, and is then started again. */
  readonly allowsExit: boolean;
  readonly #context: RunContext;

  constructor(context: RunContext, allowsExit: boolean) {
    this.#context = context;
    this.allowsExit = allowsExit;
  }

  get verdict(): Verdict {
    return computeRoundVerdict(this.outcomes).verdict;
  }

  get isHealthy(): boolean {
    return isHealthy(this.outcomes);
  }

  /** Records how `work` ended, and returns whether it succeeded. After an ERROR, only a revert is still run. */
  async run(phase: Phase, work: () => Promise<unknown>): Promise<boolean> {
    const { output, signal } = this.#context;
    if (phase !== "revert") {
      if (this.verdict === "ERROR") return false;
      output.throwIfFailed();
    }
    output.writeEvent({ type: "phase", phase });
    try {
      await work();
      this.record({ phase, status: Status.ok, detail: "" });
      return true;
    } catch (error) {
      // A wait that was interrupted has shown nothing about the cluster.
      if (phase !== "revert") signal.throwIfAborted();
      if (error instanceof NodeExitError)
        output.writeEvent({ type: "measurement", exitedNodes: error.exits.flatMap(({ node }) => node ?? []) });
      this.record(createFailedOutcome(phase, error));
      return false;
    }
  }

  /** Runs a phase that waits for the cluster after the faults were reverted. */
  runRecovery(phase: Phase, wait: () => Promise<unknown>): Promise<boolean> {
    return this.run(phase, this.allowsExit ? () => restartExitedNodes(this.#context, wait) : wait);
  }

  record(outcome: PhaseOutcome): void {
    this.outcomes.push(outcome);
    this.#context.output.writeEvent({ type: "outcome", ...outcome });
  }
}
