/** Three hosts with a real sshd each, in namespaces that the kernel removes when the test ends. Needs root. */

import { readFileSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { createSandbox, root } from "../support/binary.ts";

export const nodes = [1, 2, 3].map((number) => ({ number, host: `10.78.0.${number}`, port: 2379, role: "follower" }));

// The login `admin` exists only in this mount namespace. Its sudo rules are in /run/sudoers.
const setupScript = `set -e
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd /run/bin /run/root /run/admin
touch /run/bin/xce_test
mount --bind "$1/dist/xce_test" /run/bin/xce_test
chown 4242 /run/admin
{ cat /etc/passwd; echo 'admin:*:4242:4242::/run/admin:/bin/sh'; } >/run/passwd
mount --bind /run/passwd /etc/passwd
install -m 440 /dev/null /run/sudoers
mount --bind /run/sudoers /etc/sudoers
for key in host user; do ssh-keygen -q -t ed25519 -N '' -f /run/$key-key; done
echo "* $(cat /run/host-key.pub)" >/run/known_hosts
printf '%s\\n' 'IdentityFile /run/user-key' 'IdentityAgent none' 'UserKnownHostsFile /run/known_hosts' \\
  'KexAlgorithms curve25519-sha256' >/run/ssh_config
printf '%s\\n' 'HostKey /run/host-key' 'AuthorizedKeysFile /run/user-key.pub' 'StrictModes no' 'PidFile none' \\
  'PermitUserRC no' 'Match User root' "SetEnv HOME=/run/root PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin" \\
  'Match User admin' 'SetEnv PATH=/run/bin:/usr/bin:/bin' >/run/sshd_config
ip link set lo up
ip link add name switch up type bridge
ip address add 10.78.0.254/24 dev switch
ip address add 10.78.0.253/24 dev switch
for node in 1 2 3; do
  mkdir /run/node$node
  ip netns add node$node
  ip link add name node$node master switch up type veth peer name eth0 netns node$node
  ip -n node$node address add 10.78.0.$node/24 dev eth0
  ip -n node$node address add fd78::$node/64 dev eth0 nodad
  for device in lo eth0; do ip -n node$node link set $device up; done
  nsenter --net=/run/netns/node$node "$(command -v sshd)" -f /run/sshd_config
done
for node in 1 2 3; do until ssh-keyscan -t ed25519 10.78.0.$node >/dev/null 2>&1; do sleep 0.05; done; done
echo ready
sleep 600 & wait`;

export async function startSshHosts() {
  const sandbox = createSandbox();
  const unshareFlags = ["--net", "--pid", "--mount-proc", "--fork", "--kill-child"];
  const { child, seen } = sandbox.start([...unshareFlags, "sh", "-c", setupScript, "sh", root], { program: "unshare" });
  onTestFinished(() => child.kill("SIGKILL"));
  await expect.poll(() => seen.out + seen.err, { timeout: 30_000 }).toBe("ready\n");
  const initPid = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").trim();
  const enter = `nsenter --target ${initPid} --net --mount`;
  /** Runs a shell command on the client's host. */
  const runInside = (command) =>
    sandbox.run([...enter.split(" ").slice(1), "--pid", `--wd=${sandbox.dir}`, "sh", "-c", command], "", {
      program: "nsenter",
    });
  return {
    sandbox,
    runInside,
    /** For a driver in the test's own process. */
    sshCommand: `${enter} ssh -F /run/ssh_config`,
    /** Installs `command` as each node's runit service, which also runs by hand as /run/nodeN/run. */
    installServer: (command) => {
      sandbox.write(
        "run",
        `#!/bin/sh\nexec >>log 2>&1\nNODE=\${PWD#/run/node} PATH='${process.env.PATH}'\necho $$ >pid\n${command}\n`,
      );
      return runInside("for node in 1 2 3; do cp run /run/node$node/; done");
    },
    /** Runs a command in the background on every node, in the node's directory. */
    startOnNodes: (command) =>
      runInside(
        `for node in 1 2 3; do cd /run/node$node; nsenter --net=/run/netns/node$node setsid -f ${command} >/dev/null 2>&1; done`,
      ),
    /** The state letter of a node's server: S, T or Z, or nothing. */
    readState: async (number) => (await runInside(`cut -d' ' -f3 /proc/$(cat /run/node${number}/pid)/stat`)).out.trim(),
    /** A closed port is refused when packets pass in both directions. */
    canReach: async (number, address, port = 9) => {
      const connect = `LC_ALL=C timeout 1 bash -c ': </dev/tcp/${address}/${port}'`;
      return (await runInside(`nsenter --net=/run/netns/node${number} env ${connect}`)).code !== 124;
    },
  };
}
