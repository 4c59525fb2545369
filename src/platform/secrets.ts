/** Masks credentials in text that is displayed or reported. Data, such as a job or a journal, is never masked. */

import { existsSync } from "node:fs";
import {
  findAssignedCredentials,
  findCredentials,
  findSettingCredentials,
  isCredential,
  listNestedWords,
} from "./credentials.ts";
import { splitShellWords } from "./shell.ts";

/** The ways in which xce_test, a shell or a server may encode a value that it prints. */
const encoders: ((value: string) => string)[] = [
  (value) => value,
  (value) => JSON.stringify(value).slice(1, -1),
  (value) => encodeURIComponent(value.toWellFormed()),
  (value) => new URLSearchParams({ v: value }).toString().slice(2),
  // Inside the single quotes of sh, of SQL and of Python, and inside the double quotes of sh.
  (value) => value.replaceAll("'", "'\\''"),
  (value) => value.replaceAll("'", "''"),
  (value) => value.replace(/['\\]/g, "\\$&"),
  (value) => value.replace(/["$`\\]/g, "\\$&"),
  // As Go's JSON encoder writes them.
  (value) => value.replace(/[&<>]/g, (character) => `\\u00${character.charCodeAt(0).toString(16)}`),
];

const encodeAll = (values: string[]): string[] => [
  ...new Set(values.flatMap((value) => encoders.map((encode) => encode(value)))),
];

/** Returns a function that replaces each of `values` with `mask`. Applying it twice changes nothing more. */
export function createMasker(values: string[], mask: string): (text: string) => string {
  // A value of several lines may be printed one line at a time.
  const lines = values.flatMap((value) => [value, ...value.split("\n").map((line) => line.trim())]);
  // Masking one or two characters everywhere would garble every message, and reveal the value.
  const maskableLines = lines.filter((line) => line.length > 2);
  // Encodings nest, as in a shell command inside JSON. The longest form is masked first, since it may contain another.
  const forms = encodeAll(encodeAll(maskableLines)).sort((a, b) => b.length - a.length);
  return (text) =>
    forms
      .filter((form) => text.includes(form))
      .reduce((parts, form) => parts.flatMap((part) => part.split(form)), text.split(mask))
      .join(mask);
}

const registeredSecrets = new Set<string>();
/** Every value that each setting or variable has had: its default, its override and its value after an upgrade. */
const registeredVariables: [name: string, value: string][] = [];
let secretMasker: ((text: string) => string) | undefined;

export function registerSecrets(values: (string | undefined)[]): void {
  for (const value of values) if (value) registeredSecrets.add(value);
  secretMasker = undefined;
}

/** Registers the credentials in a user's shell command or configuration file. */
export function registerCommandSecrets(command: string): void {
  registerSecrets(findCredentials(command));
}

/** Registers the credentials in settings or environment variables. */
export function registerSecretVariables(variables: Record<string, string>): void {
  registeredVariables.push(...Object.entries(variables));
  registerSecrets(Object.entries(variables).flatMap(findSettingCredentials));
}

/** The registered credentials, and those of this process's command line and environment, which an adapter inherits. */
function listSecrets(): string[] {
  const environment = Object.entries(process.env) as [string, string][];
  const secrets = [
    ...registeredSecrets,
    ...process.argv.slice(2).flatMap(findCredentials),
    ...environment.flatMap(([name, value]) => (isCredential(name, value) ? value : findAssignedCredentials(value))),
  ];
  // In `--password "$X"` or `PGPASSWORD: "{X}"`, the credential is the value of X, whatever its name.
  return secrets.flatMap((secret) => {
    const referencedName = /^(?:\$\{?|\{)(\w+)\}?$/.exec(secret)?.[1];
    const variables = [...registeredVariables, ...environment].filter(([name]) => name === referencedName);
    return variables.length > 0 ? variables.map(([, value]) => value) : secret;
  });
}

export function maskSecrets(text: string): string {
  secretMasker ??= createMasker(listSecrets(), "[secret]");
  return secretMasker(text);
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
