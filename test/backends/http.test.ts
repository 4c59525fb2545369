import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { parseUrl } from "../../src/backends/registry.ts";
import { Client } from "../../src/client/client.ts";
import { freePorts } from "../../src/platform/ports.ts";
import { createSandbox } from "../support/binary.ts";
import { parseOutcomes } from "./contract.ts";

/** A server on loopback. `respond` returns [status, body, headers], or deals with the response itself. */
async function startMock(respond) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const record = { method: request.method, url: request.url, headers: request.headers, body: await text(request) };
    const reply = await respond(record, response, requests.push(record));
    if (!Array.isArray(reply)) return;
    const [status, body, headers] = reply;
    response.writeHead(status, headers).end(typeof body === "string" ? body : JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stop = () => server.close().closeAllConnections();
  onTestFinished(stop);
  return { address: `127.0.0.1:${server.address().port}`, requests, stop };
}

function createMockSandbox(scheme, servers, variables) {
  const addresses = [servers].flat().map(({ address }) => address);
  const sandbox = createSandbox({ XCE_MASTERS: `${scheme}://${addresses}/s`, ...variables });
  return { ...sandbox, readOutcomes: () => parseOutcomes(sandbox.read("jobs.tsv")) };
}

const header = { member_id: "1", revision: "1" };
const leaderHeaders = { "x-nomad-knownleader": "true" };
const buildDefaultReply = {
  etcd: () => [200, { header }],
  nomad: ({ method, url }) => [
    200,
    method !== "GET" ? { JobModifyIndex: 7 } : url?.includes("/leader") ? '"a:1"' : [],
    leaderHeaders,
  ],
};

describe.each(["nomad", "etcd"])("%s", (scheme) => {
  test.each([
    ["a web page", [200, "<html>Sign in</html>"], "bad-reply"],
    ["an empty body", [200, ""], "bad-reply"],
    ["an empty object", [200, {}, leaderHeaders], "bad-reply"],
    ["null", [200, "null", leaderHeaders], "bad-reply"],
    ["a bare empty list", [200, []], "(bad-reply|not-ready)"],
    ["rows of another shape", [200, [{ name: "x" }], leaderHeaders], "bad-reply"],
    ["no content", [204, ""], "bad-reply"],
    ["no such page", [404, "not found"], "bad-reply"],
    ["a proxy's outage", [502, "<h1>Bad\x1b[2J gateway</h1>"], "no-master"],
    ["too many connections", [429, "slow down"], "not-ready"],
  ])("%s is neither an empty list nor an acknowledgement", async (_, reply, kind) => {
    const sandbox = createMockSandbox(scheme, await startMock(() => reply));
    for (const line of ["expect-jobs 0", "joblist", "expect-job 0-0-1-0", "jobsub", "jobpurge"]) {
      const { code, out, err } = await sandbox.runScript(line, "--timeout", kind === "bad-reply" ? 5000 : 400);
      expect({ line, code, out }).toEqual({ line, code: 3, out: "" });
      expect(err).toMatch(new RegExp(`${kind}: `));
      expect(err).not.toContain("\x1b");
    }
  });

  test("an endless body is cut off", async () => {
    const chunk = Buffer.alloc(2 ** 20, " ");
    const server = await startMock((_, response) => {
      const writeChunk = () => response.write(chunk, (error) => error || setImmediate(writeChunk));
      writeChunk();
    });
    const { code, err } = await createMockSandbox(scheme, server).runScript("joblist", "--timeout", 30_000);
    expect(err).toContain("over 128 MiB");
    expect(code).toBe(3);
  });

  test("a body that stops half way is no answer", async () => {
    const server = await startMock((_, response) => {
      response
        .writeHead(200, { ...leaderHeaders, "content-length": 100 })
        .write(JSON.stringify(buildDefaultReply[scheme]({ method: "GET" })[1]));
    });
    const { code, err } = await createMockSandbox(scheme, server).runScript("expect-jobs 0", "--timeout", 500);
    expect(err).toContain("timeout: ");
    expect(code).toBe(3);
  });

  test("only the addresses in the URL are contacted", async () => {
    const other = await startMock(buildDefaultReply[scheme]);
    const url = `http://${other.address}`;
    const proxies = { NODE_USE_ENV_PROXY: "1", http_proxy: url, HTTP_PROXY: url, ALL_PROXY: url };
    const server = await startMock((request, _, n) =>
      n === 1 ? buildDefaultReply[scheme](request) : [307, "", { location: url }],
    );
    const { code, out, err } = await createMockSandbox(scheme, server, proxies).runScript("jobsub\njobsub");
    expect(out).toMatch(/^jobsubmit ok.*\n$/);
    expect(err).toContain("redirects are not followed");
    expect({ code, elsewhere: other.requests }).toEqual({ code: 3, elsewhere: [] });
  });

  test("a submit is refused only if it reached nobody", async () => {
    const closed = createMockSandbox(scheme, { address: `127.0.0.1:${await freePorts(1)}` });
    await closed.runScript("jobsub", "--journal", "jobs.tsv", "--timeout", 200);
    expect(closed.readOutcomes()).toEqual(["refused"]);

    // After the first submit and the request for the cluster's identity, the second submit reuses a connection to a
    // server that then dies.
    const server = await startMock((request, _, n) => (n <= 2 ? buildDefaultReply[scheme](request) : server.stop()));
    const dying = createMockSandbox(scheme, server);
    await dying.runScript("jobsub\njobsub", "--journal", "jobs.tsv", "--timeout", 500);
    expect(dying.readOutcomes()).toEqual(["acked", "unknown"]);
  });

  test("a wrong port is named as the cause of a node being down, with the roles that were seen", async () => {
    const sandbox = createMockSandbox(scheme, { address: `127.0.0.1:${await freePorts(1)}` });
    expect((await sandbox.runScript("wait-healthy 1500")).err).toContain(
      "is down (it cannot be reached (ECONNREFUSED)), no node is primary (roles: down)",
    );
  });

  test("a silent node is passed over, with the same job, and is down", async () => {
    const servers = [await startMock(() => {}), await startMock(buildDefaultReply[scheme])];
    expect(await createMockSandbox(scheme, servers).runScript("jobsub")).toMatchObject({ code: 0 });
    expect(servers[1].requests[0].body).toBe(servers[0].requests[0].body);
    expect((await createMockSandbox(scheme, servers).runScript("members")).out).toMatch(
      /^1 \S+ down\n2 \S+ starting\n$/,
    );
  });

  test("a purge that fails before it deletes anything leaves the journal's jobs expected", async () => {
    const server = await startMock((request, _, n) => (n <= 3 ? buildDefaultReply[scheme](request) : [502, ""]));
    const sandbox = createMockSandbox(scheme, server);
    expect((await sandbox.runScript("jobsub\njobpurge", "--journal", "jobs.tsv", "--timeout", 300)).code).toBe(3);
    expect(sandbox.read("jobs.tsv")).toMatch(/acked.*\n$/);
  });
});

