/** The keys of a cluster file. Every YAML scalar arrives as a string, so `no` and `3.10` stay as they were typed. */

import * as v from "valibot";
import { builtInFaults, findFaultGroup } from "../faults/catalog.ts";
import { isActionStep, maxNodeCount, stepsSchema } from "../faults/step.ts";
import { registerCommandSecrets, registerSecretVariables } from "../platform/secrets.ts";
import { suggestWord } from "../platform/values.ts";

/** The variables that the drivers set, or that every program depends on. */
const reservedNames = ["NODE", "HOST", "HOSTS", "PORT", "DATA_DIR", "SHARED_DIR", "SERVICE_HOST", "PATH"];

const text = v.pipe(
  v.string("must be text; quote a value that starts with { or [, or write it as a | block"),
  v.excludes("\0", "must not contain a NUL character"),
);
const nonEmptyText = v.pipe(text, v.regex(/\S/, "must not be empty"));
const optionalText = v.optional(nonEmptyText);

const mapping = v.custom<Record<string, unknown>>(
  (input) => typeof input === "object" && input !== null && !Array.isArray(input),
  "must be a mapping, with an indented KEY: VALUE on each line",
);

function defineRecord<Value extends v.GenericSchema>(key: v.GenericSchema<string, string>, value: Value) {
  return v.pipe(mapping, v.maxEntries(64, "must have at most 64 entries"), v.record(key, value));
}

function defineObject<Entries extends v.ObjectEntries>(entries: Entries, context = "") {
  const keys = Object.keys(entries);
  const describeKey = ({ input, expected }: { input: unknown; expected: string }): string =>
    input === undefined
      ? `is required; add ${expected === '"version"' ? "version: 1" : "it"}`
      : `is not a known key${context}; ${suggestWord(String(input), keys) ?? `use one of ${keys.join(", ")}`}`;
  return v.pipe(mapping, v.strictObject(entries, describeKey));
}

const variableName = v.pipe(v.string(), v.regex(/^[a-z_]\w*$/i, "must be named with letters, digits and _"));
const settingName = v.pipe(
  v.string(),
  v.regex(/^[A-Z][A-Z\d_]*$/, "must be named with capital letters, digits and _"),
  v.notValues(reservedNames, "is a reserved variable; choose another name"),
);
const entryName = v.pipe(
  v.string(),
  v.regex(/^[a-z][\w-]{0,39}$/i, "must be named with a letter and up to 39 letters, digits, _ or -"),
);
const processName = v.pipe(
  entryName,
  v.notValue("setup", "is reserved; put setup at the top level of the file, or choose another name"),
);
const processes = defineRecord(processName, nonEmptyText);

const defineInteger = (max: number, unit = "an integer") =>
  v.pipe(
    text,
    v.check((value) => /^[1-9]\d*$/.test(value) && Number(value) <= max, `must be ${unit} from 1 to ${max}`),
    v.transform(Number),
  );

const booleanFlag = v.optional(
  v.pipe(
    v.picklist(["true", "false"], "must be true or false"),
    v.transform((value) => value === "true"),
  ),
  "false",
);

const faultName = v.pipe(
  entryName,
  v.toLowerCase(),
  v.check(
    (name) => !Object.hasOwn(builtInFaults, name) && !findFaultGroup(name),
    "is a built-in fault or group; choose another name",
  ),
);
const fault = defineObject({
  description: v.optional(text, ""),
  forEachNode: booleanFlag,
  steps: v.pipe(
    stepsSchema,
    v.check((steps) => steps.some(isActionStep), "must have at least one action"),
  ),
});

const commonEntries = {
  version: v.literal("1", "must be 1; a later version needs a later xce_test"),
  url: nonEmptyText,
  requires: v.optional(defineRecord(nonEmptyText, nonEmptyText), {}),
  settings: v.optional(defineRecord(settingName, text), {}),
  env: v.optional(defineRecord(variableName, text), {}),
  faults: v.optional(defineRecord(faultName, fault), {}),
};

export const sandboxSchema = defineObject(
  {
    ...commonEntries,
    extends: optionalText,
    nodes: v.optional(defineInteger(maxNodeCount), "3"),
    processes: v.pipe(processes, v.minEntries(1, "must name at least one process")),
    services: v.optional(processes, {}),
    setup: optionalText,
    init: optionalText,
    ready: optionalText,
    startTimeout: v.optional(defineInteger(3_600_000, "a number of milliseconds")),
    maintenance: v.optional(defineRecord(entryName, nonEmptyText), {}),
    variants: v.optional(defineRecord(entryName, defineRecord(settingName, text)), {}),
    writable: v.optional(
      v.pipe(
        v.array(nonEmptyText, "must be a list of paths, such as [/var/cache/server]"),
        v.maxLength(64, "must have at most 64 entries"),
      ),
      [],
    ),
    serverVersion: optionalText,
    user: v.optional(v.pipe(text, v.regex(/^[a-z_][\w.-]{0,31}$/i, "must be a user name"))),
    path: optionalText,
    needsRoot: optionalText,
  },
  " in a file without ssh or control",
);

const externalEntries = { ...commonEntries, supervised: booleanFlag };

export const sshSchema = defineObject(
  {
    ...externalEntries,
    serverVersion: optionalText,
    ssh: defineObject({ command: optionalText, pid: nonEmptyText, start: optionalText, logs: optionalText }),
  },
  " in a file with ssh",
);

const controlKeys = ["kill", "start", "terminate", "pause", "resume", "isolate", "heal", "power-cut", "logs"] as const;

export const controlSchema = defineObject(
  { ...externalEntries, control: defineObject(v.entriesFromList(controlKeys, optionalText)) },
  " in a file with control",
);

export type SandboxFile = v.InferOutput<typeof sandboxSchema> & {
  /** The `url` of the built-in cluster at the end of the chain of `extends`. */
  baseUrl?: string;
};
export type ClusterFile = SandboxFile | v.InferOutput<typeof sshSchema> | v.InferOutput<typeof controlSchema>;

export function registerFileSecrets(file: ClusterFile): void {
  const variants = "variants" in file ? Object.values(file.variants) : [];
  for (const variables of [file.settings, file.env, ...variants]) registerSecretVariables(variables);
  const commands =
    "processes" in file
      ? [file.setup, file.init, file.ready, ...[file.processes, file.services, file.maintenance].flatMap(Object.values)]
      : Object.values("ssh" in file ? file.ssh : file.control);
  if ("serverVersion" in file) commands.push(file.serverVersion);
  for (const command of commands) registerCommandSecrets(command ?? "");
}
