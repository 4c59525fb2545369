/** Serves a controller on its port. */

import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { findInvalidRequestField, type Reply, type Request } from "../backends/xce/wire.ts";
import { splitAddress } from "../client/url.ts";
import { createDecoder, encodeFrame } from "../platform/json-lines.ts";
import { Failure, getErrorCode, getErrorMessage, Status } from "../platform/status.ts";
import { Controller, type NodeOptions } from "./controller.ts";
import type { Defect } from "./defect-names.ts";
import { defects } from "./defects.ts";
import { getDatabasePath } from "./store.ts";

function serveConnection(socket: Socket, controller: Controller, log: NodeOptions["log"]): void {
  let writeBuffer = "";
  const flush = (): void => {
    // A client that does not read its replies is not read from either.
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
    // A client that half-closes after its last request still gets the commit's reply.
    .on("end", () => setImmediate(() => setImmediate(() => socket.end())))
    .on("error", () => socket.destroy());
}

/** Serves until the node's data is deleted. */
export async function serveNode(options: NodeOptions, defect?: Defect): Promise<void> {
  const address = options.masters[options.node - 1] as string;
  const controller = new (defect ? defects[defect] : Controller)(options);
  const server = createServer({ allowHalfOpen: true }, (socket) => serveConnection(socket, controller, options.log));
  await once(server.listen(splitAddress(address)), "listening").catch((error) => {
    const cause = getErrorCode(error) === "EADDRINUSE" ? "the port is in use" : getErrorMessage(error);
    throw new Failure(Status.failed, `cannot listen on ${address}: ${cause}`);
  });
  options.log(`listening on ${address}${defect ? `, with the defect ${defect}` : ""}`);
  controller.start();
  for (await sleep(20); existsSync(getDatabasePath(options.dir)); await sleep(20)) controller.tick();
}
