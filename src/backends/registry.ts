/** Selects the system that a URL names. */

import { type ClusterUrl, parseHostUrl, type System } from "../client/url.ts";
import { registerSecrets } from "../platform/secrets.ts";
import { parseChoice } from "../platform/values.ts";
import { systems } from "./systems.ts";

const systemsByScheme = new Map(systems.flatMap((system) => system.schemes.map((scheme) => [scheme, system])));

// Variables with names such as PGPASSWORD are masked by their name. These two can hold a credential as well:
// ETCDCTL_USER can be NAME:PASSWORD, and a NATS_USER without a password is a token.
const { ETCDCTL_USER, NATS_USER, NATS_PASSWORD } = process.env;
registerSecrets([ETCDCTL_USER?.replace(/^[^:]*:?/, ""), NATS_PASSWORD || NATS_USER]);

export function parseUrl(text: string): ClusterUrl {
  const url = text.trim();
  const [, prefix = "", command = ""] = /^(\w+):(.*)$/s.exec(url) ?? [];
  // A misspelled adapter scheme must fail as a scheme, because the error for an address would show the arguments.
  const isCommand = systemsByScheme.get(prefix.toLowerCase())?.isAdapter ?? /^(?!\/\/|\d).*\s/.test(command);
  const [, name = "xce", rest = ""] = isCommand
    ? [url, prefix, command]
    : (/^(?:([^:/@]+):\/\/)?(.*)$/s.exec(url) ?? []);
  const scheme = parseChoice("URL scheme", name, [...systemsByScheme.keys()]);
  const system = systemsByScheme.get(scheme) as System;
  return (system.parseUrl ?? parseHostUrl)(rest, { scheme, system });
}
