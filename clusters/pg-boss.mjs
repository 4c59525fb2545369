// pg-boss 10 or later on Patroni. The members come from the postgres cluster, which the cluster file extends.
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import * as library from "pg-boss";
import { AdapterError, serveAdapter } from "xce-test";

const PgBoss = library.PgBoss ?? library.default;
const timeouts = { connectionTimeoutMillis: 2000, query_timeout: 4000 };
const pools = process.env.HOSTS.split(" ").map((host) => new pg.Pool({ host, ...timeouts }).on("error", () => {}));
let primary = { expiresAt: 0 };

async function assertPrimary(pool) {
  const response = await fetch(`http://${pool.options.host}:8008/primary`, { signal: AbortSignal.timeout(1000) });
  await response.text();
  if (!response.ok) throw new Error("not the primary");
  return pool;
}

// node-postgres takes one host, so this finds the primary as a load balancer would, by Patroni's health check.
async function executeSql(text, values) {
  if (Date.now() > primary.expiresAt)
    primary = { expiresAt: Date.now() + 500, pool: Promise.any(pools.map(assertPrimary)) };
  const pool = await primary.pool.catch(() =>
    Promise.reject(new AdapterError("no-master", "Patroni names no primary")),
  );
  return pool.query(text, values);
}

async function startBoss(scope, supervise) {
  // Expired jobs are found by the maintenance of version 10, and by the supervision and monitoring of later ones.
  const intervals = { maintenanceIntervalSeconds: 1, superviseIntervalSeconds: 1, monitorIntervalSeconds: 1 };
  const boss = new PgBoss({ db: { executeSql }, schedule: false, supervise, ...intervals }).on("error", () => {});
  await boss.start();
  await boss.createQueue(scope);
  return boss;
}

// A process serves one scope.
let producer;
function getProducer(scope) {
  producer ??= startBoss(scope, false).catch((error) => {
    producer = undefined;
    throw new AdapterError("no-master", error.message);
  });
  return producer;
}

async function queryIncompleteJobs(statement, scope) {
  await getProducer(scope);
  return executeSql(`${statement} FROM pgboss.job WHERE name = $1 AND state <> 'completed'`, [scope]);
}

// By default a job fails for good when it expires three times, which a short lease makes likely.
const jobOptions = { expireInSeconds: Number(process.env.LEASE_SECONDS), retryLimit: 100 };

serveAdapter({
  async submit({ scope, id, command }) {
    const boss = await getProducer(scope);
    if (!(await boss.send(scope, { id, command }, jobOptions))) throw new Error("pg-boss did not create the job");
  },
  count: async ({ scope }) => Number((await queryIncompleteJobs("SELECT count(*)", scope)).rows[0].count),
  purge: async ({ scope }) => (await queryIncompleteJobs("DELETE", scope)).rowCount,
  // `boss.work` does not report whether it stored a completion, so this uses `fetch` and `complete`.
  async consume({ scope, concurrency, signal, runJob, confirmCompletion }) {
    const boss = await startBoss(scope, true);
    async function processJob({ id, data }) {
      await runJob(data);
      // No row is affected if the job has expired meanwhile.
      if ((await boss.complete(scope, id)).affected === 1) confirmCompletion(data);
    }
    const runs = new Set();
    for (; !signal.aborted; await sleep(50)) {
      const batchSize = concurrency - runs.size;
      for (const job of batchSize > 0 ? await boss.fetch(scope, { batchSize }).catch(() => []) : []) {
        const run = processJob(job)
          .catch(() => {})
          .then(() => runs.delete(run));
        runs.add(run);
      }
    }
    await Promise.all(runs);
    await boss.stop();
  },
});
