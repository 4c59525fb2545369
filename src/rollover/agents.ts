/** The supported agents, and how the process tree shows which agent and which pane a call comes from. */

import { readFileSync } from "node:fs";
import { inspectProcess, type ProcessIdentity, type ProcessInfo } from "../platform/processes.ts";
import { getErrorMessage } from "../platform/status.ts";
import { createRefusal } from "./decision.ts";
import type { PaneIdentity } from "./state.ts";
import { listPanes, type TmuxPane } from "./tmux.ts";

export interface Agent {
  name: string;
  /** Matches the path of the agent's executable or script. */
  programPattern: RegExp;
  /** Matches an argument that makes the process a server, which runs the tools of other panes too. */
  serverArgumentPattern?: RegExp;
  /** What the user should do when the agent's tools run in a process that other panes share. */
  sharedProcessRemedy: string;
  /** The command that clears the context, if it is not `/clear`. */
  clearCommand?: string;
  /** The hooks to install. `path` is relative to the home directory or to the project's directory. */
  hooks?: { path: string; names: string[] };
  /** Returns the path of a configuration file, and the text to merge into it so that it starts the MCP server. */
  formatMcpSetup(serverCommand: [string, ...string[]]): [string, string];
}

const formatMcpServers = ([command, ...args]: string[]): string =>
  JSON.stringify({ mcpServers: { fleet: { command, args } } });

export const agents: Agent[] = [
  {
    name: "Claude Code",
    programPattern: /(^|\/)claude(\.exe|\/versions\/[^/]+)?$/,
    sharedProcessRemedy: "run the lead as a foreground session, not a background or nested one",
    hooks: { path: ".claude/settings.json", names: ["SessionStart", "UserPromptSubmit", "Stop"] },
    formatMcpSetup: (serverCommand) => ["~/.claude.json", formatMcpServers(serverCommand)],
  },
  {
    name: "Codex",
    programPattern: /(^|\/)codex(\.js)?$/,
    serverArgumentPattern: /^app-server$/,
    sharedProcessRemedy: "start the lead with codex --no-daemon",
    // Codex runs SessionStart only with the message after /clear, which is too late to be evidence.
    hooks: { path: ".codex/hooks.json", names: ["UserPromptSubmit", "Stop"] },
    formatMcpSetup: ([command, ...args]) => [
      "~/.codex/config.toml",
      [
        "[mcp_servers.fleet]",
        `command = ${JSON.stringify(command)}`,
        `args = ${JSON.stringify(args)}`,
        'env_vars = ["TMUX", "XDG_STATE_HOME"]',
      ].join("\n"),
    ],
  },
  {
    name: "Gemini CLI",
    programPattern: /(^|\/)gemini(\.js)?$/,
    sharedProcessRemedy: "run the lead directly in its pane",
    hooks: { path: ".gemini/settings.json", names: ["SessionStart", "BeforeAgent", "AfterAgent"] },
    formatMcpSetup: (serverCommand) => ["~/.gemini/settings.json", formatMcpServers(serverCommand)],
  },
  {
    name: "OpenCode",
    programPattern: /(^|\/)\.?opencode(\.exe)?$/,
    serverArgumentPattern: /^(serve|web|--(port|hostname|mdns)(=.*)?)$/,
    sharedProcessRemedy: "start the lead with plain opencode, without serve, attach or --port",
    // Its /clear is an alias of /new, and the menu ranks a command such as /clear-cache above an alias.
    clearCommand: "/new",
    formatMcpSetup: (command) => [
      "~/.config/opencode/opencode.json",
      JSON.stringify({ mcp: { fleet: { type: "local", command } } }),
    ],
  },
];

/** Returns the supported agent that process `pid` runs, if any, and whether it runs as a server. */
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

/** A shell outlives the agent that it started, so a running shell does not show that the agent is running. */
export const isAgentProcess = ({ foreground, name }: ProcessInfo): boolean =>
  foreground && !/^((ba|da|a|z|k|mk|t?c|fi)?sh|nu)$/.test(name);

const sandboxRemedy =
  "an agent's sandbox hides tmux and the process tree, so from a sandbox use the fleet_handover tool of " +
  "xce_test rollover mcp (xce_test rollover doctor prints its configuration)";

/** A daemon runs the tools of every pane, but descends from the pane that started it, which may not be the caller's. */
function rejectSharedProcess(ancestors: ProcessInfo[]): void {
  const outermostName = ancestors.map(({ pid }) => identifyAgent(pid)?.name).findLast(Boolean);
  for (const { pid, foreground } of ancestors) {
    const agent = identifyAgent(pid);
    if (!agent || (foreground && !agent.isServer && agent.name === outermostName)) continue;
    throw createRefusal(
      "NO_PANE",
      `the call comes through ${agent.name} process ${pid}, a daemon, server or nested agent, ` +
        `so its ancestors do not identify the caller's pane; ${agent.sharedProcessRemedy}`,
    );
  }
}

/**
 * Identifies the caller by its ancestor processes, so that no argument or variable can select another pane. `agent` is
 * the outermost foreground ancestor that is not a shell, if there is one.
 */
export function findCaller(): { pane: PaneIdentity; agent?: ProcessIdentity } {
  const socket = process.env.TMUX?.replace(/,\d+,-?\d+$/, "");
  if (!socket) {
    const remedy = 'run the agent in tmux; for an MCP server, Codex also needs env_vars = ["TMUX"] and --no-daemon';
    throw createRefusal("NO_PANE", `TMUX is not set; ${remedy}`);
  }
  let panes: TmuxPane[];
  try {
    panes = listPanes(socket);
  } catch (error) {
    throw createRefusal("NO_PANE", `${getErrorMessage(error)}; ${sandboxRemedy}`);
  }
  const ancestors: ProcessInfo[] = [];
  for (let ancestor = inspectProcess(process.ppid); ancestor; ancestor = inspectProcess(ancestor.parentPid)) {
    ancestors.push(ancestor);
    const { pid, parentPid, started } = ancestor;
    // In another pid namespace, an unrelated process can have the pid of a pane.
    const pane = panes.find((candidate) => candidate.pid === pid && candidate.server.startsWith(`${parentPid}@`));
    if (!pane) continue;
    rejectSharedProcess(ancestors);
    return { pane: { ...pane, started }, agent: ancestors.findLast(isAgentProcess) };
  }
  rejectSharedProcess(ancestors);
  throw createRefusal("NO_PANE", `no pane's process is an ancestor of process ${process.pid}; ${sandboxRemedy}`);
}
