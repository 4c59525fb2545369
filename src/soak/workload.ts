import { setTimeout as sleep } from "node:timers/promises";
import type { ProcessPromise } from "zx";
import { Failure, Status } from "../cli/status.ts";
import { askToEnd, causeOf, type Result, resultOf, startSelf, stop } from "./child.ts";
import type { Settings } from "./options.ts";
import { insist, type Surroundings, type Target } from "./target.ts";

/** One round's `xce_test load`. */
export class Workload implements AsyncDisposable {
  readonly #child: ProcessPromise;
  readonly #ended: Promise<Result>;
  readonly #around: Surroundings;
  readonly #patience: number;
  #result?: Result;

  constructor(target: Target, around: Surroundings, { concurrency, rate, electTimeout }: Settings) {
    const { env, args } = target.child;
    args.unshift("load", "--journal", around.folder.word(target.journal), "--concurrency", String(concurrency));
    if (rate) args.push("--rate", String(rate));
    target.markUsed();
    this.#around = around;
    this.#patience = electTimeout;
    this.#child = startSelf(args, env);
    this.#ended = resultOf(this.#child).then((result) => {
      around.folder.note(`${args.join(" ")} -> exit ${result.status}`, result.stdout + result.stderr);
      this.#result = result;
      return result;
    });
  }

  /** Throws if the load has ended by itself. */
  insistRunning(): void {
    if (!this.#result) return;
    insist(this.#result);
    throw new Failure(Status.failed, "something other than the soak stopped its load");
  }

  /** Resolves when `count` more jobs have been acknowledged. */
  async acknowledged(count: number): Promise<void> {
    const { tally, signal } = this.#around;
    const from = tally.update().acked;
    for (let seen = from, since = performance.now(); tally.update().acked - from < count; await sleep(3)) {
      signal.throwIfAborted();
      this.insistRunning();
      if (tally.acked > seen) [seen, since] = [tally.acked, performance.now()];
      if (performance.now() - since < this.#patience) continue;
      const result = await this.#drain();
      const why = result.stderr ? causeOf(result) : `none came for ${this.#patience} ms`;
      throw new Failure(Status.unavailable, `only ${seen - from} of ${count} jobs were acknowledged: ${why}`);
    }
  }

  /** Stops the load once its submits in flight have ended, and throws if it had failed. */
  async finish(): Promise<void> {
    this.insistRunning();
    insist(await this.#drain());
  }

  async #drain(): Promise<Result> {
    const { signal, tally } = this.#around;
    askToEnd(this.#child);
    while (!this.#result) {
      signal.throwIfAborted();
      await Promise.race([this.#ended, sleep(20)]);
    }
    tally.update();
    return this.#result;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await stop(this.#child);
    await this.#ended;
    this.#around.tally.update();
  }
}
