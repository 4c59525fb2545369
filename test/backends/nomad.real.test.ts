import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { defineNomad } from "../servers/nomad.ts";
import { createSandbox } from "../support/binary.ts";
import { readCodeBlocks, runDocumentedCommand } from "../support/docs.ts";
import { createCertificates } from "./certificates.ts";
import { useCluster } from "./cluster.ts";
import { extractIds, parseMemberRows, readAllPages, testBackendContract } from "./contract.ts";
import { expectRefused, expectSoakRefused } from "./refusals.ts";

// By default a server that returns waits ten seconds for its vote.
const autopilot = { server_stabilization_time: "1s" };

describe("Nomad", () => {
  const system = useCluster(defineNomad({ config: { autopilot } }));

  test("the command in the docs works", async () => {
    const sandbox = system.createSandbox(undefined, { SERVERS: system.addresses.join(",") });
    const result = await runDocumentedCommand(sandbox, readCodeBlocks("nomad.md", "sh")[0]);
    expect(result).toMatchObject({ code: 0, out: expect.stringContaining("removed=1") });
  });

  test("a purge of several batches deletes every job", async () => {
    const sandbox = system.createSandbox();
    expect((await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 1100])).code).toBe(0);
    expect(await sandbox.runPassingScript("jobpurge\nexpect-jobs 0")).toContain("removed=1100\n");
  });

  test("concurrent purges both succeed", async () => {
    const sandbox = system.createSandbox();
    expect((await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 200])).code).toBe(0);
    await Promise.all([sandbox.runPassingScript("jobpurge"), sandbox.runPassingScript("jobpurge")]);
    await sandbox.runPassingScript("expect-jobs 0");
  });

  test("a job gets no evaluation, so no scheduler or batch queue ever holds it", async () => {
    const sandbox = system.createSandbox();
    const [id] = extractIds(await sandbox.runPassingScript("jobsub"));
    const path = `/v1/job/xce-test.${sandbox.scope}.${id}`;
    const fetchJson = async (suffix) => (await fetch(system.env.NOMAD_ADDR + path + suffix)).json();
    expect(await fetchJson("")).toMatchObject({ Type: "batch" });
    expect(await fetchJson("/evaluations")).toEqual([]);
  });

  test("a namespace that allows only some task drivers accepts jobs", async () => {
    const sandbox = system.createSandbox(undefined, { NOMAD_NAMESPACE: "restricted" });
    const capabilities =
      'capabilities {\nenabled_task_drivers = ["exec", "docker"]\ndisabled_task_drivers = ["exec"]\n}';
    sandbox.write("namespace.hcl", `name = "restricted"\n${capabilities}`);
    await system.cli("nomad", "namespace", "apply", sandbox.getPath("namespace.hcl"));
    expect((await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 30])).out).toContain("acked=30 refused=0");
    await sandbox.runPassingScript("expect-acked jobs.tsv\njobpurge");
  });

  test("a leader that resumes from a pause hides no job, even from a URL that names it alone", async () => {
    const sandbox = system.createSandbox();
    const { number, address } = parseMemberRows(await sandbox.runPassingScript("wait-healthy 60000\nmembers")).find(
      ({ role }) => role === "primary",
    );
    const others = system.addresses.filter((other) => other !== address);
    const getFlags = (addresses) => ["--timeout", 60_000, "--masters", `nomad://${addresses}/${sandbox.scope}`];
    system.cluster.signal(number, "SIGSTOP");
    onTestFinished(() => system.cluster.signal(number, "SIGCONT"));
    // A follower would forward a request to the paused leader, so the new one is awaited first.
    await expect
      .poll(() => sandbox.runPassingScript("members", ...getFlags(others)), { timeout: 60_000 })
      .toMatch(/primary/);
    const [id] = extractIds(await sandbox.runPassingScript("jobsub", ...getFlags(others)));
    const checks = [`expect-job ${id}`, "expect-jobs 1"].map((line) =>
      sandbox.runPassingScript(line, ...getFlags([address])),
    );
    // The requests wait in the paused server's sockets, and are the first that it serves.
    await sleep(1000);
    system.cluster.signal(number, "SIGCONT");
    await Promise.all(checks);
  });

  test("a server that is replaying its log fails or has every job, and is never an empty replica", async () => {
    const sandbox = system.createSandbox();
    const { number, address } = parseMemberRows(await sandbox.runPassingScript("wait-healthy 60000\nmembers")).find(
      ({ role }) => role === "follower",
    );
    await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 100]);
    const { backend, context } = await system.openBackend(sandbox);
    await system.cluster.kill(number);
    await system.cluster.start(number);
    const readReplica = () => readAllPages((request) => backend.replicas.readPage(address, request, context));
    expect((await vi.waitFor(readReplica, { timeout: 60_000, interval: 20 })).jobs).toHaveLength(100);
  });

  test("a namespace that does not exist is not an empty one", async () => {
    const sandbox = system.createSandbox(undefined, { NOMAD_NAMESPACE: "absent" });
    await expectRefused(sandbox, /no namespace "absent"/);
    expect(await sandbox.runScript("jobsub")).toMatchObject({
      code: 1,
      err: expect.stringContaining("nonexistent namespace"),
    });
  });

  test("a journal of another namespace is a usage error, and not a loss", async () => {
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy 60000");
    await system.cli("nomad", "namespace", "apply", "other");
    const runInNamespace = (namespace, line) =>
      sandbox.runShell(
        `echo ${line} | NOMAD_NAMESPACE=${namespace} xce_test --detailed-exit-code --journal ${namespace}.tsv`,
      );
    for (const [own, other] of [
      ["other", "default"],
      ["default", "other"],
    ]) {
      expect((await runInNamespace(own, "jobsub")).code).toBe(0);
      expect((await runInNamespace(own, `expect-acked ${own}.tsv`)).out).toContain("checked=1 ");
      expect(await runInNamespace(other, `expect-acked ${own}.tsv`)).toMatchObject({
        code: 2,
        err: expect.stringMatching(`namespace "${own}".*"${other}"`),
      });
    }
  });

  test("TLS to a server that has none is refused by name", () =>
    expectRefused(
      system.createSandbox("tls", { XCE_MASTERS: `nomad+https://${system.addresses}/tls` }),
      /does not speak TLS/,
    ));

  testBackendContract(system, {
    hasInstanceIds: true,
    async addOtherJob(scope) {
      const names = [`xce-test.${scope}.0-0-1-0-notes`, `xce-test.${scope}x.0-0-1-0`, "0-0-1-0"];
      const file = join(system.dir, "theirs.json");
      for (const ID of names) {
        const TaskGroups = [{ Name: "work", Tasks: [{ Name: "work", Driver: "exec", Config: { command: "true" } }] }];
        writeFileSync(file, JSON.stringify({ Job: { ID, Type: "batch", TaskGroups } }));
        await system.cli("nomad", "job", "run", "-detach", "-json", file);
      }
      return async () => {
        const rows = (await system.cli("nomad", "job", "status")).split("\n");
        return names.every((name) => rows.some((row) => row.startsWith(`${name} `) && row.includes("pending")));
      };
    },
    remove: (scope, id) => system.cli("nomad", "job", "stop", "-detach", "-purge", `xce-test.${scope}.${id}`),
  });
});

