import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { defineRedis } from "../servers/redis.ts";
import { readCodeBlocks } from "../support/docs.ts";
import { createCertificates } from "./certificates.ts";
import { useCluster } from "./cluster.ts";
import { extractIds, parseMemberRows, parseOutcomes, readAllPages, testBackendContract } from "./contract.ts";
import { createFailureMatcher, expectRefused, expectSoakRefused, readOutputFiles } from "./refusals.ts";

/** A cluster, with ways to reach its nodes through redis-cli. */
function useRedis(options) {
  const system = useCluster(defineRedis(options));
  const runAt = (address, ...args) => system.cli("redis-cli", "-p", address.split(":")[1], ...args.map(String));
  async function getNodes() {
    const rows = parseMemberRows(await system.createSandbox().runPassingScript("wait-healthy 60000\nmembers"));
    return {
      primary: rows.find(({ role }) => role === "primary"),
      replicas: rows.filter(({ role }) => role !== "primary"),
    };
  }
  return {
    system,
    runAt,
    getNodes,
    runOnPrimary: async (...args) => runAt((await getNodes()).primary.address, ...args),
  };
}

const readOutcomes = (sandbox) => parseOutcomes(sandbox.read("jobs.tsv"));

describe("Redis", () => {
  const { system, runOnPrimary } = useRedis({ appendfsync: "always", wait: 1, password: "only-on-data-nodes" });
  testBackendContract(system, {
    hasPositions: false,
    hasMemberIds: false,
    async addOtherJob(scope) {
      const keys = [scope, `xce-test:${scope}:notes`, `xce-test:${scope}0`];
      for (const key of keys) await runOnPrimary("HSET", key, "0-0-1-0", "theirs");
      return async () => Number(await runOnPrimary("EXISTS", ...keys)) === keys.length;
    },
    remove: (scope, id) => runOnPrimary("HDEL", `xce-test:${scope}`, id),
  });
});

