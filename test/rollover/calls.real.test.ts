import { readdirSync, statSync } from "node:fs";
import { expect, test } from "vitest";
import { confirmCommand, createFleet, openCommand, rollScript, waitUntil, writeCommand } from "./fleet.ts";

const cancelCommand = "xce_test rollover cancel $(cat token)";
const matchRefusal = (name) => ({ code: 1, out: "", err: expect.stringMatching(`^xce_test: ${name}: `) });
const countClears = (agent) => agent.readMessages().filter(({ message }) => message === "/clear").length;

test("open prints a token alone, keeps it private, and sends nothing", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  expect(await lead.runTurn(`${openCommand}; ${writeCommand}; cat token`)).toEqual({
    code: 0,
    out: expect.stringMatching(/^[0-9a-f]{16}\n$/),
    err: "",
  });
  const token = fleet.read("token").trim();
  const directory = fleet.getPath("state/xce-test/rollover");
  expect(readdirSync(directory)).toEqual([`${token}.json`]);
  expect([directory, `${directory}/${token}.json`].map((path) => statSync(path).mode & 0o777)).toEqual([0o700, 0o600]);
  // Not even the detached process's own command line starts a roll.
  expect(await lead.runTurn(`xce_test rollover continue ${token}`)).toMatchObject({ code: 2 });
  // With no worker running, nothing can be sent later.
  expect([await fleet.getStatus(), lead.readBytes(), fleet.listWorkers()]).toEqual([
    expect.stringMatching(/^OPEN /),
    "",
    [],
  ]);
});

test("each refusal leaves the token usable", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  await lead.runTurn(`${writeCommand}; ${openCommand}`);
  for (const [script, name] of [
    ["xce_test rollover confirm 0123456789abcdef", "UNKNOWN_TOKEN"],
    ["xce_test rollover confirm $(cat token)", "OPERATOR_NOT_CONFIRMED"],
    [confirmCommand, "HANDOVER_STALE"],
    [`rm h.md; ${confirmCommand}`, "HANDOVER_MISSING"],
    [`mkfifo h.md; ${confirmCommand}`, "HANDOVER_MISSING"],
    [`rm h.md; printf '\\357\\273\\277 \\r\\n\\t' > h.md; ${confirmCommand}`, "HANDOVER_EMPTY"],
  ]) {
    expect(await lead.runTurn(script)).toEqual(matchRefusal(name));
  }
  const oversizeResult = await lead.runTurn(`truncate -s 10000001 h.md; ${confirmCommand}`);
  expect(oversizeResult).toMatchObject({ code: 2, err: expect.stringContaining("10 MB") });
  expect(lead.readBytes()).toBe("");
  expect((await lead.runTurn(`${writeCommand}; ${confirmCommand}`)).out).toBe("scheduled\n");
});

test("a cancelled token is unknown, and cancel needs no configuration", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  expect((await lead.runTurn(`${openCommand}; ${writeCommand}; ${cancelCommand} --config none.yaml`)).out).toBe(
    "cancelled\n",
  );
  expect(await lead.runTurn(confirmCommand)).toEqual(matchRefusal("UNKNOWN_TOKEN"));
  expect(await lead.runTurn(cancelCommand)).toEqual(matchRefusal("UNKNOWN_TOKEN"));
  expect(await fleet.getStatus()).toMatch(/^CANCELLED /);
});

test("a second pane cannot confirm or cancel, even with a forged TMUX_PANE", async () => {
  const fleet = createFleet();
  const [lead, other] = [await fleet.startAgent(), await fleet.startAgent()];
  await lead.runTurn(`${openCommand}; ${writeCommand}; echo $TMUX > tmux.env`);
  for (const call of [confirmCommand, cancelCommand]) {
    expect(await other.runTurn(call)).toEqual(matchRefusal("NOT_YOUR_ROLLOVER"));
    expect(await other.runTurn(`TMUX_PANE=${lead.id} ${call}`)).toEqual(matchRefusal("NOT_YOUR_ROLLOVER"));
    expect(await fleet.runShell(`TMUX=$(cat tmux.env) TMUX_PANE=${lead.id} ${call}`)).toEqual(matchRefusal("NO_PANE"));
  }
  expect(await fleet.getStatus()).toMatch(/^OPEN /);
  expect((await lead.runTurn(`TMUX_PANE=${other.id} ${confirmCommand}`)).out).toBe("scheduled\n");
  await fleet.waitForResult();
  expect([countClears(lead), other.readBytes()]).toEqual([1, ""]);
});

test("the same pane id on a new server is another pane", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  await lead.runTurn(`${openCommand}; ${writeCommand}`);
  fleet.runTmux("kill-server");
  await waitUntil(fleet.listProcesses).toEqual([]);
  expect(await fleet.runShell(`TMUX=${fleet.getPath("tmux,1.sock")},1,0 ${confirmCommand}`)).toEqual(
    matchRefusal("NO_PANE"),
  );
  const next = await fleet.startAgent();
  expect(next.id).toBe(lead.id);
  expect(await next.runTurn(confirmCommand)).toEqual(matchRefusal("NOT_YOUR_ROLLOVER"));
});

