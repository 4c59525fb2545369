/** Every system that a URL can name. */

import { type ClusterUrl, parseHostUrl, type System } from "../client/url.ts";
import { registerSecrets } from "../platform/secrets.ts";
import { parseChoice } from "../platform/values.ts";
import { adapterSystems } from "./adapters.ts";
import { etcdSystem } from "./etcd/system.ts";
import { natsSystem } from "./nats/system.ts";
import { nomadSystem } from "./nomad/system.ts";
import { postgresSystem } from "./postgres/system.ts";
import { redisSystem } from "./redis/system.ts";
import { slurmSystem } from "./slurm/system.ts";
import { xceSystem } from "./xce/system.ts";

const systems = [
  xceSystem,
  nomadSystem,
  etcdSystem,
  redisSystem,
  slurmSystem,
  postgresSystem,
  natsSystem,
  ...adapterSystems,
];
const systemsByScheme = new Map(systems.flatMap((system) => system.schemes.map((scheme) => [scheme, system])));

// For every system, because a control command or an adapter may print another system's credential.
registerSecrets(systems.flatMap((system) => system.getSecrets?.() ?? []));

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
