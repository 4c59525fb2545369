import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { agents } from "../../src/rollover/agents.ts";
import { formatSetup } from "../../src/rollover/doctor.ts";
import { createSandbox, root } from "../support/binary.ts";

const token = "0123456789abcdef";
const stateDirectory = ".local/state/xce-test/rollover";
const versionOne = `{"version":1,"token":"0123456789abcdef","state":"OPEN","reason":"full\\u001b[2J","openedAt":1800000000000,
"handoverPath":"/team/h.md","pane":{"socket":"/none","server":"10@1000","id":"%3","pid":11,"started":5}}`;

function createSandboxWithState(text) {
  const sandbox = createSandbox();
  mkdirSync(sandbox.getPath(stateDirectory), { recursive: true });
  sandbox.write(`${stateDirectory}/${token}.json`, text);
  return sandbox;
}

test.each([
  [["open", "full"], "other: 1", 1, "NOT_CONFIGURED"],
  [["confirm", token], "other: 1", 1, "NOT_CONFIGURED"],
  [["open", "full", "--config", "none.yaml"], undefined, 1, /NOT_CONFIGURED.*none\.yaml/],
  [["open", "full"], undefined, 1, "NO_PANE"],
  [["confirm", token], undefined, 1, "NO_PANE"],
  [["cancel", token], undefined, 1, "NO_PANE"],
  [["status", token], undefined, 1, "UNKNOWN_TOKEN"],
  [["status", "../../../../fleetd"], undefined, 1, "UNKNOWN_TOKEN"],
  [["open", "full"], "leadRollover: {handoverPath: h, colour: red}", 2, "leadRollover.colour"],
  [["status"], "leadRollover: {handoverPath: h, maxDocAgeSeconds: soon}", 2, "leadRollover.maxDocAgeSeconds"],
  [["open"], undefined, 2, "needs a REASON"],
  [["open", "x".repeat(1001)], undefined, 2, "at most 1000"],
  [["confirm"], undefined, 2, "needs a TOKEN"],
  [["confrim", token], undefined, 2, "did you mean confirm?"],
  [["confirm", token, "--pane", "%1"], undefined, 2, "unknown flag --pane"],
  [["doctor", "now"], undefined, 2, "takes no argument"],
  [["open", "full", "--operator-confirmed"], undefined, 2, "belongs to rollover confirm"],
])("case %#, outside tmux, is refused", async (args, config, code, message) => {
  const sandbox = createSandbox({ TMUX_PANE: "%0" });
  sandbox.write("fleetd.yaml", config ?? "leadRollover: {handoverPath: h}");
  expect(await sandbox.run(["rollover", ...args])).toEqual({ code, out: "", err: expect.stringMatching(message) });
});

test("status reads a version 1 file, and shows its reason as text", async () => {
  const out = `OPEN ${token} %3 2027-01-15T08:00:00.000Z full\\x1b[2J\n`;
  const sandbox = createSandboxWithState(versionOne);
  expect(await sandbox.run(["rollover", "status"])).toEqual({ code: 0, out, err: "" });
  expect(await sandbox.run(["rollover", "status", token.toUpperCase()])).toEqual({ code: 0, out, err: "" });
});

const plan = {
  turnSettleSeconds: 20,
  clearSettleSeconds: 20,
  bootstrapText: "go",
  idlePattern: "a",
  busyPattern: "b",
  blockedPattern: "c",
};
const confirmedFields = { plan, agent: { pid: 12, started: 6 }, worker: { pid: 13, started: 7 }, modifiedAtOpen: 1.5 };

test.each([
  ["0.1", { state: "SCHEDULED", detail: "nothing was sent" }, "\n  the detached process died; nothing was sent"],
  ["0.1", { state: "ROLLED" }, ""],
  [
    "0.2",
    { state: "ROLLED", hookCounts: { turnEnd: 3, clear: 0 }, evidence: { turnEnd: "hook", clear: "screen" } },
    "",
  ],
  ["0.2", { state: "CLEAR_DID_NOT_SETTLE", hookCounts: {}, detail: "/clear was sent" }, "\n  /clear was sent"],
])("status reads a confirmed roll of release %s: %j", async (_, fields, note) => {
  const sandbox = createSandboxWithState(JSON.stringify({ ...JSON.parse(versionOne), ...confirmedFields, ...fields }));
  const out = `${fields.state} ${token} %3 2027-01-15T08:00:00.000Z full\\x1b[2J${note}\n`;
  expect(await sandbox.run(["rollover", "status"])).toEqual({ code: 0, out, err: "" });
});

test("status has nothing to list at first", async () => {
  expect(await createSandbox().run(["rollover", "status"])).toEqual({ code: 0, out: "", err: "" });
});

test.each([versionOne.replace('"version":1', '"version":2'), versionOne.slice(0, 40), "{}"])(
  "a state file that cannot be read is named and kept: %#",
  async (text) => {
    const sandbox = createSandboxWithState(text);
    const { code, err } = await sandbox.run(["rollover", "status"]);
    expect([code, err]).toEqual([1, expect.stringMatching(`${token}.json is not a version 1 state file`)]);
    expect(sandbox.read(`${stateDirectory}/${token}.json`)).toBe(text);
  },
);

test("an unreachable tmux socket, as in a sandbox, names the MCP server as the remedy", async () => {
  const sandbox = createSandbox();
  sandbox.env.TMUX = `${sandbox.getPath("none.sock")},1,0`;
  sandbox.write("fleetd.yaml", "leadRollover: {handoverPath: h}");
  const { code, err } = await sandbox.run(["rollover", "open", "full"]);
  expect([code, err]).toEqual([1, expect.stringMatching(/NO_PANE: .*sandbox.*rollover mcp/)]);
  expect(err).not.toContain("lead's own");
});

test.each([
  ['{"hook_event_name":"Stop"}', 0, ""],
  ["[]", 1, expect.stringContaining("hook_event_name")],
  ["", 1, expect.stringContaining("hook_event_name")],
])("outside tmux, hook with input %j exits %i and records nothing", async (input, code, err) => {
  const sandbox = createSandbox();
  sandbox.write("fleetd.yaml", "leadRollover: invalid");
  expect(await sandbox.run(["rollover", "hook"], input)).toEqual({ code, out: "", err });
  expect(existsSync(sandbox.getPath(stateDirectory))).toBe(false);
});

test("outside tmux, doctor names each problem and prints the set-up of every agent", async () => {
  const sandbox = createSandbox();
  const { code, out } = await sandbox.run(["rollover", "doctor", "--config", "team.yaml"]);
  expect([code, out]).toEqual([1, expect.stringMatching(/^problem: NOT_CONFIGURED.*\nproblem: NO_PANE/)]);
  expect(out.match(/(?<=\n\n)[\w ]+/g)).toEqual(["Claude Code", "Codex", "Gemini CLI", "OpenCode"]);
  expect(out.split(`"rollover","mcp","--config","${sandbox.getPath("team.yaml")}"`)).toHaveLength(5);
});

test("the manual shows the set-up that doctor prints", () => {
  // The formatter indents the JSON in the manual.
  const stripWhitespace = (text) => text.replace(/\s/g, "");
  const manual = readFileSync(`${root}/docs/rollover.md`, "utf8");
  for (const agent of agents) {
    for (const [path, text] of formatSetup(agent, ["xce_test"], [])) {
      expect(manual).toContain(path);
      expect(stripWhitespace(manual)).toContain(stripWhitespace(text));
    }
  }
});