describe("Redis that asks for a password everywhere", () => {
  const password = "correct-horse";
  const { system, runAt, getNodes, runOnPrimary } = useRedis({ password, guardSentinels: true });
  const getClientLine = (count) => `client ${system.masters}/waiting?wait=${count}`;

  test.for([
    ["wrong", "battery-staple", /refused: .*WRONGPASS.*REDISCLI_AUTH/],
    ["missing", "", /refused: .*NOAUTH.*REDISCLI_AUTH/],
  ])("a %s password is refused at once, and is never shown", async ([, secret, message]) => {
    await getNodes();
    const sandbox = system.createSandbox("guarded", { REDISCLI_AUTH: secret });
    for (const line of ["jobsub", "joblist", "expect-jobs 0", "jobpurge", "members", "wait-healthy 3600000"]) {
      // A retry would last for the hour, and so fail the test.
      expect(await sandbox.runScript(line, "--timeout", 3_600_000, "--journal", "jobs.tsv")).toEqual(
        createFailureMatcher(1, message),
      );
    }
    expect(readOutcomes(sandbox)).toEqual(["refused"]);
    const soak = await sandbox.run(["soak", "--masters", system.masters, "--control", "false", "--out", "out"]);
    expect(soak).toMatchObject({ code: 1, out: expect.stringMatching(message) });
    const files = readOutputFiles(sandbox);
    expect([soak.out, soak.err, sandbox.read("jobs.tsv"), ...files].join()).not.toMatch(/battery-staple|correct-horse/);
  });

  test("a URL that names the wrong master, or a data node, is told so", async () => {
    const { primary } = await getNodes();
    const sandbox = system.createSandbox();
    expect(await sandbox.runScript(`client ${system.masters}?master=other\njoblist`)).toEqual(
      createFailureMatcher(1, /no master "other"/),
    );
    expect(await sandbox.runScript(`client redis-sentinel://${primary.address}\njoblist`)).toEqual(
      createFailureMatcher(1, /not a sentinel/),
    );
  });

  test("a full Redis, and a key of another type, are refusals", async () => {
    const sandbox = system.createSandbox();
    const { primary } = await getNodes();
    await runAt(primary.address, "CONFIG", "SET", "maxmemory", 1);
    const full = await sandbox.runScript("jobsub");
    const health = await sandbox.runScript("wait-healthy 1000");
    await runAt(primary.address, "CONFIG", "SET", "maxmemory", 0);
    expect(health).toEqual(createFailureMatcher(3, /over its maxmemory/));
    expect(full).toEqual(createFailureMatcher(1, /refused: .*OOM/));
    await runOnPrimary("SET", `xce-test:${sandbox.scope}`, "theirs");
    for (const line of ["expect-jobs 0", "jobpurge"])
      expect(await sandbox.runScript(line)).toEqual(createFailureMatcher(1, /WRONGTYPE/));
    expect(await runOnPrimary("GET", `xce-test:${sandbox.scope}`)).toBe("theirs\n");
  });

  test("a load stops short of maxmemory, so that no other key is evicted", async () => {
    const sandbox = system.createSandbox();
    const { primary } = await getNodes();
    const usedBytes = Number(/^used_memory:(\d+)/m.exec(await runAt(primary.address, "INFO"))[1]);
    await runAt(primary.address, "CONFIG", "SET", "maxmemory", Math.round(usedBytes * 1.1));
    onTestFinished(() => runAt(primary.address, "CONFIG", "SET", "maxmemory", 0));
    const load = await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 200, "--rate", 20]);
    expect(load).toMatchObject({ code: 3, err: expect.stringContaining("bytes of Redis's maxmemory") });
  });

  test("a list of many scans has each job once", async () => {
    const sandbox = system.createSandbox();
    const fill = "for n = 1, 45000 do redis.call('HSET', KEYS[1], '0-0-' .. n .. '-0', 'true') end";
    await runOnPrimary("EVAL", fill, 1, `xce-test:${sandbox.scope}`);
    const ids = extractIds(await sandbox.runPassingScript("joblist", "--timeout", 30_000));
    expect([ids.length, new Set(ids).size]).toEqual([45_000, 45_000]);
  });

  test("a page of large payloads stays small", async () => {
    const sandbox = system.createSandbox();
    const fill = "for n = 1, 2000 do redis.call('HSET', KEYS[1], '0-0-' .. n .. '-0', string.rep('x', 10000)) end";
    await runOnPrimary("EVAL", fill, 1, `xce-test:${sandbox.scope}`);
    const { backend, context } = await system.openBackend(sandbox);
    const { pages, jobs } = await readAllPages((request) => backend.readPage(backend.nodes[0], request, context));
    expect(new Set(jobs.map(({ id }) => id)).size).toBe(2000);
    expect(Math.max(...pages.map((page) => page.jobs.length))).toBeLessThan(500);
    await sandbox.runPassingScript("jobpurge");
  });

  test("a replica is read from its own copy, and not while it resynchronises", async () => {
    const sandbox = system.createSandbox();
    const [id] = extractIds(await sandbox.runPassingScript("jobsub\njobsub"));
    const { primary, replicas } = await getNodes();
    const [{ address }] = replicas;
    const { backend, context } = await system.openBackend(sandbox);
    const readReplica = () => backend.replicas.readPage(address, { idsOnly: true }, context);
    await runAt(address, "CONFIG", "SET", "replica-read-only", "no");
    await runAt(address, "HDEL", `xce-test:${sandbox.scope}`, id);
    expect((await readReplica()).jobs).toHaveLength(1);

    // The primary now delays a full synchronisation, which the restarted replica needs.
    await runAt(primary.address, "CONFIG", "SET", "repl-diskless-sync-delay", 60);
    await system.cluster.kill(replicas[0].number);
    rmSync(join(system.dir, `node-${replicas[0].number}/dump.rdb`), { force: true });
    await system.cluster.start(replicas[0].number);
    await expect.poll(() => runAt(address, "DBSIZE").catch(String), { timeout: 30_000 }).toBe("0\n");
    await expect.poll(() => readReplica().catch(String)).toMatch(/not-ready: .*(does not replicate|resynchronising)/);
    await expect(backend.replicas.getPosition(address, context)).rejects.toThrow(/not-ready/);
    await runAt(primary.address, "CONFIG", "SET", "repl-diskless-sync-delay", 0);
    await getNodes();
    expect((await readReplica()).jobs).toHaveLength(2);
  });

  test("a submit or a delete that too few replicas confirm is unknown", async () => {
    await getNodes();
    const sandbox = system.createSandbox("waiting");
    await sandbox.runPassingScript(`${getClientLine(2)}\njobsub`, "--journal", "jobs.tsv");
    const short = await sandbox.runScript(`${getClientLine(3)}\njobsub`, "--journal", "jobs.tsv", "--timeout", 1000);
    expect(short).toEqual(createFailureMatcher(3, /only 2 of the 3 replicas/));
    expect(readOutcomes(sandbox)).toEqual(["acked", "unknown"]);
    await sandbox.runPassingScript("expect-jobs 2");
    const client = await Client.open({ ...(await system.openClient(sandbox)).url, options: { wait: "3" } }, 1000);
    onTestFinished(() => client.close());
    expect(await client.deleteJob(extractIds(sandbox.read("jobs.tsv"))[0])).toMatchObject({ outcome: "unknown" });
  });

  test("one silent sentinel stops only health, and two stop every answer", async () => {
    await getNodes();
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("jobsub");
    await system.cluster.kill(4);
    await sandbox.runPassingScript("jobsub\nexpect-jobs 2");
    expect(await sandbox.runScript("wait-healthy 500")).toEqual(createFailureMatcher(3, /sentinel .* does not answer/));
    await system.cluster.kill(5);
    expect(await sandbox.runScript("expect-jobs 0", "--timeout", 500)).toEqual(
      createFailureMatcher(3, /no majority of the sentinels/),
    );
    await system.cluster.up();
  });

  test("a sentinel that has lost its monitor entry stops only health", async () => {
    const { primary } = await getNodes();
    const sandbox = system.createSandbox();
    const [first] = system.addresses;
    await runAt(first, "SENTINEL", "REMOVE", "mymaster");
    expect(parseMemberRows(await sandbox.runPassingScript("jobsub\nexpect-job $jobid\nmembers"))).toHaveLength(3);
    expect(await sandbox.runScript("wait-healthy 1000")).toEqual(createFailureMatcher(3, /knows no master "mymaster"/));
    await runAt(first, "SENTINEL", "MONITOR", "mymaster", ...primary.address.split(":"), 2);
    await runAt(first, "SENTINEL", "SET", "mymaster", "auth-pass", password);
  });

  test("a node that only calls itself primary is shown as one, but is never asked for jobs", async () => {
    const { primary, replicas } = await getNodes();
    const sandbox = system.createSandbox();
    await runAt(replicas[0].address, "REPLICAOF", "NO", "ONE");
    const [id] = extractIds(await sandbox.runPassingScript("jobsub"));
    // The first sentinel is made to believe it.
    const [first] = system.addresses;
    await runAt(first, "SENTINEL", "REMOVE", "mymaster");
    await runAt(first, "SENTINEL", "MONITOR", "mymaster", ...replicas[0].address.split(":"), 2);
    const rows = parseMemberRows(await sandbox.runPassingScript(`expect-job ${id}\nexpect-jobs 1\nmembers`));
    expect(rows.filter(({ role }) => role === "primary")).toEqual([primary, { ...replicas[0], role: "primary" }]);
    expect(await sandbox.runScript("wait-healthy 300")).toEqual(createFailureMatcher(3, /2 nodes claim to be primary/));
  });
});

