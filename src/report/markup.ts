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

/** A template tag that escapes each interpolated value, unless that value is already `Markup`. */
export const markup = (strings: TemplateStringsArray, ...parts: Part[]): Markup =>
  new Markup(strings.reduce((text, literal, index) => text + renderPart(parts[index - 1]) + literal));

/** Escapes each line and joins them. Interpolating the joined text would escape its line breaks too. */
export const joinLines = (lines: Part[]): Markup => new Markup(lines.map(renderPart).join("\n"));
