import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished, test } from "vitest";
import { binary, createSandbox } from "../support/binary.ts";

async function connectClient(sandbox, ...flags) {
  const client = new Client({ name: "test", version: "1" });
  const args = ["rollover", "mcp", ...flags];
  await client.connect(new StdioClientTransport({ command: binary, args, cwd: sandbox.dir, env: sandbox.env }));
  onTestFinished(() => client.close());
  async function callTool(input) {
    const { content, isError } = await client.callTool({ name: "fleet_handover", arguments: input });
    return `${isError ? "error" : "ok"}: ${content[0].text}`;
  }
  return { client, callTool };
}

test("the server has one tool, which takes no pane", async () => {
  const { client, callTool } = await connectClient(createSandbox());
  const { tools } = await client.listTools();
  expect(tools.map(({ name }) => name)).toEqual(["fleet_handover"]);
  const { properties } = tools[0].inputSchema;
  expect(Object.keys(properties)).toEqual(["action", "reason", "token", "operatorConfirmed"]);
  expect(properties.action.enum).toEqual(["open", "confirm", "cancel", "status"]);
  expect(await callTool({ action: "open", reason: "full", pane: "%1" })).toMatch(/^error: .*pane/);
  expect(await callTool({ action: "continue" })).toMatch(/^error: .*action/);
});

test("refusals are tool errors, and each call reads the configuration again", async () => {
  const sandbox = createSandbox();
  const { callTool } = await connectClient(sandbox, "--config", "team.yaml");
  expect(await callTool({ action: "open", reason: "full" })).toMatch(/^error: NOT_CONFIGURED: .*team\.yaml/);
  sandbox.write("team.yaml", "leadRollover: {handoverPath: h}");
  expect(await callTool({ action: "open", reason: "full" })).toMatch(/^error: NO_PANE: .*env_vars/);
  expect(await callTool({ action: "open", reason: "x".repeat(1001) })).toMatch(/^error: .*at most 1000/);
  expect(await callTool({ action: "confirm" })).toMatch(/^error: .*needs a TOKEN/);
  expect(await callTool({ action: "status", token: "../x" })).toMatch(/^error: UNKNOWN_TOKEN/);
  expect(await callTool({ action: "status" })).toBe("ok: no token has been opened");
});

test("the server exits when stdin closes, even after invalid input", async () => {
  expect(await createSandbox().run(["rollover", "mcp"], "not JSON\n")).toEqual({ code: 0, out: "", err: "" });
});
