import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

// An etcd member whose name moves to a new address, while its old address starts to drop packets.
const script = `
  ip link set lo up && ip link add void type veth peer name peer && ip link set void up arp off && ip link set peer up
  ip address add 10.9.0.2/32 dev lo && ip address add 10.9.0.3/32 dev lo
  echo "10.9.0.2 member" >hosts && mount --bind hosts /etc/hosts
  etcd --data-dir data --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://member:2379 \\
    --listen-peer-urls http://127.0.0.1:2380 2>/dev/null &
  trap "kill $!" EXIT
  {
    echo "wait-primary 30000"; echo jobsub
    timeout 40 sh -c "until grep -qs jobsubmit out; do sleep 0.1; done"
    ip address del 10.9.0.2/32 dev lo && ip route add 10.9.0.2 dev void && echo "10.9.0.3 member" >hosts
    echo jobsub
  } | xce_test --masters etcd://member:2379 --timeout 10000 >out
  cat out`;

test("a host name is resolved again after its address stops answering", async () => {
  const sandbox = createSandbox();
  sandbox.write("move.sh", script);
  const { out } = await sandbox.runShell("unshare --net --mount sh move.sh");
  expect(out.match(/^jobsubmit ok/gm)).toHaveLength(2);
});
