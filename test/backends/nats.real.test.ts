import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { jetstreamManager } from "@nats-io/jetstream";
import { connect, nkeys } from "@nats-io/transport-node";
import { describe, expect, onTestFinished, test } from "vitest";
import { defineNats } from "../servers/nats.ts";
import { createCertificates } from "./certificates.ts";
import { useCluster } from "./cluster.ts";
import { parseMemberRows, testBackendContract } from "./contract.ts";
import { expectRefused } from "./refusals.ts";

describe("three servers", () => {
  const system = useCluster(defineNats());
  const context = new AbortController();

  async function connectManager() {
    const connection = await connect({ servers: system.addresses });
    onTestFinished(() => connection.close());
    return jetstreamManager(connection);
  }

  test("reads create no stream, and a stream of the same name that is not xce_test's is left alone", async () => {
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy 30000\nexpect-jobs 0");
    const { streams } = await connectManager();
    expect(await streams.names().next()).toEqual([]);
    await streams.add({ name: `xce-test_${sandbox.scope}`, subjects: ["orders"] });
    expect(await sandbox.runScript("jobpurge")).toMatchObject({
      code: 1,
      err: expect.stringContaining("not xce_test's"),
    });
    expect(await streams.names().next()).toHaveLength(1);
  });

  test("a page is bounded by bytes, and a deleted stream is a loss", async () => {
    const sandbox = system.createSandbox();
    const { submit, readPage } = (await system.openBackend(sandbox)).backend;
    await sandbox.runPassingScript("jobsub", "--journal", "jobs.tsv");
    for (let number = 1; number <= 10; number++)
      await submit("", { id: `0-0-${number}-0`, command: "x".repeat(1e6) }, context);
    const first = await readPage("", {}, context);
    const second = await readPage("", { after: first.next }, context);
    expect([first.jobs.length, second.jobs.length, second.next]).toEqual([9, 2, undefined]);
    await (await connectManager()).streams.delete(`xce-test_${sandbox.scope}`);
    expect((await sandbox.runScript("expect-acked jobs.tsv")).code).toBe(4);
  });

  test("a follower is read from its own store, and the leader stays the leader", async () => {
    const sandbox = system.createSandbox();
    const { submit, replicas } = (await system.openBackend(sandbox)).backend;
    const rows = parseMemberRows(await sandbox.runPassingScript("jobsub\nwait-healthy\nmembers"));
    const [primary, follower] = ["primary", "follower"].map((role) => rows.find((row) => row.role === role));
    const ack = await submit("", { id: "0-0-1-0", command: "original" }, context);
    expect(ack).toEqual({ id: "0-0-1-0", node: primary.address, position: "2" });
    await submit("", { id: "0-0-2-0", command: "true" }, context);
    await expect.poll(() => replicas.getPosition(follower.address, context), { timeout: 5000 }).toBe(3n);
    // Each message has a checksum, which a server verifies when it loads the block.
    await system.cluster.kill(follower.number);
    const block = join(system.dir, `node-${follower.number}/jetstream/$G/streams/xce-test_${sandbox.scope}/msgs/1.blk`);
    writeFileSync(block, readFileSync(block, "latin1").replace("original", "modified"), "latin1");
    await system.cluster.start(follower.number);
    await sandbox.runPassingScript("wait-healthy 30000");
    const readCommands = async ({ address }) =>
      (await replicas.readPage(address, {}, context)).jobs.map(({ command }) => command);
    expect(await readCommands(primary)).toContain("original");
    expect(await readCommands(follower)).not.toContain("original");
    expect(parseMemberRows(await sandbox.runPassingScript("members"))).toEqual(rows);
  });

  testBackendContract(system, {
    async addOtherJob(scope) {
      const manager = await connectManager();
      const name = `xce-test_${scope}_other`;
      await manager.streams.add({ name, subjects: [`xce-test.${scope}.other`] });
      await manager.jetstream().publish(`xce-test.${scope}.other`, "0-0-1-0 true");
      return async () => (await manager.streams.info(name)).state.messages === 1;
    },
    async remove(scope, id) {
      const { streams } = await connectManager();
      let seq = 1;
      while (!(await streams.getMessage(`xce-test_${scope}`, { seq })).string().startsWith(id)) seq++;
      await streams.deleteMessage(`xce-test_${scope}`, seq);
    },
  });
});

