// A JetStream work-queue stream. The members come from the nats cluster, which the cluster file extends.
// A copy of this file needs `npm install @nats-io/jetstream @nats-io/transport-node`.
import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { AdapterError, serveAdapter } from "xce-test";

const servers = process.env.HOSTS.split(" ");
// With these names, the primary in `members` is this stream's leader. A process serves one scope.
const stream = `xce-test_${process.env.XCE_SCOPE}`;
const subject = `xce-test.${process.env.XCE_SCOPE}`;
const streamConfig = {
  name: stream,
  subjects: [subject],
  retention: "workqueue",
  num_replicas: Math.min(servers.length, 5),
};
const consumerConfig = { durable_name: "workers", ack_policy: "explicit", ack_wait: process.env.LEASE_MS * 1e6 };
const timeout = 2000;

async function openSession() {
  const connection = await connect({ servers, timeout, reconnect: false, pingInterval: 1000 });
  try {
    const manager = await jetstreamManager(connection, { timeout, checkAPI: false });
    await manager.streams.add(streamConfig);
    await manager.consumers.add(stream, consumerConfig);
    return { connection, manager, client: manager.jetstream() };
  } catch (error) {
    connection.close();
    throw error;
  }
}

// After any failure the next call connects to a random server, since this one may be cut off from the others.
let currentSession;
async function callServer(call) {
  currentSession ??= openSession().catch((error) => Promise.reject(new AdapterError("no-master", error.message)));
  const session = currentSession;
  try {
    return await call(await session);
  } catch (error) {
    if (currentSession === session) currentSession = undefined;
    session.then(({ connection }) => connection.close()).catch(() => {});
    throw error;
  }
}

serveAdapter({
  submit: ({ id, command }) =>
    callServer(async ({ client }) => ({
      position: (await client.publish(subject, JSON.stringify({ id, command }))).seq,
    })),
  count: () =>
    callServer(async ({ manager }) => {
      const { cluster, state } = await manager.streams.info(stream);
      if (cluster && !cluster.leader) throw new Error("the stream has no leader");
      return state.messages;
    }),
  purge: () => callServer(async ({ manager }) => (await manager.streams.purge(stream)).purged),
  consume: ({ concurrency, signal, runJob, confirmCompletion }) =>
    callServer(async ({ client }) => {
      const consumer = await client.consumers.get(stream, consumerConfig.durable_name);
      async function processJobs() {
        while (!signal.aborted) {
          const message = await consumer.next({ expires: 1000 });
          if (!message) continue;
          await runJob(message.json());
          // A plain `ack` is not answered. `ackAck` waits for the answer of the consumer's leader.
          if (await message.ackAck({ timeout })) confirmCompletion(message.json());
        }
      }
      await Promise.all(Array.from({ length: concurrency }, processJobs));
    }),
});
