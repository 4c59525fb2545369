import { type ClusterUrl, defaultScope, parseHostUrl, parseScope } from "../../client/url.ts";
import { createUsageError } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";

export const sslModes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] as const;

function decodeName(part: string, text: string): string {
  try {
    const name = decodeURIComponent(text);
    if (/^\P{Cc}{1,63}$/u.test(name)) return name;
  } catch {}
  throw createUsageError(`the ${part} "${formatExcerpt(text)}" must be 1 to 63 characters, percent-encoded`);
}

/** Parses libpq's `[USER@]HOST[:PORT],…[/DATABASE][?OPTIONS]`. The user and the database become options. */
export function parseUrl(text: string, base: Pick<ClusterUrl, "scheme" | "system">): ClusterUrl {
  const [, user, hosts = "", database, query = ""] = /^(?:(.*)@)?([^/?]*)(?:\/([^?]*))?(\?.*)?$/s.exec(text) ?? [];
  if (/[:?]/.test(user ?? "") || /[?&]password=/.test(query)) {
    throw createUsageError("a cluster URL takes no password; set PGPASSWORD instead");
  }
  const url = parseHostUrl(hosts + query, base);
  const { scope, ...options } = url.options;
  if (user) options.user = decodeName("user", user);
  if (database) options.database = decodeName("database", database);
  return { ...url, scope: parseScope(scope), options };
}

export function formatUrl({ scheme, masters, scope, options: { user, database, ...options } }: ClusterUrl): string {
  const query = new URLSearchParams(scope === defaultScope ? options : { ...options, scope }).toString();
  const authority = `${user ? `${encodeURIComponent(user)}@` : ""}${masters.join(",")}`;
  return `${scheme}://${authority}${database ? `/${encodeURIComponent(database)}` : ""}${query && `?${query}`}`;
}

export const getUser = ({ options }: ClusterUrl): string =>
  options.user || process.env.PGUSER || process.env.USER || process.getBuiltinModule("node:os").userInfo().username;

export const getDatabase = (url: ClusterUrl): string => url.options.database || process.env.PGDATABASE || getUser(url);
