// The recipes of docs/hosts.md, against shell scripts that stand in for docker and kubectl.
import { mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { createCluster } from "../../src/cluster/create.ts";
import { createSandbox } from "../support/binary.ts";
import { readCodeBlocks } from "../support/docs.ts";

// Port 0 keeps the driver from connecting to the node.
const nodes = [{ number: 2, host: "127.0.0.1", port: 0 }];

async function startRecipe(program, script) {
  const sandbox = createSandbox();
  mkdirSync(sandbox.getPath("bin"));
  sandbox.write(`bin/${program}`, `#!/bin/sh\nPATH=/usr/bin:/bin\n${script}`);
  // With only this directory on the PATH, a recipe cannot reach a real docker or kubectl.
  symlinkSync("/bin/grep", sandbox.getPath("bin/grep"));
  vi.stubEnv("PATH", sandbox.getPath("bin"));
  onTestFinished(() => vi.unstubAllEnvs());
  const text = readCodeBlocks("hosts.md", "yaml").find((block) => block.includes(`${program} `));
  const cluster = await createCluster({ name: "c.yaml", text, directory: sandbox.dir }, { settings: {} });
  onTestFinished(() => cluster.stop());
  await cluster.start({ timeoutMs: 10_000, signal: new AbortController().signal, writeTranscript() {} });
  return { ...sandbox, cluster };
}

// As in Docker, unpause and network connect fail when there is nothing to undo, and start does not.
const dockerScript = `case "$*" in
  "kill etcd2" | "stop -t 60 etcd2") mkdir state/stopped ;;
  "start etcd2") rm -rf state/stopped ;;
  "pause etcd2") mkdir state/paused ;;
  "unpause etcd2") rmdir state/paused ;;
  "network disconnect peers etcd2") mkdir state/disconnected ;;
  "network connect peers etcd2") rmdir state/disconnected ;;
  "inspect -f {{.State.Paused}} etcd2") [ -e state/paused ] && echo true || echo false ;;
  "inspect -f {{json .NetworkSettings.Networks}} etcd2")
    [ -e state/disconnected ] && echo '{"old-peers":{}}' || echo '{"old-peers":{},"peers":{}}' ;;
  *) exit 125 ;;
esac`;

test.for([
  ["kill", "stopped"],
  ["terminate", "stopped"],
  ["pause", "paused"],
  ["isolate", "disconnected"],
])("the Docker recipe's revert of %s works before the action, after it, and again", async ([type, state]) => {
  const { cluster, getPath } = await startRecipe("docker", dockerScript);
  mkdirSync(getPath("state"));
  const states = [];
  for (const method of ["revert", "inject", "revert", "revert"]) {
    await cluster[method]({ type, nodes });
    states.push(readdirSync(getPath("state")).join());
  }
  expect(states).toEqual(["", state, "", ""]);
});

test("the Kubernetes recipe kills the server in its pod, and never shortens a deletion's grace period", async () => {
  const { cluster, read } = await startRecipe("kubectl", 'echo "$*" >>calls');
  for (const type of ["kill", "terminate"]) {
    await cluster.inject({ type, nodes });
    await cluster.revert({ type, nodes });
  }
  expect(read("calls").trim().split("\n")).toEqual([
    "-n staging exec etcd-1 -c tools -- pkill -KILL -x etcd",
    "-n staging delete pod etcd-1",
    "-n staging delete pod etcd-1",
  ]);
});