describe("Redis that the sentinels know by two addresses", () => {
  const { system, runAt, getNodes } = useRedis({ primaryHostName: "localhost" });

  test("a primary that resumes after a failover has one row and the same number, and hides no job", async () => {
    const sandbox = system.createSandbox();
    const { primary } = await getNodes();
    const getAddresses = async () =>
      parseMemberRows(await sandbox.runPassingScript("members")).map(({ address }) => address);
    const addresses = await getAddresses();
    expect(primary.address).toMatch(/^localhost:/);
    system.cluster.signal(1, "SIGSTOP");
    const [id] = extractIds(await sandbox.runPassingScript("wait-primary 60000\njobsub", "--timeout", 60_000));
    system.cluster.signal(1, "SIGCONT");
    await sandbox.runPassingScript(`expect-job ${id}\nexpect-jobs 1`);
    const aliasPattern = new RegExp(`:${primary.address.split(":")[1]}$`, "gm");
    const getAliases = async () =>
      (await runAt(system.addresses[0], "SENTINEL", "REPLICAS", "mymaster")).match(aliasPattern);
    await expect.poll(getAliases, { timeout: 60_000, interval: 500 }).toHaveLength(2);
    await getNodes();
    expect(await getAddresses()).toEqual(addresses);
    await system.cluster.kill(1);
    expect(await getAddresses()).toEqual(addresses);
  });
});

describe("Redis whose replicas have replica-announced no", () => {
  const { getNodes } = useRedis({ dataLines: ["replica-announced no"] });

  test("it is healthy, and lists the primary alone", async () => {
    expect((await getNodes()).replicas).toEqual([]);
  });
});

describe("one Redis node and one sentinel", () => {
  const { system, runAt, getNodes } = useRedis({ size: 1 });

  test("it is healthy until its disk fails, which is named and loses nothing", async () => {
    const { primary } = await getNodes();
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("jobsub", "--journal", "jobs.tsv");
    // A snapshot cannot replace a directory.
    mkdirSync(join(system.dir, "node-1/dump.rdb"));
    await runAt(primary.address, "BGSAVE");
    await expect
      .poll(() => runAt(primary.address, "INFO"), { timeout: 30_000 })
      .toContain("rdb_last_bgsave_status:err");
    expect(await sandbox.runScript("jobsub", "--journal", "jobs.tsv")).toEqual(
      createFailureMatcher(1, /MISCONF.*disk is full or failing/),
    );
    expect(readOutcomes(sandbox)).toEqual(["acked", "refused"]);
    expect(await sandbox.runScript("wait-healthy 1000")).toEqual(createFailureMatcher(3, /cannot write to its disk/));
    await sandbox.runPassingScript("expect-jobs 1\nexpect-acked jobs.tsv");
  });
});

