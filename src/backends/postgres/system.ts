import type { System } from "../../client/url.ts";
import { formatUrl, getDatabase, parseUrl, sslModes } from "./url.ts";

export const postgresSystem: System = {
  name: "PostgreSQL",
  schemes: ["postgres", "postgresql"],
  load: () => import("./backend.ts"),
  parseUrl,
  formatUrl,
  urlOptions: {
    scope: /./,
    sslmode: new RegExp(`^(${sslModes.join("|")})$`),
    // A multi-host URL usually has it. Writes go to the primary in any case.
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
  getSecrets: () => [process.env.PGPASSWORD],
  pollIntervalMs: 100,
};
