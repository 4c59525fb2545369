import { appendFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { defineSlurm } from "../servers/slurm.ts";
import { useCluster } from "./cluster.ts";
import { extractIds, parseMemberRows, parseOutcomes, testBackendContract } from "./contract.ts";
import { createFailureMatcher } from "./refusals.ts";

describe("Slurm", () => {
  const system = useCluster(
    defineSlurm({
      settings: ["MaxJobCount=600", "MessageTimeout=3", "TCPTimeout=2", "PartitionName=secret Nodes=worker Hidden=YES"],
    }),
  );
  const listQueue = async (format, ...args) =>
    (await system.cli("squeue", "--noheader", "--all", `--format=${format}`, ...args)).split("\n").slice(0, -1);
  const submitJob = async (...args) =>
    (await system.cli("sbatch", "--parsable", "--hold", "--wrap=true", ...args)).trim();

  testBackendContract(system, {
    hasDeletes: false,
    members: 2,
    arrays: true,
    hasReplicas: false,
    hasMemberIds: false,
    keepsCancelledJobs: true,
    async addOtherJob(scope) {
      const own = `xce-test.${scope}.0-0-1-0`;
      const names = [`${own}x`, `x${own}`, `xce-test.${scope}.notes`, `theirs\n${own}`];
      const numbers = await Promise.all(
        names.map((name) => submitJob(`--job-name=${name}`, `--comment=\n${own}|1|N/A`)),
      );
      return async () => (await listQueue("%i", `--jobs=${numbers}`, "--states=PENDING")).length === names.length;
    },
    remove: (scope, id) => system.cli("scancel", `--name=xce-test.${scope}.${id}`),
    /** The controller saves its jobs within five seconds, all together, so the last one in the file shows that the rest are saved. */
    async settle() {
      const name = `marker-${crypto.randomUUID()}`;
      await submitJob(`--job-name=${name}`);
      const isSaved = () => readFileSync(join(system.dir, "state/job_state"), "latin1").includes(name);
      await expect.poll(isSaved, { timeout: 30_000 }).toBe(true);
    },
  });

  describe("beyond the contract", () => {
    const createHealthySandbox = async (...args) => {
      await system.cluster.up();
      await system.createSandbox().runPassingScript("wait-healthy 60000");
      return system.createSandbox(...args);
    };

    test("a job cannot run, even when released, and holds neither the user's command nor the environment", async () => {
      const sandbox = await createHealthySandbox("inert", { PRIVATE: "do-not-store" });
      const text = "--partition=none $(touch ran) `touch ran`; %j \\n";
      const [id] = extractIds(await sandbox.runPassingScript(`jobsub touch ${text}`));
      expect(await sandbox.runPassingScript("joblist")).toContain(` touch ${text}\n`);
      const [number] = await listQueue("%i", `--name=xce-test.inert.${id}`);
      expect(await listQueue("%r", `--jobs=${number}`)).toEqual(["JobHeldUser"]);
      await system.cli("scontrol", "release", number);
      const [start] = await listQueue("%S", `--jobs=${number}`);
      expect(new Date(start).getFullYear()).toBeGreaterThan(new Date().getFullYear() + 5);
      const stored = await sandbox.runShell(`cat ${system.dir}/state/hash.*/job.${number}/*; ls ran`);
      expect(stored).toMatchObject({ out: expect.stringMatching(/\ntrue\n/), err: expect.stringContaining("ran") });
      expect(stored.out).not.toMatch(/touch|do-not-store/);
    });

    test("inherited variables hide no job, and cancel no other", async () => {
      const sandbox = await createHealthySandbox("steered", {
        SBATCH_ARRAY_INX: "1-5",
        SBATCH_JOB_NAME: "other",
        SBATCH_WAIT: "1",
        SBATCH_PARTITION: "secret",
        SQUEUE_STATES: "RUNNING",
        SQUEUE_PARTITION: "main",
        SCANCEL_PARTITION: "main",
        SLURM_CLUSTERS: "elsewhere",
      });
      await sandbox.runPassingScript("jobsub\nexpect-jobs 1");
      expect(await listQueue("%j", "--partition=secret")).toEqual([expect.stringMatching(/^xce-test\.steered\./)]);
      await sandbox.runPassingScript("jobpurge\nexpect-jobs 0");
      expect(await listQueue("%T", "--partition=secret", "--states=all")).toEqual(["CANCELLED"]);
    });

    test("a missing job that is older than MinJobAge may have been cancelled, unless the check is strict", async () => {
      const sandbox = await createHealthySandbox();
      await sandbox.runPassingScript("jobsub", "--journal", "jobs.tsv");
      appendFileSync(sandbox.getPath("jobs.tsv"), `0-0-1-0\tacked\t${Date.now() - 11_000}\t${Date.now() - 11_000}\n`);
      expect(await sandbox.runScript("expect-acked jobs.tsv")).toEqual(createFailureMatcher(3, /MinJobAge \(10 s\)/));
      expect((await sandbox.runScript("expect-acked --strict jobs.tsv")).code).toBe(4);
    });

    test("a purge takes several batches", async () => {
      const sandbox = await createHealthySandbox();
      expect((await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 210, "--concurrency", 4])).code).toBe(0);
      expect(await sandbox.runPassingScript("jobsub -a 5\njobpurge\nexpect-jobs 0")).toContain("removed=215\n");
    });

    test.for([
      ["a full queue", "jobsub -a 601", /refused: Slurm's queue is full: .*MaxJobCount/],
      ["too large an array", "jobsub -a 1001", /refused: .*MaxArraySize/],
      ["too long a command", `jobsub ${"é".repeat(513)}`, /refused: .*1024 bytes/],
      ["a URL in the wrong order", "client slurm://ctl2,ctl1/bad\njobsub", /refused: .*write slurm:\/\/ctl1,ctl2/],
    ])("%s is refused by name, and makes no job", async ([, line, message]) => {
      const sandbox = await createHealthySandbox("bad");
      expect(await sandbox.runScript(line, "--journal", "jobs.tsv")).toEqual(createFailureMatcher(1, message));
      expect(new Set(parseOutcomes(sandbox.read("jobs.tsv")))).toEqual(new Set(["refused"]));
      await sandbox.runPassingScript("expect-jobs 0");
    });

    test("a missing sbatch is named", async () => {
      const sandbox = await createHealthySandbox();
      mkdirSync(sandbox.getPath("bin"));
      sandbox.write("bin/scontrol", `#!/bin/sh\nPATH='${system.env.PATH}' exec scontrol "$@"\n`);
      const result = await sandbox.run([], "jobsub", { env: { ...sandbox.env, PATH: sandbox.getPath("bin") } });
      expect(result).toEqual(createFailureMatcher(1, /refused: sbatch was not found; .*slurm-client/));
    });

    test("a credential that cannot be made is refused, and is not an outage", async () => {
      const sandbox = await createHealthySandbox();
      const configuration = readFileSync(system.env.SLURM_CONF, "utf8");
      sandbox.write(
        "slurm.conf",
        configuration.replace("auth/none", `auth/munge\nAuthInfo=socket=${sandbox.getPath("none")}`),
      );
      const env = { ...sandbox.env, SLURM_CONF: sandbox.getPath("slurm.conf") };
      expect(await sandbox.run([], "expect-jobs 0", { env })).toEqual(
        createFailureMatcher(1, /refused: .*authentication/),
      );
    });

    // Slurm 22.05's backup can deadlock when it returns control a second time, so each takeover gets a new process.
    const killControllers = () => Promise.all([1, 2].map((number) => system.cluster.kill(number)));

    const getRoles = async (sandbox, script) =>
      parseMemberRows(await sandbox.runPassingScript(script)).map(({ role }) => role);

    test("cancelled elements of an array are not lost, and are not counted", async () => {
      const sandbox = await createHealthySandbox();
      const [id] = extractIds(await sandbox.runPassingScript("jobsub -a 3", "--journal", "jobs.tsv"));
      const nameFlag = `--name=xce-test.${sandbox.scope}.${id}`;
      await system.cli("scancel", `${(await listQueue("%F", nameFlag))[0]}_2`);
      expect((await sandbox.runScript("expect-jobs 2\nexpect-acked jobs.tsv")).code).toBe(0);
      await system.cli("scancel", nameFlag);
      const { backend, context } = await system.openBackend(sandbox);
      const { jobs } = await backend.readPage("Slurm", { idsOnly: true }, context);
      expect(jobs.map((job) => [job.id, job.isCancelled]).sort()).toEqual(
        [1, 2, 3].map((index) => [`${id}[${index}]`, true]),
      );
      expect((await sandbox.runScript("expect-jobs 0\nexpect-acked jobs.tsv")).code).toBe(0);
    });

    test("with the primary paused there is no primary, even after the backup has taken over", async () => {
      const sandbox = await createHealthySandbox();
      system.cluster.signal(1, "SIGSTOP");
      onTestFinished(killControllers);
      const logOffset = readFileSync(join(system.dir, "node-2.log")).length;
      const readLog = () => String(readFileSync(join(system.dir, "node-2.log")).subarray(logOffset));
      await expect.poll(readLog, { timeout: 60_000 }).toMatch(/taking over/);
      expect(await getRoles(sandbox, "members")).toEqual(["down", "follower"]);
    });

    test("a backup is the primary while the primary's packets are dropped", async () => {
      const sandbox = await createHealthySandbox();
      const runNft = (script) => system.cli("nsenter", `--net=${system.dir}/net`, "nft", script);
      await runNft(
        "table ip t { chain c { type filter hook input priority 0; ip daddr 127.0.0.1 tcp dport 6817 drop; }; }",
      );
      onTestFinished(() => runNft("delete table ip t"));
      system.cluster.signal(1, "SIGSTOP");
      onTestFinished(killControllers);
      expect(await getRoles(sandbox, "wait-primary 60000\nmembers")).toEqual(["down", "primary"]);
    });

    test("a backup that is up is no primary until it has taken over", async () => {
      const sandbox = await createHealthySandbox();
      await system.cluster.kill(1);
      expect(await getRoles(sandbox, "members")).toEqual(["down", "follower"]);
      expect(await getRoles(sandbox, "wait-primary 60000\nmembers")).toEqual(["down", "primary"]);
      await system.cluster.start(1);
      expect(await getRoles(sandbox, "wait-healthy 60000\nmembers")).toEqual(["primary", "follower"]);
    });
  });
});
