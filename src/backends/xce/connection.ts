import type { Duplex } from "node:stream";
import { ClusterError } from "../../client/errors.ts";
import { splitAddress } from "../../client/url.ts";
import { getActiveMs } from "../../platform/clock.ts";
import { getErrorCode, getErrorMessage } from "../../platform/status.ts";
import { createDecoder, encodeFrame, type Frame, type Query } from "./wire.ts";

interface PendingRequest {
  sentAt: number;
  resolve(frame: Frame): void;
  reject(error: ClusterError): void;
}

/** One stream to an XCE node, with any number of requests in flight. Once closed, it is not used again. */
export class Connection {
  isClosed = false;
  readonly #name: string;
  readonly #stream: Duplex;
  readonly #pendingRequests = new Map<number, PendingRequest>();
  #isConnected: boolean;
  #receivedAt = 0;
  #seq = 0;
  #writeBuffer = "";

  /** `name` is the `HOST:PORT` to connect to, unless `stream` is given; then it only names the peer in errors. */
  constructor(name: string, stream?: Duplex) {
    this.#name = name;
    this.#isConnected = stream !== undefined;
    const decodeChunk = createDecoder((frame) => {
      this.#pendingRequests.get(frame.seq)?.resolve(frame);
      this.#pendingRequests.delete(frame.seq);
    });
    // Every command imports this file, and `node:net` takes 5 ms to load.
    this.#stream = stream ?? process.getBuiltinModule("node:net").connect({ ...splitAddress(name), noDelay: true });
    this.#stream
      .on("connect", () => {
        this.#isConnected = true;
      })
      .on("data", (chunk: Buffer) => {
        this.#receivedAt = getActiveMs();
        try {
          decodeChunk(chunk);
        } catch (error) {
          this.#fail(new ClusterError("bad-reply", `${name} sent ${getErrorMessage(error)}`));
        }
      })
      .on("error", (error) =>
        this.close(`${this.#isConnected ? "dropped the connection" : "cannot be reached"} (${getErrorCode(error)})`),
      )
      .on("close", () => this.close("closed the connection"));
  }

  send(scope: string, query: Query | { op: string }): Promise<Frame> {
    const seq = ++this.#seq;
    // Requests made in one turn of the event loop share one write.
    if (!this.#writeBuffer) process.nextTick(this.#flush);
    this.#writeBuffer += encodeFrame({ seq, scope, ...query });
    return new Promise((resolve, reject) => this.#pendingRequests.set(seq, { sentAt: getActiveMs(), resolve, reject }));
  }

  /** How long a request has been pending with no data received. A host that loses power never closes its sockets. */
  get silenceMs(): number {
    const oldest = this.#pendingRequests.values().next().value;
    return oldest ? getActiveMs() - Math.max(oldest.sentAt, this.#receivedAt) : 0;
  }

  close(reason: string, kind: "no-master" | "timeout" = "no-master"): void {
    this.#fail(new ClusterError(kind, `${this.#name} ${reason}`, { maybeApplied: this.#isConnected }));
  }

  readonly #flush = (): void => {
    if (!this.isClosed) this.#stream.write(this.#writeBuffer);
    this.#writeBuffer = "";
  };

  #fail(error: ClusterError): void {
    this.isClosed = true;
    this.#stream.destroy();
    for (const { reject } of this.#pendingRequests.values()) reject(error);
    this.#pendingRequests.clear();
  }
}
