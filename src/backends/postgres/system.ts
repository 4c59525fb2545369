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
  defaultPort: 5432,
  getSecrets: () => [process.env.PGPASSWORD],
  pollIntervalMs: 100,
};
