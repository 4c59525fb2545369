import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { onTestFinished } from "vitest";
import { stringify } from "yaml";
import { createCluster } from "../../src/cluster/create.ts";
import { createSandbox, findProcesses } from "../support/binary.ts";

export const pollOptions = { timeout: 10_000 };
export const sleeper = "exec sleep 600";

export const createAction = (type, numbers, more = {}) => ({
  type,
  nodes: numbers.map((number) => ({ number })),
  ...more,
});

/** Builds the driver of a cluster file with two nodes. Its directory is writable, unless `file` has its own `writable`. */
export async function createTestCluster(
  file,
  { timeoutMs = 10_000, actionTypes = [], sandbox = createSandbox() } = {},
) {
  const settings = { XCE_SANDBOX: sandbox.dir, ...file.settings };
  const defaults = { version: 1, nodes: 2, url: "stdio:true", writable: ["."], processes: { server: sleeper } };
  const text = stringify({ ...defaults, ...file, settings });
  const cluster = await createCluster({ name: "c.yaml", text, directory: sandbox.dir }, { settings: {} });
  onTestFinished(() => cluster.stop());
  const { signal } = new AbortController();
  return { ...sandbox, cluster, start: () => cluster.start({ timeoutMs, actionTypes, signal, writeTranscript() {} }) };
}

export async function startCluster(file, options) {
  const testCluster = await createTestCluster(file, options);
  const { dir } = testCluster;
  const connection = await testCluster.start();
  const [program, ...args] = connection.commandPrefix;
  const env = { ...process.env, ...connection.environment };
  const runClient = (script) => execFileSync(program, [...args, "sh", "-c", script], { env, cwd: dir }).toString();
  /** The kernel's state letter of each process that has `ROLE=role` in its environment. */
  const readStates = (role) =>
    findProcesses(`ROLE=${dir}/${role}\0`)
      .map((pid) => /\) (\w)/.exec(readFileSync(`/proc/${pid}/stat`, "latin1"))[1])
      .join("");
  return { ...testCluster, connection, runClient, readStates };
}
