import bullmq from "../../clusters/bullmq.mjs" with { type: "text" };
import natsQueue from "../../clusters/nats-queue.mjs" with { type: "text" };
import pgBoss from "../../clusters/pg-boss.mjs" with { type: "text" };
import rabbitmq from "../../clusters/rabbitmq.mjs" with { type: "text" };

/** The source text of each built-in queue's adapter, by the name under which `xce_test zx` runs it. */
export const builtInAdapters = new Map([
  ["built-in/bullmq.mjs", bullmq],
  ["built-in/nats-queue.mjs", natsQueue],
  ["built-in/pg-boss.mjs", pgBoss],
  ["built-in/rabbitmq.mjs", rabbitmq],
]);
