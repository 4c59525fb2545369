import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { quoteShellWord } from "../../src/platform/shell.ts";
import { binary } from "../support/binary.ts";
import { selectedAgents } from "./agents/definitions.ts";
import { createHarness, waitUntil } from "./agents/harness.ts";

// Long enough that each agent shows it as a label for pasted text.
const bootstrapText = Array.from({ length: 30 }, (_, index) => `Step ${index}: read "h.md", é $HOME; go on.`).join(
  "\n",
);
// Codex resets PATH.
const rolloverCommand = `${quoteShellWord(binary)} rollover`;
const rollScript = `token=$(${rolloverCommand} open full) && echo "token $token" && echo notes > h.md &&
${rolloverCommand} confirm "$token" --operator-confirmed`;

/** Starts the other pane first, since a shared daemon is a child of the first. Each has had a turn. */
async function startTwoPanes(harness, args) {
  harness.write("project/roll.sh", rollScript);
  const panes = [];
  while (panes.length < 2) {
    const pane = await harness.startPane(args);
    const turn = await pane.startTurn();
    await turn.endTurn();
    panes.push({ ...pane, firstPrompt: turn.prompt });
  }
  return panes;
}

async function confirmByMcp(harness, agent, turn) {
  const callTool = (input) => turn.callTool({ tool: agent.mcpTool, input });
  const opened = await callTool({ action: "open", reason: "full" });
  expect(opened).toContain(`Write the handover to ${harness.getPath("project/h.md")}`);
  const token = /([0-9a-f]{16})(?:\n|\\n)Write/.exec(opened)[1];
  harness.write("project/h.md", "notes");
  expect(await callTool({ action: "confirm", token, operatorConfirmed: true })).toContain("scheduled");
  return token;
}

const callUnconfined = (agent, command) => (agent.callOutsideSandbox ?? agent.callShell)(command);

async function confirmByShell(agent, turn) {
  const result = await turn.callTool(callUnconfined(agent, "sh roll.sh"));
  expect(result).toContain("scheduled");
  return /token ([0-9a-f]{16})/.exec(result)[1];
}

/** The model's next request has the text once and complete, and nothing of the earlier turns. */
async function expectRoll(harness, lead, turn, token, text) {
  const requestCount = harness.requests.length;
  await turn.endTurn();
  expect(await harness.waitForResult(token, lead)).toMatch(/^ROLLED /);
  await waitUntil(lead.readScreen).toContain("Acknowledged.");
  const requests = harness.requests.slice(requestCount);
  expect(requests.map((request) => request.text.split(text).length - 1)).toEqual([1]);
  expect(requests[0].text).not.toMatch(/task-\d+-marker/);
}

/** Suspends the worker until `prepare` has set up the screen. The model then receives no further request. */
async function expectNoRoll(harness, lead, token, prepare, expectedStatus) {
  const { pid } = harness.readState(token).worker;
  const requestCount = harness.requests.length;
  process.kill(pid, "SIGSTOP");
  await prepare()
    .then(() => sleep(500))
    .finally(() => process.kill(pid, "SIGCONT"));
  expect(await harness.waitForResult(token, lead)).toMatch(expectedStatus);
  expect(harness.requests).toHaveLength(requestCount);
}

async function expectContextKept(harness, pane) {
  await pane.startTurn();
  expect(harness.requests.at(-1).text).toContain(pane.firstPrompt);
}

