// A soak as a zx script. It tells the verdicts apart by exit codes alone, and parses no message.
//   xce_test zx examples/soak.ts --masters "$(xce_test cluster up)" [--rounds N] [--timeout MS]
import { Status, self, type Verdict, verdicts, xce } from "xce-test";
import { $, argv, fs, path, sleep, tempfile } from "zx";

const { rounds: roundCount = 3, timeout: timeoutMs = 30_000 } = argv;
const masters = `${argv.masters}/example-${process.pid}`;
const journalPath = tempfile("jobs.tsv");
process.on("exit", () => fs.removeSync(path.dirname(journalPath)));

/** Kills or starts nodes of the reference cluster. For another cluster, run ssh, docker or kubectl here. */
const controlNodes = (action: string, target: string): Promise<unknown> => $`${self} cluster ${action} ${target}`;

/** Runs `script`. If it fails, the soak ends with the verdict that `verdictsByStatus` gives for its exit code. */
async function runStep(script: string, verdictsByStatus: Record<number, Verdict>): Promise<void> {
  const { status, stderr } = await xce(script, { masters });
  if (status === Status.ok) return;
  const verdict = verdictsByStatus[status] ?? "ERROR";
  console.log(`${stderr}${verdict}`);
  process.exit(verdicts[verdict]);
}

/** Submits jobs, kills `target`, and checks that the cluster recovers with every acknowledged job. */
async function runRound(target: "primary" | "all"): Promise<void> {
  // A cluster that is unhealthy before the fault cannot be judged.
  await runStep(`wait-healthy ${timeoutMs}`, { [Status.unavailable]: "INCONCLUSIVE" });
  const initialSize = fs.statSync(journalPath).size;
  const load = $`exec ${self} load --masters ${masters} --journal ${journalPath} --rate 500`.nothrow().quiet().run();
  while (load.stage === "running" && fs.statSync(journalPath).size < initialSize + 10_000) await sleep(20);

  // The primary dies under load. A cold restart waits for the load to end, so that the newest job is acknowledged too.
  if (target === "primary") await controlNodes("kill", "primary");
  load.child?.kill();
  await load;
  if (target === "all") await controlNodes("kill", "all");
  else await runStep(`wait-primary ${timeoutMs}`, { [Status.unavailable]: "LIVENESS" });
  await controlNodes("start", "all");
  await runStep(`wait-healthy ${timeoutMs}`, { [Status.unavailable]: "LIVENESS" });

  // Only a healthy cluster that answers without a job has lost it. One that does not answer proves nothing.
  await runStep(`expect-acked --full --settle 1000 ${journalPath}`, {
    [Status.untrue]: "DATA LOSS",
    [Status.inconsistent]: "INCONSISTENT",
    [Status.unavailable]: "INCONCLUSIVE",
  });
  console.log(`killed ${target}: ok`);
}

for (let round = 0; round < roundCount; round++) await runRound("primary");
await runRound("all");
await runStep("jobpurge", {});
console.log("PASS");
