import fc from "fast-check";
import { expect, test } from "vitest";
import { defaultPatterns } from "../../src/rollover/patterns.ts";
import {
  getNotIdleReason,
  hasNewUserAction,
  isConversationGone,
  isPasteInPrompt,
  isTextInPrompt,
  parseScreen,
} from "../../src/rollover/screen.ts";

const formatDim = (text) => `\x1b[2m${text}\x1b[0m`;
const formatInverse = (text) => `\x1b[7m${text}\x1b[0m`;
const rule = formatDim("─".repeat(40));
const drawRuled = (prompt, above = "● Done.") =>
  `${above}\n\n${rule}\n${prompt}\n${rule}\n  ${formatDim("? for shortcuts")}\n\n\n`;
const drawBoxed = (prompt, above = "") =>
  `${above}\n╭──────────╮\n│ ${prompt}   │\n╰──────────╯\n~/app (main*)   model\n`;
const drawUnframed = (prompt, above = "• Done.") => `${above}\n\n${prompt}\n\n  ${formatDim("80% context left")}\n`;
const drawBordered = (...lines) =>
  `text\n\n${["", ...lines, "", "Build · m"].map((line) => `  ┃  ${line}\n`).join("")}  ╹${"▀".repeat(30)}\n`;
const classifyScreen = (capture, patterns = {}) =>
  getNotIdleReason(parseScreen(capture), { ...defaultPatterns, ...patterns });

test.each([
  ["between rules", drawRuled("❯")],
  ["with a drawn cursor", drawRuled(`❯\u00a0${formatInverse(" ")}`)],
  ["with a suggestion", drawRuled(`❯ ${formatDim("run the tests")}`)],
  ["with the cursor on a suggestion", drawRuled(`❯\u00a0\x1b[7mr\x1b[0;2m\x1b[39mun the tests\x1b[0m`)],
  ["under a labelled rule", `──────── plan ─\n❯\n${rule}\n  one\n  two\n  three`],
  ["with a link in the status line", `${drawRuled("❯").trimEnd()} \x1b]8;;file:///a\x1b\\a\x1b]8;;\x1b\\`],
  ["after a finished turn", drawRuled("❯", "❯ fix it\n● Done (3 tool uses · 2s)\n✻ Worked for 3m 38s")],
  ["far below an old hint", drawRuled("❯", `esc to interrupt${"\ntext".repeat(20)}`)],
  ["in a box", drawBoxed(">")],
  ["in a box with a dim example", drawBoxed(`> ${formatDim('Try "fix it"')}`)],
  ["in a box with Gemini's placeholder", drawBoxed(">   Type your message or @path/to/file")],
  ["in Gemini's yolo mode", drawBoxed("*   Type your message or @path/to/file")],
  ["in OpenCode", drawBordered("")],
  ["in OpenCode with a placeholder that wraps", drawBordered('Ask anything… "What is', 'this?"')],
  ["in padded Gemini", `${rule}\n hint\n\n >\n\n ~/app`],
  ["in padded Gemini under 80 columns", `${rule}\n hint\n\n  1 MCP server\n\n >\n\n ~/app`],
  ["in Codex", drawUnframed(`\x1b[1m›\x1b[0m ${formatDim("Ask Codex to do anything")}`)],
])("an empty prompt %s is idle", (_, capture) => expect(classifyScreen(capture)).toBeUndefined());

