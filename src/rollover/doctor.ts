/** Reports what a roll would find, and the configuration for each agent. It sends no key and writes no file. */

import { writeStdout } from "../platform/output.ts";
import { listProcessTree } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { getErrorMessage, Status } from "../platform/status.ts";
import { escapeLine } from "../platform/text.ts";
import { requireConfig } from "./actions.ts";
import { agents, identifyAgent } from "./agents.ts";
import { type Caller, findCaller, isAgentProcess } from "./caller.ts";
import { readHookCounts } from "./hooks.ts";
import { defaultPatterns, type Patterns } from "./patterns.ts";
import { getNotIdleReason, parseScreen } from "./screen.ts";
import { createTmuxPane, listPanes } from "./tmux.ts";

/** The panes of the caller's tmux server that run a supported agent, and the caller's own. */
function inspectPanes(caller: Caller, patterns: Patterns): { agentName?: string; lines: string[] }[] {
  return listPanes(caller.pane.socket).flatMap((pane) => {
    const isCaller = pane.id === caller.pane.id;
    const processes = listProcessTree(({ pid }) => pid === pane.pid).filter(({ pid }) => pid !== process.pid);
    const agentName = processes.map(({ pid }) => identifyAgent(pid)?.name).find(Boolean);
    if (!agentName && !isCaller) return [];
    const agent = isCaller ? caller.agent : processes.find(isAgentProcess);
    const { capture, noInputReason } = createTmuxPane(pane, () => true).captureScreen();
    const { turnEnd, clear } = readHookCounts(agent ?? processes[0] ?? caller.pane);
    const formatEvidence = (count: number | undefined): string => (count === undefined ? "screen" : "hook");
    const lines = [
      `pane ${pane.id}${isCaller ? " (the caller's)" : ""}`,
      `  agent: ${agent ? `${agentName ?? "not a supported one"}, pid ${agent.pid}` : "none"}`,
      `  screen: ${noInputReason ?? getNotIdleReason(parseScreen(capture), patterns) ?? "idle"}`,
      `  evidence: end of turn by ${formatEvidence(turnEnd)}, cleared context by ${formatEvidence(clear)}`,
    ];
    return { agentName, lines };
  });
}

/** `serverFlags` are passed on to the MCP server. Returns 1 if a roll from this caller would be refused. */
export async function runDoctor(configPath: string, serverFlags: string[]): Promise<number> {
  const lines: string[] = [];
  let status: Status = Status.ok;
  function runCheck<Result>(check: () => Result): Result | undefined {
    try {
      return check();
    } catch (error) {
      lines.push(`problem: ${getErrorMessage(error)}`);
      status = Status.failed;
      return undefined;
    }
  }
  const config = runCheck(() => requireConfig(configPath));
  if (config) lines.push(`configuration: ${configPath}`, `handover: ${config.handoverPath}`);
  const panes = runCheck(() => inspectPanes(findCaller(), config ?? defaultPatterns)) ?? [];
  lines.push(...panes.flatMap((pane) => pane.lines));
  const runningAgents = agents.filter(({ name }) => panes.some(({ agentName }) => agentName === name));
  for (const { name, formatSetup, sharedProcessRemedy } of runningAgents.length > 0 ? runningAgents : agents) {
    lines.push("", `${name}: ${sharedProcessRemedy}`);
    for (const [path, text] of Object.entries(formatSetup([...self, "rollover", "mcp", ...serverFlags]))) {
      lines.push(`  merge into ${path}:`, ...text.split("\n").map((line) => `    ${line}`));
    }
  }
  await writeStdout(lines.map(escapeLine).join("\n"));
  return status;
}
