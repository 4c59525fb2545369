/** The rows that run on etcd, Nomad, Redis and Slurm, beside each system's own command line. */

import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseUrl } from "../src/backends/registry.ts";
import { defineEtcd } from "../test/servers/etcd.ts";
import { defineNomad } from "../test/servers/nomad.ts";
import { defineRedis } from "../test/servers/redis.ts";
import { defineSlurm } from "../test/servers/slurm.ts";
import {
  env,
  getRate,
  layOutCluster,
  measureAlternately,
  printGrowthRow,
  printRow,
  runLoad,
  runProgram,
  runScript,
  runSoak,
  withCluster,
} from "./measure.ts";

interface CliBaseline {
  name: string;
  /** Submits one job, and returns the time that it took. */
  timeSubmit(): number;
  /** A line of bash that submits the job named `$name`. */
  line: string;
  oneLinerTarget: number;
}

function measureSubmits(
  system: string,
  masters: string,
  { name, timeSubmit, line, oneLinerTarget }: CliBaseline,
): void {
  const oneLiners = measureAlternately(
    51,
    () => getRate(1, runScript(masters, "jobsub").durationMs),
    () => getRate(1, timeSubmit()),
  );
  printRow(`\`echo jobsub | xce_test\`, ${system}`, `\`${name}\``, "jobs/s", oneLiners, { atLeast: oneLinerTarget });
  // The loop's rate is constant, so 200 jobs are enough to time it.
  const loopRate = getRate(
    200,
    runProgram(["bash", "-ec", `for name in loop-{1..200}; do ${line} >/dev/null; done`]).durationMs,
  );
  const scriptRate = getRate(2000, runScript(masters, "jobsub\n".repeat(2000)).durationMs);
  printRow(`a script of 2,000 \`jobsub\` lines, ${system}`, "a shell loop over it", "jobs/s", [scriptRate, loopRate], {
    atLeast: 6,
  });
  printRow(
    `\`load\`, ${system}`,
    "the same loop",
    "jobs/s",
    [getRate(5000, runLoad(masters, 5000).durationMs), loopRate],
    { atLeast: 20 },
  );
}

/** Times the full check of one scope, beside that of a scope with a tenth of the jobs. Returns the large journal. */
export function measureCheckGrowth(
  system: string,
  size: number,
  getUrl: (scope: string) => string,
  concurrency = 16,
): string {
  const journals = new Map(
    [size / 10, size].map((count) => [count, runLoad(getUrl(`n${count}`), count, concurrency).journal]),
  );
  const timeCheck = (count: number): number =>
    runScript(getUrl(`n${count}`), `expect-acked --full ${journals.get(count)}`).durationMs;
  printGrowthRow(`\`expect-acked --full\`, ${system}`, size, "jobs", timeCheck);
  return journals.get(size) as string;
}

const jobFile = resolve(import.meta.dirname, "baselines/nomad-job.hcl");

/** Returns the jobs verified a minute, the servers' start included, as it is for the soak. */
async function runBashSoak(): Promise<number> {
  const { masters, dir } = await layOutCluster(defineNomad());
  const control = join(dir, "control");
  const start = `nomad agent -config ${dir}/node-$2.json >/dev/null 2>&1 & echo $! >${dir}/$2.pid`;
  writeFileSync(control, `#!/bin/sh\nif [ $1 = kill ]; then kill -9 $(cat ${dir}/$2.pid); else ${start}; fi\n`, {
    mode: 0o755,
  });
  const startedAt = performance.now();
  for (const node of ["1", "2", "3"]) runProgram([control, "start", node]);
  try {
    runScript(masters, "wait-healthy 60000");
    const { stdout } = runProgram([
      resolve(import.meta.dirname, "baselines/nomad-soak.sh"),
      jobFile,
      control,
      ...parseUrl(masters).masters,
    ]);
    return 60 * getRate(Number(stdout), performance.now() - startedAt);
  } finally {
    for (const node of ["1", "2", "3"]) Bun.spawnSync([control, "kill", node]);
  }
}

