import { defaultNamespace, parseDecimalPosition, parseHostUrl, type System } from "../../client/url.ts";
import { createUsageError } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";

function readNamespace(): string | undefined {
  const text = process.env.NOMAD_NAMESPACE;
  if (!text || text === defaultNamespace) return undefined;
  // A wildcard lists only what the token may see, and so could hide jobs.
  if (/^[a-z\d-]{1,128}$/i.test(text)) return text;
  throw createUsageError(`NOMAD_NAMESPACE must name one namespace, not "${formatExcerpt(text)}"`);
}

export const nomadSystem: System = {
  name: "Nomad",
  schemes: ["nomad", "nomad+https"],
  load: () => import("./backend.ts"),
  parseUrl: (text, base) => ({ ...parseHostUrl(text, base), namespace: readNamespace() }),
  namespaceVariable: "NOMAD_NAMESPACE",
  getEnvironment: ({ namespace }): Record<string, string> => (namespace ? { NOMAD_NAMESPACE: namespace } : {}),
  getSecrets: () => [process.env.NOMAD_TOKEN],
  needsMajority: true,
  // Nomad warns of a Raft entry over 1 MiB.
  maxPayloadBytes: 2 ** 19,
  parsePosition: parseDecimalPosition,
  pollIntervalMs: 100,
};