test.each([
  ["nomad", { NOMAD_TOKEN: "two\nlines" }, "NOMAD_TOKEN has characters"],
  ["nomad", { NOMAD_NAMESPACE: "*" }, "NOMAD_NAMESPACE must name one namespace"],
  ["nomad+https", { NOMAD_CACERT: "absent.pem" }, "cannot read the file that NOMAD_CACERT names (ENOENT)"],
  ["nomad+https", { NOMAD_CAPATH: "authorities" }, "cannot enforce NOMAD_CAPATH"],
  ["etcd", { ETCDCTL_INSECURE_TRANSPORT: "false" }, "cannot enforce ETCDCTL_INSECURE_TRANSPORT"],
  ["etcd", { ETCDCTL_USER: "root" }, "ETCDCTL_USER has no password"],
  ["etcd+https", { ETCDCTL_CACERT: "words" }, "ETCDCTL_CACERT must name a PEM file"],
  ["etcd+https", { ETCDCTL_CERT: "broken.pem" }, "set both ETCDCTL_CERT and ETCDCTL_KEY"],
  ["etcd+https", { ETCDCTL_CERT: "broken.pem", ETCDCTL_KEY: "broken.pem" }, "must be a certificate and its key"],
])("%s with %j is a usage error", async (scheme, variables, message) => {
  const server = await startMock(() => [500, ""]);
  const sandbox = createMockSandbox(scheme, server, variables);
  sandbox.write("words", "hello");
  sandbox.write("broken.pem", "-----BEGIN CERTIFICATE-----\n");
  expect(await sandbox.runScript("joblist")).toMatchObject({ code: 2, err: expect.stringContaining(message) });
  expect(server.requests).toEqual([]);
});