describe("one Nomad server", () => {
  const system = useCluster(defineNomad({ size: 1 }));

  test("20,000 jobs are all listed, after a load wider than its connection limit and a garbage collection", async () => {
    const sandbox = system.createSandbox();
    await sandbox.runPassingScript("wait-healthy");
    const flags = ["--count", 20_000, "--concurrency", 128, "--timeout", 60_000];
    expect((await sandbox.run(["load", "--journal", "jobs.tsv", ...flags])).out).toContain(
      "acked=20000 refused=0 unknown=0",
    );
    await system.cli("nomad", "system", "gc");
    const listed = await sandbox.runPassingScript(
      "joblist\nexpect-acked jobs.tsv\nexpect-jobs 20000",
      "--timeout",
      60_000,
    );
    expect(extractIds(listed).sort().join() === extractIds(sandbox.read("jobs.tsv")).sort().join()).toBe(true);
    expect(listed.match(/^0-0-(\d+)-0 +pending +true \1\d+$/gm)).toHaveLength(20_000);
  });
});

test("a node that runs other jobs runs none of ours", async () => {
  const sandbox = createSandbox({ XCE_MASTERS: "nomad://127.0.0.1:4646" });
  const denied = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault";
  const agent = {
    data_dir: sandbox.getPath("data"),
    bind_addr: "127.0.0.1",
    advertise: { http: "127.0.0.1", rpc: "127.0.0.1", serf: "127.0.0.1" },
    server: { enabled: true, bootstrap_expect: 1 },
    client: {
      enabled: true,
      network_interface: "lo",
      cpu_total_compute: 1000,
      options: { "fingerprint.denylist": denied, "driver.allowlist": "raw_exec", "driver.raw_exec.enable": "1" },
    },
    disable_update_check: true,
    consul: { auto_advertise: false, server_auto_join: false, client_auto_join: false },
  };
  sandbox.write("agent.json", JSON.stringify(agent));
  const Tasks = [
    { Name: "work", Driver: "raw_exec", Config: { command: "touch", args: [sandbox.getPath("theirs-ran")] } },
  ];
  sandbox.write(
    "theirs.json",
    JSON.stringify({ Job: { ID: "theirs", Type: "batch", TaskGroups: [{ Name: "work", Tasks }] } }),
  );
  sandbox.write(
    "scenario",
    `set -e
    ip link set lo up
    mount -t tmpfs none /sys/fs/cgroup
    unshare --map-user=1000 --map-group=1000 nomad agent -config agent.json >agent.log 2>&1 &
    printf 'wait-primary\\njobsub touch ${sandbox.getPath("ours-ran")}\\n' | xce_test
    nomad job run -detach -json theirs.json
    timeout 60 sh -c 'until [ -e theirs-ran ]; do sleep 0.1; done'
    printf 'jobsub\\n!sleep 2\\njoblist\\n' | xce_test >listed
    nomad operator api /v1/allocations >allocations </dev/null`,
  );
  // A client agent fingerprints and changes its host, so it gets a network and processes of its own, and no cgroups.
  const { code, err } = await sandbox.runShell("unshare --map-root-user --net --mount-proc --pid --fork sh scenario");
  expect(code, err + sandbox.read("agent.log")).toBe(0);
  expect(JSON.parse(sandbox.read("allocations")).map(({ JobID }) => JobID)).toEqual(["theirs"]);
  expect(sandbox.read("listed").match(/ pending /g)).toHaveLength(2);
});

