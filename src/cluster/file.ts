/** Parses and validates a cluster file. Every error names its line, and quotes no value, which could be a credential. */

import * as v from "valibot";
import { type Document, isMap, isNode, isScalar, isSeq, parse, parseDocument, type YAMLError } from "yaml";
import type { ClusterUrl } from "../client/url.ts";
import { createUsageError, type Failure, getErrorMessage } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { suggestWord } from "../platform/values.ts";
import { builtInClusters, type ClusterDefinition } from "./definition.ts";
import { createLayout, getClusterVariables } from "./sandbox/layout.ts";
import {
  type ClusterFile,
  controlSchema,
  registerFileSecrets,
  type SandboxFile,
  sandboxSchema,
  sshSchema,
} from "./schema.ts";
import { expandTemplate, expandUrl, type TemplateValues } from "./template.ts";

const yamlRemedies: Record<string, string> = {
  DUPLICATE_KEY: "this key is given twice; keep one",
  MULTIPLE_DOCS: "a second document starts here; keep one document in the file",
  TAB_AS_INDENT: "a tab indents this line; indent with spaces",
};

const describeYamlError = ({ code }: YAMLError): string =>
  yamlRemedies[code] ??
  `invalid YAML (${code}); check the indentation, and quote a value with punctuation or write it as a | block`;

/** The offset of the last key or list item of `path` that the document has. */
function findKeyOffset(document: Document, path: string[]): number {
  let offset = 0;
  let node: unknown = document.contents;
  for (const name of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === name) : undefined;
    if (isScalar(pair?.key)) offset = pair.key.range?.[0] ?? offset;
    const item = isSeq(node) ? node.items[Number(name)] : undefined;
    if (isNode(item)) offset = item.range?.[0] ?? offset;
    node = pair?.value ?? item;
  }
  return offset;
}

type Mapping = Record<string, unknown>;

const isMapping = (value: unknown): value is Mapping => Object.getPrototypeOf(value ?? 0) === Object.prototype;

/** The data of a file, followed by that of each built-in cluster in its chain of `extends`. */
function listLayers(data: unknown, bases: Record<string, string>): unknown[] {
  if (!isMapping(data) || data.extends === undefined) return [data];
  const name = typeof data.extends === "string" ? data.extends : "";
  // Each base can be used once, so the chain ends even in a plan that was edited.
  const { [name]: text, ...otherBases } = bases;
  if (typeof text === "string") return [data, ...listLayers(parse(text, { schema: "failsafe" }), otherBases)];
  const names = Object.keys(builtInClusters);
  const remedy = suggestWord(name, names) ?? `use one of ${names.join(", ")}`;
  throw new Error(`it must name a built-in cluster; ${remedy}`);
}

/** A mapping, such as `settings`, gets the entries of both layers. Any other value replaces that of `base`. */
function mergeLayers(base: unknown, data: unknown): Mapping {
  const merged = { ...(base as Mapping), ...(data as Mapping) };
  for (const [key, baseValue] of Object.entries(base as Mapping)) {
    if (isMapping(baseValue) && isMapping(merged[key])) merged[key] = { ...baseValue, ...merged[key] };
  }
  return merged;
}

function selectSchema(data: unknown): v.GenericSchema<unknown, ClusterFile> {
  const keys = Object.keys(data ?? {});
  if (keys.includes("processes")) return sandboxSchema;
  if (keys.includes("ssh")) return sshSchema;
  return keys.includes("control") ? controlSchema : sandboxSchema;
}

const hostsPlaceholderPattern = /^([^/]*\/\/)?([^/@]*@)?\{hosts[^{}]*\}($|[/?])/;

