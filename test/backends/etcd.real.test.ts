import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { generateId } from "../../src/client/ids.ts";
import { freePorts } from "../../src/platform/ports.ts";
import { defineEtcd } from "../servers/etcd.ts";
import { readCodeBlocks, runDocumentedCommand } from "../support/docs.ts";
import { createCertificates } from "./certificates.ts";
import { useCluster } from "./cluster.ts";
import { extractIds, readAllPages, testBackendContract } from "./contract.ts";
import { createFailureMatcher, expectRefused, expectSoakRefused } from "./refusals.ts";

describe("etcd", () => {
  const system = useCluster(defineEtcd());

  test("the command in the docs works", async () => {
    const sandbox = system.createSandbox(undefined, { SERVERS: system.addresses.join(",") });
    const result = await runDocumentedCommand(sandbox, readCodeBlocks("etcd.md", "sh")[0]);
    expect(result).toMatchObject({ code: 0, out: expect.stringContaining("removed=1") });
  });

  test("a user is not needed where there are no accounts", async () => {
    expect(
      await system.createSandbox(undefined, { ETCDCTL_USER: "nobody:hunter2" }).runPassingScript("jobsub\njobpurge"),
    ).toContain("removed=1");
  });

  test("TLS to a member that has none is never an answer", async () => {
    const masters = system.masters.replace("etcd:", "etcd+https:");
    const { code, out } = await system
      .createSandbox()
      .runScript("expect-jobs 0", "--masters", masters, "--timeout", 500);
    expect({ answered: code === 0 || code === 4, out }).toEqual({ answered: false, out: "" });
  });

  testBackendContract(system, {
    hasInstanceIds: true,
    async addOtherJob(scope) {
      const keys = [`xce-test/${scope}/notes`, `xce-test/${scope}0/0-0-1-0`, `xce-test/${scope}`, "0-0-1-0"];
      for (const key of keys) await system.cli("etcdctl", "put", key, "theirs");
      return async () => (await system.cli("etcdctl", "get", "--prefix", "")).match(/theirs/g).length === keys.length;
    },
    remove: (scope, id) => system.cli("etcdctl", "del", `xce-test/${scope}/${id}`),
  });
});

describe("one etcd member", () => {
  const system = useCluster(defineEtcd({ size: 1 }));

  test("a long list is complete behind a proxy that does not pass gRPC", async () => {
    const proxy = createServer((incoming, outgoing) => {
      const { method, url } = incoming;
      incoming.pipe(request(system.env.ETCDCTL_ENDPOINTS + url, { method }, (reply) => reply.pipe(outgoing)));
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => proxy.close());
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy");
    const url = `etcd://127.0.0.1:${proxy.address().port}/${sandbox.scope}`;
    // A journal belongs to the addresses that it was written with.
    await sandbox.run(["load", "--masters", url, "--journal", "jobs.tsv", "--count", 2500]);
    expect(await sandbox.runPassingScript(`client ${url}\nexpect-acked jobs.tsv`)).toContain("checked=2500");
  });

  test("200,000 jobs are all listed, checked and purged", async () => {
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy");
    const ids = Array.from({ length: 200_000 }, () => generateId());
    const buildPut = (id) => ({ request_put: { key: btoa(`xce-test/${sandbox.scope}/${id}`), value: btoa("true") } });
    for (let index = 0; index < ids.length; index += 125) {
      const body = JSON.stringify({ success: ids.slice(index, index + 125).map(buildPut) });
      expect((await fetch(`${system.env.ETCDCTL_ENDPOINTS}/v3/kv/txn`, { method: "POST", body })).status).toBe(200);
    }
    ids.sort();
    const listed = await sandbox.runPassingScript("expect-jobs 200000\njoblist");
    expect(extractIds(listed).join() === ids.join()).toBe(true);
    expect(listed.match(/ true$/gm)).toHaveLength(200_000);

    sandbox.write(
      "jobs.tsv",
      `# xce-journal 1 scope=${sandbox.scope}\n${ids.map((id) => `${id}\tacked\t1.0\t2.0\n`).join("")}`,
    );
    await system.cli("etcdctl", "del", `xce-test/${sandbox.scope}/${ids[150_000]}`);
    expect((await sandbox.runScript("expect-acked --lost lost.txt jobs.tsv")).code).toBe(4);
    expect(sandbox.read("lost.txt")).toBe(`${ids[150_000]}\n`);
    expect(await sandbox.runPassingScript("jobpurge\nexpect-jobs 0")).toContain("removed=199999\n");
  });
});

describe("etcd with a learner", () => {
  const system = useCluster(defineEtcd({ size: 1 }));

  test("a learner is a healthy follower with a readable copy, and no voter", async () => {
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy");
    await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 100]);
    const [port] = await freePorts(2);
    const [clientUrl, peerUrl] = [port, port + 1].map((number) => `http://127.0.0.1:${number}`);
    const addLearner = () => system.cli("etcdctl", "member", "add", "learner", "--learner", `--peer-urls=${peerUrl}`);
    const [, initialCluster] = /ETCD_INITIAL_CLUSTER="(.*)"/.exec(
      await vi.waitFor(addLearner, { timeout: 30_000, interval: 500 }),
    );
    const flags = [
      `--name=learner --data-dir=${sandbox.getPath("learner")} --initial-cluster=${initialCluster}`,
      `--listen-client-urls=${clientUrl} --advertise-client-urls=${clientUrl} --initial-cluster-state=existing`,
      `--listen-peer-urls=${peerUrl} --initial-advertise-peer-urls=${peerUrl}`,
    ];
    spawn("etcd", flags.join(" ").split(" "), {
      env: { PATH: process.env.PATH, XCE_SANDBOX: sandbox.dir },
      stdio: "ignore",
    });

    // The voter is named by an address other than the one that it advertises.
    const [learner, voter] = [`127.0.0.1:${port}`, system.addresses[0].replace("127.0.0.1", "localhost")];
    sandbox.env.XCE_MASTERS = `etcd://${learner},${voter}/${sandbox.scope}`;
    expect(await sandbox.runPassingScript("wait-healthy 60000\njobsub\nmembers")).toContain(
      `1 ${learner} follower\n2 ${voter} primary\n`,
    );
    const { backend, context } = await system.openBackend(sandbox);
    const members = await backend.listMembers(context);
    expect((await backend.describeCluster(voter, context)).voters).toEqual([
      { id: members[1].id, address: system.addresses[0] },
    ]);
    const readLearner = () => readAllPages((request) => backend.replicas.readPage(learner, request, context));
    await expect.poll(async () => (await readLearner()).jobs.length).toBe(101);
  });
});

