// A RabbitMQ quorum queue, with publisher confirms and manual acknowledgements.
import { once } from "node:events";
import { promisify } from "node:util";
import { connect } from "amqplib";
import { AdapterError, serveAdapter } from "xce-test";

const hosts = process.env.HOSTS.split(" ");
const heartbeat = Number(process.env.HEARTBEAT_SECONDS);
// A process serves one scope.
const queue = process.env.XCE_SCOPE;
// By default a job is dropped after 20 redeliveries, which a run with many faults could reach.
const queueOptions = { arguments: { "x-queue-type": "quorum", "x-delivery-limit": -1 } };

async function openChannel() {
  const hostname = hosts[Math.floor(Math.random() * hosts.length)];
  const connection = await connect({ hostname, heartbeat }, { timeout: 1000, noDelay: true });
  const channel = await connection.on("error", () => {}).createConfirmChannel();
  channel.on("error", () => {}).on("close", () => setImmediate(() => connection.close().catch(() => {})));
  await channel.assertQueue(queue, queueOptions);
  return channel;
}

// After a failure the next call connects to a random node, since this one may be cut off from the others.
let currentChannel;
async function callNode(call) {
  currentChannel ??= openChannel().catch((error) => Promise.reject(new AdapterError("no-master", error.message)));
  const channel = currentChannel;
  const { promise: timeout, reject } = Promise.withResolvers();
  const timer = setTimeout(reject, 3000, new Error("RabbitMQ did not answer"));
  try {
    return await Promise.race([channel.then(call), timeout]);
  } catch (error) {
    if (currentChannel === channel) currentChannel = undefined;
    channel.then((opened) => opened.close()).catch(() => {});
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

async function readMetrics(host) {
  const url = `http://${host}:15692/metrics/detailed?family=queue_coarse_metrics&family=ra_metrics`;
  const text = await fetch(url, { signal: AbortSignal.timeout(1000) })
    .then((reply) => reply.text())
    .catch(() => "");
  const lines = text.split("\n").filter((line) => line.includes(`queue="${queue}"`));
  const getValue = (name) =>
    Number(
      lines
        .find((line) => line.includes(`_${name}{`))
        ?.split(" ")
        .at(-1),
    );
  const isLeader = lines.some((line) => line.includes('membership="leader"'));
  // A follower that has caught up by a snapshot reports its old last_applied until it applies another entry.
  const index = Math.max(getValue("raft_last_applied"), getValue("raft_snapshot_index"));
  return { host, isUp: text !== "", isLeader, index, count: getValue("queue_messages") };
}

serveAdapter({
  submit: ({ id, command }) =>
    callNode((channel) =>
      promisify(channel.sendToQueue).call(channel, queue, Buffer.from(JSON.stringify({ id, command })), {
        persistent: true,
      }),
    ),
  // AMQP counts only the jobs that wait. The leader's metrics also count those that a worker has not acknowledged.
  async count() {
    const { messageCount } = await callNode((channel) => channel.checkQueue(queue));
    const leader = await Promise.any(
      hosts.map((host) =>
        readMetrics(host).then((node) => (node.isLeader && node.count >= 0 ? node : Promise.reject())),
      ),
    );
    return Math.max(messageCount, leader.count);
  },
  purge: () => callNode(async (channel) => (await channel.purgeQueue(queue)).messageCount),
  async members() {
    const nodes = await Promise.all(hosts.map(readMetrics));
    const leaderIndex = nodes.find(({ isLeader }) => isLeader)?.index;
    return nodes.map(({ host, isUp, isLeader, index }) => ({
      address: `${host}:5672`,
      role: isLeader ? "primary" : index > leaderIndex - 500 ? "follower" : isUp ? "starting" : "down",
    }));
  },
  // RabbitMQ does not answer an acknowledgement, so this never calls confirmCompletion.
  async consume({ concurrency, signal, runJob }) {
    const channel = await openChannel();
    await channel.prefetch(concurrency);
    // An `ack` throws if the channel has closed, and the broker has then requeued the job.
    const processJob = (message) =>
      runJob(JSON.parse(message.content))
        .then(() => channel.ack(message))
        .catch(() => {});
    // There is no message when the broker has cancelled this consumer.
    await channel.consume(queue, (message) => (message ? processJob(message) : channel.close().catch(() => {})));
    await Promise.race([once(channel, "close"), once(signal, "abort")]);
    if (!signal.aborted) throw new Error("the channel has closed");
    await channel.close();
  },
});
