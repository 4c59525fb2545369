/** What each system declares before its backend is loaded. A backend, and its client library, load on first use. */

import { defaultNamespace, parseHostUrl, parseScope, type System } from "../client/url.ts";
import { registerCommandSecrets } from "../platform/secrets.ts";
import { createUsageError } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { formatUrl, getDatabase, parseUrl, sslModes } from "./postgres/url.ts";
import { xceSystem } from "./xce/system.ts";

const parseDecimalPosition = (position: string): bigint | undefined =>
  /^\d+$/.test(position) ? BigInt(position) : undefined;

const etcdSystem: System = {
  name: "etcd",
  schemes: ["etcd", "etcd+https"],
  load: () => import("./etcd/backend.ts"),
  needsMajority: true,
  // Below the default --max-request-bytes of 1.5 MiB.
  maxPayloadBytes: 2 ** 20,
  parsePosition: parseDecimalPosition,
  pollIntervalMs: 50,
};

const natsSystem: System = {
  name: "NATS",
  schemes: ["nats"],
  load: () => import("./nats/backend.ts"),
  parseUrl: (text, base) => parseHostUrl(text.replace(/,\s*nats:\/\//gi, ","), base),
  urlOptions: { replicas: /^[1-5]$/, max_bytes: /^(-1|[1-9]\d{0,14})$/ },
  // A stored message also holds the job's id, the subject and a 30-byte header, which are under 110 bytes in all.
  getScopeCapacity: ({ options }, payloadBytes) =>
    Number(options.max_bytes) > 0 ? Math.floor(Number(options.max_bytes) / (payloadBytes + 110)) : undefined,
  defaultPort: 4222,
  needsMajority: true,
  // The server's default max_payload is 1 MiB, and a message holds the job's id too.
  maxPayloadBytes: 1_000_000,
  parsePosition: parseDecimalPosition,
  pollIntervalMs: 100,
};

function readNamespace(): string | undefined {
  const text = process.env.NOMAD_NAMESPACE;
  if (!text || text === defaultNamespace) return undefined;
  // A wildcard lists only what the token may see, and so could hide jobs.
  if (/^[a-z\d-]{1,128}$/i.test(text)) return text;
  throw createUsageError(`NOMAD_NAMESPACE must name one namespace, not "${formatExcerpt(text)}"`);
}

const nomadSystem: System = {
  name: "Nomad",
  schemes: ["nomad", "nomad+https"],
  load: () => import("./nomad/backend.ts"),
  parseUrl: (text, base) => ({ ...parseHostUrl(text, base), namespace: readNamespace() }),
  namespaceVariable: "NOMAD_NAMESPACE",
  getEnvironment: ({ namespace }): Record<string, string> => (namespace ? { NOMAD_NAMESPACE: namespace } : {}),
  needsMajority: true,
  // Nomad warns of a Raft entry over 1 MiB.
  maxPayloadBytes: 2 ** 19,
  parsePosition: parseDecimalPosition,
  pollIntervalMs: 100,
};

const postgresSystem: System = {
  name: "PostgreSQL",
  schemes: ["postgres", "postgresql"],
  load: () => import("./postgres/backend.ts"),
  parseUrl,
  formatUrl,
  urlOptions: {
    scope: /./,
    sslmode: new RegExp(`^(${sslModes.join("|")})$`),
    // A libpq URL with several hosts usually has this option. It is ignored, since writes always go to the primary.
    target_session_attrs: /^(any|read-write|primary)$/,
  },
  getDatasetName: getDatabase,
  maxPayloadBytes: 1_000_000,
  // An LSN is the high and the low 32 bits of a WAL offset, in hexadecimal.
  parsePosition(lsn) {
    const [, high, low] = /^([\dA-F]{1,8})\/([\dA-F]{1,8})$/i.exec(lsn) ?? [];
    return low ? BigInt(`0x${high}${low.padStart(8, "0")}`) : undefined;
  },
  defaultPort: 5432,
  pollIntervalMs: 100,
};

const redisSystem: System = {
  name: "Redis",
  schemes: ["redis-sentinel", "redis-sentinel+tls"],
  load: () => import("./redis/backend.ts"),
  urlOptions: { master: /^[!-~]{1,200}$/, wait: /^\d{1,3}$/ },
  getDatasetName: ({ options }) => options.master ?? "mymaster",
  maxPayloadBytes: 2 ** 20,
  pollIntervalMs: 100,
};

const slurmSystem: System = {
  name: "Slurm",
  schemes: ["slurm"],
  load: () => import("./slurm/backend.ts"),
  // With PrivateData=jobs, a user cannot see another user's jobs, and a check would report them as lost.
  getDatasetName: () => `uid-${process.getuid?.()}`,
  supportsArrays: true,
  // A job's command is stored as its comment.
  maxPayloadBytes: 1024,
  defaultPort: 0,
  pollIntervalMs: 250,
  timeoutMs: 30_000,
  electTimeoutMs: 180_000,
};

/** The URL syntax of `exec:` and `stdio:`. Everything after the colon is the command, so XCE_SCOPE holds the scope. */
const adapterSyntax: Pick<System, "isAdapter" | "parseUrl" | "formatUrl" | "getEnvironment"> = {
  isAdapter: true,
  parseUrl(command, base) {
    if (!command) throw createUsageError(`${base.scheme}: needs a command, as in ${base.scheme}:./adapter`);
    registerCommandSecrets(command);
    return { ...base, masters: [command], scope: parseScope(process.env.XCE_SCOPE), options: {} };
  },
  formatUrl: ({ scheme, masters }) => `${scheme}:${masters[0]}`,
  getEnvironment: ({ scope }) => ({ XCE_SCOPE: scope }),
};

export const systems: System[] = [
  xceSystem,
  nomadSystem,
  etcdSystem,
  redisSystem,
  slurmSystem,
  postgresSystem,
  natsSystem,
  {
    ...adapterSyntax,
    name: "exec adapter",
    schemes: ["exec"],
    load: () => import("./exec/backend.ts"),
    pollIntervalMs: 250,
  },
  {
    ...adapterSyntax,
    name: "stdio adapter",
    schemes: ["stdio"],
    load: () => import("./stdio/backend.ts"),
    pollIntervalMs: 50,
  },
];
