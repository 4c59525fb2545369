import { once } from "node:events";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";
import { freePorts } from "../../src/platform/ports.ts";

/** A handler returns this to send nothing. */
export const noReply = Symbol("noReply");

export const replyWith =
  (status, fields = {}) =>
  () => ({ status, ...fields });

export const getUnusedAddress = async () => `127.0.0.1:${(await freePorts(1))[0]}`;

/**
 * A node of the XCE protocol that shares no code with the product. `handler(request, socket, node)` may return a
 * reply, raw text, `noReply`, or nothing for the default reply.
 */
export async function startFakeNode(handler = () => undefined, { pageSize = 10_000, host = "127.0.0.1" } = {}) {
  const scopes = new Map();
  const jobs = (scope = "xce-test") => scopes.get(scope) ?? scopes.set(scope, new Map()).get(scope);
  const add = (id, command = "true", scope = undefined) => jobs(scope).set(id, { id, state: "pending", command });

  function buildDefaultReply({ op, scope, id, command, elements, ids, after = 0, limit }) {
    if (op === "find") return { status: "ok", found: ids.filter((candidate) => jobs(scope).has(candidate)) };
    if (op === "submit") {
      if (!elements) add(id, command, scope);
      for (let k = 1; k <= elements; k++) add(`${id}[${k}]`, command, scope);
      return { status: "ok", id };
    }
    const total = jobs(scope).size;
    if (op === "purge") return scopes.delete(scope) && { status: "ok", removed: total };
    const end = Number(after) + Math.min(limit, pageSize);
    const page = [...jobs(scope).values()].slice(Number(after), end);
    return { status: "ok", jobs: page, total, next: limit && end < total ? String(end) : undefined };
  }

  const node = { address: "", requests: [], sockets: [], jobs, add, buildDefaultReply };
  const server = createServer({ noDelay: true }, (socket) => {
    node.sockets.push(socket.on("error", () => {}));
    createInterface({ input: socket })
      .on("error", () => {})
      .on("line", async (line) => {
        const request = JSON.parse(line);
        node.requests.push(request);
        const reply = (await handler(request, socket, node)) ?? buildDefaultReply(request);
        if (reply === noReply || socket.destroyed) return;
        socket.write(typeof reply === "string" ? reply : `${JSON.stringify({ seq: request.seq, ...reply })}\n`);
      });
  });
  await once(server.listen(0, host), "listening");
  node.address = `${host.includes(":") ? `[${host}]` : host}:${server.address().port}`;
  onTestFinished(() => {
    server.close();
    for (const socket of node.sockets) socket.destroy();
  });
  return node;
}

export function closeConnection(socket) {
  socket.destroy();
  return noReply;
}

export const formatMasters = (...nodes) => nodes.map((node) => node.address ?? node).join(",");
