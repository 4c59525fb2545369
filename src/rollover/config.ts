/** Reads the leadRollover block. The rest of the file may hold secrets, so no message quotes a value or a line. */

import { readFileSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import * as v from "valibot";
import { type Document, isMap, isNode, isScalar, parseDocument, type YAMLError } from "yaml";
import { createUsageError, getErrorMessage } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { suggestWord } from "../platform/values.ts";
import { defaultPatterns } from "./patterns.ts";
import { compilePattern } from "./screen.ts";

function createSecondsSchema(min: number, max: number) {
  const message = `must be a number of seconds from ${min} to ${max}`;
  const quotedSchema = v.pipe(v.string(), v.trim(), v.decimal(message), v.transform(Number));
  return v.pipe(v.union([v.number(), quotedSchema], message), v.minValue(min, message), v.maxValue(max, message));
}

const booleanSchema = v.pipe(
  v.unknown(),
  v.transform((value) => (typeof value === "object" ? "" : String(value).trim().toLowerCase())),
  v.picklist(["true", "yes", "on", "false", "no", "off"], "must be true or false"),
  v.transform((word) => ["true", "yes", "on"].includes(word)),
);

const textSchema = v.pipe(
  v.string("must be text; put it in single quotes"),
  v.regex(/\S/, "must not be blank"),
  v.maxLength(16_000, "must be at most 16000 characters"),
  // An escape character could end the bracketed paste early, and the agent would read the rest as keys.
  v.regex(/^[\P{Cc}\t\n\r]*$/u, "must not hold control characters, other than tabs and line breaks"),
);

const patternSchema = v.pipe(
  textSchema,
  v.rawCheck(({ dataset, addIssue }) => {
    try {
      if (compilePattern(dataset.value as string).test(""))
        addIssue({ message: "matches a blank screen; make it stricter" });
    } catch (error) {
      addIssue({ message: `is not a regular expression: ${getErrorMessage(error).split(": ").at(-1)}` });
    }
  }),
);

const schema = v.object(
  {
    handoverPath: textSchema,
    requireOperatorConfirm: v.optional(booleanSchema, true),
    maxDocAgeSeconds: v.optional(createSecondsSchema(1, 604_800), 3600),
    // The screen must be stable for a second, so a shorter timeout could never succeed.
    turnSettleSeconds: v.optional(createSecondsSchema(2, 3600), 20),
    clearSettleSeconds: v.optional(createSecondsSchema(2, 3600), 20),
    bootstrapText: v.optional(textSchema),
    idlePattern: v.optional(patternSchema, defaultPatterns.idlePattern),
    busyPattern: v.optional(patternSchema, defaultPatterns.busyPattern),
    blockedPattern: v.optional(patternSchema, defaultPatterns.blockedPattern),
  },
  "is required; add it, indented under leadRollover",
);

export type Config = v.InferOutput<typeof schema>;

const keys = Object.keys(schema.entries);
const findKnownKey = (inputKey: string): string | undefined =>
  keys.find((key) => key.toLowerCase() === inputKey.toLowerCase());
const getKeyName = ({ key }: { key: unknown }): string => (isScalar(key) ? String(key.value) : "");

function formatYamlError({ code, pos }: YAMLError, source: string): string {
  const line = source.slice(0, pos[0]).split("\n").length;
  const key = findKnownKey(source.split("\n")[line - 1]?.match(/\w+/)?.[0] ?? "");
  const remedy =
    code === "MULTIPLE_DOCS"
      ? "keep one document in the file"
      : "use plain spaces, not tabs, to indent and after a colon, and put text with punctuation in single quotes";
  return `line ${line}${key ? ` (${key})` : ""} is not valid YAML (${code}); ${remedy}`;
}

/** Returns the leadRollover block's entries. A bad YAML alias outside the block is never resolved, so it is no error. */
function findBlock(source: string): [string, unknown][] | undefined {
  const document: Document = parseDocument(source, { merge: true, uniqueKeys: false, logLevel: "error" });
  if (document.errors[0]) throw new Error(formatYamlError(document.errors[0], source));
  const topLevelPairs = isMap(document.contents) ? document.contents.items : [];
  const [block, duplicate] = topLevelPairs.filter((pair) => getKeyName(pair).toLowerCase() === "leadrollover");
  if (duplicate) throw new Error("leadRollover is given twice; keep one");
  if (!isNode(block?.value)) return block && [];
  const { value: node } = block;
  // YAML reads the first word of a value that starts with "!" as a tag, and drops it with only a warning.
  const warning = document.warnings.find(({ pos }) => node.range && pos[0] >= node.range[0] && pos[0] < node.range[1]);
  if (warning) throw new Error(formatYamlError(warning, source));
  const values = node.toJS(document) ?? {};
  if (typeof values !== "object" || Array.isArray(values))
    throw new Error("leadRollover must hold keys, such as handoverPath");
  const duplicateKeys = isMap(node)
    ? node.items.map(getKeyName).filter((name, index, names) => names.indexOf(name) < index)
    : [];
  return [...Object.entries(values), ...duplicateKeys.map((name): [string, unknown] => [name, values[name]])];
}

function validateBlock(block: [string, unknown][]): Config {
  const settings: Record<string, unknown> = {};
  for (const [inputKey, value] of block) {
    const key = findKnownKey(inputKey);
    if (!key) {
      const hint = suggestWord(inputKey, keys) ?? `use one of ${keys.join(", ")}`;
      throw new Error(`leadRollover.${formatExcerpt(inputKey, 60)} is not a known key; ${hint}`);
    }
    if (key in settings) throw new Error(`leadRollover.${key} is given twice; keep one`);
    settings[key] = value;
  }
  const { success, output, issues } = v.safeParse(schema, settings, { abortEarly: true });
  if (!success) throw new Error(`leadRollover.${v.getDotPath(issues[0])} ${issues[0].message}`);
  return output;
}

/** Returns undefined when there is no leadRollover block. */
export function parseConfig(source: string, path: string): Config | undefined {
  try {
    const block = findBlock(source.replace(/\r\n?/g, "\n"));
    const config = block && validateBlock(block);
    return config && { ...config, handoverPath: resolve(dirname(path), config.handoverPath) };
  } catch (error) {
    throw createUsageError(`${path}: ${getErrorMessage(error)}`);
  }
}

export function readConfig(path: string): Config | undefined {
  let source: string;
  try {
    const file = statSync(path, { throwIfNoEntry: false });
    if (!file) return undefined;
    if (!file.isFile() || file.size > 1_000_000) throw new Error("it is too large, or not a file");
    source = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
  } catch (error) {
    throw createUsageError(
      `cannot read ${path}: ${getErrorMessage(error)}; --config takes a UTF-8 file of at most 1 MB`,
    );
  }
  return parseConfig(source, path);
}
