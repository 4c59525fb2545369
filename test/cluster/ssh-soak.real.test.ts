import { expect, test } from "vitest";
import { binary, root } from "../support/binary.ts";
import { readCodeBlocks } from "../support/docs.ts";
import { startSshHosts } from "./ssh-hosts.ts";

const etcdCommand = `HOST=10.78.0.$NODE
exec etcd --name $NODE --data-dir data --heartbeat-interval 50 --election-timeout 500 \\
  --initial-cluster 1=http://10.78.0.1:2380,2=http://10.78.0.2:2380,3=http://10.78.0.3:2380 \\
  --listen-peer-urls http://$HOST:2380 --initial-advertise-peer-urls http://$HOST:2380 \\
  --listen-client-urls http://$HOST:2379 --advertise-client-urls http://$HOST:2379`;

const unsupervisedKeys = `ssh:
  pid: cat /run/node$NODE/pid
  start: cd /run/node$NODE && setsid -f ./run
  logs: cat /run/node$NODE/log
serverVersion: echo etcd on $(hostname -I)
`;

const soakFlags = "--cluster mine.yaml --jobs 20 --rate 100 --rejoin-settle 0 --elect-timeout 30000";

async function startEtcd(launcher, keys) {
  const hosts = await startSshHosts();
  await hosts.installServer(etcdCommand);
  await hosts.startOnNodes(launcher);
  const header = "version: 1\nurl: etcd://10.78.0.1:2379,10.78.0.2:2379,10.78.0.3:2379\n";
  hosts.sandbox.write("mine.yaml", header + keys.replace("ssh:\n", "ssh:\n  command: ssh -F /run/ssh_config\n"));
  const runSoak = async (faults, program = binary) =>
    JSON.parse(
      (
        await hosts.runInside(
          `${program} soak ${soakFlags} --faults ${faults} --rounds ${faults.split(",").length} --json`,
        )
      ).out,
    );
  return { ...hosts, runSoak };
}

const listInjectedFaults = ({ rounds }) =>
  rounds.flatMap(({ fault, actions, isClosingRestart }) => (actions.length > 0 && !isClosingRestart ? fault : []));

test("a soak over ssh passes process and network faults on etcd, and cleanup reverts a killed soak's", async () => {
  const hosts = await startEtcd("./run", unsupervisedKeys);
  const faults = ["restart-primary", "pause-primary", "isolate-primary", "packet-loss"];
  const result = await hosts.runSoak(faults.join());
  expect([result.verdict, listInjectedFaults(result)], result.reason).toEqual(["PASS", faults]);

  const listStates = async () => (await Promise.all([1, 2, 3].map(hosts.readState))).join("");
  const flags = `${soakFlags} --faults isolate-follower+kill-follower --linger 600000 --out killed`;
  await hosts.runInside(`xce_test soak ${flags} >/dev/null 2>&1 & echo $! >soak.pid`);
  await expect.poll(listStates, { timeout: 60_000, interval: 200 }).toHaveLength(2);
  const readRulesets = async () => (await hosts.runInside("ip -all netns exec nft list tables")).out;
  await hosts.runInside("kill -9 $(cat soak.pid)");
  expect(await readRulesets()).toContain("table inet xce_test_");
  expect(await hosts.runInside("xce_test cleanup killed")).toMatchObject({ code: 0 });
  expect(await readRulesets()).not.toContain("table");
  expect(await listStates()).toMatch(/^[SRD]{3}$/);
});

test("with the runit recipe, a supervised kill passes, and the binary is copied once", async () => {
  const recipe = readCodeBlocks("hosts.md", "yaml").find((block) => block.includes("supervise/pid"));
  const hosts = await startEtcd("runsv .", recipe.replaceAll("/etc/service/etcd", "/run/node$NODE"));
  const compiledBinary = `${root}/dist/xce_test`;
  const describeCopies = async () =>
    (await hosts.runInside("stat -c '%i %a' /run/root/.cache/xce_test/xce_test-*")).out;

  await hosts.runInside(
    "umount /run/bin/xce_test; printf '#!/bin/sh\\necho Linux s390x' >/run/bin/uname; chmod +x /run/bin/uname",
  );
  const refusal = await hosts.runSoak("kill-primary", compiledBinary);
  expect([refusal.verdict, listInjectedFaults(refusal)]).toEqual(["ERROR", []]);
  expect(refusal.reason).toMatch(/install xce_test .* on the PATH of the host, because the host is Linux s390x/);
  await hosts.runInside("rm /run/bin/uname");

  const createOldFiles = "touch -d '8 days ago' xce_test-old notes; touch -d '2 days ago' xce_test-recent";
  await hosts.runInside(`mkdir -p /run/root/.cache/xce_test && cd /run/root/.cache/xce_test && ${createOldFiles}`);
  expect(await hosts.runSoak("kill-primary", compiledBinary)).toMatchObject({ verdict: "PASS" });
  const removal = await hosts.runInside("cd /run/root/.cache/xce_test; rm notes xce_test-recent && ! ls xce_test-old");
  expect(removal.code, "only the copy that was unused for a week is deleted").toBe(0);
  const copies = await describeCopies();
  expect(copies).toMatch(/^\d+ 700\n$/);
  expect(await hosts.runSoak("cold-restart", compiledBinary)).toMatchObject({ verdict: "PASS" });
  expect(await describeCopies()).toBe(copies);
});