describe("one server with max_request_batch", () => {
  const system = useCluster(defineNats({ nodeCount: 1, jetstreamConfig: "limits { max_request_batch: 100 }" }));

  test.for([100, 250])("%i jobs are all checked", async (count) => {
    const sandbox = system.createSandbox();
    await sandbox.run(["load", "--journal", "jobs.tsv", "--count", count]);
    expect(await sandbox.runPassingScript("expect-acked --full jobs.tsv")).toContain(`checked=${count}`);
  });

  test("a list ends where the newest blocks of the stream were deleted", async () => {
    const sandbox = system.createSandbox();
    sandbox.env.XCE_MASTERS += "?max_bytes=120000";
    const client = await system.openClient(sandbox);
    const jobs = [];
    for (let number = 1; number <= 10; number++)
      jobs.push(await client.submit({ id: `0-0-${number}-0`, command: "x".repeat(10_000) }));
    for (const { id, position } of jobs.slice(2).reverse()) await client.deleteJob(id, position);
    await sandbox.runPassingScript("expect-jobs 2");
  });

  test("a stream with max_bytes holds its stated capacity, and then refuses jobs and drops none", async () => {
    const sandbox = system.createSandbox("s".repeat(40));
    sandbox.env.XCE_MASTERS += "?max_bytes=5000";
    const client = await system.openClient(sandbox);
    const capacity = client.system.getScopeCapacity(client.url, 900);
    const submitJob = (number) => client.submit({ id: `0-0-${number}${"0".repeat(18)}-0`, command: "x".repeat(900) });
    for (let number = 1; number <= capacity; number++) await submitJob(number);
    // NATS 2.9 leaves the headers out of its check, so this job exceeds the limit by its payload alone.
    await expect(client.submit({ id: "0-0-9-0", command: "x".repeat(1000) })).rejects.toThrow(/maximum bytes exceeded/);
    await sandbox.runPassingScript("expect-jobs 4");
  });
});

describe("one server with accounts and TLS", () => {
  let certificates: ReturnType<typeof createCertificates>;
  const userKey = nkeys.createUser();
  const password = "correct horse";
  const [permissions] = /^permissions:.*?^}/ms.exec(readFileSync("docs/nats.md", "utf8"));
  const system = useCluster(
    defineNats({
      nodeCount: 1,
      getConfig(directory) {
        certificates = createCertificates(directory);
        const { ca, server } = certificates;
        return `tls { cert_file: "${server.cert}", key_file: "${server.key}", ca_file: "${ca}", verify: true }
          accounts {
            large { jetstream: enabled, users: [
              { user: minimal, password: "${password}", ${permissions} }
              { nkey: ${userKey.getPublicKey()} }
              { user: stranger, password: "${password}", permissions: { publish: "other" } }] }
            small { jetstream { max_file: 2000, max_mem: 1M }, users: [{ user: limited, password: "${password}" }] }
          }`;
      },
    }),
  );
  const createSandbox = (variables) =>
    system.createSandbox(undefined, {
      NATS_USER: "minimal",
      NATS_PASSWORD: password,
      NATS_CA: certificates.ca,
      NATS_CERT: certificates.client.cert,
      NATS_KEY: certificates.client.key,
      ...variables,
    });

  test("the least privileges serve every command, and an NKey is accepted", async () => {
    const script = "wait-healthy\njobsub\nexpect-job $jobid\njoblist\nexpect-acked jobs.tsv\njobpurge\nexpect-jobs 0";
    await createSandbox().runPassingScript(script, "--journal", "jobs.tsv");
    const client = await system.openClient(createSandbox());
    const { id, position } = await client.submit({ id: "0-0-1-0", command: "true" });
    expect(await client.deleteJob(id, position)).toMatchObject({ outcome: "acked" });
    const sandbox = createSandbox({ NATS_USER: "", NATS_PASSWORD: "", NATS_NKEY: "user.nk" });
    sandbox.write("user.nk", `${Buffer.from(userKey.getSeed())}\r\n`);
    await sandbox.runPassingScript("jobsub");
  });

  test.for([
    ["a wrong password", { NATS_PASSWORD: "wrong horse" }, /Authorization Violation.*NATS_PASSWORD/],
    ["an untrusted certificate", { NATS_CA: "" }, /not trusted.*NATS_CA/],
    ["a missing privilege", { NATS_USER: "stranger" }, /Permissions Violation for Publish to "\$JS\.API/],
  ])("%s is named, and is no loss", ([, variables, cause]) =>
    expectRefused(createSandbox(variables), cause, ["horse"]),
  );

  test("a full store is named, and is no loss", async () => {
    const sandbox = createSandbox({ NATS_USER: "limited" });
    const result = await sandbox.runScript(`jobsub\njobsub ${"x".repeat(3000)}`, "--journal", "jobs.tsv");
    expect(result).toMatchObject({ code: 1, err: expect.stringContaining("storage limit") });
    await sandbox.runPassingScript("expect-acked jobs.tsv");
  });
});
