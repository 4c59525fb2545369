import type { System } from "../../client/url.ts";
import { openBackend } from "./backend.ts";

export const defaultMasters = "xce://127.0.0.1:7411,127.0.0.1:7412,127.0.0.1:7413";

export const xceSystem: System = {
  name: "XCE",
  schemes: ["xce"],
  // A dynamic import would slow the default one-liner.
  load: async () => ({ openBackend }),
  supportsArrays: true,
  needsMajority: true,
  pollIntervalMs: 25,
};
