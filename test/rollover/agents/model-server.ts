/** A mock model server that streams one reply per request, in the API of each agent. */

import { once } from "node:events";
import { createServer } from "node:http";
import { text as readText } from "node:stream/consumers";

const formatEvents = (events) =>
  events.map((data) => `event: ${data.type}\ndata: ${JSON.stringify(data)}\n\n`).join("");
const formatChunks = (chunks) => chunks.map((data) => `data: ${JSON.stringify(data)}\n\n`).join("");
const usage = { input_tokens: 10, output_tokens: 1, total_tokens: 11 };

/** By URL path. Each formats a reply, which is `{ text }` or `{ tool: { name, namespace }, input }`. */
const replyFormatters = {
  "/messages": ({ text, tool, input }, id) =>
    formatEvents([
      { type: "message_start", message: { id, type: "message", role: "assistant", model: "mock", content: [], usage } },
      {
        type: "content_block_start",
        index: 0,
        content_block: tool ? { type: "tool_use", id, name: tool.name, input: {} } : { type: "text", text: "" },
      },
      {
        type: "content_block_delta",
        index: 0,
        delta: tool ? { type: "input_json_delta", partial_json: JSON.stringify(input) } : { type: "text_delta", text },
      },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: tool ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ]),
  "/responses": ({ text, tool, input }, id) =>
    formatEvents([
      { type: "response.created", response: { id } },
      {
        type: "response.output_item.done",
        item: tool
          ? { type: "function_call", call_id: id, ...tool, arguments: JSON.stringify(input) }
          : { type: "message", id, role: "assistant", content: [{ type: "output_text", text }] },
      },
      { type: "response.completed", response: { id, usage } },
    ]),
  ":streamGenerateContent": (reply) => formatChunks([createGeminiResponse(reply)]),
  "/chat/completions": ({ text, tool, input }, id) => {
    const call = tool && { index: 0, id, function: { name: tool.name, arguments: JSON.stringify(input) } };
    const delta = { role: "assistant", ...(tool ? { tool_calls: [call] } : { content: text }) };
    return formatChunks([{ id, choices: [{ index: 0, delta, finish_reason: tool ? "tool_calls" : "stop" }] }]);
  },
};

function createGeminiResponse({ text, tool, input }) {
  const part = tool ? { functionCall: { name: tool.name, args: input } } : { text };
  return { candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] };
}

/** Listens on a Unix socket, which is reachable from another network namespace. */
export async function startModelServer(socketPath, getReply) {
  let requestCount = 0;
  const server = createServer(async (request, response) => {
    const body = await readText(request).catch(() => "");
    const path = request.url.replace(/\?.*/, "");
    const formatReply = Object.entries(replyFormatters).find(([suffix]) => path.endsWith(suffix))?.[1];
    if (!formatReply || !body) return response.writeHead(404).end();
    const reply = await getReply(JSON.parse(body));
    response.writeHead(200, { "content-type": "text/event-stream" }).end(formatReply(reply, `id_${++requestCount}`));
  });
  await once(server.listen(socketPath), "listening");
  return server;
}
