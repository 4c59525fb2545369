import { connect } from "node:net";
import { createInterface } from "node:readline";
import { serveAdapter } from "xce-test";

const { HOSTS: host, XCE_SCOPE: tube } = process.env;
// Calls `work` with a new connection to the scope's tube. `send()` with no text reads the reply's next line.
async function useTube(work, options) {
  const socket = connect(11300, host);
  const lines = createInterface({ input: socket, crlfDelay: Infinity })[Symbol.asyncIterator]();
  async function send(text) {
    if (text) socket.write(`${text}\r\n`);
    return (await lines.next()).value ?? Promise.reject(new Error("the connection closed"));
  }
  await Promise.all([send(`use ${tube}`), send(`watch ${tube}`)]);
  return work(send, options).finally(() => socket.destroy());
}
async function putJob(send, body) {
  if (!/^INSERTED/.test(await send(`put 0 0 3 ${Buffer.byteLength(body)}\r\n${body}`))) throw new Error("put failed");
}
async function countJobs(send, count = 0) {
  for (let line = await send(`stats-tube ${tube}`); line; line = await send())
    count += Number(/^current-jobs-(?:ready|reserved|delayed|buried): (\d+)/.exec(line)?.[1] ?? 0);
  return count;
}
async function processJobs(send, { signal, runJob, confirmCompletion }) {
  while (!signal.aborted) {
    const [status, number] = (await send("reserve-with-timeout 1")).split(" ");
    if (status !== "RESERVED") continue;
    const job = JSON.parse(await send());
    await runJob(job);
    if ((await send(`delete ${number}`)) === "DELETED") confirmCompletion(job);
  }
}
const getRole = () => useTube(async () => "primary").catch(() => "down");
serveAdapter({
  submit: ({ id, command }) => useTube(putJob, JSON.stringify({ id, command })),
  count: () => useTube(countJobs),
  purge: () => 0, // beanstalkd has no such command, and its data ends with the sandbox.
  members: async () => [{ address: `${host}:11300`, role: await getRole() }],
  consume: (options) => Promise.all(Array.from({ length: options.concurrency }, () => useTube(processJobs, options))),
});
