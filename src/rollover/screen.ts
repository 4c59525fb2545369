/** Classifies a pane's screen, and compares screens to find out what happened between them. */

import { defaultPatterns, type Patterns, pasteLabelPattern, userActionPattern } from "./patterns.ts";

export interface Screen {
  /** The full screen, without styles or trailing white space. */
  text: string;
  /** The last lines of `text`, without a sidebar. */
  tail: string;
  /** The full screen, without a sidebar or a prompt's placeholder. */
  content: string;
}

const tailLineCount = 20;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the styles, links and shifts that tmux writes.
const tokenPattern = /\x1b\[([\d;:]*)m|\x1b\].*?(?:\x1b\\|\x07)|[\x0e\x0f]|([\s\S])/g;
const [dimMarker, cursorMarker] = ["\ufdd0", "\ufdd1"];
// A placeholder is dim text alone after a bright prompt symbol. The agent may draw a cursor on its first character.
const placeholderPattern = /^([│ ]*[^ \ufdd0]*[>❯›]) +\ufdd1? *\ufdd0[\ufdd0 ]*(│?)$/;

const splitLines = (text: string): string[] => text.split("\n").map((line) => line.trimEnd());

const countLines = (text: string): number => text.split("\n").length;
const getTail = (text: string): string => text.split("\n").slice(-tailLineCount).join("\n");
/** Removes what changes when an agent wraps a text: white space, borders and a scroll indicator. */
const removeLayout = (text: string): string => text.replace(/[\s│┃↑\p{M}\p{Cf}]/gu, "");

function cropScreen(lines: string[]): string {
  // OpenCode's sidebar shares lines with the conversation and the prompt, whose bottom border gives their width.
  const borderIndex = lines.findLastIndex((line) => /^ *╹▀/.test(line));
  const width = lines[borderIndex]?.lastIndexOf("▀") ?? 0;
  const cropped = lines.map((line, index) => (index < borderIndex ? line.slice(0, width + 1).trimEnd() : line));
  // Any number of blank lines can follow a centred prompt, and they must not push it out of the tail.
  return cropped.join("\n").replace(/\n{5,}/g, "\n\n\n\n");
}

