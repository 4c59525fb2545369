/** The placeholders in a cluster file's `url` and `env`: `{hosts}`, `{hosts:PORT}` and `{NAME}`. */

import { parseUrl } from "../backends/registry.ts";
import type { ClusterUrl } from "../client/url.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { createUsageError } from "../platform/status.ts";
import { suggestWord } from "../platform/values.ts";

export interface TemplateValues {
  variables: Record<string, string>;
  /** Absent for a cluster that already runs. */
  hosts?: string[];
}

// `${NAME}` is no placeholder: it is left for the shell that runs an adapter.
const placeholderPattern = /(?<!\$)\{(?:hosts(:[^{}]*)?|([A-Z][A-Z\d_]*))\}/g;

/** As `suggestWord`, for names in capitals. */
export function suggestSetting(name: string, knownNames: string[]): string | undefined {
  const lowerCaseNames = knownNames.map((knownName) => knownName.toLowerCase());
  return suggestWord(name, lowerCaseNames)?.replace(/\w+\?$/, (match) => match.toUpperCase());
}

export function expandTemplate(template: string, { variables, hosts }: TemplateValues, quote = String): string {
  return template.replace(placeholderPattern, (placeholder, port = "", name?: string) => {
    if (!name) {
      if (hosts) return hosts.map((host) => host + port).join(",");
      throw createUsageError(`${placeholder} needs processes; list the hosts of a cluster that already runs`);
    }
    if (name in variables) return quote(variables[name]);
    const remedy = suggestSetting(name, Object.keys(variables)) ?? "declare it under settings";
    throw createUsageError(`${placeholder} is not a setting; ${remedy}`);
  });
}

/** In an adapter's command, a value becomes one shell word. */
export function expandUrl(template: string, values: TemplateValues): ClusterUrl {
  const url = parseUrl(expandTemplate(template, values));
  return url.system.isAdapter ? parseUrl(expandTemplate(template, values, quoteShellWord as typeof String)) : url;
}

export const expandEnvironment = (templates: Record<string, string>, values: TemplateValues): Record<string, string> =>
  Object.fromEntries(Object.entries(templates).map(([name, template]) => [name, expandTemplate(template, values)]));