describe("Redis with TLS, client certificates, ACL users and a sentinel password", () => {
  const files = {};
  const system = useCluster({
    async layOut(site) {
      const { ca, server, client } = Object.assign(files, createCertificates(site.dir));
      const [dataUser, sentinelUser] = readCodeBlocks("redis.md", "conf")[0]
        .split("\n")
        .filter((line) => line.startsWith("user"));
      const layout = await defineRedis({
        size: 1,
        password: "admin-secret",
        tls: { ca, ...server },
        dataLines: [dataUser.replace("PASSWORD", "data-secret"), "user outsider on >outsider-secret +info +role"],
        sentinelLines: ["requirepass sentinel-secret", sentinelUser.replace("PASSWORD", "watcher-secret")],
      }).layOut(site);
      const tlsVariables = { REDISCLI_CACERT: ca, REDISCLI_CERT: client.cert, REDISCLI_KEY: client.key };
      const userVariables = {
        REDISCLI_USER: "xce-test",
        REDISCLI_AUTH: "data-secret",
        REDISCLI_SENTINEL_AUTH: "sentinel-secret",
      };
      return { ...layout, env: { ...tlsVariables, ...userVariables } };
    },
  });
  const createSandboxWith = (variables) => system.createSandbox(undefined, variables);

  test.each([
    ["the sentinels' default user", {}],
    ["a sentinel user", { REDISCLI_SENTINEL_USER: "xce-test", REDISCLI_SENTINEL_AUTH: "watcher-secret" }],
    ["VALKEYCLI_AUTH", { REDISCLI_AUTH: "", VALKEYCLI_AUTH: "data-secret" }],
    ["a server name", { REDISCLI_SNI: "server.global.nomad" }],
  ])("the documented privileges suffice, with %s", async (_, variables) => {
    const script =
      "wait-healthy 60000\njobsub\nexpect-job $jobid\nexpect-acked jobs.tsv\njoblist\nexpect-jobs 1\njobpurge";
    expect(await createSandboxWith(variables).runPassingScript(script, "--journal", "jobs.tsv")).toContain("removed=1");
  });

  test.each([
    ["a wrong password", () => ({ REDISCLI_AUTH: "wrong-secret" }), /WRONGPASS.*REDISCLI_AUTH and REDISCLI_USER/],
    [
      "a wrong sentinel password",
      () => ({ REDISCLI_SENTINEL_AUTH: "wrong-secret" }),
      /WRONGPASS.*REDISCLI_SENTINEL_AUTH/,
    ],
    ["no sentinel password", () => ({ REDISCLI_SENTINEL_AUTH: "" }), /WRONGPASS.*REDISCLI_SENTINEL_AUTH/],
    ["a missing privilege", () => ({ REDISCLI_USER: "outsider", REDISCLI_AUTH: "outsider-secret" }), /NOPERM/],
    [
      "an untrusted server",
      () => ({ REDISCLI_CACERT: "", NODE_TLS_REJECT_UNAUTHORIZED: "0" }),
      /not trusted.*REDISCLI_CACERT/,
    ],
    ["another server name", () => ({ REDISCLI_SNI: "other.example" }), /certificate for another name/],
    ["no client certificate", () => ({ REDISCLI_CERT: "", REDISCLI_KEY: "" }), /client certificate.*REDISCLI_CERT/],
    [
      "an untrusted client",
      () => ({ REDISCLI_CERT: files.stranger.cert, REDISCLI_KEY: files.stranger.key }),
      /client certificate.*REDISCLI_CERT/,
    ],
  ])("%s is refused by name", (_, getVariables, cause) =>
    expectRefused(createSandboxWith(getVariables()), cause, ["-secret"]),
  );

  test("a soak with a wrong sentinel password is an error that does not show it", () =>
    expectSoakRefused(createSandboxWith({ REDISCLI_SENTINEL_AUTH: "wrong-secret" }), /WRONGPASS/, "wrong-secret"));

  test("a URL without TLS gets a hint", async () => {
    const result = await createSandboxWith().runScript(
      "joblist",
      "--masters",
      `redis-sentinel://${system.addresses}`,
      "--timeout",
      1000,
    );
    expect(result).toEqual(createFailureMatcher(3, /write redis-sentinel\+tls:/));
  });
});
