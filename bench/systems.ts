/** The rows that run on PostgreSQL and NATS. */

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseUrl } from "../src/backends/registry.ts";
import { defineNats } from "../test/servers/nats.ts";
import { definePostgres } from "../test/servers/postgres.ts";
import {
  buildFloor,
  getRate,
  type Measurement,
  measureAlternately,
  printRow,
  runLoad,
  runProgram,
  runScript,
  scratchDirectory,
  withCluster,
} from "./measure.ts";
import { measureCheckGrowth } from "./servers.ts";

const jobCount = 40_000;

/** The rate that `load`, a floor or pgbench prints. */
const parseRate = ({ stdout }: Measurement): number => Number(/(?:rate=|tps = )([\d.]+)/.exec(stdout)?.[1]);

export const measurePostgres = (): Promise<void> =>
  withCluster(definePostgres({ getConfig: () => "fsync = on\nshared_buffers = 128MB" }), (masters) => {
    runScript(masters, "jobsub");
    const primary = `postgres://postgres@${parseUrl(masters).masters[0]}/postgres`;
    const insert = "INSERT INTO xce_test_jobs VALUES ('baseline', '0-0-' || (random() * 9e18)::bigint || '-0', 'true')";
    writeFileSync(join(scratchDirectory, "insert.sql"), insert);
    const rates = measureAlternately(
      3,
      () => parseRate(runLoad(masters, jobCount)),
      () => parseRate(runProgram(["pgbench", "-n", "-c", "16", "-t", `${jobCount / 16}`, "-f", "insert.sql", primary])),
    );
    printRow("`load`, PostgreSQL", "`pgbench`, 16 clients, a row a commit", "jobs/s", rates, { atLeast: 0.6 });
    const loop = runProgram(["bash", "-ec", `for n in {1..100}; do psql -Xq ${primary} -f insert.sql; done`]);
    printRow("the same", "a shell loop over `psql`", "jobs/s", [rates[0], getRate(100, loop.durationMs)], {
      atLeast: 50,
    });
    measureCheckGrowth("PostgreSQL", 200_000, (scope) => `${masters}?scope=${scope}`);
  });

export const measureNats = (): Promise<void> =>
  withCluster(defineNats(), (masters) => {
    const floor = [buildFloor("nats-load"), `${jobCount}`, ...parseUrl(masters).masters];
    // The floor does not time the creation of its stream either.
    runScript(masters, "jobsub");
    const rates = measureAlternately(
      3,
      () => parseRate(runLoad(masters, jobCount)),
      () => parseRate(runProgram(floor)),
    );
    printRow("`load`, NATS", "floor on the same client library", "jobs/s", rates, { atLeast: 0.6 });
    measureCheckGrowth("NATS", 200_000, (scope) => `${masters}/${scope}`, 128);
  });
