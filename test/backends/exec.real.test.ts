import { join } from "node:path";
import { expect, test } from "vitest";
import { freePorts } from "../../src/platform/ports.ts";
import { defineEtcd } from "../servers/etcd.ts";
import { createSandbox, root } from "../support/binary.ts";
import { readCodeBlocks, runDocumentedCommand } from "../support/docs.ts";
import { useCluster } from "./cluster.ts";
import { testBackendContract } from "./contract.ts";

const adapterPath = join(root, "examples/etcdctl-adapter.sh");
const masters = `exec:${adapterPath}`;
const system = useCluster({ layOut: async (site) => ({ ...(await defineEtcd().layOut(site)), masters }) });

test("the command in the docs works", async () => {
  // The first block is run by stdio.real.test.ts.
  const [, command, ...others] = readCodeBlocks("exec.md", "sh");
  expect(await runDocumentedCommand(system.createSandbox(), command)).toMatchObject({
    code: 0,
    out: expect.stringContaining("removed=1"),
  });
  expect(others).toEqual([]);
});

test("a soak through the adapter passes", async () => {
  const sandbox = createSandbox();
  const url = `url: exec:ETCDCTL_ENDPOINTS={hosts:2379} ${adapterPath}`;
  sandbox.write("mine.yaml", (await sandbox.run(["cluster", "show", "etcd"])).out.replace(/^url:.*/m, url));
  const flags = "--faults kill-primary --rounds 1 --jobs 20 --concurrency 4";
  const { code, out } = await sandbox.runShell(`xce_test soak --cluster mine.yaml ${flags}`);
  expect(out).toMatch(/^PASS rounds=1 acked=\d+ lost=0 .*\n$/m);
  expect(code).toBe(0);
});

test("a member under a NOSPACE alarm has no role", async () => {
  const [clientUrl, peerUrl] = (await freePorts(2)).map((port) => `http://127.0.0.1:${port}`);
  const sandbox = createSandbox({ XCE_MASTERS: masters });
  const urlFlags = [`--listen-client-urls=${clientUrl}`, `--advertise-client-urls=${clientUrl}`];
  sandbox.start([...urlFlags, `--listen-peer-urls=${peerUrl}`, "--quota-backend-bytes=1"], { program: "etcd" });
  const run = (script) => sandbox.run([], script, { env: { ...sandbox.env, ETCDCTL_ENDPOINTS: clientUrl } });
  await expect.poll(async () => (await run("members")).out, { timeout: 30_000 }).toMatch(/ primary\n$/);
  expect((await run("jobsub")).err).toContain("space exceeded");
  expect((await run("members")).out).toMatch(/ starting\n$/);
});

testBackendContract(system, {
  hasDeletes: false,
  commands: false,
  hasReplicas: false,
  hasPositions: false,
  hasMemberIds: false,
  hasDescription: false,
  async addOtherJob(scope) {
    const key = `xce-adapter/${scope}0/0-0-1-0`;
    await system.cli("etcdctl", "put", key, "theirs");
    return async () => (await system.cli("etcdctl", "get", key)).includes("theirs");
  },
  remove: (scope, id) => system.cli("etcdctl", "del", `xce-adapter/${scope}/${id}`),
});
