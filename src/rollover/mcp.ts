/** An MCP server on stdio. It finds its pane from its ancestor processes, so the tool takes no pane argument. */

import { finished } from "node:stream/promises";
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";
import packageJson from "../../package.json" with { type: "json" };
import { getErrorMessage } from "../platform/status.ts";
import { escapeLines } from "../platform/text.ts";
import { actions, runAction } from "./actions.ts";
import { loadRollover } from "./state.ts";

const description =
  "Replaces you, the lead agent, with a fresh context in the same tmux pane. Call open, write the handover file that " +
  "it names, call confirm with the token, and end your turn. Your context is then cleared, which cannot be undone. " +
  "cancel stops a roll that has not yet cleared, and status reports on one token or on all.";

const inputSchema = z.strictObject({
  action: z.enum(actions),
  reason: z.string().optional().describe("For open: why the context should be replaced"),
  token: z.string().optional().describe("For confirm, cancel and status: the token that open returned"),
  operatorConfirmed: z.boolean().optional().describe("For confirm: true only if the operator has agreed to this roll"),
});

async function callTool(input: z.infer<typeof inputSchema>, configPath: string): Promise<string> {
  const { action, reason, token, operatorConfirmed = false } = input;
  const argument = (action === "open" ? reason : token) || undefined;
  const lines = await runAction({ action, argument, operatorConfirmed, configPath });
  if (action === "open") {
    const handoverPath = loadRollover(lines[0] ?? "")?.handoverPath;
    lines.push(`Write the handover to ${handoverPath}, then call confirm with this token.`);
  }
  if (action === "confirm") lines.push("End your turn now.");
  return lines.join("\n") || "no token has been opened";
}

/** Resolves when the client closes stdin. */
export async function serveMcp(configPath: string): Promise<void> {
  serveStdio(() => {
    const server = new McpServer({ name: "xce_test rollover", version: packageJson.version });
    server.registerTool("fleet_handover", { description, inputSchema }, (input) =>
      callTool(input, configPath).then(
        (text) => ({ content: [{ type: "text", text }] }),
        (error) => ({ content: [{ type: "text", text: escapeLines(getErrorMessage(error)) }], isError: true }),
      ),
    );
    return server;
  });
  await finished(process.stdin);
}
