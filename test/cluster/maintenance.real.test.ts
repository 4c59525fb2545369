// The built-in clusters' variants and maintenance commands. Where the server logs the work, its log confirms it.
import { expect, onTestFinished, test } from "vitest";
import { getUrlEnvironment } from "../../src/client/url.ts";
import { startSelf } from "../../src/cluster/child.ts";
import { createCluster } from "../../src/cluster/create.ts";
import { readClusterDefinition } from "../../src/cluster/definition.ts";
import { createAction, pollOptions } from "./sandbox.ts";

test.each([
  {
    name: "etcd",
    nodeCount: 1,
    variantLog: /start to snapshot|triggering snapshot/,
    maintenanceLogs: { compact: /finished scheduled compaction/, defragment: /defragment/ },
  },
  { name: "nats", nodeCount: 3, maintenanceLogs: { "step-down": /new stream leader/ } },
  {
    name: "nomad",
    nodeCount: 1,
    variantLog: /snapshot complete/,
    maintenanceLogs: { snapshot: undefined, "collect-garbage": undefined },
  },
  {
    name: "postgres",
    nodeCount: 1,
    variantLog: /checkpoint starting: wal/,
    maintenanceLogs: { checkpoint: /checkpoint starting: immediate force wait\n/ },
  },
  {
    name: "redis",
    nodeCount: 1,
    userSettings: { APPENDFSYNC: "everysec" },
    variantLog: /automatic rewriting of AOF/,
    maintenanceLogs: { snapshot: /Background saving terminated/, "rewrite-aof": /Background AOF rewrite finished/ },
  },
])("$name", async ({ name, nodeCount, userSettings, variantLog, maintenanceLogs }) => {
  const definition = readClusterDefinition(name);
  const { variants } = await createCluster(definition, { settings: {} });
  const settings = Object.assign({}, ...Object.values(variants), userSettings);
  const cluster = await createCluster(definition, { settings, nodeCount });
  onTestFinished(() => cluster.stop());
  const { signal } = new AbortController();
  const connection = await cluster.start({ timeoutMs: 60_000, actionTypes: [], signal, writeTranscript() {} });
  const environment = { ...connection.environment, ...getUrlEnvironment(connection.url) };
  async function runScript(script) {
    const { exitCode, stderr } = await startSelf([], { ...connection, environment }, script);
    expect(exitCode, stderr).toBe(0);
  }
  const { nodes } = createAction("maintenance", [1, 2, 3].slice(0, nodeCount));
  const readLogs = async () => (await cluster.readLogs(nodes)).map(({ text }) => text).join("");

  // Hexadecimal digits of a random number do not compress, so PostgreSQL writes enough WAL for a checkpoint.
  const payloadBytes = name === "postgres" ? 10_000 : 100;
  const command = crypto.getRandomValues(Buffer.alloc(payloadBytes)).toString("hex");
  await runScript(`wait-healthy 60000\n${`jobsub ${command}\n`.repeat(120)}`);
  if (variantLog) await expect.poll(readLogs, pollOptions).toMatch(variantLog);

  expect(cluster.maintenanceNames.toSorted()).toEqual(Object.keys(maintenanceLogs).sort());
  for (const [maintenanceName, expectedLog] of Object.entries(maintenanceLogs)) {
    await runScript("jobsub");
    const previousCount = (await readLogs()).split(expectedLog).length;
    const action = createAction("maintenance", [1], { name: maintenanceName });
    await cluster.inject(action);
    expect(await cluster.readEffect(action), maintenanceName).toEqual({ isObserved: true });
    if (!expectedLog) continue;
    await expect
      .poll(async () => (await readLogs()).split(expectedLog).length, pollOptions)
      .toBeGreaterThan(previousCount);
  }
  await runScript(`wait-healthy 60000\nexpect-jobs ${120 + cluster.maintenanceNames.length}`);
});
