/** Makes text from a cluster, a child or a user safe to show. */

import { maskSecrets } from "./secrets.ts";

function escapeCharacter(character: string): string {
  const code = character.charCodeAt(0);
  return `\\${code > 0xff ? "u" : "x"}${code.toString(16).padStart(2, "0")}`;
}

/** One line with no credential, control character, mark that reorders text, or code point that XML forbids. */
export const escapeLine = (text: string): string =>
  maskSecrets(text).replace(/[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069\ufffe\uffff]/gu, escapeCharacter);

/** As `escapeLine`, keeping the line breaks. */
export const escapeLines = (text: string): string => text.split(/\r?\n/).map(escapeLine).join("\n");

/** The start of untrusted text, for a message. It is masked first, so that truncation cannot expose part of a secret. */
export function formatExcerpt(text: string, length = 200): string {
  const masked = maskSecrets(text.trim());
  return escapeLine(masked.length > length ? `${masked.slice(0, length)}…` : masked);
}

/** The end of a program's output, which usually has the cause of its failure. */
export const formatLastLines = (output: string): string =>
  formatExcerpt(maskSecrets(output).trim().split("\n").slice(-3).join(" / "), 400);
