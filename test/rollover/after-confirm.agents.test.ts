// What users, agents and other leads do between `confirm` and the last Enter.

import { describe, expect, test } from "vitest";
import { selectedAgents } from "./agents/definitions.ts";
import { createHarness, waitUntil } from "./agents/harness.ts";
import {
  callUnconfined,
  confirmByMcp,
  confirmByShell,
  expectContextKept,
  expectRoll,
  rolloverCommand,
} from "./agents/steps.ts";

const objection = "do not roll yet";

const answerQuestion = (agent, turn) => turn.callTool(agent.askQuestion, { dialogText: /1\. +Wait/ });

const userActions = {
  async "a message after the turn"({ lead, turn }) {
    // The draft keeps the roll waiting, however slow this test is.
    await lead.sendKeys(objection);
    await waitUntil(lead.readScreen).toContain(objection);
    await turn.endTurn();
    await lead.waitUntilIdle();
    await lead.sendKeys("Enter");
    await waitUntil(lead.readScreen).toMatch(new RegExp(`${objection}[^]*Acknowledged`));
  },
  async "a message during the turn"({ lead, turn }) {
    await lead.submitMessage("wait for me");
    turn.releaseModel();
    turn.sendReply({ text: "Done." });
    await waitUntil(lead.readScreen).toMatch(/wait for me[\s\S]*Acknowledged/);
  },
  async "an interruption"({ agent, lead }) {
    await lead.sendKeys(...(agent.interruptKeys ?? ["Escape"]));
  },
  async "a rejected permission"({ agent, lead, turn }) {
    turn.sendReply(callUnconfined(agent, "touch rejected"));
    await waitUntil(lead.readScreen).toContain(agent.dialogText);
    await lead.sendKeys("Escape");
  },
};

/** The turn continues after these, and only some agents have them. The MCP call needs the set-up. */
function listDialogActions({ askQuestion, declineKeys, mcpTool }) {
  async function answer({ agent, turn }) {
    await answerQuestion(agent, turn);
    await turn.endTurn();
  }
  async function decline({ harness, lead, turn, token }) {
    await turn.callTool({ tool: mcpTool, input: { action: "status" } }, { keys: declineKeys });
    // Codex hides the rejection when the turn ends, which takes a real model longer than the mock.
    await harness.waitForResult(token, lead);
    await turn.endTurn();
  }
  return [
    ...(askQuestion ? [["an answered question", answer]] : []),
    ...(declineKeys ? [["a declined call", decline]] : []),
  ];
}

describe.for(selectedAgents)("$name $version", (agent) => {
  test.for(["with", "without"])(
    "%s the set-up, a later message, interruption or rejection stops the roll",
    async (mode) => {
      const harness = await createHarness(agent, { useSetup: mode === "with" });
      const lead = await harness.startPane();
      let turn = await lead.startTurn();
      const firstPrompt = turn.prompt;
      for (const [name, act] of [
        ...Object.entries(userActions),
        ...(mode === "with" ? listDialogActions(agent) : []),
      ]) {
        const token = await confirmByShell(harness, agent, turn);
        // Without hooks, the worker is suspended, so that it must find the evidence on the final screen.
        const { pid } = harness.readState(token).worker;
        if (mode === "without") process.kill(pid, "SIGSTOP");
        await act({ harness, agent, lead, turn, token });
        await lead.waitUntilIdle();
        if (mode === "without") process.kill(pid, "SIGCONT");
        expect(await harness.waitForResult(token, lead), name).toMatch(
          /^TURN_DID_NOT_SETTLE .*\n {2}nothing was sent: .*after confirm/,
        );
        expect(harness.listPasteTargets(), name).toEqual([]);
        turn = await expectContextKept(harness, lead, firstPrompt);
      }
      // Neither the actions before confirm, which are still on the screen, nor a granted permission stop a roll.
      harness.writeConfig({ bootstrapText: "carry on" });
      if (agent.askQuestion) await answerQuestion(agent, turn);
      // Gemini CLI holds a message until the turn has ended, and the others deliver it with the next tool result.
      if (agent.id !== "gemini") {
        await lead.submitMessage("go ahead");
        await turn.callTool(callUnconfined(agent, "touch before"));
      }
      const token = await confirmByShell(harness, agent, turn);
      await turn.callTool(callUnconfined(agent, "touch granted"));
      await expectRoll(harness, lead, turn, token, "carry on");
    },
  );

  test("cancel stops a scheduled roll, and so does another lead's write to the handover", async () => {
    const harness = await createHarness(agent, { useSetup: true });
    harness.writeConfig({ turnSettleSeconds: 120 });
    const [lead, other] = [await harness.startPane(), await harness.startPane()];

    const turn = await lead.startTurn();
    const report = await turn.callTool(callUnconfined(agent, `${rolloverCommand} doctor`));
    if (agent.hookEvidence.turnEnd === "hook")
      expect(report).toMatch(/hook (Stop|AfterAgent): installed, but has not run yet/);
    expect(report).not.toContain("not found in");

    let token = await confirmByMcp(harness, agent, turn);
    const { pid } = harness.readState(token).worker;
    expect(await turn.callTool({ tool: agent.mcpTool, input: { action: "cancel", token } })).toContain("cancelled");
    await waitUntil(harness.listProcesses).not.toContain(String(pid));
    expect(await harness.waitForResult(token, lead)).toMatch(/^CANCELLED /);

    token = await confirmByShell(harness, agent, turn);
    const otherTurn = await other.startTurn();
    const refusal = await otherTurn.callTool({ tool: agent.mcpTool, input: { action: "open", reason: "full" } });
    expect(refusal).toContain(`HANDOVER_IN_USE: the roll of pane ${lead.id}`);
    await otherTurn.callTool(callUnconfined(agent, "echo other > h.md"));
    await turn.endTurn();
    expect(await harness.waitForResult(token, lead)).toMatch(
      /^TURN_DID_NOT_SETTLE .*\n.*h\.md has changed since confirm/,
    );
    expect(harness.listPasteTargets()).toEqual([]);
    await expectContextKept(harness, lead, turn.prompt);
  });
});
