/** Parses and validates a cluster file. Every error names its line, and quotes no value, which could be a credential. */

import * as v from "valibot";
import { type Document, isMap, isScalar, parseDocument, type YAMLError } from "yaml";
import type { ClusterUrl } from "../client/url.ts";
import { registerCommandSecrets, registerSecretVariables } from "../platform/secrets.ts";
import { createUsageError, type Failure, getErrorMessage } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import type { ClusterDefinition } from "./definition.ts";
import { createLayout, getClusterVariables } from "./sandbox/layout.ts";
import { type ClusterFile, controlSchema, sandboxSchema, sshSchema } from "./schema.ts";
import { expandTemplate, expandUrl, type TemplateValues } from "./template.ts";

const yamlRemedies: Record<string, string> = {
  DUPLICATE_KEY: "this key is given twice; keep one",
  MULTIPLE_DOCS: "a second document starts here; keep one document in the file",
  TAB_AS_INDENT: "a tab indents this line; indent with spaces",
};

const describeYamlError = ({ code }: YAMLError): string =>
  yamlRemedies[code] ??
  `invalid YAML (${code}); check the indentation, and quote a value with punctuation or write it as a | block`;

/** The offset of the last key of `path` that the document has. */
function findKeyOffset(document: Document, path: string[]): number {
  let offset = 0;
  let node: unknown = document.contents;
  for (const name of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === name) : undefined;
    if (isScalar(pair?.key)) offset = pair.key.range?.[0] ?? offset;
    node = pair?.value;
  }
  return offset;
}

function selectSchema(data: unknown): v.GenericSchema<unknown, ClusterFile> {
  const keys = Object.keys(data ?? {});
  if (keys.includes("processes")) return sandboxSchema;
  if (keys.includes("ssh")) return sshSchema;
  return keys.includes("control") ? controlSchema : sandboxSchema;
}

function registerFileSecrets(file: ClusterFile): void {
  registerSecretVariables(file.settings);
  registerSecretVariables(file.env);
  const commands =
    "processes" in file
      ? [file.setup, file.init, file.ready, ...Object.values(file.processes), ...Object.values(file.services)]
      : Object.values("ssh" in file ? file.ssh : file.control);
  if ("serverVersion" in file) commands.push(file.serverVersion);
  for (const command of commands) registerCommandSecrets(command ?? "");
}

const hostsPlaceholderPattern = /^([^/]*\/\/)?([^/@]*@)?\{hosts[^{}]*\}($|[/?])/;

function validateSandboxUrl(template: string, values: TemplateValues): void {
  const remedy = "the nodes get their addresses at start; write {hosts:PORT} in place of the hosts";
  let url: ClusterUrl;
  try {
    url = expandUrl(template, values);
  } catch (error) {
    if (/\{hosts:[^{}]*\}/.test(template)) throw error;
    // If the URL parses with valid hosts, they were the cause, and the parser's remedy, HOST:PORT, is invalid here.
    expandUrl(template.replace(/(?<=\/\/)[^/?]*/, "{hosts:1}"), values);
    throw new Error(remedy);
  }
  if (!url.system.isAdapter && !hostsPlaceholderPattern.test(template.trim())) throw new Error(remedy);
}

export function parseClusterFile({ name, text }: ClusterDefinition, isSupervised = false): ClusterFile {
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

  const { success, output: file, issues } = v.safeParse(selectSchema(data), data);
  if (!success) {
    // A misspelt key is also a missing one, and the misspelling is the cause.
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
  function validateTemplate(path: string[], expand: () => unknown): void {
    try {
      expand();
    } catch (error) {
      throw createError(findKeyOffset(document, path), `${path.join(".")}: ${getErrorMessage(error)}`);
    }
  }
  validateTemplate(["url"], () => {
    if (layout) validateSandboxUrl(file.url, values);
    else expandUrl(file.url, values);
  });
  for (const [key, value] of Object.entries(file.env)) {
    validateTemplate(["env", key], () => expandTemplate(value, values));
  }
  return file;
}
