// Keeps 16 submits in flight on one socket. It keeps no journal, and counts replies without parsing them.
import { connect } from "node:net";

const [port, count] = process.argv.slice(2, 4).map(Number) as [number, number];
const socket = connect({ port, host: "127.0.0.1", noDelay: true });
let [sentCount, replyCount] = [0, 0];

function sendSubmits(batchSize: number): void {
  let text = "";
  for (const last = Math.min(count, sentCount + batchSize); sentCount < last; sentCount++) {
    const id = `0-0-${Math.floor(Math.random() * 2 ** 53)}-0`;
    text += `{"seq":${sentCount},"scope":"floor","op":"submit","id":"${id}","command":"true"}\n`;
  }
  if (text) socket.write(text);
}

socket.on("data", (chunk: Buffer) => {
  let replies = 0;
  for (let offset = chunk.indexOf(10); offset >= 0; offset = chunk.indexOf(10, offset + 1)) replies++;
  replyCount += replies;
  if (replyCount === count) process.exit(chunk.includes('"ok"') ? 0 : 1);
  sendSubmits(replies);
});
sendSubmits(16);
