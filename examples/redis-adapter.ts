// A stdio: adapter over ioredis, for Redis with a sentinel on each of $HOSTS. Run `npm install ioredis` beside it.
import { Redis } from "ioredis";
import { AdapterError, serveAdapter } from "xce-test";
import { sleep } from "zx";

const hosts = (process.env.HOSTS ?? "127.0.0.1").split(" ");
// A command fails at once without a connection, and is never sent twice.
const options = { enableOfflineQueue: false, autoResendUnfulfilledCommands: false, maxRetriesPerRequest: 0 };
const sentinels = hosts.map((host) => ({ host, port: 26379 }));
const primary = new Redis({ ...options, sentinels, name: "mymaster", failoverDetector: true, retryStrategy: () => 50 });
const nodes = new Map(
  hosts.map((host) => [`${host}:6379`, new Redis({ ...options, host, commandTimeout: 1000, retryStrategy: () => 50 })]),
);
for (const client of [primary, ...nodes.values()]) client.on("error", () => {});
// Without this wait, the first `members` would call a node down while its connection is still opening.
await Promise.race([
  sleep(1000),
  Promise.all([...nodes.values()].map((node) => new Promise((done) => node.once("ready", done)))),
]);

async function readJobs(client: Redis, scope: string) {
  return Object.entries(await client.hgetall(`adapter:${scope}`)).map(([id, command]) => ({ id, command }));
}

async function getRole(client: Redis) {
  const [role, , , linkState] = await client.role().catch(() => []);
  return role === "master" ? "primary" : linkState === "connected" ? "follower" : role ? "starting" : "down";
}

serveAdapter({
  async submit({ scope, id, command }) {
    if (primary.status !== "ready") throw new AdapterError("no-master", "not connected to a primary");
    await primary.hset(`adapter:${scope}`, id, command);
  },
  delete: ({ scope, id }) => primary.hdel(`adapter:${scope}`, id),
  list: ({ scope }) => readJobs(primary, scope),
  listReplica: ({ scope, node }) => readJobs(nodes.get(node) as Redis, scope),
  count: ({ scope }) => primary.hlen(`adapter:${scope}`),
  async purge({ scope }) {
    const [count] = await Promise.all([primary.hlen(`adapter:${scope}`), primary.del(`adapter:${scope}`)]);
    return count;
  },
  members: () => Promise.all([...nodes].map(async ([address, client]) => ({ address, role: await getRole(client) }))),
});