describe("Nomad with TLS, client certificates and ACLs", () => {
  const files = {};
  const tokens = {};
  const system = useCluster({
    async layOut(site) {
      const { ca, server, client } = Object.assign(files, createCertificates(site.dir));
      const tls = { http: true, ca_file: ca, cert_file: server.cert, key_file: server.key, verify_https_client: true };
      const layout = await defineNomad({ config: { tls, autopilot, acl: { enabled: true } } }).layOut(site);
      Object.assign(layout.env, { NOMAD_CACERT: ca, NOMAD_CLIENT_CERT: client.cert, NOMAD_CLIENT_KEY: client.key });
      return layout;
    },
  });
  const createTokenSandbox = (variables) =>
    system.createSandbox(undefined, { NOMAD_TOKEN: tokens.documented, NOMAD_NAMESPACE: "team", ...variables });
  const wrongToken = "11111111-2222-4333-8444-555555555555";

  beforeAll(async () => {
    const createSecret = async (...args) => JSON.parse(await system.cli("nomad", "acl", ...args, "-json")).SecretID;
    await vi.waitFor(() => createSecret("bootstrap").then((token) => (system.env.NOMAD_TOKEN = token)), {
      timeout: 60_000,
      interval: 250,
    });
    await system.cli("nomad", "namespace", "apply", "team");
    const documented = readCodeBlocks("nomad.md", "hcl")[0].replace("default", "team");
    const policies = {
      documented,
      withoutList: documented.replace('"list-jobs", ', ""),
      withoutAgent: documented.replace(/^agent.*/m, ""),
    };
    for (const [name, rules] of Object.entries(policies)) {
      writeFileSync(join(system.dir, "policy.hcl"), rules);
      await system.cli("nomad", "acl", "policy", "apply", name, join(system.dir, "policy.hcl"));
      tokens[name] = await createSecret("token", "create", "-policy", name);
    }
  });

  test("a token with only the documented policy can do everything, through a cold restart too", async () => {
    const sandbox = createTokenSandbox({ NOMAD_TLS_SERVER_NAME: "server.global.nomad" });
    await sandbox.runPassingScript("wait-healthy\nexpect-jobs 0\njobsub\nexpect-job $jobid");
    await Promise.all([1, 2, 3].map((number) => system.cluster.kill(number)));
    const load = sandbox.run(["load", "--journal", "jobs.tsv", "--count", 50, "--timeout", 60_000]);
    await system.cluster.up();
    await sandbox.runPassingScript("wait-healthy 60000");
    expect((await load).out).toContain("acked=50 refused=0 unknown=0");
    expect(await sandbox.runPassingScript("expect-acked jobs.tsv\njobpurge")).toContain("removed=51\n");
  });

  test.each([
    ["a wrong token", () => ({ NOMAD_TOKEN: wrongToken }), /Permission denied.*NOMAD_TOKEN/],
    ["no token", () => ({ NOMAD_TOKEN: "" }), /Permission denied.*NOMAD_TOKEN/],
    [
      "a token that may submit and not list",
      () => ({ NOMAD_TOKEN: tokens.withoutList }),
      /Permission denied.*list-jobs/,
    ],
    ["a namespace that the token cannot see", () => ({ NOMAD_NAMESPACE: "" }), /Permission denied.*NOMAD_NAMESPACE/],
    ["an untrusted server", () => ({ NOMAD_CACERT: "", NOMAD_SKIP_VERIFY: "1" }), /not trusted.*NOMAD_CACERT/],
    ["another server name", () => ({ NOMAD_TLS_SERVER_NAME: "server.other.nomad" }), /certificate for another name/],
    ["no client certificate", () => ({ NOMAD_CLIENT_CERT: "", NOMAD_CLIENT_KEY: "" }), /NOMAD_CLIENT_CERT/],
    [
      "an untrusted client",
      () => ({ NOMAD_CLIENT_CERT: files.stranger.cert, NOMAD_CLIENT_KEY: files.stranger.key }),
      /NOMAD_CLIENT_CERT/,
    ],
  ])("%s is refused by name", (_, variables, cause) =>
    expectRefused(createTokenSandbox(variables()), cause, [wrongToken, ...Object.values(tokens)]),
  );

  test("a token that cannot read agents is told so, and not that the servers are starting", async () => {
    const result = await createTokenSandbox({ NOMAD_TOKEN: tokens.withoutAgent }).runScript("jobsub\nmembers");
    expect(result).toMatchObject({ code: 1, err: expect.stringMatching(/^stdin:2: .*to read agents/) });
  });

  test("a soak with a wrong token is an error that does not show it", () =>
    expectSoakRefused(createTokenSandbox({ NOMAD_TOKEN: wrongToken }), /Permission denied/, wrongToken));

  test("a URL without TLS is refused by name", async () => {
    const result = await createTokenSandbox().runScript("joblist", "--masters", `nomad://${system.addresses}`);
    expect(result).toMatchObject({ code: 1, err: expect.stringContaining('add "+https"') });
  });
});
