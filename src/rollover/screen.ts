/** Classifies a pane's screen, and compares the screens before and after `/clear`. */

import { defaultPatterns, type Patterns } from "./patterns.ts";

export interface Screen {
  /** The full screen, without styles or trailing white space. */
  text: string;
  /** Its last lines. */
  tail: string;
  /** Those lines without a prompt's placeholder. */
  input: string;
}

export const clearCommand = "/clear";
const tailLineCount = 20;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the styles, links and shifts that tmux writes.
const tokenPattern = /\x1b\[([\d;:]*)m|\x1b\].*?(?:\x1b\\|\x07)|[\x0e\x0f]|([\s\S])/g;
const [dimMarker, cursorMarker] = ["\ufdd0", "\ufdd1"];
// A bright prompt symbol, perhaps a drawn cursor, and then only dim text.
const placeholderPattern = /^([│ ]*[^ \ufdd0]*[>❯›]) +\ufdd1? *\ufdd0[\ufdd0 ]*(│?)$/;

const splitLines = (text: string): string[] => text.split("\n").map((line) => line.trimEnd());

function formatTail(lines: string[]): string {
  // OpenCode's sidebar shares lines with the conversation and the prompt, whose bottom border gives their width.
  const borderIndex = lines.findLastIndex((line) => /^ *╹▀/.test(line));
  const width = lines[borderIndex]?.lastIndexOf("▀") ?? 0;
  const cropped = lines.map((line, index) => (index < borderIndex ? line.slice(0, width + 1).trimEnd() : line));
  // A centred prompt is followed by any number of blank lines.
  const compacted = cropped.join("\n").replace(/\n{5,}/g, "\n\n\n\n");
  return compacted.split("\n").slice(-tailLineCount).join("\n");
}

/** Parses the output of `capture-pane -e`, in which only the style distinguishes a placeholder from typed text. */
export function parseScreen(capture: string): Screen {
  let [plain, marked, isDim, isInverse] = ["", "", false, false];
  for (const [, style, character] of capture.replaceAll("\u00a0", " ").matchAll(tokenPattern)) {
    // The parameters of a colour are not attributes.
    for (const code of style?.match(/[345]8;(?:5;\d+|2;\d+;\d+;\d+)|[\d:]+|^$/g) ?? []) {
      if (["", "0", "2", "22"].includes(code)) isDim = code === "2";
      if (["", "0", "7", "27"].includes(code)) isInverse = code === "7";
    }
    if (!character) continue;
    plain += character;
    // A bracket is kept, because "[Pasted text]" represents real input in any style.
    marked += /[\s│[]/.test(character) ? character : isDim ? dimMarker : isInverse ? cursorMarker : character;
  }
  const lines = splitLines(plain.trimEnd());
  const markedLines = splitLines(marked);
  const inputLines = lines.map((line, index) => {
    const match = placeholderPattern.exec(markedLines[index] ?? "");
    return match ? match.slice(1).join(" ").trimEnd() : line;
  });
  return { text: lines.join("\n"), tail: formatTail(lines), input: formatTail(inputLines) };
}

export const compilePattern = (pattern: string): RegExp => new RegExp(pattern, "gm");

/** The index of the line at which the empty prompt starts. */
function findEmptyPrompt(input: string, idlePattern: string): number | undefined {
  // Users write the space after a prompt into the pattern, and tmux omits it.
  for (const text of [input, input.replace(/$/gm, " ")]) {
    const match = [...text.matchAll(compilePattern(idlePattern))].at(-1);
    if (!match) continue;
    // The same prompt further down has text after it, and is the one in use.
    const linesBelow = text.slice(match.index + match[0].length).split("\n");
    if (linesBelow.slice(1).some((line) => line.trimStart().startsWith(match[0].trim()))) continue;
    return text.slice(0, match.index).split("\n").length - 1;
  }
  return undefined;
}

export const getBlockedReason = ({ tail }: Screen, { blockedPattern }: Patterns): string | undefined =>
  compilePattern(blockedPattern).test(tail) ? "the agent shows a dialog (blockedPattern matches)" : undefined;

export const getActivityReason = (screen: Screen, patterns: Patterns): string | undefined =>
  getBlockedReason(screen, patterns) ??
  (compilePattern(patterns.busyPattern).test(screen.tail) ? "the agent is busy (busyPattern matches)" : undefined);

/** Why `screen` is not that of an idle agent with an empty prompt, or undefined if it is. */
export function getNotIdleReason(screen: Screen, patterns: Patterns): string | undefined {
  const isEmpty = findEmptyPrompt(screen.input, patterns.idlePattern) !== undefined;
  const promptReason = isEmpty ? undefined : "there is no empty prompt (idlePattern does not match)";
  return getActivityReason(screen, patterns) ?? promptReason;
}

/** Whether the prompt, which was empty on `idleScreen`, now holds exactly `/clear`. */
export function isClearTyped(screen: Screen, idleScreen: Screen, { idlePattern }: Patterns): boolean {
  const idleLines = idleScreen.input.split("\n");
  const isIdle = (lines: string[]): boolean => findEmptyPrompt(lines.join("\n").trimEnd(), idlePattern) !== undefined;

  function isClearPrompt(line: string, index: number, lines: string[]): boolean {
    const [prefix = "", suffix, ...rest] = line.split(clearCommand);
    if (suffix === undefined || rest.length > 0) return false;
    // A completion menu of any length can follow the prompt's frame.
    const [above, below] = [lines.slice(0, index), lines.slice(index + 1, index + 5)];
    if (isIdle([...above, (prefix + suffix).trimEnd(), ...below]) && !isIdle([...above, line, ...below])) return true;
    // A custom pattern may rely on a placeholder or a hint that typing removes, so compare the prompt's symbols.
    if (idlePattern === defaultPatterns.idlePattern || !/[^\p{L}\p{N}\s] *$/u.test(prefix)) return false;
    return /^[│┃| ]*$/.test(suffix) && idleLines.some((idleLine) => idleLine.startsWith(prefix.trimEnd()));
  }

  // The transcript may show an earlier /clear.
  return screen.input.split("\n").filter(isClearPrompt).length > idleLines.filter(isClearPrompt).length;
}

/**
 * Whether the end of the conversation on `oldScreen` is absent from `screen`. Output that follows a failed `/clear`
 * scrolls the end away last. Of the last five lines, some may be a banner or hints that remain, or a notice that expires.
 */
export function isConversationGone(screen: Screen, oldScreen: Screen, { idlePattern }: Patterns): boolean {
  const oldLines = oldScreen.input
    .split("\n")
    .slice(0, findEmptyPrompt(oldScreen.input, idlePattern))
    .filter((line) => /[\p{L}\p{N}]/u.test(line));
  const lines = splitLines(`${screen.text}\n${screen.tail}`);
  const lastReply = oldLines.findLast((line) => /^(?:[●⏺•✦]| +▣) /.test(line));
  if (lastReply && lines.includes(lastReply)) return false;
  const removedCount = oldLines.slice(-5).filter((line) => !lines.includes(line)).length;
  return removedCount >= (oldLines.length === 1 ? 1 : 2);
}
