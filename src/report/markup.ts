import { escapeLine } from "../platform/text.ts";

/** Text that is already HTML or XML. */
export class Markup {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }
}

export type Part = Markup | string | number | false | undefined | Part[];

function renderPart(part: Part): string {
  if (part instanceof Markup) return part.text;
  if (Array.isArray(part)) return part.map(renderPart).join("");
  if (part === false || part === undefined) return "";
  return escapeLine(String(part)).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** A template in which everything that is put in stays text, unless it came from another such template. */
export const markup = (strings: TemplateStringsArray, ...parts: Part[]): Markup =>
  new Markup(strings.reduce((text, literal, index) => text + renderPart(parts[index - 1]) + literal));

/** `markup` would escape the line breaks. */
export const joinLines = (lines: string[]): Markup => new Markup(lines.map(renderPart).join("\n"));
