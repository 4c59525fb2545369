// The control driver under a supervisor, against a real listening socket.
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { ControlCluster } from "../../src/cluster/control.ts";

/** `runWord(word, sockets)` is the control, and the server closes each connection after `idleMs`. */
async function startCluster(runWord, idleMs = 60_000) {
  const sockets = [];
  const server = createServer((socket) => {
    sockets.push(socket.on("error", () => {}));
    setTimeout(() => socket.destroy(), idleMs).unref();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const nodes = [{ number: 1, host: "127.0.0.1", port: server.address().port }];
  const control = (word) => runWord(word, sockets);
  const url = `xce://127.0.0.1:${nodes[0].port}`;
  const cluster = new ControlCluster({ name: "test", url, control, isSupervised: true, settings: {} });
  onTestFinished(() => cluster.stop().then(() => server.close()));
  await cluster.start({ timeoutMs: 10_000, signal: new AbortController().signal, writeTranscript() {} });
  return { cluster, nodes, kill: { type: "kill", nodes } };
}

test("a kill is observed when the server's connections close", async () => {
  const { cluster, kill } = await startCluster(async (_, sockets) => {
    await sleep(500);
    for (const socket of sockets) socket.destroy();
  });
  await cluster.inject(kill);
  await expect.poll(() => cluster.readEffect(kill)).toEqual({ isObserved: true });
});

test("a server's idle timeout during a slow kill that does nothing is not taken for the kill", async () => {
  const { cluster, kill } = await startCluster(() => sleep(1500), 1000);
  await cluster.inject(kill);
  expect(await cluster.readEffect(kill)).toEqual({ isObserved: false });
});

test("a server that rejects connections leaves the effect of a kill unknown", async () => {
  const { cluster, kill } = await startCluster(() => {}, 0);
  await cluster.inject(kill);
  expect(await cluster.readEffect(kill)).toEqual({});
});

test("reverting a kill runs start only on a node that the supervisor does not restart", async () => {
  const words = [];
  const { cluster, nodes, kill } = await startCluster((word) => words.push(word));
  for (const type of ["kill", "power-cut", "kill"]) {
    await cluster.inject({ type, nodes });
    await cluster.revert(kill);
  }
  expect(words).toEqual(["kill", "power-cut", "start", "kill"]);
});
