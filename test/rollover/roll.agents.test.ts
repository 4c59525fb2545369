import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { selectedAgents } from "./agents/definitions.ts";
import { createHarness, waitUntil } from "./agents/harness.ts";
import {
  callUnconfined,
  confirmByMcp,
  confirmByShell,
  expectContextKept,
  expectRoll,
  longText,
  rolloverCommand,
  rollScript,
  startTwoPanes,
} from "./agents/steps.ts";

/** How many times in a row the first two tests roll the same pane. */
const rollCount = Number(process.env.XCE_TEST_ROLL_COUNT ?? 1);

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

describe.for(selectedAgents)("$name $version", { timeout: 300_000 + rollCount * 30_000 }, (agent) => {
  test("rolls through MCP with doctor's set-up, and submits no draft or permission prompt", async () => {
    const harness = await createHarness(agent, { useSetup: true, useSandbox: true });
    harness.writeConfig({ bootstrapText: longText });
    harness.write("project/roll.sh", rollScript);
    const [other, lead] = await startTwoPanes(harness);

    let turn = await lead.startTurn();
    if (agent.hasSandbox) {
      expect(await turn.callTool(agent.callShell("sh roll.sh"))).toMatch(/NO_PANE: .*sandbox.*rollover mcp/);
    }
    for (let index = 0; index < rollCount; index++) {
      const token = await confirmByMcp(harness, agent, turn);
      await expectRoll(harness, lead, turn, token, longText);
      expect(harness.readState(token).evidence).toEqual(agent.hookEvidence);
      turn = await lead.startTurn();
    }

    harness.writeConfig({ turnSettleSeconds: 3 });
    let token = await confirmByMcp(harness, agent, turn);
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
    for (let index = 0; index < rollCount; index++) {
      const token = await confirmByShell(harness, agent, turn);
      await expectRoll(harness, lead, turn, token, `read ${harness.getPath("project/h.md")} and carry on from there.`);
      expect(harness.readState(token).evidence).toEqual({ turnEnd: "screen", clear: "screen" });
      turn = await lead.startTurn();
    }

    harness.writeConfig({ turnSettleSeconds: 4, clearSettleSeconds: 2 });
    const token = await confirmByShell(harness, agent, turn);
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

  test("in 60 columns and with a clear-cache command, it submits exactly bootstrapText, or nothing", async () => {
    const harness = await createHarness(agent, { useSetup: true, extraFiles: agent.clearCacheCommand });
    harness.write("project/HANDOVER.md", "notes");
    const lead = await harness.startPane(agent.args, ["-x60", "-y24"]);
    // The second text is too short for a label in some agents, and is taller than their prompts.
    const wrappedText = `${Array.from({ length: 22 }, (_, index) => `Then do step ${index} of the plan, too.`).join(" ")}\n`;
    for (const [bootstrapText, expectedText] of [
      ["Carry on from @HANDOVER.md", "Carry on from @HANDOVER.md"],
      [wrappedText, wrappedText.trim()],
    ]) {
      harness.writeConfig({ bootstrapText });
      const turn = await lead.startTurn();
      await expectRoll(harness, lead, turn, await confirmByShell(harness, agent, turn), expectedText);
    }

    for (const bootstrapText of ["carry on", longText]) {
      harness.writeConfig({ bootstrapText, clearSettleSeconds: agent.clearSeconds ?? 4 });
      const turn = await lead.startTurn();
      const token = await confirmByShell(harness, agent, turn);
      // The roll's third paste is bootstrapText, and tmux types directly after it.
      harness.runTmux("set-option", "-g", "@targets", "");
      const isThirdPaste = `#{==:#{@targets},${`${lead.id} `.repeat(3)}}`;
      harness.runTmux(
        "set-hook",
        "-g",
        "after-paste-buffer[1]",
        `if-shell -F '${isThirdPaste}' 'send-keys -t ${lead.id} zq'`,
      );
      const requestCount = harness.requests.length;
      await turn.endTurn();
      expect(await harness.waitForResult(token, lead)).toMatch(/^CLEAR_DID_NOT_SETTLE .*\n.*pasted but not entered/);
      expect([lead.readScreen(), harness.requests.length]).toEqual([expect.stringContaining("zq"), requestCount]);
      await lead.sendKeys("C-u");
    }
  });

  if (agent.id === "codex") {
    test("refuses a call through the shared daemon, and names --no-daemon", async () => {
      const harness = await createHarness(agent, { useSetup: true });
      harness.write("project/roll.sh", rollScript);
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
