import { parseDecimalPosition, parseHostUrl, type System } from "../../client/url.ts";

const { NATS_USER, NATS_PASSWORD, NATS_TOKEN } = process.env;

export const natsSystem: System = {
  name: "NATS",
  schemes: ["nats"],
  load: () => import("./backend.ts"),
  parseUrl: (text, base) => parseHostUrl(text.replace(/,\s*nats:\/\//gi, ","), base),
  urlOptions: { replicas: /^[1-5]$/ },
  defaultPort: 4222,
  // A user name without a password is a token.
  getSecrets: () => [NATS_PASSWORD || NATS_USER, NATS_TOKEN],
  needsMajority: true,
  // The server's default max_payload is 1 MiB, and a message holds the job's id too.
  maxPayloadBytes: 1_000_000,
  parsePosition: parseDecimalPosition,
  pollIntervalMs: 100,
};
