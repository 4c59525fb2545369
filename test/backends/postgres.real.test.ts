import { chmodSync, copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { definePostgres } from "../servers/postgres.ts";
import { createCertificates } from "./certificates.ts";
import { useCluster } from "./cluster.ts";
import { parseMemberRows, testBackendContract } from "./contract.ts";
import { expectRefused } from "./refusals.ts";

const runSql = async (system, number, sql, database = "postgres") =>
  (
    await system.cli("psql", "-XAtq", `postgres://postgres@${system.addresses[number - 1]}/${database}`, "-c", sql)
  ).trim();

describe("a primary and two standbys", () => {
  const system = useCluster(definePostgres({ hba: "host all minimal all trust" }));
  const context = new AbortController();
  let primary = 1;
  const runOnPrimary = (sql) => runSql(system, primary, sql);
  const listStandbys = () => [1, 2, 3].filter((number) => number !== primary);

  async function setStandbyNames(names) {
    await runOnPrimary(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
    await runOnPrimary("SELECT pg_reload_conf(), pg_sleep(0.3)");
  }

  async function promote(number) {
    await runSql(system, number, "SELECT pg_promote()");
    primary = number;
    writeFileSync(join(system.dir, "primary"), system.addresses[number - 1].split(":")[1]);
  }

  // Does the work of a failover manager: when the primary alone is killed, the most advanced standby is promoted.
  beforeAll(() => {
    const kill = system.cluster.kill.bind(system.cluster);
    system.cluster.kill = async (number, signal) => {
      // `start` calls this too, for a node that is dead already, while the standbys may be starting.
      const isLivePrimary = number === primary && (await runOnPrimary("SELECT 1").then(Boolean, () => false));
      await kill(number, signal);
      if (!isLivePrimary) return;
      const sql = "SELECT pg_last_wal_receive_lsn() - '0/0'";
      const positions = await Promise.all(
        listStandbys().map((standby) => runSql(system, standby, sql).then(Number, () => 0)),
      );
      if (positions.every(Boolean)) await promote(listStandbys()[positions.indexOf(Math.max(...positions))]);
    };
  });

  testBackendContract(system, {
    hasInstanceIds: true,
    async addOtherJob(scope) {
      await runOnPrimary(`CREATE TABLE jobs AS SELECT '${scope}' AS scope, '0-0-1-0' AS id, 'true' AS command`);
      return async () => (await runOnPrimary("SELECT count(*) FROM jobs")) === "1";
    },
    remove: (scope, id) => runOnPrimary(`DELETE FROM xce_test_jobs WHERE scope = '${scope}' AND id = '${id}'`),
  });

  describe("replication", () => {
    beforeAll(() => system.cluster.up());

    test("PGREQUIRESSL=1 refuses a server without TLS", async () => {
      expect(await system.createSandbox(undefined, { PGREQUIRESSL: "1" }).runScript("jobsub")).toMatchObject({
        code: 1,
        err: expect.stringContaining("has no TLS"),
      });
    });

    test("a standby is read from its own copy, and its position shows its lag", async () => {
      const sandbox = system.createSandbox();
      await sandbox.runPassingScript("wait-healthy 30000");
      const { submit, replicas } = (await system.openBackend(sandbox)).backend;
      const [standby] = listStandbys();
      const [primaryAddress, address] = [system.addresses[primary - 1], system.addresses[standby - 1]];
      await runSql(system, standby, "SELECT pg_wal_replay_pause()");
      await expect.poll(() => runSql(system, standby, "SELECT pg_get_wal_replay_pause_state()")).toBe("paused");
      const ack = await submit("", { id: "0-0-1-0", command: "true" }, context);
      expect(ack).toEqual({ id: "0-0-1-0", node: primaryAddress, position: expect.stringMatching(/^\w+\/\w+$/) });
      // WAL that no commit flushes, as a read leaves behind.
      await runOnPrimary("SELECT pg_logical_emit_message(false, 'test', repeat('x', 20000))");
      const position = await replicas.getPosition(primaryAddress, context);
      expect(await replicas.getPosition(address, context)).toBeLessThan(position);
      expect((await replicas.readPage(address, {}, context)).jobs).toEqual([]);
      await runSql(system, standby, "SELECT pg_wal_replay_resume()");
      await expect
        .poll(() => replicas.getPosition(address, context), { timeout: 4000 })
        .toBeGreaterThanOrEqual(position);
      expect((await replicas.readPage(address, {}, context)).jobs).toMatchObject([{ id: "0-0-1-0", command: "true" }]);
    });

    test("a page is bounded by bytes, and the pages together hold every job", async () => {
      const sandbox = system.createSandbox();
      await sandbox.runPassingScript("jobsub\njobpurge");
      await runOnPrimary(`INSERT INTO xce_test_jobs
        SELECT '${sandbox.scope}', '0-0-' || n || '-0', repeat('x', 100000) FROM generate_series(1, 100) AS n`);
      const { readPage } = (await system.openBackend(sandbox)).backend;
      const first = await readPage("", {}, context);
      const second = await readPage("", { after: first.next }, context);
      expect([first.jobs.length, second.jobs.length, second.next]).toEqual([84, 16, undefined]);
      expect(new Set([...first.jobs, ...second.jobs].map(({ id }) => id)).size).toBe(100);
    });

    test("a commit whose wait for a synchronous standby is cancelled is unknown", async () => {
      const sandbox = system.createSandbox(undefined, { PGOPTIONS: "-c client_min_messages=error" });
      await sandbox.runPassingScript("jobsub");
      await setStandbyNames("absent");
      onTestFinished(() => setStandbyNames(""));
      expect(await sandbox.runPassingScript("members", "--json")).toContain('"synchronousStandbys":"absent"');
      const submission = sandbox.runScript("jobsub", "--journal", "jobs.tsv");
      const cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
      await expect.poll(() => runOnPrimary(cancel), { timeout: 4000 }).toBe("t");
      expect(await submission).toMatchObject({ code: 3, err: expect.stringContaining("synchronous replication") });
      expect(sandbox.read("jobs.tsv")).toMatch(/\tunknown\t/);
      await sandbox.runPassingScript("expect-jobs 2");
    });

    test("commits that wait for an absent standby do not pile up, and writes resume when it is no longer needed", async () => {
      const sandbox = system.createSandbox();
      await sandbox.runPassingScript("jobsub");
      await setStandbyNames("absent");
      onTestFinished(() => setStandbyNames(""));
      await sandbox.run(["load", "--journal", "jobs.tsv", "--duration", 3, "--concurrency", 4, "--timeout", 400]);
      expect(await sandbox.runScript("jobsub", "--timeout", 400)).toMatchObject({
        code: 3,
        err: expect.stringContaining("wait for a synchronous standby"),
      });
      // A second set of four can be sent before the first has waited for long enough to count as blocked.
      expect(await runOnPrimary("SELECT count(*) <= 8 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).toBe("t");
      await setStandbyNames("");
      await sandbox.runPassingScript("jobsub");
    });

    test("a user who cannot see the receivers' status finds streaming standbys healthy", async () => {
      await runOnPrimary("CREATE ROLE minimal LOGIN; GRANT SELECT ON xce_test_jobs TO minimal");
      const masters = system.masters.replace("postgres@", "minimal@");
      await system.createSandbox().runPassingScript("wait-healthy 10000", "--masters", masters);
    });

    test("of two writable servers the one on the higher timeline is the primary, in any order of the URL", async () => {
      const sandbox = system.createSandbox();
      await promote(listStandbys()[0]);
      const out = await sandbox.runPassingScript("jobsub\nmembers");
      expect(parseMemberRows(out).filter(({ role }) => role === "primary")).toHaveLength(2);
      expect(await runOnPrimary(`SELECT count(*) FROM xce_test_jobs WHERE scope = '${sandbox.scope}'`)).toBe("1");
      const reversed = `postgres://postgres@${system.addresses.toReversed()}/postgres?scope=${sandbox.scope}`;
      await sandbox.runPassingScript("expect-jobs 1", "--masters", reversed);
      expect(await sandbox.runScript("wait-healthy 300")).toMatchObject({
        code: 3,
        err: expect.stringContaining("old timeline"),
      });
    });
  });
});

describe("one server with passwords and TLS", () => {
  let certificates: ReturnType<typeof createCertificates>;
  const system = useCluster(
    definePostgres({
      nodeCount: 1,
      hba: "hostssl all tester all cert\nhostssl all all all scram-sha-256",
      getConfig(directory) {
        certificates = createCertificates(directory);
        const { ca, server } = certificates;
        return `ssl = on\nssl_ca_file = '${ca}'\nssl_cert_file = '${server.cert}'\nssl_key_file = '${server.key}'`;
      },
    }),
  );
  const password = "correct horse";
  const createSandbox = (user, variables, address = system.addresses[0]) => {
    const sandbox = system.createSandbox(undefined, { PGPASSWORD: password, ...variables });
    sandbox.env.XCE_MASTERS = `postgresql://${user}@${address}/postgres?scope=${sandbox.scope}`;
    return sandbox;
  };

  beforeAll(async () => {
    const isReady = () => runSql(system, 1, "SELECT 1").catch(() => "");
    while (!(await isReady()));
    // The statements of docs/postgres.md.
    await runSql(
      system,
      1,
      `CREATE TABLE xce_test_jobs (scope text COLLATE "C", id text COLLATE "C", command text NOT NULL, PRIMARY KEY (scope, id));
       CREATE ROLE minimal LOGIN PASSWORD '${password}'; CREATE ROLE stranger LOGIN PASSWORD '${password}'; CREATE ROLE tester LOGIN;
       GRANT SELECT, INSERT, DELETE ON xce_test_jobs TO minimal, tester`,
    );
  }, 30_000);

  test("the least privileges serve every command, with a password, a password file or a certificate", async () => {
    const script = "wait-healthy\njobsub\nexpect-job $jobid\njoblist\nexpect-acked jobs.tsv\njobpurge\nexpect-jobs 0";
    const verified = { PGSSLMODE: "verify-full", PGSSLROOTCERT: certificates.ca };
    await createSandbox("minimal", verified).runPassingScript(script, "--journal", "jobs.tsv");
    const { cert, key } = certificates.named;
    await createSandbox("tester", { ...verified, PGSSLCERT: cert, PGSSLKEY: key }).runPassingScript("jobsub");
    const sandbox = createSandbox("minimal", { PGPASSWORD: undefined });
    sandbox.write(".pgpass", `*:*:*:minimal:${password}\n`);
    chmodSync(sandbox.getPath(".pgpass"), 0o600);
    await sandbox.runPassingScript("jobsub");
  });

  test.for([
    ["a wrong password", "minimal", { PGPASSWORD: "wrong horse" }, /password authentication failed.*PGPASSWORD/],
    ["no password", "minimal", { PGPASSWORD: "" }, /requires a password; set PGPASSWORD/],
    ["an untrusted certificate", "minimal", { PGSSLMODE: "verify-full" }, /not trusted.*PGSSLROOTCERT/],
    ["a missing privilege", "stranger", {}, /permission denied.*SELECT, INSERT and DELETE/],
    ["a table outside the search_path", "minimal", { PGOPTIONS: "-c search_path=other" }, /search_path/],
  ])("%s is named, and is no loss", ([, user, variables, cause]) =>
    expectRefused(createSandbox(user, variables), cause, ["horse"]),
  );

  test("only verify-full checks the host name", async () => {
    const address = system.addresses[0].replace("127.0.0.1", "localhost");
    const runWithMode = (PGSSLMODE) =>
      createSandbox("minimal", { PGSSLMODE, PGSSLROOTCERT: certificates.ca }, address).runScript("expect-jobs 0");
    expect(await runWithMode("verify-ca")).toMatchObject({ code: 0 });
    expect(await runWithMode("verify-full")).toMatchObject({ code: 1, err: expect.stringContaining("another name") });
  });

  test("an idle connection that the server ends is replaced, and more submits than connections all commit", async () => {
    const { submit, countJobs } = (await system.openBackend(createSandbox("postgres"))).backend;
    const submitJob = (number) => submit("", { id: `0-0-${number}-0`, command: "true" }, new AbortController());
    await submitJob(1);
    const terminate = `SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
      WHERE application_name = 'xce_test' AND query LIKE 'INSERT%'`;
    expect(await runSql(system, 1, terminate)).toMatch(/^t/);
    await Promise.all(Array.from({ length: 100 }, (_, index) => submitJob(index + 2)));
    expect(await countJobs("", new AbortController())).toBe(101);
  });

  test.for([
    ["fails at its commit", "CONSTRAINT TRIGGER t AFTER", "INITIALLY DEFERRED", "RAISE check_violation", "refused"],
    ["stores no row", "TRIGGER t BEFORE", "", "RETURN NULL", "unknown"],
  ])("an INSERT that %s is not acknowledged", async ([, trigger, timing, body, outcome]) => {
    await runSql(
      system,
      1,
      `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN ${body}; END';
       CREATE ${trigger} INSERT ON xce_test_jobs ${timing} FOR EACH ROW EXECUTE FUNCTION f()`,
    );
    onTestFinished(() => runSql(system, 1, "DROP FUNCTION f CASCADE"));
    const sandbox = createSandbox("minimal");
    await sandbox.runScript("jobsub", "--journal", "jobs.tsv");
    expect(sandbox.read("jobs.tsv")).toContain(`\t${outcome}\t`);
  });

  test.for([
    ["all_tables", "ALL TABLES"],
    ["one_schema", "TABLES IN SCHEMA public"],
  ])("the table is not created where the publication %s would include it", async ([name, target]) => {
    await runSql(system, 1, `CREATE DATABASE ${name}`);
    await runSql(system, 1, `CREATE PUBLICATION ${name} FOR ${target}`, name);
    const masters = `postgres://postgres@${system.addresses[0]}/${name}`;
    expect(await system.createSandbox().runScript("jobsub", "--masters", masters)).toMatchObject({
      code: 1,
      err: expect.stringContaining(`publication ${name} would include xce_test_jobs`),
    });
    expect(await runSql(system, 1, "SELECT to_regclass('xce_test_jobs')", name)).toBe("");
  });

  test("a statement that waits for a lock ends with its timeout", async () => {
    const lock = runSql(system, 1, "BEGIN; LOCK xce_test_jobs; SELECT pg_sleep(2.5); COMMIT");
    const countBackends = (event) =>
      runSql(system, 1, `SELECT count(*) FROM pg_stat_activity WHERE wait_event = '${event}'`);
    await expect.poll(() => countBackends("PgSleep")).toBe("1");
    expect((await createSandbox("minimal").runScript("jobsub", "--timeout", 500)).code).toBe(3);
    await expect.poll(() => countBackends("relation"), { timeout: 1000 }).toBe("0");
    await lock;
  });

  test("the root certificate in ~/.postgresql is verified, and a revocation list there is refused", async () => {
    const sandbox = createSandbox("minimal", { PGSSLMODE: "require" });
    mkdirSync(sandbox.getPath(".postgresql"));
    copyFileSync(certificates.stranger.cert, sandbox.getPath(".postgresql/root.crt"));
    expect(await sandbox.runScript("jobsub")).toMatchObject({ code: 1, err: expect.stringContaining("not trusted") });
    copyFileSync(certificates.ca, sandbox.getPath(".postgresql/root.crt"));
    await sandbox.runPassingScript("jobsub");
    sandbox.write(".postgresql/root.crl", "");
    expect(await sandbox.runScript("jobsub")).toMatchObject({ code: 2, err: expect.stringContaining("root.crl") });
  });

  test("the least privileges show the cluster's system identifier", async () => {
    const sandbox = createSandbox("minimal");
    await sandbox.runPassingScript("jobsub", "--journal", "jobs.tsv");
    const identifier = await runSql(system, 1, "SELECT system_identifier FROM pg_control_system()");
    expect(sandbox.read("jobs.tsv")).toContain(`# instance ${identifier}\n`);
  });

  test("a dropped table is a loss, and a read does not create it again", async () => {
    await runSql(system, 1, "CREATE DATABASE other");
    const sandbox = system.createSandbox();
    sandbox.env.XCE_MASTERS = `postgres://postgres@${system.addresses[0]}/other`;
    await sandbox.runPassingScript("jobsub", "--journal", "jobs.tsv");
    await runSql(system, 1, "DROP TABLE xce_test_jobs", "other");
    expect((await sandbox.runScript("wait-healthy\nexpect-acked jobs.tsv")).code).toBe(4);
    expect(await runSql(system, 1, "SELECT to_regclass('xce_test_jobs')", "other")).toBe("");
  });
});
