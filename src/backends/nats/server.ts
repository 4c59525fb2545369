import { type JetStreamManager, jetstreamManager } from "@nats-io/jetstream";
import { type ConnectionOptions, connect, type NatsConnection } from "@nats-io/transport-node";
import { ClusterError } from "../../client/errors.ts";
import { splitAddress } from "../../client/url.ts";
import { convertError } from "./errors.ts";

export interface Session {
  address: string;
  /** The `server_name`, by which JetStream refers to the server. */
  name: string;
  connection: NatsConnection;
}

/** One address of the URL. */
export class Server {
  readonly address: string;
  readonly #options: ConnectionOptions;
  #session?: Promise<Session>;
  #isClosed = false;

  constructor(address: string, options: ConnectionOptions, timeoutMs: number) {
    this.address = address;
    this.#options = {
      ...options,
      // Without `host`, the certificate of a server named by its IP address is checked against "localhost".
      tls: options.tls && Object.assign({ host: splitAddress(address).host }, options.tls),
      servers: address,
      name: "xce_test",
      // The library must neither dial the addresses that servers advertise, nor send anything a second time.
      ignoreClusterUpdates: true,
      reconnect: false,
      timeout: Math.max(timeoutMs, 2000),
      // A host that loses power never closes its sockets.
      pingInterval: Math.max(timeoutMs / 2, 2500),
      noAsyncTraces: true,
    };
  }

  connect(): Promise<Session> {
    if (this.#isClosed) return Promise.reject(new ClusterError("no-master", "the client is closed"));
    this.#session ??= connect(this.#options).then(
      (connection) => {
        connection.closed().then(() => (this.#session = undefined));
        return { address: this.address, name: connection.info?.server_name ?? "", connection };
      },
      (error) => {
        this.#session = undefined;
        throw convertError(this.address, error, false);
      },
    );
    return this.#session;
  }

  close(): void {
    this.#isClosed = true;
    this.#session?.then(({ connection }) => connection.close()).catch(() => {});
  }
}

/** Calls the JetStream API, where a server that is not the leader concerned stays silent until `timeoutMs`. */
export async function callApi<Reply>(
  { address, connection }: Session,
  timeoutMs: number,
  call: (manager: JetStreamManager) => Promise<Reply>,
): Promise<Reply> {
  try {
    return await call(await jetstreamManager(connection, { checkAPI: false, timeout: timeoutMs }));
  } catch (error) {
    throw convertError(address, error, true);
  }
}
