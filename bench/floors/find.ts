// Asks each replica for a journal's jobs 10000 at a time, and prints how long that took once the ids were in memory.
import { readFileSync } from "node:fs";
import { connect } from "node:net";

const [ports, scope, journal] = process.argv.slice(2) as [string, string, string];
const ids = readFileSync(journal, "latin1").match(/^\S+(?=\tacked)/gm) as string[];
const startedAt = performance.now();

function countFound(port: string): Promise<number> {
  const { promise, resolve } = Promise.withResolvers<number>();
  const socket = connect({ port: Number(port), host: "127.0.0.1", noDelay: true });
  let [sentCount, foundCount] = [0, 0];
  let chunks: Buffer[] = [];
  const sendBatch = (): void => {
    const batch = ids.slice(sentCount, sentCount + 10_000);
    if (batch.length)
      socket.write(`${JSON.stringify({ seq: sentCount, scope, op: "find", replica: true, ids: batch })}\n`);
    else resolve(foundCount);
    sentCount += 10_000;
  };
  socket.on("data", (chunk: Buffer) => {
    chunks.push(chunk);
    if (chunk.at(-1) !== 10) return;
    foundCount += JSON.parse(Buffer.concat(chunks).toString()).found.length;
    chunks = [];
    sendBatch();
  });
  sendBatch();
  return promise;
}

const counts = await Promise.all(ports.split(",").map(countFound));
console.log(performance.now() - startedAt);
process.exit(counts.every((count) => count === ids.length) ? 0 : 1);
