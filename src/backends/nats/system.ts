import { parseDecimalPosition, parseHostUrl, type System } from "../../client/url.ts";

const { NATS_USER, NATS_PASSWORD, NATS_TOKEN } = process.env;

export const natsSystem: System = {
  name: "NATS",
  schemes: ["nats"],
  load: () => import("./backend.ts"),
  parseUrl: (text, base) => parseHostUrl(text.replace(/,\s*nats:\/\//gi, ","), base),
  urlOptions: { replicas: /^[1-5]$/, max_bytes: /^(-1|[1-9]\d{0,14})$/ },
  // A stored message also holds the job's id, the subject and a 30-byte header, which are at most 104 bytes in all.
  getScopeCapacity: ({ options }, payloadBytes) =>
    Number(options.max_bytes) > 0 ? Math.floor(Number(options.max_bytes) / (payloadBytes + 110)) : undefined,
  defaultPort: 4222,
  // A user name without a password is a token.
  getSecrets: () => [NATS_PASSWORD || NATS_USER, NATS_TOKEN],
  needsMajority: true,
  // The server's default max_payload is 1 MiB, and a message holds the job's id too.
  maxPayloadBytes: 1_000_000,
  parsePosition: parseDecimalPosition,
  pollIntervalMs: 100,
};
