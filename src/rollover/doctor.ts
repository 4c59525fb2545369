/** Reports what a roll would find, and the configuration for each agent. It sends no key and writes no file. */

import { writeStdout } from "../platform/output.ts";
import { listProcessTree } from "../platform/processes.ts";
import { self } from "../platform/runtime.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { getErrorMessage, Status } from "../platform/status.ts";
import { escapeLine } from "../platform/text.ts";
import { requireConfig } from "./actions.ts";
import { type Agent, agents, findCaller, identifyAgent, isAgentProcess } from "./agents.ts";
import { describeHook, readHookCounts } from "./hooks.ts";
import { defaultPatterns, type Patterns } from "./patterns.ts";
import { getNotIdleReason, parseScreen } from "./screen.ts";
import { createTmuxPane, listPanes } from "./tmux.ts";

/** Returns each path of the agent's configuration, with the text to merge into it. `command` runs xce_test. */
export function formatSetup({ formatMcpSetup, hooks }: Agent, command: typeof self, flags: string[]): string[][] {
  const hook = { type: "command", command: [...command, "rollover", "hook"].map(quoteShellWord).join(" ") };
  const settings = { hooks: Object.fromEntries(hooks?.names.map((name) => [name, [{ hooks: [hook] }]]) ?? []) };
  const hookSetup = hooks ? [[`~/${hooks.path}`, JSON.stringify(settings)]] : [];
  return [formatMcpSetup([...command, "rollover", "mcp", ...flags]), ...hookSetup];
}

/** Describes the caller's pane, and each other pane of its tmux server that runs a supported agent. */
function inspectPanes(patterns: Patterns): { agentName?: string; lines: string[] }[] {
  const caller = findCaller();
  return listPanes(caller.pane.socket).flatMap((pane) => {
    const isCaller = pane.id === caller.pane.id;
    const processes = listProcessTree(({ pid }) => pid === pane.pid).filter(({ pid }) => pid !== process.pid);
    const { name: agentName, hooks } = processes.map(({ pid }) => identifyAgent(pid)).find(Boolean) ?? {};
    if (!agentName && !isCaller) return [];
    const agent = isCaller ? caller.agent : processes.find(isAgentProcess);
    const { capture, noInputReason } = createTmuxPane(pane, () => true).captureScreen();
    const hookOwner = agent ?? processes[0] ?? caller.pane;
    const { turnEnd, clear } = readHookCounts(hookOwner);
    const formatEvidence = (count: number | undefined): string => (count === undefined ? "screen" : "hook");
    const lines = [
      `pane ${pane.id}${isCaller ? " (the caller's)" : ""}`,
      `  agent: ${agent ? `${agentName ?? "not a supported one"}, pid ${agent.pid}` : "none"}`,
      `  screen: ${noInputReason ?? getNotIdleReason(parseScreen(capture), patterns) ?? "idle"}`,
      `  evidence: end of turn by ${formatEvidence(turnEnd)}, cleared context by ${formatEvidence(clear)}`,
      ...(hooks?.names.map((name) => `  hook ${name}: ${describeHook(hookOwner, hooks.path, name)}`) ?? []),
    ];
    return { agentName, lines };
  });
}

/** Returns 1 if a roll from this caller would be refused. `serverFlags` go into the MCP server's command line. */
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
  const panes = runCheck(() => inspectPanes(config ?? defaultPatterns)) ?? [];
  lines.push(...panes.flatMap((pane) => pane.lines));
  const runningAgents = agents.filter(({ name }) => panes.some(({ agentName }) => agentName === name));
  for (const agent of runningAgents.length > 0 ? runningAgents : agents) {
    lines.push("", `${agent.name}: ${agent.sharedProcessRemedy}`);
    for (const [path, text = ""] of formatSetup(agent, self, serverFlags)) {
      lines.push(`  merge into ${path}:`, ...text.split("\n").map((line) => `    ${line}`));
    }
  }
  await writeStdout(lines.map(escapeLine).join("\n"));
  return status;
}
