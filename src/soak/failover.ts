/** Measures how long a round's faults kept the cluster from acknowledging jobs. */

import { getSuspendedMs } from "../platform/clock.ts";
import { Failure, Status } from "../platform/status.ts";
import type { RunContext } from "./context.ts";
import { filterEvents, type TimedEvent } from "./events.ts";
import { buildActions } from "./round-result.ts";
import type { Ack } from "./statistics.ts";

const silencingActionTypes = ["kill", "terminate", "power-cut", "pause"];

export class FailoverMeter implements Disposable {
  readonly #context: RunContext;
  readonly #acks: Ack[] = [];
  readonly #listener: Disposable;
  readonly #startedAt: number;
  readonly #firstEventIndex: number;
  readonly #suspendedBeforeMs = getSuspendedMs();
  /** The events from the start of the measurement to its end. */
  #events?: TimedEvent[];

  constructor(context: RunContext) {
    this.#context = context;
    this.#startedAt = context.statistics.update().lastAckAt;
    this.#firstEventIndex = context.output.events.length;
    this.#listener = context.statistics.addAckListener((ack) => this.#acks.push(ack));
  }

  get isComplete(): boolean {
    return this.#events !== undefined;
  }

  /** Call this once jobs are acknowledged again. */
  stop(): void {
    const { output } = this.#context;
    const events = output.events.slice(this.#firstEventIndex);
    if (getSuspendedMs() > this.#suspendedBeforeMs)
      output.writeEvent({ type: "note", text: "the soak was suspended in this round, so its failover was not timed" });
    else if (!events.some(({ type }) => type === "skipped")) this.#events = events;
    this[Symbol.dispose]();
  }

  /** An acknowledgement of a job that was then lost is no service. It throws if the takeover exceeded `--max-failover`. */
  recordFailover(missingIds: Set<string>): void {
    const { output, options } = this.#context;
    const acks = this.#acks.filter(({ id }) => !missingIds.has(id));
    const times = [this.#startedAt, ...acks.map(({ ackedAt }) => ackedAt), this.#acks.at(-1)?.ackedAt ?? 0];
    const gapMs = times.reduce((longest, time, index) => Math.max(longest, time - (times[index - 1] ?? time)), 0);
    const takeoverMs = this.#computeTakeoverMs(acks);
    output.writeEvent({ type: "measurement", failoverMs: Math.round(gapMs), takeoverMs });
    if (options.maxFailover && takeoverMs && takeoverMs > options.maxFailover) {
      const message = `the takeover took ${takeoverMs} ms, and --max-failover is ${options.maxFailover} ms`;
      throw new Failure(Status.liveness, message);
    }
  }

  /** From the first action on the primary until another node acknowledged a job that was sent after that action. */
  #computeTakeoverMs(acks: Ack[]): number | undefined {
    const { nodeTable } = this.#context;
    const events = this.#events ?? [];
    const primary = filterEvents(events, "steps-start")[0]?.primary ?? 0;
    const action = buildActions(events).find(({ type, nodes }) => type !== "maintenance" && nodes.includes(primary));
    if (!action || action.nodes.length === nodeTable.addresses.length) return undefined;
    const startedAt = action.effect.reachedAt ?? action.startedAt;
    const promotion = filterEvents(events, "role").find(
      ({ at, node, role }) => at >= startedAt && role === "primary" && node !== primary,
    );
    if (!promotion) return undefined;
    // A primary that is cut off may go on acknowledging, so an unnamed node counts only once another is primary.
    const isFromSuccessor = ({ node, ackedAt }: Ack): boolean =>
      node
        ? nodeTable.getNumber(node) !== primary
        : silencingActionTypes.includes(action.type) || ackedAt > promotion.at;
    const firstAck = acks.find((ack) => ack.sentAt > action.injectedAt && isFromSuccessor(ack));
    return Math.round((firstAck?.ackedAt ?? promotion.at) - startedAt);
  }

  [Symbol.dispose](): void {
    this.#listener[Symbol.dispose]();
  }
}