test.each([
  ["half-typed text", drawRuled("❯ also fix")],
  ["one letter under the cursor", drawRuled(`❯ ${formatInverse("x")}`)],
  ["text with a dim completion", drawRuled(`❯ h${formatInverse("e")}${formatDim("lp")}`)],
  ["text in a colour whose code holds a 2", drawRuled("❯ \x1b[38;5;2mgreen \x1b[38;2;2;2;2mgrey\x1b[0m")],
  ["text after dimming has ended", drawRuled("❯ \x1b[2m\x1b[22mtext")],
  ["a dim label for pasted text", drawRuled(`❯ ${formatDim("[Pasted text #1]")}`)],
  ["text whose first line is empty", drawRuled("❯\n  second line")],
  ["text whose last line looks like a prompt", drawRuled("❯ quote:\n  >")],
  ["boxed text whose first line is empty", drawBoxed(">   │\n│   second")],
  ["Codex text", drawUnframed("› also fix")],
  ["Codex text whose first line is empty", drawUnframed("›\n  second")],
  ["Codex text whose first two lines are empty", drawUnframed("›\n\n  a · b")],
  ["Codex text with no footer", "›\n\n  third"],
  ["an old empty prompt above a full one", `${rule}\n❯\n${rule}\n❯ also fix\n${rule}`],
  ["an old prompt above other output", `${rule}\n❯\n${rule}\n1\n2\n3\n4\n5`],
  ["shell mode", drawBoxed("!   Type your message or @path/to/file")],
  ["OpenCode text whose first line is empty", drawBordered("", "second")],
  ["OpenCode text whose last lines are empty", drawBordered("first", "", "")],
  ["OpenCode text of empty lines", drawBordered("", "")],
  ["padded Gemini text whose first line is empty", `${rule}\n hint\n\n >\n   second\n\n ~/app`],
  ["padded Gemini text with no footer", `${rule}\n hint\n\n >\n\n   third`],
  ["padded Gemini in NORMAL mode", `${rule}\n hint\n\n >\n\n [NORMAL]  ~/app`],
  ["a shell", "~/app\n❯"],
  ["a shell's continuation prompt", "$ echo 'a\n>"],
  ["a blank screen", "\n\n"],
])("%s is not idle", (_, capture) => expect(classifyScreen(capture)).toMatch("idlePattern"));

test.each([
  drawRuled("❯", `✻ Thinking… ${formatDim("(esc to interrupt)")}`),
  drawRuled("❯", "✶ Reading… (2m 8s · ↓ 1.2k tokens)"),
  drawRuled("❯", "· Reading…"),
  drawRuled("❯", "Working (esc to\ninterrupt)"),
  drawUnframed("›", "• Working (4s • esc to interrupt)"),
  drawUnframed("›", "• Working (1m 04s • es"),
  drawBoxed(">", "Thinking (esc to cancel, 3s)"),
  drawBoxed(">", "⠹ Thinking"),
])("a running turn is busy, even with its hint cut off: %j", (capture) => {
  expect(classifyScreen(capture)).toMatch("busyPattern");
});

test.each([
  "Do you want to make this edit to a.ts?\n❯ 1. Yes\n  2. No",
  "Would you like to run the following command?\n› 1. Yes, proceed (y)",
  "│ Allow execution of [ls]?\n│ ● 1. Allow once",
  "│ Apply this change?\n│ ● 1. Yes, allow once",
  "┃  △ Permission required",
  "❯ 1. Yes",
  "│ ● 1. Allow once",
  "Press enter to confirm or esc to cancel",
])("a dialog blocks even above an empty prompt: %s", (question) => {
  expect(classifyScreen(drawRuled("❯", question))).toMatch("blockedPattern");
});

test.each([
  ["lead>", undefined],
  [`lead> ${formatDim("say something")}\nstatus`, undefined],
  ["lead>\nlead> half", expect.stringMatching("idlePattern")],
  [`${formatDim("lead> an old message")}\ntext`, expect.stringMatching("idlePattern")],
])("a custom pattern sees only the newest prompt: %j", (capture, expected) => {
  for (const idlePattern of ["^lead>$", "^lead> $"]) expect(classifyScreen(capture, { idlePattern })).toEqual(expected);
});

test.each([
  "● Do you want to keep the branch?",
  "• Would you like to run the tests?",
  "✦ Apply this change?",
  "● 1. Yes, that is the cause.",
])("an ordinary reply does not block: %s", (reply) => expect(classifyScreen(drawRuled("❯", reply))).toBeUndefined());

