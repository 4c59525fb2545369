import { copyFileSync, readFileSync, rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { createTmuxPane, listPanes } from "../../src/rollover/tmux.ts";
import { root } from "../support/binary.ts";
import { confirmCommand, createFleet, openCommand, rollScript, waitUntil, writeCommand } from "./fleet.ts";

const scheduled = { code: 0, out: "scheduled\n", err: "" };
const formatRollBytes = (text) => `/clear\r\x1b[200~${text}\x1b[201~\r`;

test("a roll waits for the calling turn, clears, and names the handover file", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  expect(await lead.runTurn(rollScript, { hold: true })).toEqual(scheduled);
  await sleep(2000);
  expect([await fleet.getStatus(), lead.readBytes()]).toEqual([expect.stringMatching(/^SCHEDULED /), ""]);
  fleet.releaseTurn();
  expect(await fleet.waitForResult()).toMatch(/^ROLLED /);
  await waitUntil(lead.readMessages).toEqual([
    { message: "/clear", mode: "idle" },
    { message: expect.stringContaining(fleet.getPath("h.md")), mode: "idle" },
  ]);
  expect((await lead.runTurn(confirmCommand)).err).toContain("UNKNOWN_TOKEN");
});

test.each([
  "-n first\n\n\tEnter C-c #{pane_id} $HOME 'é' \"❯\" \\\nDo you want to proceed?\nlast;",
  "Enter",
  `${"long ".repeat(3199)}end;\n`,
])("bootstrap text %# arrives unchanged, as one message", async (bootstrapText) => {
  const fleet = createFleet({ bootstrapText });
  const lead = await fleet.startAgent();
  fleet.runTmux("set-buffer", "the user's own");
  await lead.runTurn(rollScript);
  expect(await fleet.waitForResult()).toMatch(/^ROLLED /);
  await waitUntil(() => lead.readMessages().map(({ message }) => message)).toEqual(["/clear", bootstrapText]);
  expect(lead.readBytes()).toBe(formatRollBytes(bootstrapText));
  expect(fleet.runTmux("list-buffers", "-F", "#{buffer_sample}")).toBe("the user's own");
});

test("synchronize-panes does not spread the roll to a neighbour", async () => {
  const fleet = createFleet({ bootstrapText: "go" });
  const lead = await fleet.startAgent();
  const neighbour = await fleet.startAgent({ tmuxCommand: ["split-window"] });
  await lead.runTurn(rollScript, { hold: true });
  fleet.runTmux("set-option", "-w", "synchronize-panes", "on");
  fleet.releaseTurn();
  expect(await fleet.waitForResult()).toMatch(/^ROLLED /);
  await waitUntil(lead.readBytes).toBe(formatRollBytes("go"));
  expect(neighbour.readBytes()).toBe("");
});

test("a program without bracketed paste gets a one-line text bare", async () => {
  const fleet = createFleet({ bootstrapText: "-go;" });
  const lead = await fleet.startAgent({ defect: "unbracketed" });
  await lead.runTurn(rollScript);
  await waitUntil(lead.readBytes).toBe("/clear\r-go;\r");
});

const notIdleCases = [
  ["a turn that never ends", { defect: "busy" }, "busyPattern"],
  ["a permission prompt", { defect: "dialog" }, "blockedPattern"],
  ["an unrecognised screen", { defect: "unrecognised" }, "idlePattern"],
  ["half-typed text", { keys: ["also fix"], typed: "also fix" }, "idlePattern"],
  ["half-typed text under an empty line", { keys: ["C-j", "more"], typed: "\nmore" }, "idlePattern"],
  ["copy mode", { command: ["copy-mode"] }, "copy mode"],
  ["a pane whose input is off", { command: ["select-pane", "-d"] }, "input"],
  ["a program that is in line mode", { defect: "cooked" }, "bracketed paste"],
];

async function expectNothingSent([name, { defect, keys, typed = "", command }, reason]) {
  const fleet = createFleet({ turnSettleSeconds: 5, bootstrapText: "a\nb" });
  const lead = await fleet.startAgent({ defect });
  expect(await lead.runTurn(rollScript, { hold: true }), name).toEqual(scheduled);
  if (keys) fleet.runTmux("send-keys", ...keys);
  if (command) fleet.runTmux(...command);
  fleet.releaseTurn();
  expect(await fleet.waitForResult(), name).toMatch(new RegExp(`^TURN_DID_NOT_SETTLE .*\n.*${reason}`));
  expect(lead.readBytes(), name).toBe(typed);
  expect(lead.readScreen(), name).not.toContain("/clear");
}

