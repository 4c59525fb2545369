/** Gets one request answered by whichever node can, before its deadline. */

import { getActiveMs } from "../platform/clock.ts";
import { Failure, Status } from "../platform/status.ts";
import type { RequestContext } from "./backend.ts";
import { ClusterError, type ErrorKind } from "./errors.ts";

/** How long a node may be silent before the request also goes to the next. Its own reply is still accepted. */
const hedgeDelayMs = 400;

/** If attempts failed in several ways by the deadline, the kind that comes latest in this list is reported. */
const errorPriority: ErrorKind[] = ["no-master", "timeout", "redirect", "not-ready"];

export type SendRequest<Answer> = (node: string, context: RequestContext) => Promise<Answer>;

export interface CallOptions {
  nodes: readonly string[];
  timeoutMs: number;
  /** The delay between passes over the nodes. */
  pollIntervalMs: number;
  /** The request may be sent again, or to a second node, while an earlier attempt could still take effect. */
  isIdempotent: boolean;
  /** The first error ends the call. */
  isSingleAttempt?: boolean;
  retryAfterMs?: number;
}

interface CallResult<Answer> {
  answer: Answer;
  node: string;
  /** Another attempt may have taken effect too, or still may. */
  isResent: boolean;
}

/** The calls in flight, so that they can be cancelled together. */
export class CallGroup {
  readonly #calls = new Set<{ cancel(): void }>();
  #isClosed = false;

