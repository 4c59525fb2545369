/** The supported agents: how to recognise their processes, and the configuration that each needs. */

import { readFileSync } from "node:fs";
import { self } from "../platform/runtime.ts";
import { quoteShellWord } from "../platform/shell.ts";

interface Agent {
  name: string;
  /** Matches the path of its executable or script. */
  programPattern: RegExp;
  /** Matches an argument with which its process runs the tools of other panes too. */
  serverArgumentPattern?: RegExp;
  /** What to do when its tools run in a process that other panes share. */
  sharedProcessRemedy: string;
  /** Its SessionStart hook for `/clear` runs only with the next message, which is too late to be evidence. */
  defersClearHook?: boolean;
  /** The text to merge into each of its configuration files, given the command line of the MCP server. */
  formatSetup(serverCommand: [string, ...string[]]): Record<string, string>;
}

function buildHooks(...events: string[]): object {
  const command = [...self, "rollover", "hook"].map(quoteShellWord).join(" ");
  return Object.fromEntries(events.map((event) => [event, [{ hooks: [{ type: "command", command }] }]]));
}

export const agents: Agent[] = [
  {
    name: "Claude Code",
    programPattern: /(^|\/)claude(\.exe|\/versions\/[^/]+)?$/,
    sharedProcessRemedy: "run the lead as a foreground session, not a background or nested one",
    formatSetup: ([command, ...args]) => ({
      "~/.claude.json": JSON.stringify({ mcpServers: { fleet: { command, args } } }),
      "~/.claude/settings.json": JSON.stringify({ hooks: buildHooks("SessionStart", "Stop") }),
    }),
  },
  {
    name: "Codex",
    programPattern: /(^|\/)codex(\.js)?$/,
    serverArgumentPattern: /^app-server$/,
    sharedProcessRemedy: "start the lead with codex --no-daemon",
    defersClearHook: true,
    formatSetup: ([command, ...args]) => ({
      "~/.codex/config.toml": [
        "[mcp_servers.fleet]",
        `command = ${JSON.stringify(command)}`,
        `args = ${JSON.stringify(args)}`,
        'env_vars = ["TMUX", "XDG_STATE_HOME"]',
      ].join("\n"),
      "~/.codex/hooks.json": JSON.stringify({ hooks: buildHooks("Stop") }),
    }),
  },
  {
    name: "Gemini CLI",
    programPattern: /(^|\/)gemini(\.js)?$/,
    sharedProcessRemedy: "run the lead directly in its pane",
    formatSetup: ([command, ...args]) => ({
      "~/.gemini/settings.json": JSON.stringify({
        mcpServers: { fleet: { command, args } },
        hooks: buildHooks("SessionStart", "AfterAgent"),
      }),
    }),
  },
  {
    name: "OpenCode",
    programPattern: /(^|\/)\.?opencode(\.exe)?$/,
    serverArgumentPattern: /^(serve|web|--(port|hostname|mdns)(=.*)?)$/,
    sharedProcessRemedy: "start the lead with plain opencode, without serve, attach or --port",
    formatSetup: (command) => ({
      "~/.config/opencode/opencode.json": JSON.stringify({ mcp: { fleet: { type: "local", command } } }),
    }),
  },
];

/** The agent that the process `pid` runs, if it is a supported one, and whether it runs as a server. */
export function identifyAgent(pid: number): (Agent & { isServer: boolean }) | undefined {
  let args: string[];
  try {
    args = readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0");
  } catch {
    return undefined;
  }
  const program = args.find((argument) => !/^-|(^|\/)(node|bun)$/.test(argument)) ?? "";
  const agent = agents.find(({ programPattern }) => programPattern.test(program));
  return agent && { ...agent, isServer: args.some((argument) => agent.serverArgumentPattern?.test(argument)) };
}
