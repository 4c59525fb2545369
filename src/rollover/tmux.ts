/** All calls to tmux. */

import { spawnSync } from "node:child_process";
import { formatExcerpt } from "../platform/text.ts";
import type { PaneIdentity } from "./state.ts";

export type TmuxPane = Omit<PaneIdentity, "started">;

/** Runs `commands` in one call, and returns their output. */
function runTmux(socket: string, commands: string[][], input = ""): string {
  const args = commands.flatMap((command) => [";", ...command]).slice(1);
  // Without -u, tmux replaces every non-ASCII character when the locale is not UTF-8.
  const { error, status, stdout, stderr } = spawnSync("tmux", ["-u", "-S", socket, ...args], {
    input,
    encoding: "utf8",
    timeout: 10_000,
    maxBuffer: 2 ** 26,
  });
  if (error) throw new Error(`tmux did not start or timed out (${error.message})`);
  if (status !== 0) throw new Error(`the pane has closed or tmux is unreachable (tmux: ${formatExcerpt(stderr)})`);
  return stdout;
}

const identityFormat = "#{pid}@#{start_time} #{pane_id} #{pane_pid} #{pane_dead}";

/** Returns the live panes. A dead pane is omitted, because the pid that it reports may now belong to another process. */
export const listPanes = (socket: string): TmuxPane[] =>
  runTmux(socket, [["list-panes", "-a", "-F", identityFormat]])
    .split("\n")
    .flatMap((line) => {
      const [server = "", id = "", pid, dead] = line.split(" ");
      return dead === "0" ? { socket, server, id, pid: Number(pid) } : [];
    });

/** Capturing or sending throws if the pane has closed or its agent has exited. */
export function createTmuxPane({ socket, server, id, pid }: TmuxPane, isAgentRunning: () => boolean) {
  const identity = `${server} ${id} ${pid} 0`;
  const buildDisplayCommand = (format: string): string[] => ["display-message", "-p", "-t", id, format];

  function checkAgent(): void {
    if (!isAgentRunning()) throw new Error("the agent has exited or been suspended, or its pane has closed");
  }

  /** Even Enter goes through a buffer, because synchronize-panes copies `send-keys` to the other panes. */
  function sendText(text: string, flags: string): void {
    checkAgent();
    const buffer = `xce-test-${process.pid}`;
    // The tmux server tests this condition and pastes in one step, so the pane cannot change between the two.
    const readyCondition = `#{==:${identityFormat} #{pane_in_mode} #{pane_input_off},${identity} 0 0}`;
    const paste = `paste-buffer -d ${flags} -b ${buffer} -t ${id} ; display-message -p sent`;
    const commands = [
      ["load-buffer", "-b", buffer, "-"],
      ["if-shell", "-F", "-t", id, readyCondition, paste, `delete-buffer -b ${buffer}`],
    ];
    const output = runTmux(socket, commands, text);
    if (output.trim() !== "sent") throw new Error("the pane has closed or stopped accepting keys");
  }

  return {
    /** Returns the screen with its styles. `noInputReason` is set if keys would not reach the agent. */
    captureScreen(): { capture: string; noInputReason?: string } {
      checkAgent();
      const [actualIdentity, modeCount, inputOff, ...lines] = runTmux(socket, [
        buildDisplayCommand(`${identityFormat}\n#{pane_in_mode}\n#{pane_input_off}`),
        ["capture-pane", "-p", "-e", "-t", id],
      ]).split("\n");
      if (actualIdentity !== identity) throw new Error("the pane has closed");
      const capture = lines.join("\n");
      if (modeCount !== "0") return { capture, noInputReason: "the pane is in copy mode, or another tmux mode" };
      return inputOff === "0" ? { capture } : { capture, noInputReason: "the pane's input is disabled" };
    },
    /** Returns false if the program is known to treat a paste as separate keys. */
    acceptsPaste(): boolean {
      const [flag, tty = ""] = runTmux(socket, [buildDisplayCommand("#{bracket_paste_flag}\n#{pane_tty}")]).split("\n");
      // tmux before 3.7 has no bracket_paste_flag. A terminal in line mode (icanon) always splits the text into lines.
      return flag !== "0" && /\s-icanon\b/.test(spawnSync("stty", ["-a", "-F", tty], { encoding: "utf8" }).stdout);
    },
    typeText: (text: string): void => sendText(text, "-r"),
    pasteText: (text: string): void => sendText(text, "-r -p"),
    // Without -r, tmux turns the line feed into the carriage return that Enter sends.
    pressEnter: (): void => sendText("\n", ""),
  };
}