describe.for(selectedAgents)("$name $version", (agent) => {
  test("rolls through MCP with doctor's set-up, and submits no draft or permission prompt", async () => {
    const harness = await createHarness(agent, { useSetup: true, useSandbox: true });
    harness.writeConfig({ bootstrapText });
    const [other, lead] = await startTwoPanes(harness);

    let turn = await lead.startTurn();
    if (agent.hasSandbox) {
      expect(await turn.callTool(agent.callShell("sh roll.sh"))).toMatch(/NO_PANE: .*sandbox.*rollover mcp/);
    }
    let token = await confirmByMcp(harness, agent, turn);
    await expectRoll(harness, lead, turn, token, bootstrapText);
    expect(harness.readState(token).evidence).toEqual(agent.hookEvidence);

    harness.writeConfig({ turnSettleSeconds: 3 });
    turn = await lead.startTurn();
    token = await confirmByMcp(harness, agent, turn);
    async function typeDraft() {
      await turn.endTurn();
      await lead.waitUntilIdle();
      await lead.sendKeys("zq");
    }
    await expectNoRoll(harness, lead, token, typeDraft, /^TURN_DID_NOT_SETTLE .*\n.*idlePattern/);
    expect(lead.readScreen()).toMatch(/ zq *$|\u00a0zq *$/m);
    await lead.sendKeys("BSpace", "BSpace");

    turn = await lead.startTurn();
    token = await confirmByMcp(harness, agent, turn);
    async function showDialog() {
      turn.sendReply(callUnconfined(agent, "sh roll.sh"));
      await waitUntil(lead.readScreen).toContain(agent.dialogText);
    }
    await expectNoRoll(harness, lead, token, showDialog, /^TURN_DID_NOT_SETTLE .*\n.*blockedPattern/);
    expect(lead.readScreen()).toContain(agent.dialogText);

    expect(harness.listPasteTargets()).toEqual([lead.id]);
    await expectContextKept(harness, other);
  });

  test("rolls through the shell tool without hooks, and submits nothing in a modal editor", async () => {
    const harness = await createHarness(agent, { useVim: true });
    const [other, lead] = await startTwoPanes(harness);

    await other.waitUntilIdle();
    let turn = await lead.startTurn();
    const report = await turn.callTool(callUnconfined(agent, `${rolloverCommand} doctor`));
    expect(report).toMatch(new RegExp(`pane ${lead.id} \\(the caller's\\)\\s+agent: ${agent.name}, pid`));
    expect(report).toMatch(new RegExp(`pane ${other.id}\\s+agent: ${agent.name}, pid \\d+\\s+screen: idle`));
    let token = await confirmByShell(agent, turn);
    await expectRoll(harness, lead, turn, token, `read ${harness.getPath("project/h.md")} and carry on from there.`);
    expect(harness.readState(token).evidence).toEqual({ turnEnd: "screen", clear: "screen" });

    harness.writeConfig({ turnSettleSeconds: 4, clearSettleSeconds: 2 });
    turn = await lead.startTurn();
    token = await confirmByShell(agent, turn);
    async function enterMode() {
      await turn.endTurn();
      // During a turn, Escape would interrupt it instead.
      await lead.waitUntilIdle();
      await lead.sendKeys(...agent.modalKeys);
    }
    await expectNoRoll(harness, lead, token, enterMode, agent.modalStatus ?? /^TURN_DID_NOT_SETTLE .*\n.*idlePattern/);
    expect(lead.readScreen()).toContain(`Finished ${turn.prompt}`);

    expect(harness.listPasteTargets()).toEqual([lead.id]);
    await expectContextKept(harness, other);
  });

  if (agent.id === "codex") {
    test("refuses a call through the shared daemon, and names --no-daemon", async () => {
      const harness = await createHarness(agent, { useSetup: true });
      const [other, lead] = await startTwoPanes(harness, []);
      const turn = await lead.startTurn();
      const mcpCall = { tool: agent.mcpTool, input: { action: "open", reason: "full" } };
      for (const call of [callUnconfined(agent, "sh roll.sh"), mcpCall]) {
        expect(await turn.callTool(call)).toMatch(/NO_PANE: .*a daemon.*codex --no-daemon/);
      }
      await turn.endTurn();
      expect([(await harness.run(["rollover", "status"])).out, harness.listPasteTargets()]).toEqual(["", []]);
      await expectContextKept(harness, other);
    });
  }
});
