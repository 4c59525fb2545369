// Keeps 16 publishes in flight on the product's client library, at the stream's leader. It keeps no journal.
import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const [count, ...addresses] = process.argv.slice(2);
const connections = await Promise.all(addresses.map((servers) => connect({ servers, noAsyncTraces: true })));
const { streams } = await jetstreamManager(connections[0] as (typeof connections)[number]);
const name = `floor-${process.pid}`;
const { cluster } = await streams.add({ name, subjects: [name], num_replicas: addresses.length });
const connection = connections.find(({ info }) => info?.server_name === cluster?.leader);
if (!connection) throw new Error("the stream has no leader");
let remainingCount = Number(count);
const startedAt = performance.now();
await Promise.all(
  Array.from({ length: 16 }, async () => {
    while (remainingCount-- > 0) {
      const reply = await connection.request(name, `0-0-${Math.floor(Math.random() * 2 ** 53)}-0 true`, {
        timeout: 5000,
      });
      if (!reply.json<{ seq?: number }>().seq) process.exit(1);
    }
  }),
);
console.log(`rate=${Math.round((Number(count) * 1000) / (performance.now() - startedAt))}/s`);
process.exit(0);
