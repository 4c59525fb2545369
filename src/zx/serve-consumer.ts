/** The adapter's end of the requests `receive`, `finish` and `stop`, around a user's `consume` function. */

import { type Delivery, type ReceivedEvents, receiveTimeoutMs } from "../backends/stdio/backend.ts";

export interface ConsumeOptions {
  scope: string;
  /** The number of jobs that may be in progress at once. */
  concurrency: number;
  /** Aborts when the worker stops. */
  signal: AbortSignal;
  /** Call it for each delivery, at once. It resolves when the run has finished; acknowledge the job after that. */
  runJob(job: { id: string; command: string }): Promise<void>;
  /** Call it once the queue has confirmed the job's acknowledgement. A later delivery of the job is then a finding. */
  confirmCompletion(job: { id: string }): void;
}

export class Consumer {
  readonly #consume: (options: ConsumeOptions) => unknown;
  readonly #controller = new AbortController();
  /** The `resolve` function of each pending `runJob`, by the delivery's token. */
  readonly #runs = new Map<string, () => void>();
  readonly #deliveries: Delivery[] = [];
  readonly #confirmedIds: string[] = [];
  #consuming?: Promise<void>;
  #failure?: { error: unknown };
  #notifyReceiver = (): void => {};

  constructor(consume: (options: ConsumeOptions) => unknown) {
    this.#consume = consume;
  }

  /** Calls `consume` unless it is running, and waits briefly for events. It throws once for each failure of `consume`. */
  async receiveEvents(scope: string, concurrency: number): Promise<ReceivedEvents> {
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure) throw failure.error;
    if (!this.#controller.signal.aborted) this.#consuming ??= this.#runConsume(scope, concurrency);
    if (this.#deliveries.length + this.#confirmedIds.length === 0) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, receiveTimeoutMs);
        this.#notifyReceiver = () => {
          clearTimeout(timer);
          resolve();
        };
      });
      // The events of one turn of the event loop share a reply.
      await new Promise(setImmediate);
    }
    return { deliveries: this.#deliveries.splice(0), confirmed: this.#confirmedIds.splice(0) };
  }

  /** An unknown token is that of an earlier process of this adapter. */
  finishRuns(tokens: string[]): void {
    for (const token of tokens) {
      this.#runs.get(token)?.();
      this.#runs.delete(token);
    }
  }

  async stop(): Promise<void> {
    this.#controller.abort();
    await this.#consuming;
  }

  async #runConsume(scope: string, concurrency: number): Promise<void> {
    const { signal } = this.#controller;
    const runJob: ConsumeOptions["runJob"] = ({ id, command }) =>
      new Promise((resolve) => {
        const token = crypto.randomUUID();
        this.#runs.set(token, resolve);
        this.#deliveries.push({ token, id, command });
        this.#notifyReceiver();
      });
    const confirmCompletion: ConsumeOptions["confirmCompletion"] = ({ id }) => {
      this.#confirmedIds.push(id);
      this.#notifyReceiver();
    };
    try {
      await Promise.try(this.#consume, { scope, concurrency, signal, runJob, confirmCompletion });
      if (!signal.aborted) throw new Error("consume returned before its signal aborted");
    } catch (error) {
      if (!signal.aborted) this.#failure = { error };
    }
    this.#consuming = undefined;
  }
}
