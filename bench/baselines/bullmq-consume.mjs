// Runs in `xce_test cluster shell bullmq`. It fills a queue, lets one worker drain it, and prints the jobs a second.
// With the argument `library` that worker is BullMQ's own with an empty handler, and otherwise `xce_test worker`.
import { Queue, Worker } from "bullmq";
import { $, argv, sleep } from "zx";

const jobCount = 20_000;
const connection = { host: process.env.HOSTS, maxRetriesPerRequest: null };
const queue = new Queue(process.env.XCE_SCOPE, { connection });
const createJob = (_, index) => ({
  name: "job",
  data: { id: `0-0-${index + 1}-0`, command: "true".padEnd(32) },
  opts: { removeOnComplete: true },
});
await queue.addBulk(Array.from({ length: jobCount }, createJob));

if (argv._[0] === "library") new Worker(queue.name, async () => {}, { connection, concurrency: 32 });
else
  $({ env: { ...process.env, XCE_PARENT_PID: process.pid } })`exec xce_test worker --work-ms 0 --journal ${argv._[1]}`
    .nothrow()
    .run();

async function waitForCount(maxCount) {
  while ((await queue.getWaitingCount()) > maxCount) await sleep(10);
  return performance.now();
}
// The first tenth is left out, because it includes the worker's start.
const startedAt = await waitForCount(0.9 * jobCount);
console.log((0.9 * jobCount * 1000) / ((await waitForCount(0)) - startedAt));
process.exit(0);