/** Parses the output of `capture-pane -e`, in which only the style distinguishes a placeholder from typed text. */
export function parseScreen(capture: string): Screen {
  let [plain, marked, isDim, isInverse] = ["", "", false, false];
  for (const [, style, character] of capture.replaceAll("\u00a0", " ").matchAll(tokenPattern)) {
    // A colour is matched as a whole, so that a 2 or a 7 among its parameters is not read as an attribute.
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
  return { text: lines.join("\n"), tail: getTail(cropScreen(lines)), content: cropScreen(inputLines) };
}

export const compilePattern = (pattern: string): RegExp => new RegExp(pattern, "gm");

/** Returns the lines of `content` that are above the empty prompt, or undefined if there is no empty prompt. */
function findConversation(content: string, { idlePattern }: Patterns): string[] | undefined {
  const tail = getTail(content);
  // A user's pattern may include the space after the prompt symbol, which tmux omits.
  for (const text of [tail, tail.replace(/$/gm, " ")]) {
    const match = [...text.matchAll(compilePattern(idlePattern))].at(-1);
    if (!match) continue;
    // If the same prompt appears further down with text after it, that one is in use.
    const linesBelow = text.slice(match.index + match[0].length).split("\n");
    if (linesBelow.slice(1).some((line) => line.trimStart().startsWith(match[0].trim()))) continue;
    return content.split("\n").slice(0, -countLines(text.slice(match.index)));
  }
  return undefined;
}

export const hasEmptyPrompt = (content: string, patterns: Patterns): boolean => !!findConversation(content, patterns);

export const getBlockedReason = ({ tail }: Screen, { blockedPattern }: Patterns): string | undefined =>
  compilePattern(blockedPattern).test(tail) ? "the agent shows a dialog (blockedPattern matches)" : undefined;

export const getActivityReason = (screen: Screen, patterns: Patterns): string | undefined =>
  getBlockedReason(screen, patterns) ??
  (compilePattern(patterns.busyPattern).test(screen.tail) ? "the agent is busy (busyPattern matches)" : undefined);

/** Returns why `screen` is not that of an idle agent with an empty prompt, or undefined if it is. */
export const getNotIdleReason = (screen: Screen, patterns: Patterns): string | undefined =>
  getActivityReason(screen, patterns) ??
  (hasEmptyPrompt(screen.content, patterns) ? undefined : "there is no empty prompt (idlePattern does not match)");

/** Whether the conversation shows an action of the user that was not on `oldContent`, the content of an earlier screen. */
export function hasNewUserAction(screen: Screen, oldContent: string, patterns: Patterns, typedText?: string): boolean {
  const conversation = typedText ? screen.content : (findConversation(screen.content, patterns)?.join("\n") ?? "");
  const actions = [...conversation.matchAll(compilePattern(userActionPattern))];
  // The rollover's own `typedText` looks like a message, in the prompt and in a menu.
  const action = actions.findLast(([line]) => !typedText || !line.includes(typedText));
  if (!action || getBlockedReason(screen, patterns)) return false;
  // Codex pins a message to the first line, so that line is not part of the sequence of lines.
  const skipFirstLine = (text: string): string => removeLayout(text.replace(/.*/, ""));
  // When a dialog closes, older lines can come into view above the start of the earlier screen.
  const oldStart = Math.max(0, skipFirstLine(conversation).indexOf(skipFirstLine(oldContent).padEnd(80).slice(0, 80)));
  // The user may repeat an earlier action, so the text before the action identifies it too.
  const textBefore = skipFirstLine(conversation.slice(0, action.index));
  if (textBefore.length < oldStart) return false;
  return !removeLayout(oldContent).includes(
    textBefore.slice(oldStart).slice(-1000) + removeLayout(action[0]).slice(0, 20),
  );
}

/** If `content` ends with `text`, however it is wrapped, returns the part of `content` before it. */
function removeTrailingText(content: string, text: string): string | undefined {
  const expected = [...removeLayout(text)];
  const characters = [...content];
  let start = characters.length;
  for (let index = start - 1; index >= 0 && expected.length > 0; index--) {
    if (removeLayout(characters[index] ?? "") === "") continue;
    if (characters[index] !== expected.at(-1)) break;
    expected.pop();
    start = index;
  }
  const rest = characters.slice(0, start).join("");
  if (expected.length === 0) return rest;
  // A prompt shows only the last lines of a text that is taller than it, and Claude Code's symbol scrolls away too.
  return countLines(characters.slice(start).join("")) >= 5 ? rest.replace(/\n +$/, "\n❯") : undefined;
}

/** Whether the prompt, which was empty on `idleScreen`, holds exactly `text`: it would be empty again without it. */
export function isTextInPrompt(text: string, screen: Screen, idleScreen: Screen, patterns: Patterns): boolean {
  // A completion menu of any length can follow the prompt's frame, so only four lines below the prompt are kept.
  const isEmpty = (above: string, below: string[]): boolean =>
    hasEmptyPrompt([above.trimEnd(), ...below.slice(0, 4)].join("\n").trimEnd(), patterns);

  function isLastLineOfText(_: string, index: number, lines: string[]): boolean {
    const [above, below] = [lines.slice(0, index + 1).join("\n"), lines.slice(index + 1)];
    const rest = removeTrailingText(above, text);
    if (rest === undefined) return false;
    // The prompt has blank lines if the text ends with a line break, or if the cursor has wrapped.
    for (let blankCount = 0; !removeLayout(below[blankCount - 1] ?? "") && blankCount <= below.length; blankCount++) {
      if (isEmpty(rest, below.slice(blankCount)) && !isEmpty(above, below)) return true;
    }
    // A custom pattern may rely on a placeholder or a hint that typing removes, so the prompt's symbols are compared.
    const prefix = rest.slice(rest.lastIndexOf("\n") + 1).trimEnd();
    if (patterns.idlePattern === defaultPatterns.idlePattern || !/[^\p{L}\p{N}]$/u.test(prefix)) return false;
    return splitLines(idleScreen.content).some((idleLine) => idleLine.startsWith(prefix));
  }

  // The conversation may show the same text from an earlier message.
  const countMatches = ({ content }: Screen): number => splitLines(content).filter(isLastLineOfText).length;
  return countMatches(screen) > countMatches(idleScreen);
}

/** Whether the prompt holds exactly the pasted `text`, or exactly one of the labels that stand for a long paste. */
export const isPasteInPrompt = (text: string, screen: Screen, idleScreen: Screen, patterns: Patterns): boolean =>
  [text, ...(screen.content.match(pasteLabelPattern) ?? [])].some((expected) =>
    isTextInPrompt(expected, screen, idleScreen, patterns),
  );

/** After Enter on `pastedScreen`, the agent has taken the text if it has emptied its prompt or started to work. */
export function getNotSubmittedReason(screen: Screen, pastedScreen: Screen, patterns: Patterns): string | undefined {
  const hasStarted = getActivityReason(screen, patterns) && !getActivityReason(pastedScreen, patterns);
  const isEmptied = screen.text !== pastedScreen.text && hasEmptyPrompt(screen.content, patterns);
  return hasStarted || isEmptied ? undefined : "the prompt still holds text";
}

/** OpenCode's Enter runs the first entry of its command menu, whatever the prompt holds. */
export const isOtherCommandSelected = ({ content }: Screen): boolean =>
  !/\/new +New/.test(/^ *┃ \/\S.*/m.exec(content)?.[0] ?? "/new New");

/**
 * Whether the end of the conversation on `oldScreen` is absent from `screen`. The end is compared because output that
 * follows a failed `/clear` scrolls it away last. Two of its last five lines must be gone: the others may be a banner or
 * hints that remain, and a single line may be a notice that has expired.
 */
export function isConversationGone(screen: Screen, oldScreen: Screen, patterns: Patterns): boolean {
  const oldLines = findConversation(oldScreen.content, patterns)?.filter((line) => /[\p{L}\p{N}]/u.test(line)) ?? [];
  const lines = splitLines(`${screen.text}\n${screen.tail}`);
  const lastReply = oldLines.findLast((line) => /^(?:[●⏺•✦]| +▣) /.test(line));
  if (lastReply && lines.includes(lastReply)) return false;
  const removedCount = oldLines.slice(-5).filter((line) => !lines.includes(line)).length;
  return removedCount >= (oldLines.length === 1 ? 1 : 2);
}