describe("etcd with a small quota", () => {
  const system = useCluster(defineEtcd({ size: 1, flags: ["--quota-backend-bytes=200000"] }));

  test("a full database is named, and what it acknowledged is still found", async () => {
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy");
    // One job crosses the quota at once, before the load has read how much of it is in use.
    await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 20]);
    const load = await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 1000, "--payload-bytes", 250_000]);
    expect(load).toMatchObject({ code: 3, err: expect.stringMatching(/refuses every job.*database space exceeded/) });
    expect(await sandbox.runScript("jobsub")).toMatchObject({
      code: 1,
      err: expect.stringContaining("space exceeded"),
    });
    expect(await sandbox.runPassingScript("expect-acked jobs.tsv")).toMatch(/checked=\d{2,}/);
    expect(await sandbox.runScript("wait-healthy 1000")).toEqual(createFailureMatcher(3, /alarm NOSPACE/));
  });
});

describe("etcd with a quota that a load approaches", () => {
  const system = useCluster(defineEtcd({ size: 1, flags: ["--quota-backend-bytes=4000000"] }));

  test("the load stops short of it, so other clients can still write", async () => {
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy");
    const runLoad = (...flags) => sandbox.run(["load", "--journal", "jobs.tsv", "--payload-bytes", 500, ...flags]);
    expect((await runLoad("--count", 3000)).code).toBe(0);
    const load = await runLoad("--count", 5000, "--rate", 200);
    expect(load).toMatchObject({ code: 3, err: expect.stringMatching(/of 4000000 bytes of etcd's quota/) });
    expect(await system.cli("etcdctl", "put", "theirs", "value")).toBe("OK\n");
  });
});

describe("etcd under --client-cert-auth, with a certificate that is only for a server", () => {
  const system = useCluster({
    async layOut(site) {
      const { ca, serverOnly, client } = createCertificates(site.dir);
      const flags = [`--cert-file=${serverOnly.cert}`, `--key-file=${serverOnly.key}`, `--trusted-ca-file=${ca}`];
      const layout = await defineEtcd({ size: 1, https: true, flags: [...flags, "--client-cert-auth"] }).layOut(site);
      return { ...layout, env: { ETCDCTL_CACERT: ca, ETCDCTL_CERT: client.cert, ETCDCTL_KEY: client.key } };
    },
  });

  test.for(["wait-healthy 500", "jobsub"])("%s names the certificate's usage", async (line) => {
    const getError = async () => (await system.createSandbox().runScript(line, "--timeout", 500)).err;
    await expect.poll(getError, { timeout: 20_000 }).toContain("must allow clientAuth");
  });
});

describe("etcd with TLS, client certificates and accounts", () => {
  const files = {};
  const system = useCluster({
    async layOut(site) {
      const { ca, server, client } = Object.assign(files, createCertificates(site.dir));
      const tls = [`--cert-file=${server.cert}`, `--key-file=${server.key}`, `--trusted-ca-file=${ca}`];
      const flags = [...tls, "--client-cert-auth", "--auth-token-ttl=1", "--bcrypt-cost=4"];
      const layout = await defineEtcd({ size: 1, https: true, flags }).layOut(site);
      Object.assign(layout.env, { ETCDCTL_CACERT: ca, ETCDCTL_CERT: client.cert, ETCDCTL_KEY: client.key });
      return layout;
    },
  });
  const createUserSandbox = (variables) =>
    system.createSandbox(undefined, { ETCDCTL_USER: "tester:right:horse", ...variables });

  beforeAll(async () => {
    const runEtcdctl = (line) =>
      system.cli("etcdctl", "--dial-timeout=30s", "--command-timeout=30s", ...line.split(" "));
    for (const line of [
      "user add root:root-secret",
      "user grant-role root root",
      "user add outsider:outsider-secret",
      "user add tester --new-user-password right:horse",
      "role add testers",
      "role grant-permission testers --prefix readwrite xce-test/",
      "user grant-role tester testers",
      "auth enable",
    ]) {
      await runEtcdctl(line);
    }
  });

  test("a user with only the documented permission can do everything, on a long list too", async () => {
    const sandbox = createUserSandbox({ ETCDCTL_USER: "tester", ETCDCTL_PASSWORD: "right:horse" });
    expect((await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 2500])).code).toBe(0);
    expect(await sandbox.runPassingScript("wait-healthy\nexpect-acked jobs.tsv\njobpurge")).toMatch(
      /checked=2500.*\n.*removed=2500/,
    );
  });

  test("a token that expires, or is lost in a restart, is renewed", async () => {
    const { child, seen, done } = createUserSandbox().start();
    const submitJob = async (count) => {
      child.stdin.write("wait-primary\njobsub\n");
      await expect.poll(() => extractIds(seen.out).length, { timeout: 30_000 }).toBe(count);
    };
    await submitJob(1);
    await sleep(3000);
    await submitJob(2);
    await system.cluster.kill(1);
    await system.cluster.start(1);
    await submitJob(3);
    child.stdin.end("expect-jobs 3\n");
    expect(await done).toMatchObject({ code: 0, err: "" });
  });

  test.each([
    ["a wrong password", () => ({ ETCDCTL_USER: "tester:wrong-horse" }), /authentication failed.*ETCDCTL_USER/],
    ["no user", () => ({ ETCDCTL_USER: "" }), /(user name is empty|permission denied).*ETCDCTL_USER/],
    ["a common name", () => ({ ETCDCTL_CERT: files.named.cert, ETCDCTL_KEY: files.named.key }), /CommonName/],
    ["a user with no role", () => ({ ETCDCTL_USER: "outsider:outsider-secret" }), /permission denied/],
    ["an untrusted server", () => ({ ETCDCTL_CACERT: "" }), /not trusted.*ETCDCTL_CACERT/],
    ["verification turned off", () => ({ ETCDCTL_CACERT: "", NODE_TLS_REJECT_UNAUTHORIZED: "0" }), /not trusted/],
    ["no client certificate", () => ({ ETCDCTL_CERT: "", ETCDCTL_KEY: "" }), /client certificate.*ETCDCTL_CERT/],
    [
      "an untrusted client",
      () => ({ ETCDCTL_CERT: files.stranger.cert, ETCDCTL_KEY: files.stranger.key }),
      /client certificate.*ETCDCTL_CERT/,
    ],
  ])("%s is refused by name", (_, variables, cause) =>
    expectRefused(createUserSandbox(variables()), cause, ["horse", "-secret"]),
  );

  test("a soak with a wrong password is an error that does not show it", () =>
    expectSoakRefused(
      createUserSandbox({ ETCDCTL_USER: "tester:wrong-horse" }),
      /authentication failed/,
      "wrong-horse",
    ));

  test("a URL without TLS gets a hint", async () => {
    const { code, err } = await createUserSandbox().runScript(
      "joblist",
      "--masters",
      `etcd://${system.addresses}`,
      "--timeout",
      500,
    );
    expect(err).toContain("write etcd+https://");
    expect(code).toBe(3);
  });
});
