/** Recognizes the credentials in a setting, a shell command or a configuration file, by the name or flag before them. */

import { existsSync } from "node:fs";
import { splitShellWords } from "./shell.ts";

const credentialNamePattern =
  /(pass(word|wd|phrase)?|auth(orization)?|creds|[_.-]pw|cookie)($|[^a-z])|[_.-]pwd$|secret|token(?!s|iz)|credential|[a-z\d][_.-]key$|(api|access|private)[_-]?key/i;

/** Names that match `credentialNamePattern`, but hold an option about a credential or another kind of key. */
const otherNamePattern =
  /[_.-](file|dir|path|sock|method|type|mode|ttl|timeout|encryption|user(name)?)$|(by|ask)pass|(public|routing|partition|sort|primary|cache)[_.-]key$/i;

/** A switch such as `--client-cert-auth=true`, or the next flag after a flag that takes no value. */
const switchPattern = /^(true|false|yes|no|on|off|none|null|trust|--[a-z].*)$/i;

/** The path of a key file or a password file is not itself a credential, and an error about that file must name it. */
const isFilePath = (value: string): boolean =>
  /\.(pem|key)$|^["']?\$\{?\w+\}?\//.test(value) || (value.startsWith("/") && existsSync(value));

export const isCredential = (name: string, value: string): boolean =>
  credentialNamePattern.test(name) && !otherNamePattern.test(name) && !switchPattern.test(value) && !isFilePath(value);

/** A name and its separator, as in `--password=`, `password: `, `"password": ` and `requirepass `. */
const namePattern = /(?<![\w.$-])([\w.-]+)["']?([ \t]*=[ \t]*|:[ \t]+|:(?=["'])|(?:\s|\\\n)+)(?=\S)/g;

/** Syntax in which no name announces the credential. Group 1 is the credential, which may be quoted. */
const unnamedPatterns = [
  /(?<!\S)(?:-u|--user)[ =]+["']?[^\s:]*:([^\s"']+)/g,
  /\b(?:redis|valkey)-cli\b.*? -a +(.+)/g,
  /\b(?:mysql|mariadb|mongo|sshpass)\b.*? -p ?(.+)/g,
  /\b(?:auth-pass +\S+|identified +by|authorization: *(?:basic|bearer)) +(.+)/gi,
  /\buser +\S+ +on +["']?>([^\s"']+)/g,
];

/** The first word of `text`, as each kind of reader would delimit it: at a space, as a shell does, and at a separator. */
function readValue(text: string): string[] {
  const [token = ""] = text.split(/\s/, 1);
  const [shellWord = ""] = splitShellWords(text);
  const quoted = /^(["'])((?:\\.|[^\\])*?)\1/.exec(text)?.[2];
  if (quoted !== undefined) return [shellWord, quoted, quoted.replace(/\\(.)/g, "$1")];
  return [shellWord, token, ...token.split(/[&;,]|\\n/, 1)];
}

/** The values that follow a credential's name in `text`. With `isAssignmentOnly`, only those of `name=value`. */
function findNamedValues(text: string, isAssignmentOnly: boolean): string[] {
  return [...text.matchAll(namePattern)].flatMap(({ 0: prefix, 1: name = "", 2: separator = "", index }) => {
    if (!isCredential(name, "") || (isAssignmentOnly && separator !== "=")) return [];
    const [restOfLine = ""] = text.slice(index + prefix.length).split("\n", 1);
    const isLineStart = !text.slice(text.lastIndexOf("\n", index) + 1, index).trim();
    // In a sentence or a comment, the word after "password" is not a password.
    const isProse = /^(pass|password|token|secret|auth|credential)s?\s/i.test(prefix) && !separator.includes("=");
    if (isProse && !isLineStart && !/^["']/.test(restOfLine)) return [];
    const isFlag = name.startsWith("-");
    if (separator.includes("\n") && !isFlag) return [];
    // The value of a line of configuration may contain spaces.
    const isConfigurationLine = isLineStart && separator !== "=" && !isFlag;
    const values = [...readValue(restOfLine), ...(isConfigurationLine ? [restOfLine.trim()] : [])];
    return values.filter((value) => isCredential(name, value));
  });
}

function findUrlPasswords(text: string): string[] {
  return [...text.matchAll(/:\/\/[^\s/:@]*:(\S+)@/g)].map(([, password = ""]) => password);
}

/** The words of `command`, each followed by its own words when it may be a nested command, as after `sh -c`. */
export const listNestedWords = (command: string): string[] =>
  splitShellWords(command).flatMap((word) =>
    /\s/.test(word) && word !== command ? [word, ...listNestedWords(word)] : word,
  );

/** A server may print the decoded form of a password that a URL holds. */
const addDecodedForms = (values: string[]): string[] =>
  values.flatMap((value) => [
    value,
    new URLSearchParams(`v=${value.replace(/[+&]/g, encodeURIComponent)}`).get("v") ?? "",
  ]);

/** The credentials in the URLs and the `name=value` pairs of `text`. This is safe for text that may be prose. */
export const findAssignedCredentials = (text: string): string[] =>
  addDecodedForms([...findUrlPasswords(text), ...findNamedValues(text, true)]);

/** Every credential in `text`, which is a setting's value, a shell command or the content of a configuration file. */
export function findCredentials(text: string): string[] {
  const fragments = new Set([text, ...listNestedWords(text)]);
  const values = [...fragments].flatMap((fragment) => [
    ...findUrlPasswords(fragment),
    ...findNamedValues(fragment, false),
    ...unnamedPatterns.flatMap((pattern) =>
      [...fragment.matchAll(pattern)].flatMap((match) => readValue(match[1] ?? "")),
    ),
    ...(fragment.match(/(?<=PRIVATE KEY-----\s)[^-]+(?=-----END)/g) ?? []),
  ]);
  return addDecodedForms(values);
}

/** The value of a setting whose name suggests a credential, and the credentials inside any setting's value. */
export const findSettingCredentials = ([name, value]: [string, string]): string[] => [
  ...(isCredential(name, value) ? [value] : []),
  ...findCredentials(value),
];
