import { mkdirSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

/** Fakes of Slurm's commands, for the failures that a real controller shows only by chance. */
function createFakeSlurm(commands, variables = {}) {
  const sandbox = createSandbox({ XCE_MASTERS: "slurm://ctl1", ...variables });
  mkdirSync(sandbox.getPath("bin"));
  sandbox.env.PATH = sandbox.getPath("bin");
  for (const [name, script] of Object.entries(commands)) sandbox.write(`bin/${name}`, `#!/bin/sh\n${script}\n`);
  return sandbox;
}

const scontrol = "echo 'Slurmctld(primary) at ctl1 is UP'";

test.for([
  ["Socket timed out on send/recv operation", 3, "unknown"],
  ["Zero Bytes were transmitted or received", 3, "unknown"],
  ["Unable to contact slurm controller (receive failure)", 3, "unknown"],
  ["Protocol authentication error", 1, "unknown"],
  ["I/O error writing script/environment to file", 1, "refused"],
  ["Unspecified error", 1, "unknown"],
  ["Invalid partition name specified", 1, "refused"],
  ["Unable to contact slurm controller (connect failure)", 0, "acked"],
  ["Slurm backup controller in standby mode", 0, "acked"],
])("after %s, with an sbatch that would work next time, a submit ends with %i as %s", async (row) => {
  const [message, status, outcome] = row;
  const sbatch = `[ -e called ] && echo 12 && exit
    : >called; echo 'sbatch: error: Batch job submission failed: ${message}' >&2; exit 1`;
  const sandbox = createFakeSlurm({ scontrol, sbatch });
  const { code, err } = await sandbox.runScript("jobsub", "--journal", "jobs.tsv");
  expect([code, err]).toEqual([status, status ? expect.stringContaining(message) : ""]);
  expect(sandbox.read("jobs.tsv")).toContain(`\t${outcome}\t`);
});

test("an sbatch that prints no job number has acknowledged nothing", async () => {
  const sandbox = createFakeSlurm({ scontrol, sbatch: "exit 0" });
  expect(await sandbox.runScript("jobsub", "--journal", "jobs.tsv")).toMatchObject({ code: 3, out: "" });
  expect(sandbox.read("jobs.tsv")).toContain("\tunknown\t");
});

test.for([
  ["is killed", "kill -9 $$"],
  ["prints a format of its own", "echo '12 main job root PD'"],
])("an squeue that %s is not an empty list", async ([, squeue]) => {
  const { code, err } = await createFakeSlurm({ scontrol, squeue }).runScript("expect-jobs 0");
  expect([code, err]).toEqual([3, expect.stringContaining("bad-reply: squeue")]);
});

test("a machine with no Slurm, or no such slurm.conf, is told so", async () => {
  const withoutSlurm = await createFakeSlurm({}).runScript("joblist");
  expect(withoutSlurm).toMatchObject({ code: 1, err: expect.stringMatching(/scontrol was not found; .*sbatch/) });
  const withoutConfiguration = await createFakeSlurm({ scontrol }, { SLURM_CONF: "/no/such/file" }).runScript(
    "joblist",
  );
  expect(withoutConfiguration).toMatchObject({
    code: 2,
    err: expect.stringContaining("SLURM_CONF names /no/such/file"),
  });
});

test.for([
  [9, 0, /^$/],
  [10, 3, /10 of 10 job records \(MaxJobCount/],
])("with %i of 10 job records in use, a load ends with %i", async ([recordCount, code, message]) => {
  const sandbox = createFakeSlurm({
    scontrol: `${scontrol}; echo 'MaxJobCount = 10'`,
    squeue: "echo 1;".repeat(recordCount),
    sbatch: "echo 12",
  });
  const load = await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 20, "--rate", 10]);
  expect(load).toMatchObject({ code, err: expect.stringMatching(message) });
});