describe("Nomad", () => {
  test.each([
    ["No cluster leader", 3, "refused"],
    ["rpc error: leadership lost while committing log", 3, "unknown"],
    ["1 error occurred:\n\t* write raft.db: no space left on device", 3, "unknown"],
    ["1 error occurred:\n\t* Missing job ID", 1, "refused"],
  ])("500 with %j", async (body, code, outcome) => {
    const sandbox = createMockSandbox("nomad", await startMock(() => [500, body]));
    expect((await sandbox.runScript("jobsub", "--journal", "jobs.tsv", "--timeout", 300)).code).toBe(code);
    expect(sandbox.readOutcomes()).toEqual([outcome]);
  });

  test("a purge whose server dies in the middle of a delete may have been applied", async () => {
    const server = await startMock((request) => {
      if (request.method === "DELETE") return server.stop();
      return request.url.includes("0-0-")
        ? [200, [{ ID: "xce-test.s.0-0-1-0", Status: "pending" }], leaderHeaders]
        : buildDefaultReply.nomad(request);
    });
    const sandbox = createMockSandbox("nomad", server);
    expect((await sandbox.runScript("jobsub\njobpurge", "--journal", "jobs.tsv", "--timeout", 500)).code).toBe(3);
    expect(sandbox.read("jobs.tsv")).toMatch(/# purging\n$/);
  });

  test("a delete whose reused connection breaks is unknown, although its retry finds no job", async () => {
    const server = await startMock((_, response, requestCount) =>
      requestCount === 2 ? void response.destroy() : [200, { JobModifyIndex: requestCount === 1 ? 7 : 0 }],
    );
    const client = await Client.open(parseUrl(`nomad://${server.address}`));
    onTestFinished(() => client.close());
    expect(await client.deleteJob("0-0-1-0")).toMatchObject({ outcome: "acked" });
    expect(await client.deleteJob("0-0-2-0")).toMatchObject({ outcome: "unknown" });
  });

  test("a job that a concurrent purge has deleted is not counted", async () => {
    const server = await startMock((request) => {
      if (request.method === "DELETE") return [200, { JobModifyIndex: 0 }];
      return request.url.includes("0-0-")
        ? [200, [{ ID: "xce-test.s.0-0-1-0", Status: "pending" }], leaderHeaders]
        : buildDefaultReply.nomad(request);
    });
    expect(await createMockSandbox("nomad", server).runScript("jobpurge")).toMatchObject({
      code: 0,
      out: expect.stringContaining("removed=0"),
    });
  });

  test.each(["expect-job 0-0-1-0", "expect-jobs 1"])(
    "a replaced leader's empty list does not fail %s",
    async (line) => {
      const startServer = (leader, stubs) =>
        startMock(({ url }) => {
          if (url.includes("status/")) return [200, url.includes("/peers") ? ["a:1", "b:1", "c:1"] : `"${leader}"`];
          return [200, stubs, leaderHeaders];
        });
      const stubs = [{ ID: "xce-test.s.0-0-1-0", Status: "pending" }];
      const servers = [await startServer("a:1", []), await startServer("b:1", stubs), await startServer("b:1", stubs)];
      expect(await createMockSandbox("nomad", servers).runScript(line)).toMatchObject({ code: 0 });
    },
  );

  test("a token that a server repeats is not shown", async () => {
    const server = await startMock(({ headers }) => [403, `no such token as ${headers["x-nomad-token"]}`]);
    const { code, err } = await createMockSandbox("nomad", server, { NOMAD_TOKEN: "hunter2-token" }).runScript(
      "joblist",
    );
    expect(err).toContain("no such token as [secret]");
    expect(code).toBe(1);
  });

  test("one denial by a server that is still loading its tokens is not a refusal", async () => {
    const server = await startMock((request, _, n) =>
      n === 1 ? [403, "Permission denied"] : buildDefaultReply.nomad(request),
    );
    expect((await createMockSandbox("nomad", server).runScript("jobsub")).code).toBe(0);
  });

  const buildSelf = (raft) => ({
    stats: { nomad: { leader_addr: "a:1" }, raft: { applied_index: "9", commit_index: "9", num_peers: "2", ...raft } },
  });
  test.each([
    [[200, buildSelf({ state: "Follower" })], 0, /^$/],
    [[200, buildSelf({ state: "Follower", applied_index: "8" })], 3, /node 2 .* has not caught up/],
    [[200, buildSelf({ state: "Follower", num_peers: "0" })], 3, /node 2 .* has no vote yet/],
    [[200, buildSelf({ state: "Candidate" })], 3, /node 2 .* is starting/],
    [[403, "Permission denied"], 3, /node 2 .* is starting/],
    [[200, { stats: {} }], 1, /is a Nomad client/],
  ])("health, with a second server that says %j", async (reply, code, message) => {
    const startAgent = (own) =>
      startMock((request) => (request.url.includes("agent/self") ? own : buildDefaultReply.nomad(request)));
    const sandbox = createMockSandbox("nomad", [
      await startAgent([200, buildSelf({ state: "Leader" })]),
      await startAgent(reply),
    ]);
    expect(await sandbox.runScript("wait-healthy 1500")).toMatchObject({ code, err: expect.stringMatching(message) });
  });

  test("a server whose log is complete but whose state is behind is not healthy", async () => {
    const startServer = (state, index) =>
      startMock(({ url }) => [
        200,
        url.includes("agent/self") ? buildSelf({ state }) : [],
        { ...leaderHeaders, "x-nomad-index": index },
      ]);
    const sandbox = createMockSandbox("nomad", [await startServer("Leader", 9), await startServer("Follower", 4)]);
    expect(await sandbox.runScript("wait-healthy 1500")).toMatchObject({
      code: 3,
      err: expect.stringMatching(/node 2 .* has not caught up/),
    });
  });

  test("a wide load keeps within a server's limit of connections", async () => {
    let [openCount, maxOpenCount] = [0, 0];
    const server = await startMock(async (request) => {
      maxOpenCount = Math.max(maxOpenCount, ++openCount);
      await new Promise((resolve) => setTimeout(resolve, 100));
      openCount--;
      return buildDefaultReply.nomad(request);
    });
    const load = await createMockSandbox("nomad", server).run([
      "load",
      "--journal",
      "j",
      "--count",
      400,
      "--concurrency",
      200,
    ]);
    expect(load.out).toContain("acked=400 ");
    expect(maxOpenCount).toBeLessThanOrEqual(64);
  });
});

describe("etcd", () => {
  const buildKey = (name) => ({ key: btoa(name) });
  test.each([
    ["fewer keys than it counts", { header, count: "2", kvs: [buildKey("xce-test/s/0-0-1-0")] }],
    ["a count and no keys", { header, count: "2" }],
    ["more to come and no keys", { header, count: "2", more: true }],
    ["another scope's key", { header, count: "1", kvs: [buildKey("xce-test/t/0-0-1-0")] }],
  ])("a list with %s is a bad reply", async (_, body) => {
    const result = await createMockSandbox("etcd", await startMock(() => [200, body])).runScript("joblist");
    expect(result).toMatchObject({ code: 3, out: "", err: expect.stringContaining("bad-reply") });
  });

  test("a long list whose later pages cannot be had is not returned in part", async () => {
    const server = await startMock(() => [
      200,
      { header, count: "2", more: true, kvs: [buildKey("xce-test/s/0-0-1-0")] },
    ]);
    expect(await createMockSandbox("etcd", server).runScript("joblist", "--timeout", 500)).toMatchObject({
      code: 3,
      out: "",
    });
  });

  test("a leader that cannot serve a read is not the primary", async () => {
    const status = { header, version: "3.6.0", leader: header.member_id };
    const server = await startMock(({ url }) => url.endsWith("status") && [200, status]);
    expect((await createMockSandbox("etcd", server).runScript("members")).out).toBe(`1 ${server.address} starting\n`);
  });

  test("a CORRUPT alarm is named, although it fails every read", async () => {
    const status = { header, version: "3.6.0", leader: header.member_id, errors: ["memberID:1 alarm:CORRUPT "] };
    const server = await startMock(({ url }) =>
      url.endsWith("status") ? [200, status] : [500, { code: 15, message: "etcdserver: corrupt cluster" }],
    );
    expect(await createMockSandbox("etcd", server).runScript("wait-healthy 1000")).toMatchObject({
      code: 3,
      err: expect.stringContaining("alarm CORRUPT"),
    });
  });

  test("a request that hangs in an election is sent again to the same member", async () => {
    const server = await startMock((_, __, n) => n > 1 && buildDefaultReply.etcd());
    expect((await createMockSandbox("etcd", server).runScript("jobsub")).code).toBe(0);
  });

  test("a stale token is renewed once for all the submits in flight, and never shown", async () => {
    let logins = 0;
    const server = await startMock(({ url, headers }) => {
      if (url.endsWith("authenticate")) return [200, { header, token: `token.${++logins}` }];
      if (headers.authorization === "token.1") return [401, { code: 16, message: "etcdserver: invalid auth token" }];
      return logins === 2 ? buildDefaultReply.etcd() : [403, { code: 7, message: `not for ${headers.authorization}` }];
    });
    const sandbox = createMockSandbox("etcd", server, { ETCDCTL_USER: "user:hunter2" });
    expect((await sandbox.run(["load", "--journal", "j", "--count", 50])).out).toContain(
      "acked=50 refused=0 unknown=0",
    );
    expect(logins).toBe(2);
    expect(await sandbox.runScript("jobsub")).toMatchObject({
      code: 1,
      err: expect.stringContaining("not for [secret]"),
    });
  });
});
