/** Credentials that must not be displayed. Masking applies to display only, never to data. */

import { existsSync } from "node:fs";
import { splitShellWords } from "./shell.ts";

/** Returns a function that replaces each of `values` with `mask`. Applying it twice changes nothing more. */
function createMasker(values: Iterable<string>, mask: string): (text: string) => string {
  // Masking one or two characters everywhere would garble every message, and reveal the value.
  const maskable = [...values].filter((value) => value.length > 2);
  // A program may print a value line by line, as a JSON string or in a URL.
  const forms = maskable.flatMap((value) => [
    value,
    ...value.split(/\r?\n/).filter((line) => line.length > 2),
    JSON.stringify(value).slice(1, -1),
    encodeURIComponent(value.toWellFormed()),
  ]);
  // Longest first, so that a value that contains another is masked completely.
  const alternatives = [...new Set([mask, ...forms])].sort((a, b) => b.length - a.length);
  const pattern = new RegExp(alternatives.map((form) => form.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|"), "g");
  return (text) => text.replace(pattern, mask);
}

const secrets = new Set<string>();
let secretMasker: ((text: string) => string) | undefined;

export function registerSecrets(values: (string | undefined)[]): void {
  for (const value of values) if (value) secrets.add(value);
  secretMasker = undefined;
}

export function maskSecrets(text: string): string {
  if (secrets.size === 0) return text;
  secretMasker ??= createMasker(secrets, "[secret]");
  return secretMasker(text);
}

const secretNamePattern =
  /pass(word|wd|phrase)?($|[^a-z])|_pwd$|secret|token|auth($|[^a-z])|credential|(api|access)[_-]?key/i;

/** Registers the values of the variables or settings whose names suggest a credential, and the passwords in URLs. */
export function registerSecretVariables(variables: Record<string, string | undefined>): void {
  for (const [name, value = ""] of Object.entries(variables)) {
    const urlPassword = /:\/\/[^/:@]*:([^/]+)@/.exec(value)?.[1];
    const decoded =
      urlPassword && new URLSearchParams(`p=${urlPassword.replace(/[+&]/g, encodeURIComponent)}`).get("p");
    registerSecrets([secretNamePattern.test(name) ? value : undefined, urlPassword, decoded ?? undefined]);
  }
}

/** The words of `command`, each followed by its own words when it may be a nested command, as after `sh -c`. */
const listNestedWords = (command: string): string[] =>
  splitShellWords(command).flatMap((word) =>
    /\s/.test(word) && word !== command ? [word, ...listNestedWords(word)] : word,
  );

/** Registers what looks like a credential in a user's shell command, whose output may repeat it. */
export function registerCommandSecrets(command: string): void {
  const words = listNestedWords(command);
  for (const [index, word] of words.entries()) {
    const [, name, value = words[index + 1]] = /^(--?[\w-]+|\w+(?==))(?:=(.*))?$/s.exec(word) ?? [];
    registerSecretVariables({ "": word, ...(name && { [name]: value }) });
  }
}

/** Returns a function that masks every argument of `command` in its output, except flag names and file names. */
export function createArgumentMasker(command: string): (output: string) => string {
  const words = listNestedWords(command);
  const program = formatProgramName(command).split(" ")[0];
  const values = words
    .filter((word) => word !== program && !/^\.\.?\/|^[\w./-]+\.(py|rb|sh|[cm]?[jt]s)$|^--[a-z-]+$/.test(word))
    .map((word) => word.replace(/^(-*[\w-]+=|-\w)/, ""))
    .filter((value) => !existsSync(value));
  const maskArguments = createMasker(values, "[argument]");
  return (output) => maskArguments(maskSecrets(output));
}

// Leading assignments are skipped only when they have no substitution or operator, which would hide word boundaries.
const programPattern =
  /^\s*(?:\w+=(?:[^\s'"\\;&|<>()`$]|\$\w|\\.|'[^']*'|"[^"\\`$]*")*\s+)*(['"]?)([\w@%+,./~-]+)\1(?!\S)/s;

/** A user's shell command for display: only its program, since any other word may be a credential. */
export function formatProgramName(command: string): string {
  const [, , program] = programPattern.exec(command) ?? [];
  if (!program) return "sh …";
  return splitShellWords(command).length > 1 ? `${program} …` : program;
}
