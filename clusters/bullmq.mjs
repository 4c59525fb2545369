// BullMQ through Redis Sentinel. The members come from the redis cluster, which the cluster file extends.
import { once } from "node:events";
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { AdapterError, serveAdapter } from "xce-test";

const leaseMs = Number(process.env.LEASE_MS);
const replicaCount = Number(process.env.WAIT);
const sentinelOptions = {
  sentinels: process.env.HOSTS.split(" ").map((host) => ({ host, port: 26379 })),
  name: "mymaster",
  failoverDetector: true,
  connectTimeout: 1000,
  sentinelCommandTimeout: 1000,
  retryStrategy: () => 100,
  sentinelRetryStrategy: () => 100,
};
// A command fails at once without a connection, and is never sent twice.
const noRetries = { enableOfflineQueue: false, autoResendUnfulfilledCommands: false, maxRetriesPerRequest: 0 };
const connection = new Redis({ ...sentinelOptions, ...noRetries }).on("error", () => {});
const queues = new Map();

function getQueue(scope) {
  if (connection.status !== "ready") throw new AdapterError("no-master", "not connected to a primary");
  if (!queues.has(scope))
    queues.set(
      scope,
      new Queue(scope, { connection, skipVersionCheck: true }).on("error", () => {}),
    );
  return queues.get(scope);
}

const count = ({ scope }) => getQueue(scope).getJobCountByTypes("waiting", "active", "delayed", "failed");

serveAdapter({
  async submit({ scope, id, command }) {
    const { stream } = connection;
    await getQueue(scope).add("job", { id, command }, { removeOnComplete: true });
    const node = `${stream.remoteAddress}:6379`;
    // WAIT covers only the writes of its own connection, so it proves nothing after a reconnection.
    if (
      replicaCount > 0 &&
      ((await connection.wait(replicaCount, 1000)) < replicaCount || connection.stream !== stream)
    )
      throw new Error("too few replicas have the job");
    return stream.remoteAddress && { node };
  },
  count,
  async purge({ scope }) {
    const removedCount = await count({ scope });
    await getQueue(scope).obliterate({ force: true });
    return removedCount;
  },
  async consume({ scope, concurrency, signal, runJob, confirmCompletion }) {
    const worker = new Worker(scope, (job) => runJob(job.data), {
      connection: new Redis({ ...sentinelOptions, maxRetriesPerRequest: null }).on("error", () => {}),
      concurrency,
      lockDuration: leaseMs,
      stalledInterval: leaseMs,
      runRetryDelay: 500,
      // By default a job fails for good when its lock expires twice, which a short lease makes likely.
      maxStalledCount: 100,
    });
    // BullMQ emits this once the primary has moved the job to the completed state. It does not wait for a replica.
    worker.on("completed", (job) => confirmCompletion(job.data)).on("error", () => {});
    await once(signal, "abort");
    await worker.close();
  },
});
