// The adapter of mongodb.yaml. A job is a document in the scope's collection.
import { setTimeout as sleep } from "node:timers/promises";
import { MongoClient, ReadPreference } from "mongodb";
import { serveAdapter } from "xce-test";

const { HOSTS, W } = process.env;
const addresses = HOSTS.split(" ").map((host) => `${host}:27017`);
const client = new MongoClient(`mongodb://${addresses}/?replicaSet=jobs&w=${W}`, {
  retryWrites: false,
  heartbeatFrequencyMS: 500,
  connectTimeoutMS: 2000,
  // A client whose first connection times out stays closed, so only each operation has a timeout.
  serverSelectionTimeoutMS: 0,
});
const getCollection = (name, options) => client.db("xce_test").collection(name, { timeoutMS: 4000, ...options });

// The driver already watches each node's role.
const roles = { RSPrimary: "primary", RSSecondary: "follower", RSOther: "starting", RSGhost: "starting" };
let servers = new Map();
client.on("topologyDescriptionChanged", ({ newDescription }) => {
  servers = newDescription.servers;
});
const getRole = (address) => roles[servers.get(address)?.type] ?? "down";
// After a kill, the driver sometimes never checks that node again. The soak restarts an adapter that has exited.
const watchdogs = new Map(addresses.map((address) => [address, setTimeout(process.exit, 10_000, 1)]));
client.on("serverHeartbeatStarted", ({ connectionId }) => watchdogs.get(connectionId).refresh());
client.connect();
// Without this wait, the first `members` would call a node down while its connection is still opening.
await sleep(500);

async function readJobs(scope, readPreference) {
  const documents = await getCollection(scope, { readPreference }).find().toArray();
  return documents.map(({ _id, command }) => ({ id: _id, command }));
}

serveAdapter({
  async submit({ scope, id, command }) {
    await getCollection(scope).insertOne({ _id: id, command });
  },
  delete: async ({ scope, id }) => (await getCollection(scope).deleteOne({ _id: id })).deletedCount,
  async list({ scope }) {
    // A write that a majority accepts shows that the node is still the primary, and so has every acknowledged job.
    const reads = getCollection("reads", { writeConcern: { w: "majority" } });
    await reads.updateOne({ _id: scope }, { $inc: { readCount: 1 } }, { upsert: true });
    return readJobs(scope, "primary");
  },
  listReplica: ({ scope, node }) => readJobs(scope, new ReadPreference("nearest", [{ address: node }])),
  count: ({ scope }) => getCollection(scope).countDocuments(),
  purge: async ({ scope }) => (await getCollection(scope).deleteMany()).deletedCount,
  members: () => addresses.map((address) => ({ address, role: getRole(address) })),
});
