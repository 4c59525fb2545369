/** Reads the later pages of a long list over gRPC. Through the JSON gateway, etcd takes three times as long to send them. */

import { once } from "node:events";
import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from "node:http2";
import { PbfReader, PbfWriter } from "pbf";
import type { RequestContext } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { readBody, type Transport } from "../http.ts";
import { createEtcdError } from "./gateway.ts";
import type { RangeReply } from "./pages.ts";

interface RangeRequest {
  from: string;
  to: string;
  limit: number;
  keysOnly: boolean;
  serializable: boolean;
}

/** The field numbers here and below are those of RangeRequest, RangeResponse and KeyValue in etcd's protocol. */
function encodeRangeRequest({ from, to, limit, keysOnly, serializable }: RangeRequest): Buffer {
  const writer = new PbfWriter();
  writer.writeStringField(1, from);
  writer.writeStringField(2, to);
  writer.writeVarintField(3, limit);
  writer.writeBooleanField(7, serializable);
  writer.writeBooleanField(8, keysOnly);
  const frame = Buffer.concat([Buffer.alloc(5), writer.finish()]);
  frame.writeUInt32BE(frame.length - 5, 1);
  return frame;
}

export function decodeRangeReply(frame: Buffer): RangeReply {
  if (frame[0] !== 0 || frame.readUInt32BE(1) !== frame.length - 5) throw new Error("expected exactly one gRPC frame");
  const reader = new PbfReader(frame.subarray(5));
  const readPair = (field: number, pair: RangeReply["kvs"][number]): void => {
    if (field === 1) pair.key = reader.readString();
    else if (field === 5) pair.value = reader.readString();
  };
  const reply: RangeReply = { kvs: [], more: false, count: 0 };
  let hasHeader = false;
  reader.readFields((field) => {
    if (field === 1) hasHeader = true;
    else if (field === 2) reply.kvs.push(reader.readMessage(readPair, { key: "", value: "" }));
    else if (field === 3) reply.more = reader.readBoolean();
    else if (field === 4) reply.count = reader.readVarint();
  }, undefined);
  if (!hasHeader || reader.pos !== reader.length) throw new Error("truncated RangeResponse");
  return reply;
}

/** Opens a new connection for each request, so there is no idle connection that could have broken unnoticed. */
export async function fetchGrpcRange(
  transport: Transport,
  node: string,
  request: RangeRequest,
  token: string,
  { signal }: RequestContext,
): Promise<RangeReply> {
  const { tls } = transport;
  const windowBytes = 2 ** 24;
  let session: ClientHttp2Session | undefined;
  const replyHeaders: IncomingHttpHeaders = {};
  let body: Buffer;
  try {
    session = connect(`${tls ? "https" : "http"}://${node}`, { ...tls, settings: { initialWindowSize: windowBytes } });
    session.on("error", () => {});
    await once(session, "connect", { signal });
    session.setLocalWindowSize(windowBytes);
    const headers = { ":method": "POST", ":path": "/etcdserverpb.KV/Range", "content-type": "application/grpc" };
    const stream = session.request({ ...headers, te: "trailers", ...(token && { token }) }, { signal });
    // A failure's status may come with the first headers, and a success's comes after the body.
    const mergeHeaders = (more: IncomingHttpHeaders): unknown => Object.assign(replyHeaders, more);
    stream.on("response", mergeHeaders).on("trailers", mergeHeaders).end(encodeRangeRequest(request));
    body = await readBody(node, stream);
  } catch (error) {
    throw transport.classifyError(node, error);
  } finally {
    session?.destroy();
  }
  const { "grpc-status": status, "grpc-message": message = "" } = replyHeaders;
  if (status === undefined) throw new ClusterError("no-master", `${node} did not finish a gRPC reply`);
  if (status !== "0") throw createEtcdError(node, Number(status), String(message));
  try {
    return decodeRangeReply(body);
  } catch {
    throw new ClusterError("bad-reply", `${node} sent a gRPC reply that is not a list of keys`);
  }
}
