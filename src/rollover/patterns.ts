/** The default screen patterns. test/rollover/screens has the captured screens that they must classify. */

export type Patterns = Record<"idlePattern" | "busyPattern" | "blockedPattern", string>;

const matchSequence = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join(""));
const joinAlternatives = (...patterns: RegExp[]): string => patterns.map(({ source }) => source).join("|");

/** Anchors a prompt at the end of the screen, so that one in the transcript does not match. */
const endOfScreen = /(?![\s\S])/;

/** In vim's NORMAL mode, text would act as editor commands. */
const noNormalModeBelow = /(?![\s\S]*\bNORMAL(?: ·|\]| --|$))/;

const promptLine =
  /[│ ]*(?:[>*❯›]|[>*] +(?:Type your message or @path\/to\/file|Press 'Esc' for NORMAL mode\.))[│ ]*\n/;

/** Claude Code, and Gemini CLI and Codex in some colour modes, draw a rule above and below, and then status lines. */
const ruledPrompt = matchSequence(
  /^ *╭?[─▄]{3}.*\n/,
  promptLine,
  noNormalModeBelow,
  / *╰?[─▀]{3}.*(?:\n[^─▄\n]*){0,4}/,
  endOfScreen,
);

/**
 * In other colour modes, Gemini CLI draws a rule, status lines, the prompt between blank lines, and a footer. Under 80
 * columns, each status item has its own line. The later lines of a draft are indented by 3 spaces.
 */
const paddedPrompt = matchSequence(
  /^─{3}.*\n(?:[^─\n]*\n){1,8} *\n(?= [>*])/,
  promptLine,
  noNormalModeBelow,
  / *\n(?! {3}\S).*\S.*(?:\n.*\S.*){0,3}/,
  endOfScreen,
);

/** When Codex draws no rules, only its footer of one to three lines shows where the prompt ends. */
const unframedPrompt = matchSequence(
  /^› *\n *\n/,
  noNormalModeBelow,
  /(?=[\s\S]*(?:context left|for shortcuts| · )).*\S.*(?:\n.*\S.*){0,2}/,
  endOfScreen,
);

/** OpenCode draws a left border along the input line, its padding and the model's name. Menus have both borders. */
const borderedPrompt = matchSequence(
  /(?<!^ *┃(?:.*[^┃ \n])? *\n)/,
  /^ *┃\n *┃(?: {2}Ask anything… "[^"]*")?\n *┃\n *┃ {2}(?!Shell\b)\S.*\n/,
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

/** Matches what the user's actions leave in a conversation: a message, an interruption, or the answer to a dialog. */
export const userActionPattern = joinAlternatives(
  /^ ?[❯›>] \S.*|^ *↳ \S.*/,
  /(?:\bInterrupted ·|^■ Conversation interrupted|^ℹ +Request cancelled).*/,
  /(?:Answered Claude's questions|[Nn]ot run · rejected|^✗ You |▸ .*Failed \S+\.\S|^│ User answered:).*/,
  // OpenCode draws the same border along a tool's output, which starts with a symbol and never follows a turn's footer.
  /(?<=^\n *┃\n) *┃ {2}(?![$#←\u2800-\u28ff])\S.*|(?<=▣.*\n\n *┃\n).+|┃ +(?:QUEUED|# Questions)/,
);

/** OpenCode ends a turn with a footer, which has no duration if the turn was interrupted or a permission was rejected. */
export const unfinishedTurnPattern = /^ +▣ (?![\s\S]*▣)(?![^┃]*·\s+\d[\d.]*(?:ms|[smh])\b)/m;

/** The labels that the four agents show in the prompt instead of a long pasted text. */
export const pasteLabelPattern =
  /\[Pasted (?:text #\d+(?: \+\d+ lines?)?|Content \d+ chars|Text: \d+ (?:lines|chars)|~\d+ lines)\]/g;
