/** `npm run bench [GROUP…]`: measures each row beside its baseline, and exits 1 if a target is missed. */

import { cpus } from "node:os";
import { parseChoice } from "../src/platform/values.ts";
import { measureAdapters } from "./adapters.ts";
import { measureDisk } from "./disk.ts";
import { measureFaults } from "./faults.ts";
import { measureFeatures } from "./features.ts";
import { measureGrowth } from "./growth.ts";
import { measureHunt } from "./hunt.ts";
import { measureQueues } from "./queues.ts";
import { measureChecks, measureSubmits } from "./reference.ts";
import { measureEtcd, measureNomad, measureRedis, measureSlurm } from "./servers.ts";
import { measureRounds, measureSandbox } from "./soak.ts";
import { measureNats, measurePostgres } from "./systems.ts";

const groups = {
  submitting: measureSubmits,
  checking: measureChecks,
  soaking: measureRounds,
  growth: measureGrowth,
  features: measureFeatures,
  sandbox: measureSandbox,
  faults: measureFaults,
  adapters: measureAdapters,
  queues: measureQueues,
  nomad: measureNomad,
  etcd: measureEtcd,
  redis: measureRedis,
  slurm: measureSlurm,
  postgres: measurePostgres,
  nats: measureNats,
  disk: measureDisk,
  hunt: measureHunt,
};
const names = Object.keys(groups) as (keyof typeof groups)[];
const selected = process.argv.slice(2).map((word) => parseChoice("group", word, names));

console.log(`${cpus().length} × ${cpus()[0]?.model}, Bun ${Bun.version}\n`);
console.log("| work | xce_test | baseline | | ratio | target |\n|---|--:|---|--:|--:|---|");
for (const name of selected.length ? selected : names) await groups[name]();
