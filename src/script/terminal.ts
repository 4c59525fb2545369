/** Lines typed at a terminal, with a prompt, history and completion. */

import { createInterface } from "node:readline";
import { isatty } from "node:tty";
import type { LineBatch } from "../platform/lines.ts";
import { commands } from "./commands.ts";

export function completeLine(line: string): [string[], string] {
  const words = line.trimStart().split(/\s+/);
  const prefix = words.at(-1) as string;
  const name = (words[0] as string).toLowerCase();
  // The lower-case words of a usage line, such as `--full`, are typed as they stand, so they can be completed.
  const literals = commands[name]?.usage?.match(/(?<!\w)[-+a-z]{2,}/g) ?? [];
  const isCommandName = words.length === 1 || (name === "help" && words.length === 2);
  const choices = isCommandName
    ? Object.keys(commands)
    : prefix.startsWith("$")
      ? ["$?", "$jobid", "$jobcount"]
      : literals;
  const matches = choices.filter((choice) => choice.startsWith(prefix));
  return [matches.length === 1 && !prefix.startsWith("$") ? [`${matches[0]} `] : matches, prefix];
}

/** Each prompt has an editor of its own, so that between prompts the terminal belongs to the running command. */
function readPromptLines(history: string[], partialLine: string): Promise<{ lines: string[]; partialLine: string }> {
  // When stdout is redirected to a file, the prompt must still reach the terminal.
  const output = isatty(1) ? process.stdout : process.stderr;
  const editor = createInterface({
    input: process.stdin,
    output,
    prompt: "xce> ",
    completer: completeLine,
    history: [...history],
    historySize: 1000,
  });
  const lines: string[] = [];
  editor.on("history", (entries) => history.splice(0, history.length, ...entries));
  editor.on("SIGINT", () => {
    editor.write(null, { ctrl: true, name: "e" });
    output.write("^C\n");
    Object.assign(editor, { line: "", cursor: 0, prevRows: 0 });
    editor.prompt();
  });
  // A paste brings several lines at once, and all of them are collected before the editor closes.
  editor.on("line", (line) => lines.push(line) === 1 && queueMicrotask(() => editor.close()));
  editor.prompt();
  editor.write(partialLine);
  return new Promise((resolve) =>
    editor.on("close", () => {
      // What follows a paste's last newline moves down to the next prompt.
      output.write(lines.length ? "\r\x1b[K" : "\n");
      resolve({ lines, partialLine: editor.line });
    }),
  );
}

export async function* readTerminalLines(): AsyncGenerator<LineBatch> {
  const history: string[] = [];
  let input = await readPromptLines(history, "");
  while (input.lines.length > 0) {
    yield input;
    input = await readPromptLines(history, input.partialLine);
  }
}
