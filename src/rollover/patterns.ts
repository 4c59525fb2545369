/** The default screen patterns. test/rollover/screens has the captured screens that they must classify. */

export interface Patterns {
  idlePattern: string;
  busyPattern: string;
  blockedPattern: string;
}

const matchSequence = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join(""));
const joinAlternatives = (...patterns: RegExp[]): string => patterns.map(({ source }) => source).join("|");

/** Anchors a prompt at the end of the screen, so that one in the transcript does not match. */
const endOfScreen = /(?![\s\S])/;

/** In vim's NORMAL mode, text would act as editor commands. */
const noNormalModeBelow = /(?![\s\S]*\bNORMAL(?: ·|\]| --|$))/;

const promptLine =
  /[│ ]*(?:[>*❯›]|[>*] +(?:Type your message or @path\/to\/file|Press 'Esc' for NORMAL mode\.))[│ ]*\n/;

/** Claude Code, Gemini CLI and, in some colour modes, Codex: a rule on each side, and status lines below. */
const ruledPrompt = matchSequence(
  /^ *╭?[─▄]{3}.*\n/,
  promptLine,
  noNormalModeBelow,
  / *╰?[─▀]{3}.*(?:\n[^─▄\n]*){0,4}/,
  endOfScreen,
);

/** Gemini CLI in some colour modes: a rule, a status line, blank padding, and a footer. A draft is indented by 3. */
const paddedPrompt = matchSequence(
  /^─{3}.*\n(?:.*\S.*\n){1,2} *\n(?= [>*])/,
  promptLine,
  noNormalModeBelow,
  / *\n(?! {3}\S).*\S.*(?:\n.*\S.*){0,3}/,
  endOfScreen,
);

/** Codex without rules: only the footer, of one to three lines, shows where the prompt ends. */
const unframedPrompt = matchSequence(
  /^› *\n *\n/,
  noNormalModeBelow,
  /(?=[\s\S]*(?:context left|for shortcuts| · )).*\S.*(?:\n.*\S.*){0,2}/,
  endOfScreen,
);

/** OpenCode: a left border along one input line, its padding and the model's name. A menu has a right border too. */
const borderedPrompt = matchSequence(
  /(?<!^ *┃(?:.*[^┃ \n])? *\n)/,
  /^ *┃\n *┃(?: {2}Ask anything… ".*")?\n *┃\n *┃ {2}(?!Shell\b)\S.*\n/,
  / *╹▀{3}[^┃]*/,
  endOfScreen,
);

export const defaultPatterns: Patterns = {
  idlePattern: joinAlternatives(ruledPrompt, paddedPrompt, unframedPrompt, borderedPrompt),
  // A narrow pane wraps or truncates the hint, so the spinners match too.
  busyPattern: joinAlternatives(
    /[Ee]sc\s+to\s+(?:interrupt|cancel,)|esc (?:again to )?interrupt|^ *Executing Hooks?:/,
    /^[·✢✳✶✻✽*] .*…/,
    /^[•◦] .*\(\d+[hms][^)\n]*$/,
    /^ *[\u2801-\u28ff] +[^\s\u2800-\u28ff]/,
    /^ *[⬝■]{8}/,
  ),
  // An ordinary reply can ask any question, so only a dialog's options and key hints match.
  blockedPattern: joinAlternatives(
    /(?:[❯›]|│ ●) 1\. (?:Yes|Allow)|△ Permission required|Waiting for user confirmation/,
    /[Ee]nter (?:to )?confirm|[Ee]sc to cancel(?!,)/,
    // Claude Code's session list has an empty prompt, which starts another session.
    /describe a task for a new session/,
  ),
};
