import { createUsageError } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { parseInteger, suggestWord } from "../platform/values.ts";

/** A command's words, consumed from the left. */
export class Arguments {
  readonly #words: string[];

  constructor(words: string[]) {
    this.#words = words;
  }

  takeOptional(): string | undefined {
    return this.#words.shift();
  }

  takeRequired(name: string): string {
    const word = this.takeOptional();
    if (word === undefined) throw createUsageError(`${name} is missing`);
    return word;
  }

  takeInteger(name: string, min: number, max?: number): number {
    return parseInteger(name, this.takeRequired(name), min, max);
  }

  takeOptionalInteger(name: string, min: number): number | undefined {
    return this.#words.length ? this.takeInteger(name, min) : undefined;
  }

  /** Consumes options from the front or from `anywhere`. One of `switches` takes no value, and maps to "". */
  takeOptions<Name extends string>(
    names: Name[],
    position: "front" | "anywhere",
    switches: Name[] = [],
  ): Partial<Record<Name, string>> {
    const values: Partial<Record<Name, string>> = {};
    const knownNames = [...names, ...switches];
    for (;;) {
      const index = this.#words.findIndex((word) => word.startsWith("-"));
      if (index < 0 || (index > 0 && position === "front")) return values;
      const [word = ""] = this.#words.splice(index, 1);
      const name = knownNames.find((known) => known === word.toLowerCase());
      if (!name) {
        const hint = suggestWord(word, knownNames);
        throw createUsageError(`unknown option ${formatExcerpt(word)}${hint ? `; ${hint}` : ""}`);
      }
      const [value] = switches.includes(name) ? [""] : this.#words.splice(index, 1);
      if (value === undefined || value.startsWith("--")) throw createUsageError(`${name} needs a value`);
      if (name in values) throw createUsageError(`${name} is given twice`);
      values[name] = value;
    }
  }

  takeRest(): string[] {
    return this.#words.splice(0);
  }

  assertEmpty(): void {
    const [extra] = this.#words;
    if (extra !== undefined) throw createUsageError(`unexpected argument "${formatExcerpt(extra)}"`);
  }
}
