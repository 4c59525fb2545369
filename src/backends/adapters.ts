import { parseScope, type System } from "../client/url.ts";
import { registerCommandSecrets } from "../platform/secrets.ts";
import { createUsageError } from "../platform/status.ts";

/** The URL syntax of `exec:` and `stdio:`. All after the colon is the command, so the scope travels in XCE_SCOPE. */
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

export const adapterSystems: System[] = [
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