test("Claude Code's session list blocks, although its prompt is empty", () => {
  expect(classifyScreen(drawRuled(`❯ ${formatDim("describe a task for a new session")}`))).toMatch("blockedPattern");
});

test.each([
  [true, "the command alone", drawRuled("❯ /clear")],
  [true, "a long menu below", `${drawRuled("❯ /clear").trimEnd()}${"\n  /other".repeat(8)}`],
  [false, "what remains in vim's NORMAL mode", drawRuled("❯ ear")],
  [false, "nothing", drawRuled("❯")],
  [false, "text before", drawRuled("❯ x/clear")],
  [false, "text after", drawRuled("❯ /clear all")],
  [false, "a line before", drawRuled("❯ first\n  /clear")],
  [false, "a line after", drawRuled("❯ /clear\n  second")],
  [false, "shell mode", drawRuled("! /clear")],
  [false, "the command in the transcript only", drawRuled("❯ ear", "❯ /clear")],
])("'/clear is in the prompt' is %s for %s", (expected, _, capture) => {
  expect(isTextInPrompt("/clear", parseScreen(capture), parseScreen(drawRuled("❯")), defaultPatterns)).toBe(expected);
});

test.each([
  ["^lead>$", "lead>", "lead> /clear", true],
  ["^lead>$", "lead>", "lead> ear", false],
  ["^lead>$", "lead> /clear\nlead>", "lead> /clear\nlead> ear", false],
  ["^lead>$", "lead> /clear\nlead>", "lead> /clear\nlead> /clear", true],
  ["Type here", "│ > Type here │", "│ > /clear    │", true],
  ["Type here", "│ > Type here │", "│ > T/clear   │", false],
  ["for help$", "$\n? for help", "$ /clear", true],
  ["for help$", "$\n? for help", "$ /clear it\n? for help", false],
])(
  "with idlePattern %j, '/clear is in the prompt' from %j to %j is %s",
  (idlePattern, idleCapture, capture, expected) => {
    expect(isTextInPrompt("/clear", parseScreen(capture), parseScreen(idleCapture), { idlePattern })).toBe(expected);
  },
);

test.each([
  [true, "only the banner remains", "Banner\nv1\n❯ go\n● Done", "Banner\nv1"],
  [true, "a hint above the prompt remains", "> go\n✦ Done\nhint one\nhint two", "Banner\nhint one\nhint two"],
  [false, "an error is appended", "Banner\n❯ go\n● Done", "Banner\n❯ go\n● Done\nUnknown command"],
  [false, "the first lines scroll away", "a\nb\nc\nd\ne\nf\ng", "d\ne\nf\ng\nh\ni\nj"],
  [false, "a notice expires", "go\ndone\nnotice", "go\ndone"],
  [false, "two notices expire", "❯ go\n● Done\nnotice one\nnotice two", "❯ go\n● Done"],
  [false, "no conversation was visible", "", "Banner"],
])("isConversationGone is %s when %s", (expected, _, oldText, newText) => {
  const [screen, oldScreen] = [newText, oldText].map((text) => parseScreen(drawRuled("❯", text)));
  expect(isConversationGone(screen, oldScreen, defaultPatterns)).toBe(expected);
});

const tallText = Array.from({ length: 9 }, (_, index) => `line ${index}`).join("\n");
const drawLastLines = (count) =>
  tallText
    .split("\n")
    .slice(-count)
    .map((line) => `  ${line}`)
    .join("\n");