// Each case waits for its timeout, so they run concurrently.
test("a pane that is not idle gets nothing at all", () => Promise.all(notIdleCases.map(expectNothingSent)));

test.each(["exit", "suspend"])("a shell under the agent's last screen gets nothing: %s", async (defect) => {
  const fleet = createFleet();
  const lead = await fleet.startAgent({ defect, nextCommand: "PS1='shell$ ' exec sh" });
  await lead.runTurn(rollScript);
  expect(await fleet.waitForResult()).toMatch(/^TURN_DID_NOT_SETTLE .*\n.*agent has exited/);
  await waitUntil(lead.readScreen).toMatch(/\? for shortcuts\n.*shell\$$/s);
});

test("a handover deleted before the turn ends stops the roll", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  await lead.runTurn(`${rollScript}; rm h.md`);
  expect(await fleet.waitForResult()).toMatch(/^TURN_DID_NOT_SETTLE .*\n.*HANDOVER_MISSING/);
  expect(lead.readBytes()).toBe("");
});

test("a handover that is overwritten after the clear command is typed stops the roll, and is kept as a copy", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  await lead.runTurn(rollScript, { hold: true });
  fleet.runTmux("set-hook", "-g", "after-paste-buffer", `run-shell "echo other > ${fleet.getPath("h.md")}"`);
  fleet.releaseTurn();
  const [, copyPath] = /^CLEAR_DID_NOT_SETTLE .*\n.*has changed.* is in (.*)/.exec(await fleet.waitForResult());
  expect([readFileSync(copyPath, "utf8"), lead.readBytes()]).toEqual(["notes\n", "/clear"]);
});

test("a /clear that never settles gets no bootstrap text", async () => {
  const fleet = createFleet({ clearSettleSeconds: 2 });
  const lead = await fleet.startAgent({ defect: "stuck" });
  await lead.runTurn(rollScript);
  expect(await fleet.waitForResult()).toMatch(/^CLEAR_DID_NOT_SETTLE /);
  expect(lead.readBytes()).toBe("/clear\r");
});

test.each([
  ["busy", "", "TURN_DID_NOT_SETTLE"],
  ["stuck", "/clear\r", "CLEAR_DID_NOT_SETTLE"],
])("a pane closed while %s ends the roll cleanly", async (defect, bytes, state) => {
  const fleet = createFleet({ turnSettleSeconds: 600, clearSettleSeconds: 600 });
  const lead = await fleet.startAgent({ defect });
  const neighbour = await fleet.startAgent({ tmuxCommand: ["split-window"] });
  await lead.runTurn(rollScript);
  await waitUntil(lead.readBytes).toBe(bytes);
  fleet.runTmux("kill-pane", "-t", lead.id);
  expect(await fleet.waitForResult()).toMatch(new RegExp(`^${state} .*\n.*closed`));
  expect([neighbour.readBytes(), fleet.runTmux("list-buffers")]).toEqual(["", ""]);
});

test("a new agent in the same pane id gets nothing", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent({ defect: "busy" });
  await lead.runTurn(rollScript);
  const next = await fleet.startAgent({ tmuxCommand: ["respawn-pane", "-k"] });
  expect(await fleet.waitForResult()).toMatch(/^TURN_DID_NOT_SETTLE /);
  expect([next.id, next.readBytes()]).toEqual([lead.id, ""]);
});

test("tmux itself refuses a paste when the pane has changed since the last capture", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  const [pane] = listPanes(fleet.getPath("tmux,1.sock"));
  const typeText = (text, difference) => () => createTmuxPane({ ...pane, ...difference }, () => true).typeText(text);
  for (const difference of [{ pid: 1 }, { server: "1@1" }, { id: "%9" }])
    expect(typeText("no", difference)).toThrow("closed");
  fleet.runTmux("copy-mode");
  expect(typeText("no")).toThrow("stopped accepting keys");
  expect(fleet.runTmux("list-buffers")).toBe("");
  fleet.runTmux("copy-mode", "-q");
  typeText("yes")();
  await waitUntil(lead.readBytes).toBe("yes");
});

