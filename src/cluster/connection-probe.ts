/** Detects the death of the process that serves a port, even when a supervisor replaces that process at once. */

import { connect, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { waitUntil } from "../platform/wait.ts";

/** Servers close idle connections, such as NATS one that has not logged in within 2 s, so none is kept for long. */
const renewalIntervalMs = 200;
/** A connection that the server closes within this time was rejected, and so can show nothing about a kill. */
const rejectionMs = 50;

/** Keeps a connection to a server open. The kernel closes it when the process that holds the other end dies. */
export class ConnectionProbe {
  /** The server's end of the connection was closed. */
  isBroken = false;
  readonly #timer: ReturnType<typeof setInterval>;
  #openSocket?: Socket;
  #connectingSocket?: Socket;

  /** Resolves to `undefined` if the server accepts no connection. */
  static async open(host: string, port: number): Promise<ConnectionProbe | undefined> {
    if (!port) return undefined;
    const probe = new ConnectionProbe(host, port);
    await waitUntil(() => !probe.#connectingSocket, 2000);
    await sleep(rejectionMs);
    if (probe.#openSocket && !probe.isBroken) return probe;
    probe.close();
    return undefined;
  }

  private constructor(host: string, port: number) {
    this.#timer = setInterval(() => this.#renewConnection(host, port), renewalIntervalMs);
    this.#renewConnection(host, port);
  }

  /** `isBroken` keeps its value. */
  close(): void {
    clearInterval(this.#timer);
    this.#connectingSocket?.destroy();
    this.#replaceSocket(undefined);
  }

  #replaceSocket(socket?: Socket): void {
    const previousSocket = this.#openSocket;
    this.#openSocket = socket;
    previousSocket?.destroy();
  }

  #renewConnection(host: string, port: number): void {
    if (this.#connectingSocket || this.isBroken) return;
    const socket = connect({ host, port }).resume();
    this.#connectingSocket = socket;
    socket
      .on("error", () => {})
      .on("connect", () => {
        this.#connectingSocket = undefined;
        this.#replaceSocket(socket);
      })
      .on("close", () => {
        if (socket === this.#connectingSocket) this.#connectingSocket = undefined;
        if (socket === this.#openSocket) this.isBroken = true;
      });
  }
}