test.each([
  [true, "the text", "read h.md", drawRuled("❯ read h.md")],
  [true, "the text, wrapped inside a word", "read h.md", drawRuled("❯ read h.\n  md")],
  [true, "the text in a box", "read h.md", drawBoxed("> read │\n│   h.md")],
  [true, "the text in OpenCode", "read h.md", drawBordered("read", "h.md")],
  [true, "the text and its final line break", "go\n", drawRuled("❯ go\n")],
  [true, "a label", tallText, drawRuled("❯ [Pasted text #1 +8 lines]")],
  [true, "the end of a text that is taller than the prompt", tallText, drawRuled(drawLastLines(5))],
  [false, "only a few of its lines", tallText, drawRuled(drawLastLines(2))],
  [false, "the end of a tall text and a draft", tallText, drawRuled(`${drawLastLines(5)}zq`)],
  [false, "a draft after the text", "go", drawRuled("❯ gozq")],
  [false, "a draft before the text", "go", drawRuled("❯ zqgo")],
  [false, "a draft below the text", "go", drawRuled("❯ go\n\n  zq")],
  [false, "the text twice", "go", drawRuled("❯ go go")],
  [false, "a draft after a label", tallText, drawRuled("❯ [Pasted text #1 +8 lines]zq")],
  [false, "two labels", tallText, drawRuled("❯ [Pasted text #1 +8 lines][Pasted text #2]")],
  [false, "the text in the conversation only", "go", drawRuled("❯", "❯ go")],
])("isPasteInPrompt is %s for %s", (expected, _, text, capture) => {
  expect(isPasteInPrompt(text, parseScreen(capture), parseScreen(drawRuled("❯")), defaultPatterns)).toBe(expected);
});

test("a pasted text is recognised at any width, and never with a draft beside it", () => {
  const wordsArbitrary = fc.array(fc.constantFrom("go", "é", "a.md", "/clear", ">", "1."), {
    minLength: 1,
    maxLength: 12,
  });
  const property = fc.property(wordsArbitrary, fc.integer({ min: 4, max: 40 }), (words, width) => {
    const text = `read ${words.join(" ")}`;
    const isRecognised = (input) => {
      const capture = drawRuled(`❯ ${input.match(new RegExp(`.{1,${width}}`, "g")).join("\n  ")}`);
      return isPasteInPrompt(text, parseScreen(capture), parseScreen(drawRuled("❯")), defaultPatterns);
    };
    expect([text, `${text}z`, `z${text}`].map(isRecognised)).toEqual([true, false, false]);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

const longReply = [1, 2, 3]
  .map((number) => `● Line ${number} of a reply that is long enough to fill the top of the screen.\n`)
  .join("");

test.each([
  [false, "the turn's own reply", "❯ roll\n● Calling", "❯ roll\n● Calling\n● Done"],
  [false, "an earlier interruption", "⎿ Interrupted · What?\n● Calling", "⎿ Interrupted · What?\n● Done"],
  [false, "a message that is wrapped differently", "❯ please roll now", "❯ please\n  roll now\n● Done"],
  [false, "an old message that comes into view", longReply, `❯ roll\n${longReply}`],
  [false, "a message that is pinned to the first line", "a\n❯ roll\nb\nc", "❯ roll\nc\nDone"],
  [false, "a pinned message that changes", "❯ two\nb\n❯ roll\nc", "❯ one\nb\n❯ roll\nc\nDone"],
  [true, "a new message that is pinned to the first line", "❯ roll\nb", "❯ no\nc\nDone"],
  [true, "a new message", "❯ roll\n● Calling", "❯ roll\n● Done\n❯ no\n● Fine"],
  [true, "a repeated message, when the first has scrolled away", "❯ no\n● Calling", "● Called\n● Done\n❯ no\n● Fine"],
  [true, "an interruption", "❯ roll", "❯ roll\n⎿ Interrupted · What?"],
])("hasNewUserAction is %s for %s", (expected, _, oldText, newText) => {
  const [screen, oldScreen] = [newText, oldText].map((text) => parseScreen(drawRuled("❯", text)));
  expect(hasNewUserAction(screen, oldScreen.content, defaultPatterns)).toBe(expected);
});
