/** Word wrapping, since a terminal breaks a long line in the middle of a word or a path. */

import { isatty } from "node:tty";
import { stripVTControlCharacters } from "node:util";

/** A line may break after a space or after the comma in a list of names, but not between two words in capitals, such as DATA LOSS. */
const breakPattern = /(?<= |[a-z],)(?=\S)(?!(?<=[A-Z] )[A-Z])/;

/** A word longer than `columnCount` stays whole. */
export function wrapLine(text: string, columnCount: number, indentWidth: number): string {
  const lines: string[] = [];
  let line = "";
  for (const word of text.split(breakPattern)) {
    const isOverflowing = stripVTControlCharacters(line + word).trimEnd().length > columnCount;
    if (isOverflowing && line.trim()) {
      lines.push(line.trimEnd());
      line = " ".repeat(indentWidth);
    }
    line += word;
  }
  return [...lines, line].join("\n");
}

/** Returns `text` unchanged unless `stream` is a terminal of known width. Continuation lines get `indentWidth` spaces. */
export function wrapForTerminal(text: string, indentWidth = 4, stream: "stdout" | "stderr" = "stdout"): string {
  const columnCount = isatty(stream === "stdout" ? 1 : 2) && process[stream].columns;
  return columnCount ? text.replace(/.+/g, (line) => wrapLine(line, columnCount, indentWidth)) : text;
}
