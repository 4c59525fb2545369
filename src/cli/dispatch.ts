/** Runs a citty command, and rejects the invalid command lines that citty accepts. */

import { existsSync } from "node:fs";
import { parseArgs, stripVTControlCharacters } from "node:util";
import { type ArgDef, type CommandDef, type CommandMeta, renderUsage, runCommand } from "citty";
import { writeStdout } from "../platform/output.ts";
import { createUsageError, getStatus, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { suggestWord } from "../platform/values.ts";
import { scriptCommand } from "../script/command.ts";

/** A command whose `run` returns the exit code. */
// biome-ignore lint/suspicious/noExplicitAny: each command has flags of its own.
type Subcommand = CommandDef<any>;

export type Subcommands = Record<string, () => Promise<Subcommand>>;

/** With `multiple`, a flag or the last positional has a string array in `args`, which is empty when it is absent. */
type ArgumentDefinitions = Record<string, ArgDef & { multiple?: boolean }>;

/** Throws the first error in `rawArgs`, and returns the values of the `multiple` arguments. */
function validateArguments({ args = {}, meta }: Subcommand, rawArgs: string[]): Record<string, string[]> {
  const createError = (message: string): Error =>
    createUsageError(`${message} (see ${(meta as CommandMeta).name} --help)`);
  const definitions = Object.entries(args as ArgumentDefinitions);
  const flags = definitions.filter(([, { type }]) => type !== "positional");
  const positionals = definitions.filter(([, { type }]) => type === "positional").map(([name]) => name);
  const options = Object.fromEntries(
    flags.map(([name, { type }]) => [name, { type: type === "boolean" ? type : ("string" as const) }]),
  );
  const lists = new Map(definitions.flatMap(([name, { multiple }]) => (multiple ? [[name, [] as string[]]] : [])));
  const givenNames = new Set<string>();
  for (const token of parseArgs({ args: rawArgs, options, strict: false, tokens: true }).tokens) {
    if (token.kind === "option-terminator") continue;
    const name = token.kind === "option" ? token.name : positionals[0];
    if (name === undefined) throw createError(`unexpected argument "${formatExcerpt(token.value ?? "")}"`);
    if (token.kind === "positional") {
      if (!lists.has(name)) positionals.shift();
    } else if (!Object.hasOwn(options, name)) {
      const flag = token.rawName.length > 2 ? token.rawName : (rawArgs[token.index] as string);
      const suggestion = suggestWord(flag, [...Object.keys(options).map((known) => `--${known}`), "--help"]);
      throw createError(`unknown flag ${formatExcerpt(flag)}${suggestion ? `; ${suggestion}` : ""}`);
    } else if (options[name]?.type === "boolean") {
      if (token.value !== undefined) throw createError(`--${name} takes no value`);
    } else if (!token.value || (!token.inlineValue && token.value.startsWith("--"))) {
      throw createError(`--${name} needs a value`);
    } else if (givenNames.has(name) && !lists.has(name)) throw createError(`--${name} is given twice`);
    givenNames.add(name);
    lists.get(name)?.push(token.value as string);
  }
  for (const [name, { type, required = type === "positional" }] of definitions) {
    if (required && !givenNames.has(name))
      throw createError(`${type === "positional" ? name.toUpperCase() : `--${name}`} is missing`);
  }
  return Object.fromEntries(lists);
}

async function showHelp(command: Subcommand): Promise<number> {
  const { wrapForTerminal } = await import("../platform/terminal.ts");
  const lines = stripVTControlCharacters(await renderUsage(command))
    .trimEnd()
    .split("\n");
  // A wrapped description continues in its own column.
  const getIndentWidth = (line: string): number => /^ +\S+ {4}/.exec(line)?.[0].length ?? 0;
  await writeStdout(lines.map((line) => wrapForTerminal(line.trimEnd(), getIndentWidth(line))).join("\n"));
  return Status.ok;
}

const isHelpFlag = (word: string | undefined): boolean => word === "--help" || word === "-h";

async function runSubcommand(command: Subcommand, rawArgs: string[], data?: string[]): Promise<number> {
  const ownArgs = rawArgs.includes("--") ? rawArgs.slice(0, rawArgs.indexOf("--")) : rawArgs;
  if (ownArgs.some(isHelpFlag)) return showHelp(command);
  const lists = validateArguments(command, rawArgs);
  const setup: Subcommand["setup"] = ({ args }) => Object.assign(args, lists);
  return (await runCommand({ ...command, setup }, { rawArgs, data })).result as number;
}

/** Throws a more helpful usage error if a script's invalid command line looks like a misspelt or misplaced subcommand. */
async function suggestSubcommand([first = "", ...rest]: string[], subcommands: Subcommands): Promise<void> {
  const names = Object.keys(subcommands);
  const isVisible = async (name: string): Promise<boolean> =>
    !((await subcommands[name]?.())?.meta as CommandMeta | undefined)?.hidden;
  const misplaced = rest.find((word) => names.includes(word));
  if (misplaced && (await isVisible(misplaced)))
    throw createUsageError(`${misplaced} must come first, as in: xce_test ${misplaced} --help`);
  if (!/^\w+$/.test(first) || existsSync(first)) return;
  const candidates: string[] = [];
  for (const name of names) if (suggestWord(first, [name]) && (await isVisible(name))) candidates.push(name);
  const suggestion = suggestWord(first, candidates);
  if (suggestion) throw createUsageError(`"${first}" is neither a subcommand nor a script; ${suggestion}`);
}

export async function dispatch(words: string[], subcommands: Subcommands): Promise<number> {
  const [first = "", ...rest] = words;
  const [topic = ""] = rest;
  if (first === "help" && Object.hasOwn(subcommands, topic)) return dispatch([topic, "--help"], subcommands);
  if (first === "help" || isHelpFlag(first)) return showHelp({ ...scriptCommand, subCommands: subcommands });
  const loadCommand = Object.hasOwn(subcommands, first) && subcommands[first];
  if (!loadCommand) {
    return runSubcommand(scriptCommand, words).catch(async (error) => {
      if (getStatus(error) === Status.usage) await suggestSubcommand(words, subcommands);
      throw error;
    });
  }
  const command = await loadCommand();
  // What follows a zx script's name belongs to that script.
  return first === "zx" ? runSubcommand(command, rest.slice(0, 1), rest.slice(1)) : runSubcommand(command, rest);
}
