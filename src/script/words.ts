/** Splits a line into the words of a command, and substitutes variables. */

import { createUsageError, Failure, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";

export type Line = { shell: string } | { name: string; words: string[] };

/** Returns `undefined` for a blank line or a comment. */
export function parseLine(text: string): Line | undefined {
  const line = text.trim();
  if (line === "" || line.startsWith("#")) return undefined;
  if (line.startsWith("!")) return { shell: text.trimStart().slice(1) };
  // Only the commands that take paths have quoting. Elsewhere a quote is an ordinary character.
  const words = /^expect-(acked|completed)\s/i.test(line) ? splitQuotedWords(line) : line.split(/\s+/);
  const name = words.shift() as string;
  const commentIndex = name.toLowerCase() === "echo" ? -1 : words.findIndex((word) => word.startsWith("#"));
  return { name, words: commentIndex < 0 ? words : words.slice(0, commentIndex) };
}

/** A quoted word keeps its quotes, so that it is never an option, a comment or a variable. */
const splitQuotedWords = (line: string): string[] => line.match(/"(?:[^"\\]|\\.)*"(?!\S)|\S+/gs) ?? [];

/** Quotes a path so that a script reads it as one literal word. The quoted form is a JSON string. */
export const quoteScriptWord = (word: string): string => (/^[\w./][\w./-]*$/.test(word) ? word : JSON.stringify(word));

/** The inverse of `quoteScriptWord`. */
export function unquoteScriptWord(word: string): string {
  if (!/^".*"$/s.test(word)) return word;
  try {
    return JSON.parse(word) as string;
  } catch {
    throw createUsageError(`the quoted path ${formatExcerpt(word)} is not a JSON string; write \\\\, \\" and \\t`);
  }
}

export type Variable = "$?" | "$jobid" | "$jobcount";
export type Variables = Partial<Record<Variable, string>>;

/** The variable that `word` starts with. Any other `$` is literal. */
function findVariable(word: string): Variable | undefined {
  if (word === "$?" || word === "$jobid" || word === "$jobcount") return word;
  return word.startsWith("$jobid[") ? "$jobid" : undefined;
}

export function substituteVariable(word: string, variables: Variables): string {
  const variable = findVariable(word);
  if (!variable) return word;
  const value = variables[variable];
  if (value === undefined) throw new Failure(Status.failed, `autovar: ${variable} referenced before set`);
  return value + word.slice(variable.length);
}
