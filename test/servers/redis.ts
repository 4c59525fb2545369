// A Redis primary, two replicas and three sentinels.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Definition, Layout } from "./definition.ts";

/** A data node, and the sentinel beside it. */
interface RedisHost {
  /** The one address on which they listen. */
  host: string;
  port: number;
  sentinelPort: number;
  dataDir: string;
}

export interface RedisOptions {
  /** Turns on the append-only file. Without it Redis has its defaults, and saves a snapshot now and then. */
  appendfsync?: string;
  /** How many replicas must have a job before it is acknowledged. */
  wait?: number;
  password?: string;
  /** The sentinels ask for the password too. */
  guardSentinels?: boolean;
  size?: number;
  /** The sentinels monitor the first primary under this name, and the other nodes by IP address. */
  primaryHostName?: string;
  /** PEM files. Every port then requires TLS and a client certificate. */
  tls?: { ca: string; cert: string; key: string };
  /** More lines for the configuration files. */
  dataLines?: string[];
  sentinelLines?: string[];
}

/** The data nodes come first, and then their sentinels in the same order. */
function layOutRedis(hosts: RedisHost[], options: RedisOptions): Layout {
  const {
    appendfsync,
    wait,
    password,
    guardSentinels,
    primaryHostName,
    tls,
    dataLines = [],
    sentinelLines = [],
  } = options;
  const getPortLines = (port: number): string =>
    tls
      ? `port 0\ntls-port ${port}\ntls-replication yes\ntls-ca-cert-file ${tls.ca}\ntls-cert-file ${tls.cert}\ntls-key-file ${tls.key}`
      : `port ${port}`;
  const [primary, ...replicas] = hosts as [RedisHost, ...RedisHost[]];

  // Sentinels rewrite these files to record each failover, so a restarted process must read the same one.
  function writeConfiguration(
    { host, dataDir }: RedisHost,
    name: string,
    lines: (string | false | undefined)[],
  ): string {
    const file = join(dataDir, name);
    const common = [`bind ${host}`, `bind-source-addr ${host}`, "protected-mode no", `dir ${JSON.stringify(dataDir)}`];
    mkdirSync(dataDir, { recursive: true });
    writeFileSync(file, `${[...common, ...lines].filter(Boolean).join("\n")}\n`, { mode: 0o600 });
    return file;
  }

  const servers = hosts.map((node) =>
    writeConfiguration(node, "redis.conf", [
      getPortLines(node.port),
      node !== primary && `replicaof ${primary.host} ${primary.port}`,
      // By default a primary waits five seconds for more replicas before it sends its data to any.
      "repl-diskless-sync-delay 0",
      appendfsync && `appendonly yes\nappendfsync ${appendfsync}`,
      password && `requirepass ${password}\nmasterauth ${password}`,
      ...dataLines,
    ]),
  );
  const sentinels = hosts.map((node) =>
    writeConfiguration(node, "sentinel.conf", [
      getPortLines(node.sentinelPort),
      primaryHostName && "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes",
      `sentinel monitor mymaster ${primaryHostName ?? primary.host} ${primary.port} ${Math.floor(hosts.length / 2) + 1}`,
      // Any less, and a busy machine causes failovers by itself.
      "sentinel down-after-milliseconds mymaster 2000",
      // After a split vote the sentinels wait twice this long, which by default is six minutes.
      "sentinel failover-timeout mymaster 5000",
      // They would find the replicas by themselves, ten seconds later.
      ...replicas.map(({ host, port }) => `sentinel known-replica mymaster ${host} ${port}`),
      password && `sentinel auth-pass mymaster ${password}`,
      password && guardSentinels && `requirepass ${password}`,
      ...sentinelLines,
    ]),
  );
  const addresses = hosts.map(({ host, sentinelPort }) => `${host}:${sentinelPort}`);
  return {
    masters: `redis-sentinel${tls ? "+tls" : ""}://${addresses.join(",")}${wait ? `?wait=${wait}` : ""}`,
    nodes: [
      ...servers.map((file) => ({ command: ["redis-server", file] })),
      ...sentinels.map((file) => ({ command: ["redis-server", file, "--sentinel"] })),
    ],
    env: { REDISCLI_AUTH: password ?? "" },
  };
}

/** A cluster on loopback. Faults apply to the data nodes, and leave the sentinels running. */
export const defineRedis = (options: RedisOptions = {}): Definition => ({
  async layOut({ dir, freePorts }) {
    const { size = 3 } = options;
    const [firstPort = 0] = await freePorts(2 * size);
    const hosts = Array.from({ length: size }, (_, index) => ({
      host: "127.0.0.1",
      port: firstPort + index,
      sentinelPort: firstPort + size + index,
      dataDir: join(dir, `node-${index + 1}`),
    }));
    return layOutRedis(hosts, options);
  },
});