function validateSandboxUrl(template: string, values: TemplateValues): void {
  const remedy = "the nodes get their addresses at start; write {hosts:PORT} in place of the hosts";
  let url: ClusterUrl;
  try {
    url = expandUrl(template, values);
  } catch (error) {
    if (/\{hosts:[^{}]*\}/.test(template)) throw error;
    // This throws any error that is not about the hosts. For the hosts, the parser would advise HOST:PORT, which is wrong here.
    expandUrl(template.replace(/(?<=\/\/)[^/?]*/, "{hosts:1}"), values);
    throw new Error(remedy);
  }
  if (!url.system.isAdapter && !hostsPlaceholderPattern.test(template.trim())) throw new Error(remedy);
}

export function parseClusterFile({ name, text, bases }: ClusterDefinition, isSupervised = false): ClusterFile {
  const source = text.replace(/^\ufeff/, "").replace(/\r\n?/g, "\n");
  const document = parseDocument(source, { schema: "failsafe", logLevel: "error", prettyErrors: false });
  const createError = (offset: number, message: string): Failure =>
    createUsageError(`${name}:${source.slice(0, offset).split("\n").length}: ${message}`);

  // Text that is copied from a web page can have these, and neither YAML nor sh takes one for a space.
  const noBreakSpaceOffset = source.search(/^[^#\n]*\u00a0/m);
  if (noBreakSpaceOffset >= 0) {
    throw createError(noBreakSpaceOffset, "this line has a no-break space (U+00A0); replace it with a space");
  }
  // A value that starts with "!" loses its first word to YAML, with only a warning.
  const [yamlError] = [...document.errors, ...document.warnings];
  if (yamlError) throw createError(yamlError.pos[0], describeYamlError(yamlError));
  let data: unknown;
  try {
    data = document.toJS();
  } catch {
    const offset = Math.max(0, source.search(/(?<=[:,[-] *)\*\S/));
    throw createError(offset, "a YAML alias is undefined or expands too far; quote a value that starts with *");
  }

  /** Runs `read`, and reports its error at the line of the key `path`. */
  function readKey<Value>(path: string[], read: () => Value): Value {
    try {
      return read();
    } catch (error) {
      throw createError(findKeyOffset(document, path), `${path.join(".")}: ${getErrorMessage(error)}`);
    }
  }
  const layers = readKey(["extends"], () => listLayers(data, { ...builtInClusters, ...bases }));
  data = layers.reduceRight(mergeLayers);

  const { success, output: file, issues } = v.safeParse(selectSchema(data), data);
  if (!success) {
    // A misspelt key is reported both as unknown and as missing. The former names the cause.
    const issue = issues.find(({ expected }) => expected === "never") ?? issues[0];
    const path = issue.path?.map(({ key }) => String(key)) ?? [];
    const subject = formatExcerpt(path.join("."), 80) || "the file";
    throw createError(findKeyOffset(document, path), `${subject} ${issue.message}`);
  }
  if ("ssh" in file && !file.ssh.start && !file.supervised && !isSupervised) {
    throw createError(findKeyOffset(document, ["ssh"]), "ssh.start is required; add it, or set supervised: true");
  }
  registerFileSecrets(file);

  const layout = "processes" in file ? createLayout(file.nodes, true) : undefined;
  const values: TemplateValues = {
    hosts: layout?.hosts,
    variables: { ...file.settings, ...(layout && getClusterVariables(layout)) },
  };
  readKey(["url"], () => {
    if (layout) validateSandboxUrl(file.url, values);
    else expandUrl(file.url, values);
  });
  for (const [key, value] of Object.entries(file.env)) {
    readKey(["env", key], () => expandTemplate(value, values));
  }
  if (!("processes" in file)) return file;
  for (const [variant, settings] of Object.entries(file.variants)) {
    const undeclaredName = Object.keys(settings).find((setting) => !(setting in file.settings));
    if (!undeclaredName) continue;
    const path = ["variants", variant, undeclaredName];
    throw createError(findKeyOffset(document, path), `${path.join(".")} is not a setting; declare it under settings`);
  }
  return file.extends ? { ...file, baseUrl: (layers.at(-1) as SandboxFile).url } : file;
}
