import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { pollOptions, sleeper } from "./sandbox.ts";
import { asNobody, createUserSandbox } from "./support.ts";

const fastEtcd = "etcd --nodes 1 --set 'FLAGS=--heartbeat-interval 10 --election-timeout 100'";

function writeClusterFile(sandbox, server = sleeper) {
  const settings = `settings: { XCE_SANDBOX: ${sandbox.dir} }`;
  sandbox.write(
    "c.yaml",
    `version: 1\nurl: stdio:false\nstartTimeout: 1000\n${settings}\nprocesses:\n  server: ${server}\n`,
  );
}

test("a command reaches the healthy cluster, gets its own flags, and gives the exit code", async () => {
  const script = "echo jobsub | xce_test; echo $XCE_MASTERS $HOSTS $ETCD $1; ls $LOG_DIR; exit 7";
  const result = await createUserSandbox().runShell(
    `${asNobody} xce_test cluster shell ${fastEtcd} -- sh -c '${script}' sh -h`,
  );
  expect(result).toMatchObject({ code: 7, err: "" });
  expect(result.out).toMatch(/0-0-\d+-0\netcd:\/\/10.77.0.1:2379 10.77.0.1 etcd -h\n(.*\n)*node-1-etcd.log\n/);
});

test("the shell opens with a warning when the adapter is broken, and the cluster ends with it", async () => {
  const sandbox = createUserSandbox();
  writeClusterFile(sandbox);
  const result = await sandbox.run(["cluster", "shell", "c.yaml"], "echo $XCE_MASTERS");
  expect(result).toMatchObject({ code: 0, out: "stdio:false\n", err: expect.stringMatching(/^warning: /) });
  expect(sandbox.listProcesses()).toEqual([]);
});

test("SIGTERM ends the command and the cluster", async () => {
  const sandbox = createUserSandbox();
  writeClusterFile(sandbox);
  const { child, done } = sandbox.start(["cluster", "shell", "c.yaml", "--", "sh", "-c", `touch started; ${sleeper}`]);
  await expect.poll(() => existsSync(sandbox.getPath("started")), pollOptions).toBe(true);
  child.kill("SIGTERM");
  expect([(await done).code, sandbox.listProcesses()]).toEqual([143, []]);
});

test.each([
  ["shell etcd --set FLAGS=--absent -- true", 1, "failed at start: etcd exited"],
  ["shell", 2, "use: cluster shell NAME|FILE"],
  ["shell etcd true", 2, "[-- COMMAND]"],
  ["status --nodes 2", 2, "they belong to cluster shell"],
])("cluster %s exits with %i", async (words, code, message) => {
  const result = await createUserSandbox().run(["cluster", ...words.split(" ")]);
  expect(result).toMatchObject({ code, err: expect.stringContaining(message) });
});