export async function measureNomad(): Promise<void> {
  const job = readFileSync(jobFile, "utf8");
  env.JOB = job;
  await withCluster(defineNomad(), (masters) => {
    measureSubmits("Nomad", masters, {
      name: "nomad job run -detach",
      timeSubmit: () =>
        runProgram(["nomad", "job", "run", "-detach", "-"], job.replace('"NAME"', `"${crypto.randomUUID()}"`))
          .durationMs,
      // biome-ignore lint/suspicious/noTemplateCurlyInString: it is bash.
      line: 'nomad job run -detach - <<<"${JOB//NAME/$name}"',
      oneLinerTarget: 3,
    });
    measureCheckGrowth("Nomad", 20_000, (scope) => `${masters}/${scope}`);
  });
  const { result, durationMs } = runSoak("--cluster", "nomad", "--faults", "kill-primary", "--rounds", 5);
  const rates: [number, number] = [60 * getRate(result.totals.acked, durationMs), await runBashSoak()];
  printRow("jobs verified on every replica by a soak, Nomad", "a bash soak over the CLI", "a minute", rates, {
    atLeast: 50,
  });
}

export const measureEtcd = (): Promise<void> =>
  withCluster(defineEtcd(), (masters) => {
    measureSubmits("etcd", masters, {
      name: "etcdctl put",
      timeSubmit: () => runProgram(["etcdctl", "put", crypto.randomUUID(), "true"]).durationMs,
      line: "etcdctl put $name true",
      oneLinerTarget: 1,
    });
    const journal = measureCheckGrowth("etcd", 200_000, (scope) => `${masters}/${scope}`, 128);
    const compareReplicas = (getFlags: string, filter: string): string => `export LC_ALL=C
      awk '$2 == "acked" { print "xce-test/n200000/" $1 }' ${journal} | sort >expected
      for address in ${parseUrl(masters).masters.join(" ")}; do
        ETCDCTL_ENDPOINTS=$address etcdctl get --consistency=s --prefix ${getFlags} xce-test/n200000/ | ${filter} | sort >$address
        if cut -f 1 $address | comm -23 expected - | grep .; then exit 1; fi
        [ -z "$(comm -3 \${first:=$address} $address)" ] || exit 1
      done`;
    const timeChecks = (flags: string, pipeline: string): [number, number] =>
      measureAlternately(
        5,
        () => runScript(`${masters}/n200000`, `expect-acked ${flags} ${journal}`).durationMs,
        () => runProgram(["bash", "-c", pipeline]).durationMs,
      );
    const baseline = "`etcdctl get` on each, `sort` and `comm`";
    printRow(
      "`expect-acked`, three etcd replicas of 200,000 jobs",
      baseline,
      "ms",
      timeChecks("", compareReplicas("--keys-only", "grep .")),
      { atMost: 1 },
    );
    printRow(
      "the same with `--full`, payloads included",
      baseline,
      "ms",
      timeChecks("--full", compareReplicas("", "paste - -")),
      { atMost: 0.5 },
    );
  });

export const measureRedis = (): Promise<void> =>
  withCluster(defineRedis(), (masters) => {
    printGrowthRow("`load`, Redis", 200_000, "jobs", (count) => runLoad(masters, count).durationMs, 1);
    measureCheckGrowth("Redis", 1_000_000, (scope) => `${masters.split("?")[0]}/${scope}`, 128);
  });

export const measureSlurm = (): Promise<void> =>
  withCluster(defineSlurm(), (masters) => {
    const loop = runProgram([
      "bash",
      "-ec",
      "for n in {1..300}; do sbatch --hold --wrap=true --output=/dev/null; done",
    ]);
    printRow("`load` of 300, Slurm", "a shell loop over `sbatch`", "ms", [
      runLoad(masters, 300).durationMs,
      loop.durationMs,
    ]);
    measureCheckGrowth("Slurm", 5000, (scope) => `${masters}/${scope}`);
  });