test.each([
  ["one token", "cp token token$n", "UNKNOWN_TOKEN"],
  ["a token each", "xce_test rollover open full > token$n", "ROLL_UNDER_WAY"],
])("racing confirms with %s roll once", async (_, prepare, name) => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  const repeatCommand = (command) => `for n in 1 2 3 4 5 6; do ${command} done`;
  const race = repeatCommand(`${confirmCommand.replace("token", "token$n")} &`);
  const { out, err } = await lead.runTurn(
    `${openCommand}; ${repeatCommand(`${prepare};`)}; ${writeCommand}; ${race}; wait`,
  );
  expect([out, err.match(/(?<=^xce_test: )\w+/gm)]).toEqual(["scheduled\n", Array(5).fill(name)]);
  await fleet.waitForResult();
  expect(countClears(lead)).toBe(1);
});

test("a configuration edit applies to the next call", async () => {
  const fleet = createFleet({ maxDocAgeSeconds: 1 });
  const lead = await fleet.startAgent();
  const unconfirmedCommand = "xce_test rollover confirm $(cat token)";
  expect(await lead.runTurn(`${openCommand}; ${writeCommand}; sleep 1.1; ${unconfirmedCommand}`)).toEqual(
    matchRefusal("OPERATOR_NOT_CONFIRMED"),
  );
  fleet.writeConfig({ requireOperatorConfirm: false });
  expect(await lead.runTurn(unconfirmedCommand)).toEqual(matchRefusal("HANDOVER_STALE"));
  fleet.write("fleetd.yaml", "other: 1");
  expect(await lead.runTurn(unconfirmedCommand)).toEqual(matchRefusal("NOT_CONFIGURED"));
  fleet.writeConfig({ requireOperatorConfirm: false, maxDocAgeSeconds: 600 });
  expect((await lead.runTurn(unconfirmedCommand)).out).toBe("scheduled\n");
});

test.each([
  ["codex", "app-server", "codex --no-daemon"],
  ["claude", "daemon run", "foreground session"],
  ["opencode", "--port 1", "plain opencode"],
])("a call through %s %s is refused, although a pane is its ancestor", async (program, args, remedy) => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  const runner = `require("node:child_process").spawnSync("sh", ["-c", "${openCommand}"], { stdio: "inherit" })`;
  fleet.write(program, `process.exitCode = ${runner}.status;`);
  const result = await lead.runTurn(`node ./${program} ${args}`);
  expect([result, result.err]).toEqual([matchRefusal("NO_PANE"), expect.stringContaining(remedy)]);
  expect((await fleet.run(["rollover", "status"])).out).toBe("");
});

test("doctor reports the caller's pane, its screen and its hooks, and sends nothing", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  const hookCommand = `echo '{"hook_event_name":"Stop"}' | xce_test rollover hook`;
  const { code, out } = await lead.runTurn(`${hookCommand}; xce_test rollover doctor`);
  expect([code, lead.readBytes()]).toEqual([0, ""]);
  expect(out.split("\n").slice(1, 6)).toEqual([
    `handover: ${fleet.getPath("h.md")}`,
    `pane ${lead.id} (the caller's)`,
    expect.stringMatching(/^ {2}agent: not a supported one, pid \d+$/),
    "  screen: the agent is busy (busyPattern matches)",
    "  evidence: end of turn by hook, cleared context by screen",
  ]);
});

test("cancel stops a scheduled roll, but not one that has cleared", async () => {
  const fleet = createFleet();
  const lead = await fleet.startAgent();
  expect((await lead.runTurn(`${rollScript}; ${cancelCommand}`)).out).toBe("scheduled\ncancelled\n");
  expect([await fleet.waitForResult(), lead.readBytes()]).toEqual([expect.stringMatching(/^CANCELLED /), ""]);
  await lead.runTurn(rollScript);
  expect(await fleet.waitForResult()).toMatch(/^ROLLED /);
  expect(await lead.runTurn(cancelCommand)).toEqual(matchRefusal("UNKNOWN_TOKEN"));
});

test("a handover that a scheduled roll uses is refused to other panes, under any path, until the roll ends", async () => {
  const fleet = createFleet({ turnSettleSeconds: 600 });
  const [lead, other] = [await fleet.startAgent({ defect: "busy" }), await fleet.startAgent()];
  await other.runTurn("xce_test rollover open early > early-token");
  await lead.runTurn(`${rollScript}; ln -s . link`);
  for (const call of [
    "open full",
    "open full --config link/fleetd.yaml",
    "confirm $(cat early-token) --operator-confirmed",
  ]) {
    expect(await other.runTurn(`xce_test rollover ${call}`)).toEqual(matchRefusal("HANDOVER_IN_USE"));
  }
  fleet.write("other.yaml", "leadRollover: {handoverPath: other.md}");
  expect((await other.runTurn("xce_test rollover open full --config other.yaml")).code).toBe(0);
  fleet.runTmux("kill-pane", "-t", lead.id);
  expect((await other.runTurn("xce_test rollover open full")).code).toBe(0);
});