test("status says when the detached process died, and the pane can be rolled again", async () => {
  const fleet = createFleet({ bootstrapText: "go" });
  const lead = await fleet.startAgent();
  await lead.runTurn(rollScript, { hold: true });
  expect(fleet.listWorkers()).toHaveLength(1);
  process.kill(Number(fleet.listWorkers()[0]), "SIGKILL");
  expect(await fleet.waitForResult()).toMatch(/^SCHEDULED .*\n.*detached process died.*nothing was sent/);
  fleet.releaseTurn();
  expect(await lead.runTurn(rollScript)).toEqual(scheduled);
  await waitUntil(lead.readBytes).toBe(formatRollBytes("go"));
});

test("a roll keeps the settings and the file that it was confirmed with", async () => {
  const fleet = createFleet({ bootstrapText: "first" });
  const lead = await fleet.startAgent();
  await lead.runTurn(`${openCommand}; ${writeCommand}`);
  fleet.writeConfig({ handoverPath: "other.md", bootstrapText: "second" });
  expect(await lead.runTurn(confirmCommand, { hold: true })).toEqual(scheduled);
  rmSync(fleet.getPath("fleetd.yaml"));
  fleet.releaseTurn();
  await waitUntil(lead.readBytes).toBe(formatRollBytes("second"));
});

test("the commands in the manual work, with the example configuration", async () => {
  const scripts = [...readFileSync(`${root}/docs/rollover.md`, "utf8").matchAll(/```sh\n(.*?)```/gs)];
  const fleet = createFleet();
  copyFileSync(`${root}/examples/fleetd.yaml`, fleet.getPath("fleetd.yaml"));
  const lead = await fleet.startAgent();
  const { code, out, err } = await lead.runTurn(`set -e\n${scripts.map(([, script]) => script).join("")}`);
  expect([code, err]).toEqual([0, ""]);
  expect(out).toMatch(/^scheduled\nSCHEDULED .*\ncancelled\nSCHEDULED .*\nCANCELLED /s);
  await waitUntil(() => lead.readMessages()[1]?.message).toContain(fleet.getPath("HANDOVER.md"));
});

test.each([
  ["vim", "/clear", "not entered.*exactly /clear"],
  ["ignore-clear", "/clear\r", "has not left the screen"],
])("an agent with the defect %s is not reported as rolled", async (defect, bytes, reason) => {
  const fleet = createFleet({ clearSettleSeconds: 2 });
  const lead = await fleet.startAgent({ defect });
  await lead.runTurn(rollScript);
  expect(await fleet.waitForResult()).toMatch(new RegExp(`^CLEAR_DID_NOT_SETTLE .*\n.*${reason}`));
  expect(lead.readBytes()).toBe(bytes);
});

test("a custom idlePattern completes a roll from a format 1 token", async () => {
  const fleet = createFleet({ idlePattern: "^❯ $", bootstrapText: "go" });
  const lead = await fleet.startAgent();
  await lead.runTurn(openCommand);
  const state = JSON.parse(fleet.read(`state/xce-test/rollover/${fleet.read("token").trim()}.json`));
  expect([state.version, Object.keys(state).join()]).toEqual([
    1,
    "version,token,state,reason,pane,openedAt,handoverPath",
  ]);
  await lead.runTurn(`${writeCommand}; ${confirmCommand}`);
  expect(await fleet.waitForResult()).toMatch(/^ROLLED /);
  await waitUntil(lead.readBytes).toBe(formatRollBytes("go"));
});

test.each([
  ['"Stop"', "", /^TURN_DID_NOT_SETTLE .*\n.*no hook has reported the end/],
  ['"SessionStart","source":"clear"', "/clear\r", /^CLEAR_DID_NOT_SETTLE .*\n.*no hook has reported a cleared/],
])("the hook %s counts neither from before confirm nor from another pane", async (event, bytes, expectedStatus) => {
  const fleet = createFleet({ turnSettleSeconds: 3, clearSettleSeconds: 2 });
  const [lead, other] = [await fleet.startAgent(), await fleet.startAgent()];
  const hookCommand = `echo '{"hook_event_name":${event}}' | xce_test rollover hook`;
  await lead.runTurn(`${hookCommand}; ${rollScript}`);
  expect(await other.runTurn(hookCommand)).toEqual({ code: 0, out: "", err: "" });
  expect(await fleet.waitForResult()).toMatch(expectedStatus);
  expect(lead.readBytes()).toBe(bytes);
});
