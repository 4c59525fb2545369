import { once } from "node:events";
import { createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { extractIds } from "./contract.ts";

const encodeReply = (value) => {
  if (value instanceof Error) return `-${value.message}\r\n`;
  if (Array.isArray(value)) return `*${value.length}\r\n${value.map(encodeReply).join("")}`;
  if (value === null) return "$-1\r\n";
  return typeof value === "number" ? `:${value}\r\n` : `$${value.length}\r\n${value}\r\n`;
};

/** One server that plays both sentinel and primary, for the replies that a real one gives only by chance. */
async function startFakeRedis(replies, query = "") {
  const commandNames = [];
  const server = createServer((socket) =>
    socket
      .on("error", () => {})
      .on("data", (chunk) => {
        for (const request of String(chunk)
          .split(/^\*\d+\r\n/m)
          .slice(1)) {
          const [name, ...args] = request.split("\r\n").filter((_, index) => index % 2);
          commandNames.push(name.toUpperCase());
          const defaultReplies = {
            SENTINEL: () => ["127.0.0.1", String(port)],
            ROLE: () => ["master", 0, []],
            INFO: () => "role:master\r\nredis_version:7.0.0\r\n",
          };
          const reply = { ...defaultReplies, ...replies }[commandNames.at(-1)](args, socket);
          if (reply !== undefined) socket.write(encodeReply(reply));
        }
      }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const { port } = server.address();
  return { ...createSandbox({ XCE_MASTERS: `redis-sentinel://127.0.0.1:${port}${query}` }), commandNames };
}

test("a field that a scan repeats is listed once", async () => {
  const pages = {
    0: ["7", ["0-0-1-0", "a", "0-0-2-0", "b"]],
    7: ["9", []],
    9: ["0", ["0-0-2-0", "b", "0-0-3-0", "c"]],
  };
  const sandbox = await startFakeRedis({ HSCAN: ([, cursor]) => pages[cursor] });
  expect(extractIds((await sandbox.runScript("joblist")).out)).toEqual(["0-0-1-0", "0-0-2-0", "0-0-3-0"]);
});

test("a primary that steps down while it answers has not reported that a job is missing", async () => {
  let role = "master";
  const stepDown = () => {
    role = "slave";
    return [null];
  };
  const sandbox = await startFakeRedis({ ROLE: () => [role], HMGET: stepDown });
  const { code, err } = await sandbox.runScript("expect-job 0-0-1-0", "--timeout", 1000);
  expect([code, err, role]).toEqual([3, expect.stringContaining("it is a replica"), "slave"]);
});

test("a reply about too few jobs is a bad reply", async () => {
  const sandbox = await startFakeRedis({ HMGET: () => [] });
  expect(await sandbox.runScript("expect-job 0-0-1-0")).toMatchObject({
    code: 3,
    err: expect.stringContaining("bad-reply"),
  });
});

test.for([
  ["hangs up on a write", { HSET: (_, socket) => void socket.destroy() }, "unknown"],
  ["is read-only", { HSET: () => new Error("READONLY You can't write against a read only replica.") }, "refused"],
  ["steps down during WAIT", { HSET: () => 1, WAIT: () => new Error("UNBLOCKED instance state changed") }, "unknown"],
])("a submit to a node that %s is tried again, and keeps its outcome", async ([, replies, outcome]) => {
  let attemptCount = 0;
  const HSET = (...args) => (attemptCount++ ? new Error("NOPERM not now") : replies.HSET(...args));
  const sandbox = await startFakeRedis({ ...replies, HSET }, "?wait=1");
  const { code, err } = await sandbox.runScript("jobsub", "--journal", "jobs.tsv");
  expect([code, err]).toEqual([1, expect.stringMatching(/^.*NOPERM not now\n$/)]);
  expect(sandbox.read("jobs.tsv")).toContain(`\t${outcome}\t`);
});

test("after a broken connection the write is sent again, because WAIT counts only its own connection's", async () => {
  let waitCount = 0;
  const sandbox = await startFakeRedis(
    { HSET: () => 1, WAIT: (_, socket) => (waitCount++ ? 1 : void socket.destroy()) },
    "?wait=1",
  );
  expect((await sandbox.runScript("jobsub")).code).toBe(0);
  expect(sandbox.commandNames.join(" ")).toBe("SENTINEL ROLE HSET WAIT SENTINEL ROLE HSET WAIT");
});

test("a purge that fails before it deletes anything leaves the journal's jobs expected", async () => {
  let callCount = 0;
  const HLEN = (_, socket) => [() => 1, () => void socket.destroy(), () => new Error("NOPERM not now")][callCount++]();
  const sandbox = await startFakeRedis({ HLEN });
  expect((await sandbox.runScript("jobpurge", "--journal", "jobs.tsv")).code).toBe(1);
  expect(sandbox.read("jobs.tsv")).not.toContain("purged");
});

test("a server that is not Redis is a bad reply", async () => {
  const sandbox = await startFakeRedis({
    SENTINEL: (_, socket) => void socket.write("HTTP/1.1 400 Bad Request\r\n\r\n"),
  });
  expect(await sandbox.runScript("joblist")).toMatchObject({
    code: 3,
    err: expect.stringContaining("does not speak Redis"),
  });
});
