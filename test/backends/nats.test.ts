import { once } from "node:events";
import { createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { createSandbox } from "../support/binary.ts";

const streamInfo = { config: { subjects: ["xce-test.xce-test"] }, state: { messages: 0, last_seq: 0 } };
const notFound = { error: { code: 404, err_code: 10059, description: "stream not found" } };

/**
 * A server that answers each request with `getReply(subject)`, and closes the connection when that is undefined.
 * A reply that is a function builds the protocol text itself, from the reply subject and its subscription id.
 */
async function startServer(getReply, info = {}) {
  const subjects: string[] = [];
  let connectionCount = 0;
  const server = createServer((socket) => {
    connectionCount++;
    socket.on("error", () => {});
    socket.write(
      `INFO ${JSON.stringify({ server_name: "a", version: "2.9.10", proto: 1, headers: true, max_payload: 1e3, ...info })}\r\n`,
    );
    const subscriptionIds = new Map();
    socket.on("data", (data) => {
      for (const [, prefix, id] of String(data).matchAll(/^SUB (\S+)\.\* (\d+)/gm)) subscriptionIds.set(prefix, id);
      for (const [line, subject, inbox, prefix] of String(data).matchAll(/^PING|^PUB (\S+) ((\S+)\.\S+) \d+/gm)) {
        if (subject) subjects.push(subject);
        const reply = subject && getReply(subject);
        const [target, json] = [`${inbox} ${subscriptionIds.get(prefix)}`, JSON.stringify(reply)];
        if (line === "PING") socket.write("PONG\r\n");
        else if (typeof reply === "function") socket.write(reply(target));
        else if (reply) socket.write(`MSG ${target} ${json.length}\r\n${json}\r\n`);
        else socket.destroy();
      }
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return { address: `127.0.0.1:${server.address().port}`, subjects, getConnectionCount: () => connectionCount };
}

const runScript = (sandbox, servers, text) =>
  sandbox.runScript(
    text,
    "--masters",
    `nats://${servers.map(({ address }) => address)}`,
    "--timeout",
    800,
    "--journal",
    "jobs.tsv",
  );

test("the scheme may be repeated before each host", () => {
  expect(parseUrl("nats://a, nats://b:1/jobs?replicas=2")).toMatchObject({
    masters: ["a:4222", "b:1"],
    scope: "jobs",
    options: { replicas: "2" },
  });
});

test.for([
  ["a PubAck", { stream: "xce-test_xce-test", seq: 7 }, /acked/],
  ["a reply with no sequence number", { stream: "xce-test_xce-test" }, /unknown/],
  ["another stream's PubAck", { stream: "orders", seq: 7 }, /unknown/],
  ["a storage error", { error: { code: 503, err_code: 10077, description: "no space left on device" } }, /unknown/],
  ["a closed connection", undefined, /unknown.*no-master/],
  ["no reply", () => "", /unknown.*timeout/],
  [
    "a denied publish",
    () => `-ERR 'Permissions Violation for Publish to "xce-test.xce-test"'\r\n`,
    /\trefused\t.*refused/,
  ],
])("after %s the job was sent once, and no advertised address was contacted", async ([, reply, outcome]) => {
  const advertised = await startServer(() => streamInfo);
  const server = await startServer((subject) => (subject.startsWith("$JS") ? streamInfo : reply), {
    connect_urls: [advertised.address],
  });
  const sandbox = createSandbox();
  await runScript(sandbox, [server], "jobsub");
  expect(sandbox.read("jobs.tsv")).toMatch(outcome);
  expect(server.subjects.filter((subject) => !subject.startsWith("$JS"))).toHaveLength(1);
  expect(advertised.getConnectionCount()).toBe(0);
});

test("a publish that has no responder is not applied", async () => {
  const replyNoResponders = (target) => `HMSG ${target} 16 16\r\nNATS/1.0 503\r\n\r\n\r\n`;
  const server = await startServer((subject) => (subject.startsWith("$JS") ? streamInfo : replyNoResponders));
  const sandbox = createSandbox();
  expect(await runScript(sandbox, [server], "jobsub")).toMatchObject({
    code: 3,
    err: expect.stringContaining("no responder"),
  });
  expect(sandbox.read("jobs.tsv")).toContain("\trefused\t");
});

test("a job above max_payload is refused", async () => {
  const sandbox = createSandbox();
  const result = await runScript(sandbox, [await startServer(() => streamInfo)], `jobsub ${"x".repeat(2000)}`);
  expect(result).toMatchObject({ code: 1, err: expect.stringContaining("max_payload") });
  expect(sandbox.read("jobs.tsv")).toContain("\trefused\t");
});

const replyWithNames = (getNames) => (subject) => (subject.endsWith("NAMES") ? { streams: getNames() } : notFound);

test("a stream that the metadata leader keeps reporting as absent is empty", async () => {
  const server = await startServer(replyWithNames(() => []));
  expect(await runScript(createSandbox(), [server], "expect-jobs 0")).toMatchObject({ code: 0 });
});

test.for(["expect-jobs 0", "jobsub"])("%s waits for a stream that is assigned but not recovered yet", async (line) => {
  let requestCount = 0;
  const server = await startServer(replyWithNames(() => (requestCount++ ? ["xce-test_xce-test"] : [])));
  expect(await runScript(createSandbox(), [server], line)).toMatchObject({ code: 3 });
  expect(server.subjects.filter((subject) => subject.includes("CREATE"))).toEqual([]);
});

test("one partitioned server's word does not make a stream absent", async () => {
  const noLeader = { error: { code: 503, err_code: 10008, description: "JetStream system temporarily unavailable" } };
  const servers = await Promise.all(
    [replyWithNames(() => []), () => noLeader, () => noLeader].map((getReply) => startServer(getReply)),
  );
  expect(await runScript(createSandbox(), servers, "expect-jobs 0")).toMatchObject({ code: 3 });
});
