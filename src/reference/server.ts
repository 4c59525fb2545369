/** `xce_test controller`: serves one node of the reference cluster on its port. */

import { once } from "node:events";
import { existsSync, mkdirSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { defineCommand } from "citty";
import { parseUrl } from "../backends/registry.ts";
import { findInvalidRequestField, type Reply, type Request } from "../backends/xce/wire.ts";
import { splitAddress } from "../client/url.ts";
import { createDecoder, encodeFrame } from "../platform/json-lines.ts";
import { writeStderr } from "../platform/output.ts";
import { createUsageError, getErrorCode, getErrorMessage, Status } from "../platform/status.ts";
import { parseInteger } from "../platform/values.ts";
import { Controller, type NodeOptions } from "./controller.ts";
import { defectFlag, defects, parseDefect } from "./defects.ts";
import { getDatabasePath } from "./store.ts";

function serveConnection(socket: Socket, controller: Controller, log: NodeOptions["log"]): void {
  let writeBuffer = "";
  const flush = (): void => {
    // While a client does not read its replies, its requests are not read, so that the replies cannot pile up.
    if (!socket.write(writeBuffer)) socket.pause();
    writeBuffer = "";
  };
  const decodeChunk = createDecoder((frame) => {
    const respond = (reply: Reply): void => {
      if (!writeBuffer) queueMicrotask(flush);
      writeBuffer += encodeFrame({ seq: frame.seq, ...reply });
    };
    const invalidField = findInvalidRequestField(frame);
    if (invalidField) respond({ status: "error", message: `the request has no valid "${invalidField}"` });
    else controller.handleRequest(frame as unknown as Request, respond);
  });
  socket
    .setNoDelay()
    .on("data", (chunk: Buffer) => {
      try {
        decodeChunk(chunk);
      } catch (error) {
        log(`dropped a connection: ${getErrorMessage(error)}`);
        socket.destroy();
      }
    })
    .on("drain", () => socket.resume())
    // The end waits for the pending commit, so a client that half-closes after its last request still gets the reply.
    .on("end", () => setImmediate(() => setImmediate(() => socket.end())))
    .on("error", () => socket.destroy());
}

export const controllerCommand = defineCommand({
  meta: { name: "xce_test controller", description: "Run one node of the reference cluster, in the foreground" },
  args: {
    dir: { type: "string", valueHint: "DIR", required: true, description: "The directory that the nodes share" },
    node: { type: "string", valueHint: "N", required: true, description: "This node's index in --masters, from 1" },
    masters: { type: "string", valueHint: "URL", required: true, description: "Every node's address" },
    defect: defectFlag,
  },
  /** Runs until the database is deleted. */
  async run({ args }): Promise<number> {
    const { scheme, masters } = parseUrl(args.masters);
    if (scheme !== "xce") throw createUsageError("a controller's --masters must be an xce:// URL");
    const node = parseInteger("--node", args.node, 1, masters.length);
    const defect = parseDefect(args.defect);
    const address = masters[node - 1] as string;
    const log = (message: string): void => void writeStderr(`${new Date().toISOString()} node ${node}: ${message}`);
    mkdirSync(args.dir, { recursive: true, mode: 0o700 });
    const controller = new (defect ? defects[defect] : Controller)({ dir: args.dir, node, masters, log });
    const server = createServer({ allowHalfOpen: true }, (socket) => serveConnection(socket, controller, log));
    await once(server.listen(splitAddress(address)), "listening").catch((error) => {
      const cause = getErrorCode(error) === "EADDRINUSE" ? "the port is in use" : getErrorMessage(error);
      throw new Error(`cannot listen on ${address}: ${cause}`);
    });
    log(`listening on ${address}${defect ? `, with the defect ${defect}` : ""}`);
    controller.start();
    for (await sleep(20); existsSync(getDatabasePath(args.dir)); await sleep(20)) controller.tick();
    return Status.ok;
  },
});
