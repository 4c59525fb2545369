/** The workload of the closing restart: one last job and a count before it, and the check and the count again after it. */

import { Failure, Status } from "../platform/status.ts";
import { assertListFailsInOutage, primeAdapterList } from "./adapter-self-test.ts";
import { checkJobs } from "./checks.ts";
import { getReadTimeoutMs, type RunContext } from "./context.ts";
import type { Phases } from "./phases.ts";
import { assertSuccess } from "./script-process.ts";
import type { Workload } from "./workload.ts";

export class ClosingWorkload implements Workload {
  readonly #context: RunContext;
  #jobCount = 0;

  constructor(context: RunContext) {
    this.#context = context;
  }

  async start(): Promise<void> {
    const { scope, signal, statistics } = this.#context;
    statistics.synchronizeClock();
    assertSuccess(await scope.submitJob(signal));
    this.#jobCount = await this.#countJobs();
  }

  beginSteps(): Promise<void> {
    return primeAdapterList(this.#context);
  }

  async endSteps(isOutage: boolean): Promise<void> {
    if (isOutage) await assertListFailsInOutage(this.#context);
  }

  async check(phases: Phases, isLastRound: boolean): Promise<void> {
    await checkJobs(this.#context, phases, isLastRound);
    if (phases.verdict !== "PASS") return;
    await phases.run("recount", async () => {
      const count = await this.#countJobs();
      const change = `from ${this.#jobCount} to ${count}`;
      // A submit or a delete whose outcome was unknown may be applied late.
      if (count < this.#jobCount - this.#context.statistics.update().uncertainDeletesInScope)
        throw new Failure(Status.untrue, `the count shrank ${change}, though no acknowledged job is missing`);
      const text = `the count ${count > this.#jobCount ? "grew" : "shrank"} ${change}`;
      if (count !== this.#jobCount) this.#context.output.writeEvent({ type: "note", text });
    });
  }

  async #countJobs(): Promise<number> {
    const { scope, signal } = this.#context;
    await using script = scope.startScript(["--timeout", String(getReadTimeoutMs(this.#context))]);
    const record = await scope.runIn<{ actual: number }>(script, "expect-jobs 0", signal);
    return (record.status === Status.untrue && record.result ? record.result : assertSuccess(record)).actual;
  }

  // No load runs in this round, so there is nothing to wait for or to stop.
  async waitForJobs(): Promise<void> {}
  async waitUntilIdle(): Promise<void> {}
  async recover(): Promise<void> {}
  async stop(): Promise<void> {}
  async [Symbol.asyncDispose](): Promise<void> {}
}
