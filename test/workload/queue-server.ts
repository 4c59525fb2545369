import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { createSandbox } from "../support/binary.ts";

const adapterSource = `import { serveAdapter } from "xce-test";
  const call = async (op, body = {}) =>
    (await fetch(process.env.QUEUE_URL, { method: "POST", body: JSON.stringify({ op, ...body }) })).json();
  serveAdapter({
    submit: (job) => call("submit", job),
    count: () => call("count"),
    purge: () => call("purge"),
    members: () => [{ address: "a:1", role: "primary" }],
    async consume({ concurrency, signal, runJob, confirmCompletion }) {
      async function processJobs() {
        while (!signal.aborted) {
          const job = await call("claim");
          if (!job) await sleep(20);
          else if (await runJob(job).then(() => call("complete", job))) confirmCompletion(job);
        }
      }
      await Promise.all(Array.from({ length: concurrency }, processJobs));
      await call("goodbye");
    },
    HANDLERS
  });`;

/** A queue with leases in the test's process, and a sandbox whose XCE_MASTERS is an adapter for it. */
export async function startQueue({
  leaseMs = 1000,
  handlers = "",
  removesOnClaim = false,
  onComplete = () => {},
} = {}) {
  const jobs = new Map();
  const queue = { jobs, completedIds: [], operations: new Set() };
  const operations = {
    submit: ({ id, command }) => jobs.set(id, { id, command, leaseEndsAt: 0 }) && {},
    count: () => jobs.size,
    purge: () => [...jobs.keys()].filter((id) => jobs.delete(id)).length,
    claim() {
      const job = jobs.values().find(({ leaseEndsAt }) => leaseEndsAt <= Date.now());
      if (removesOnClaim) jobs.delete(job?.id);
      return job ? Object.assign(job, { leaseEndsAt: Date.now() + leaseMs }) : null;
    },
    complete({ id, command }) {
      queue.completedIds.push(id);
      onComplete({ id, command, leaseEndsAt: 0 }, queue);
      return jobs.delete(id) || removesOnClaim;
    },
    goodbye: () => null,
  };
  const server = createServer(async (request, response) => {
    const body = await json(request).catch(() => ({ op: "count" }));
    queue.operations.add(body.op);
    response.end(JSON.stringify(operations[body.op](body)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const sandbox = createSandbox({
    XCE_MASTERS: "stdio:xce_test zx adapter.ts",
    QUEUE_URL: `http://127.0.0.1:${server.address().port}`,
  });
  sandbox.write("adapter.ts", adapterSource.replace("HANDLERS", handlers));
  return { ...sandbox, ...queue };
}
