/** The steps that the tests with real agents share. */

import { expect } from "vitest";
import { quoteShellWord } from "../../../src/platform/shell.ts";
import { binary } from "../../support/binary.ts";
import { waitUntil } from "./harness.ts";

// Long enough that each agent shows it as a label for pasted text.
export const longText = Array.from({ length: 30 }, (_, index) => `Step ${index}: read "h.md", é $HOME; go on.`).join(
  "\n",
);
// Codex resets PATH.
export const rolloverCommand = `${quoteShellWord(binary)} rollover`;
export const rollScript = `token=$(${rolloverCommand} open full) && echo "token $token" && echo notes > h.md &&
${rolloverCommand} confirm "$token" --operator-confirmed`;

/** Starts the other pane first, since a shared daemon is a child of the first. Each has had a turn. */
export async function startTwoPanes(harness, args) {
  const panes = [];
  while (panes.length < 2) {
    const pane = await harness.startPane(args);
    const turn = await pane.startTurn();
    await turn.endTurn();
    panes.push({ ...pane, firstPrompt: turn.prompt });
  }
  return panes;
}

export async function confirmByMcp(harness, agent, turn) {
  const callTool = (input) => turn.callTool({ tool: agent.mcpTool, input });
  const opened = await callTool({ action: "open", reason: "full" });
  expect(opened).toContain(`Write the handover to ${harness.getPath("project/h.md")}`);
  const token = /([0-9a-f]{16})(?:\n|\\n)Write/.exec(opened)[1];
  harness.write("project/h.md", "notes");
  expect(await callTool({ action: "confirm", token, operatorConfirmed: true })).toContain("scheduled");
  return token;
}

export const callUnconfined = (agent, command) => (agent.callOutsideSandbox ?? agent.callShell)(command);

export async function confirmByShell(harness, agent, turn) {
  harness.write("project/roll.sh", rollScript);
  const result = await turn.callTool(callUnconfined(agent, "sh roll.sh"));
  expect(result).toContain("scheduled");
  return /token ([0-9a-f]{16})/.exec(result)[1];
}

/** The model's next request has the text once and complete, and nothing of the earlier turns. */
export async function expectRoll(harness, lead, turn, token, text) {
  const requestCount = harness.requests.length;
  await turn.endTurn();
  expect(await harness.waitForResult(token, lead)).toMatch(/^ROLLED /);
  await waitUntil(lead.readScreen).toContain("Acknowledged.");
  const requests = harness.requests.slice(requestCount);
  expect(requests.map((request) => request.text.split(text).length - 1)).toEqual([1]);
  expect(requests[0].text).not.toMatch(/task-\d+-marker/);
}

/** Starts a turn, and expects that the model still receives `earlierText`. */
export async function expectContextKept(harness, pane, earlierText = pane.firstPrompt) {
  const turn = await pane.startTurn();
  expect(harness.requests.at(-1).text).toContain(earlierText);
  return turn;
}
