/** Requests and replies as one JSON object a line, matched by their `seq`. Every one-liner imports this file. */

import { getActiveMs } from "./clock.ts";
import { getErrorCode, getErrorMessage, TransportError } from "./status.ts";

export const maxFrameBytes = 16 * 2 ** 20;

/** A parsed line. Only its `seq` has been checked. */
export type Frame = { seq: number } & Record<string, unknown>;

export const encodeFrame = (frame: Frame): string => `${JSON.stringify(frame)}\n`;

function parseFrame(line: string): Frame {
  let frame: Frame | null;
  try {
    frame = JSON.parse(line);
  } catch {
    throw new Error("a line that is not JSON");
  }
  if (typeof frame?.seq !== "number") throw new Error("a line with no seq");
  return frame;
}

/** Returns the function that receives a connection's bytes. That function throws at the first line that is not a frame. */
export function createDecoder(receive: (frame: Frame) => void): (chunk: Buffer) => void {
  const decoder = new TextDecoder();
  let bufferedText = "";
  let bufferedBytes = 0;
  return (chunk) => {
    const firstEnd = chunk.indexOf(10);
    if (bufferedBytes + (firstEnd < 0 ? chunk.length : firstEnd) > maxFrameBytes) throw new Error("a line over 16 MiB");
    bufferedBytes = firstEnd < 0 ? bufferedBytes + chunk.length : chunk.length - chunk.lastIndexOf(10) - 1;
    bufferedText += decoder.decode(chunk, { stream: true });
    if (firstEnd < 0) return;
    const lines = bufferedText.split("\n");
    bufferedText = lines.pop() as string;
    for (const line of lines) receive(parseFrame(line));
  };
}

interface PendingRequest {
  sentAt: number;
  resolve(frame: Frame): void;
  reject(error: TransportError): void;
}

/** One connection, with any number of requests in flight. A subclass provides the transport. */
export abstract class JsonLinesClient {
  /** Why the connection has ended. It is never opened again. */
  closeError?: TransportError;
  /** Receives each frame that answers no request. */
  onNotification?(frame: Frame): void;
  /** While this is false, no request can have reached the peer. */
  protected isConnected = false;
  readonly #peerName: string;
  readonly #pendingRequests = new Map<number, PendingRequest>();
  #receivedAt = 0;
  #seq = 0;
  #writeBuffer = "";

  /** `peerName` is the subject of each error message. */
  constructor(peerName: string) {
    this.#peerName = peerName;
  }

  protected abstract writeText(text: string): void;
  protected abstract destroyTransport(): void;

  /** Adds a `seq` to `request`, and resolves to its reply. It rejects only with a `TransportError`. */
  send(request: object): Promise<Frame> {
    if (this.closeError) return Promise.reject(this.closeError);
    const seq = ++this.#seq;
    // Requests that are made in one turn of the event loop share one write.
    if (!this.#writeBuffer) process.nextTick(this.#flushRequests);
    this.#writeBuffer += encodeFrame({ seq, ...request });
    return new Promise((resolve, reject) => this.#pendingRequests.set(seq, { sentAt: getActiveMs(), resolve, reject }));
  }

  /** How long a request has been pending with no data received. A host that loses power never closes its sockets. */
  get silenceMs(): number {
    const oldest = this.#pendingRequests.values().next().value;
    return oldest ? getActiveMs() - Math.max(oldest.sentAt, this.#receivedAt) : 0;
  }

  /** Ends the connection, and rejects every pending and later request. `reason` follows the peer's name. */
  abort(reason: string, kind: TransportError["kind"] = "closed"): void {
    if (this.closeError) return;
    this.closeError = new TransportError(kind, `${this.#peerName} ${reason}`, this.isConnected);
    this.destroyTransport();
    for (const { reject } of this.#pendingRequests.values()) reject(this.closeError);
    this.#pendingRequests.clear();
  }

  readonly #flushRequests = (): void => {
    if (!this.closeError) this.writeText(this.#writeBuffer);
    this.#writeBuffer = "";
  };

  readonly #decodeChunk = createDecoder((frame) => {
    const request = this.#pendingRequests.get(frame.seq);
    this.#pendingRequests.delete(frame.seq);
    if (request) request.resolve(frame);
    else this.onNotification?.(frame);
  });

  protected readonly receiveChunk = (chunk: Buffer): void => {
    this.#receivedAt = getActiveMs();
    try {
      this.#decodeChunk(chunk);
    } catch (error) {
      this.abort(`sent ${getErrorMessage(error)}`, "malformed");
    }
  };
}

/** A `JsonLinesClient` over TCP. */
export class SocketClient extends JsonLinesClient {
  readonly #socket: import("node:net").Socket;

  constructor(peerName: string, address: { host: string; port: number }) {
    super(peerName);
    // An import of `node:net` would add 5 ms to every command, including those that open no socket.
    this.#socket = process
      .getBuiltinModule("node:net")
      .connect({ ...address, noDelay: true })
      .on("connect", () => {
        this.isConnected = true;
      })
      .on("data", this.receiveChunk)
      .on("error", (error) =>
        this.abort(`${this.isConnected ? "dropped the connection" : "cannot be reached"} (${getErrorCode(error)})`),
      )
      .on("close", () => this.abort("closed the connection"));
  }

  protected writeText(text: string): void {
    this.#socket.write(text);
  }

  protected destroyTransport(): void {
    this.#socket.destroy();
  }
}