  async start<Answer>(
    sendRequest: SendRequest<Answer>,
    firstNode: string,
    options: CallOptions,
  ): Promise<CallResult<Answer>> {
    if (this.#isClosed) throw createCancellationError();
    const call = new Call(sendRequest, firstNode, options);
    this.#calls.add(call);
    try {
      return await call.result.promise;
    } finally {
      this.#calls.delete(call);
    }
  }

  /** Ends every call, and fails each later one. */
  close(): void {
    this.#isClosed = true;
    for (const call of this.#calls) call.cancel();
  }
}

class Call<Answer> implements RequestContext {
  readonly result = Promise.withResolvers<CallResult<Answer>>();
  readonly #sendRequest: SendRequest<Answer>;
  readonly #firstNode: string;
  readonly #options: CallOptions;
  readonly #deadline: number;
  /** The nodes with a request pending, and when the last was sent to each. */
  readonly #pendingSince = new Map<string, number>();
  /** The nodes tried in this pass. */
  #triedNodes: string[] = [];
  /** The attempts that are pending, or that failed and may have been applied. */
  #uncertainCount = 0;
  #timer?: ReturnType<typeof setTimeout>;
  #controller?: AbortController;
  #error?: ClusterError;
  #isEnded = false;

  constructor(sendRequest: SendRequest<Answer>, firstNode: string, options: CallOptions) {
    this.#sendRequest = sendRequest;
    this.#firstNode = firstNode;
    this.#options = options;
    const now = getActiveMs();
    this.#deadline = now + options.timeoutMs;
    this.#startAttempt(firstNode, now);
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#isEnded) this.#controller.abort();
    return this.#controller.signal;
  }

  cancel(): void {
    this.#fail(this.#uncertainCount ? new ClusterError("timeout", "cancelled") : createCancellationError());
  }

  #startAttempt(node: string, sentAt: number): void {
    const { isIdempotent, timeoutMs, nodes } = this.#options;
    this.#triedNodes.push(node);
    this.#pendingSince.set(node, sentAt);
    this.#uncertainCount++;
    this.#setTimer(isIdempotent ? Math.min(hedgeDelayMs, timeoutMs / (nodes.length + 1)) : timeoutMs);
    this.#sendRequest(node, this).then(
      (answer) => this.#end() && this.result.resolve({ answer, node, isResent: this.#uncertainCount > 1 }),
      (error) => {
        if (this.#pendingSince.get(node) === sentAt) this.#pendingSince.delete(node);
        if (error instanceof ClusterError && !error.maybeApplied) this.#uncertainCount--;
        this.#handleError(error);
      },
    );
  }

  #handleError(error: unknown): void {
    if (this.#isEnded) return;
    const { isSingleAttempt, isIdempotent, nodes } = this.#options;
    if (!(error instanceof ClusterError) || error.isFinal || isSingleAttempt || (error.maybeApplied && !isIdempotent)) {
      this.#fail(error);
      return;
    }
    this.#recordError(error);
    const { primary = "" } = error;
    // The primary is known and has the request. It is slow, and more requests at once would only add to its load.
    if (this.#pendingSince.has(primary)) this.#setTimer(hedgeDelayMs / 4);
    else this.#tryNextNode(nodes.includes(primary) ? primary : undefined);
  }

  #recordError(error: ClusterError): void {
    if (!this.#error || errorPriority.indexOf(error.kind) >= errorPriority.indexOf(this.#error.kind))
      this.#error = error;
  }

  #tryNextNode(preferredNode?: string): void {
    const { nodes, pollIntervalMs, isIdempotent, retryAfterMs = Infinity } = this.#options;
    const now = getActiveMs();
    if (now >= this.#deadline) {
      this.#expire();
      return;
    }
    // An attempt with no time left for its reply would only turn the outcome from refused into unknown.
    if (this.#triedNodes.length === 0 && this.#deadline - now < 2 * pollIntervalMs) {
      this.#setTimer(2 * pollIntervalMs);
      return;
    }
    const firstIndex = nodes.indexOf(this.#firstNode);
    const order = [
      ...(preferredNode ? [preferredNode] : []),
      ...nodes.slice(firstIndex),
      ...nodes.slice(0, firstIndex),
    ];
    const nextNode = order.find((node) => {
      const sentAt = this.#pendingSince.get(node);
      return !this.#triedNodes.includes(node) && (sentAt === undefined || now - sentAt >= retryAfterMs);
    });
    if (nextNode !== undefined && (isIdempotent || this.#pendingSince.size === 0)) {
      this.#startAttempt(nextNode, now);
    } else {
      this.#triedNodes = [];
      this.#setTimer(pollIntervalMs);
    }
  }

  /** Tries the next node after `delayMs`, or ends the call if its deadline comes first. */
  #setTimer(delayMs: number): void {
    clearTimeout(this.#timer);
    const wakeAt = Math.min(getActiveMs() + delayMs, this.#deadline);
    // A timer keeps running while this process is suspended, but the deadline does not, so the clock decides.
    const checkClock = (): void => {
      const remainingMs = wakeAt - getActiveMs();
      if (remainingMs > 0) this.#timer = setTimeout(checkClock, Math.ceil(remainingMs));
      else this.#tryNextNode();
    };
    this.#timer = setTimeout(checkClock, Math.max(0, Math.ceil(wakeAt - getActiveMs())));
  }

  #expire(): void {
    const { timeoutMs, pollIntervalMs } = this.#options;
    for (const [node, sentAt] of this.#pendingSince) {
      // A request that was sent just before the deadline has not timed out.
      if (this.#error && getActiveMs() - sentAt < Math.min(timeoutMs / 4, 4 * pollIntervalMs)) continue;
      this.#recordError(new ClusterError("timeout", `${node} did not answer`));
    }
    const { kind, detail } = this.#error as ClusterError;
    this.#fail(new ClusterError(kind, `${detail}; gave up after ${Math.round(timeoutMs)} ms`, { maybeApplied: false }));
  }

  #fail(error: unknown): void {
    if (!this.#end()) return;
    const isUncertain = error instanceof ClusterError && this.#uncertainCount > 0;
    this.result.reject(isUncertain ? error.withMaybeApplied(true) : error);
  }

  #end(): boolean {
    if (this.#isEnded) return false;
    this.#isEnded = true;
    clearTimeout(this.#timer);
    this.#controller?.abort();
    return true;
  }
}

const createCancellationError = (): Failure => new Failure(Status.failed, "cancelled");
