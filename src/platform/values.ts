/** Reads the values that people type, on the command line and in scripts. */

import { closest, distance } from "fastest-levenshtein";
import { createUsageError } from "./status.ts";
import { formatExcerpt } from "./text.ts";

/** The longest delay that a timer can hold, in milliseconds: nearly 25 days. */
const maxTimerDelayMs = 2 ** 31 - 1;

export function parseInteger(name: string, text: string, min: number, max = maxTimerDelayMs): number {
  const value = /^\d+$/.test(text) ? Number(text) : Number.NaN;
  if (value >= min && value <= max) return value;
  throw createUsageError(`${name} must be an integer from ${min} to ${max}, not "${formatExcerpt(text)}"`);
}

/** As `parseInteger`, for a flag that may be absent. */
export const parseOptionalInteger = (
  name: string,
  text: string | undefined,
  min: number,
  max?: number,
): number | undefined => (text === undefined ? undefined : parseInteger(name, text, min, max));

const unitDurationsMs: Record<string, number> = { "": 1000, s: 1000, m: 60_000, h: 3_600_000 };

/** Parses a positive duration such as `0.5`, `90s`, `10m` or `2h`. A bare number is seconds. */
export function parseDurationMs(name: string, text: string): number {
  const [, amount, unit = ""] = /^(\d+\.?\d*|\.\d+)([smh]?)$/.exec(text) ?? [];
  const durationMs = Math.round(Number(amount) * (unitDurationsMs[unit] as number));
  if (durationMs >= 1 && durationMs <= maxTimerDelayMs) return durationMs;
  throw createUsageError(
    `${name} must be a duration from 0.001s to 596h, such as 90s, 10m or 2h, not "${formatExcerpt(text)}"`,
  );
}

/** The known word of which `word` is probably a typo, as the end of a message. */
export function suggestWord(word: string, known: readonly string[]): string | undefined {
  const input = word.slice(0, 40).toLowerCase();
  const best = closest(input, known);
  const isClose = best && distance(input, best) <= Math.min(best.length - 1, Math.max(2, best.length / 3));
  return isClose ? `did you mean ${best}?` : undefined;
}

export function parseChoice<Word extends string>(name: string, text: string, known: readonly Word[]): Word {
  const word = known.find((candidate) => candidate === text.toLowerCase());
  if (word) return word;
  throw createUsageError(
    `unknown ${name} "${formatExcerpt(text)}"; ${suggestWord(text, known) ?? `use one of ${known.join(", ")}`}`,
  );
}

/** Parses the values of a repeated `NAME=VALUE` flag. */
export function parseAssignments(flag: string, assignments: string[]): Record<string, string> {
  const values = new Map<string, string>();
  for (const assignment of assignments) {
    const [, name, value = ""] = /^(\w+)=(.*)$/s.exec(assignment) ?? [];
    if (!name) throw createUsageError(`${flag} takes NAME=VALUE`);
    if (values.has(name)) throw createUsageError(`${flag} gives ${name} twice`);
    values.set(name, value);
  }
  return Object.fromEntries(values);
}
