// The least that a one-liner can do: read standard input, make one round trip, print the answer.
import { readFileSync, writeSync } from "node:fs";
import { connect } from "node:net";

readFileSync(0);
const id = `0-0-${Math.floor(Math.random() * 2 ** 53)}-0`;
connect(Number(process.argv[2]), "127.0.0.1")
  .on("data", (reply: Buffer) => {
    writeSync(1, reply);
    process.exit(reply.includes('"ok"') ? 0 : 1);
  })
  .write(`{"seq":1,"scope":"floor","op":"submit","id":"${id}","command":"true"}\n`);
