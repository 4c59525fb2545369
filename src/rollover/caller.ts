/** Identifies the caller from the process tree, which no argument or variable can change. */

import { inspectProcess, isAlive, type ProcessInfo } from "../platform/processes.ts";
import { getErrorMessage } from "../platform/status.ts";
import { identifyAgent } from "./agents.ts";
import { createRefusal } from "./decision.ts";
import type { PaneIdentity, ProcessIdentity } from "./state.ts";
import { listPanes, type TmuxPane } from "./tmux.ts";

export interface Caller {
  pane: PaneIdentity;
  /** Absent when every foreground ancestor is a shell. */
  agent?: ProcessIdentity;
}

export const isInForeground = (agent: ProcessIdentity): boolean =>
  isAlive(agent) && !!inspectProcess(agent.pid)?.foreground;

/** A shell outlives the agent that it started, so it cannot represent the agent. */
export const isAgentProcess = ({ foreground, name }: ProcessInfo): boolean =>
  foreground && !/^((ba|da|a|z|k|mk|t?c|fi)?sh|nu)$/.test(name);

const sandboxRemedy =
  "an agent's sandbox hides tmux and the process tree, so from a sandbox use the fleet_handover tool of " +
  "xce_test rollover mcp (xce_test rollover doctor prints its configuration)";

/** A daemon is a child of whichever pane started it, and runs the tools of every pane. */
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

export function findCaller(): Caller {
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
