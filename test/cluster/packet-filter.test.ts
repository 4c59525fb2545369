import { expect, test } from "vitest";
import { getActionId } from "../../src/cluster/actions.ts";
import { listAffectedLinks } from "../../src/cluster/packet-filter.ts";
import { buildNodeScript } from "../../src/cluster/ssh/network.ts";

const nodes = [{ number: 1, role: "primary" }];
const listLinks = (action) =>
  listAffectedLinks({ nodes, ...action }, ["a", "b", "c"], "s")
    .map((link) => link.join(""))
    .sort()
    .join(" ");

test("an isolated node loses its peers and the service, and packet loss affects only its peers", () => {
  expect(listLinks({ type: "isolate" })).toBe("ab ac as ba ca sa");
  expect(listLinks({ type: "packet-loss", percent: 5 })).toBe("ab ac ba ca");
});

test("a partition blocks the service only for a node that receives from no peer", () => {
  const fromSecond = [2, 1];
  expect(listLinks({ type: "partition", blockedLinks: [fromSecond] })).toBe("ba");
  expect(listLinks({ type: "partition", blockedLinks: [fromSecond, [3, 1]] })).toBe("ba ca sa");
});

test("an action's id depends on its nodes, but not on their roles", () => {
  const id = getActionId({ type: "isolate", nodes });
  expect(getActionId({ type: "isolate", nodes: [{ number: 1, role: "down" }] })).toBe(id);
  expect(getActionId({ type: "isolate", nodes: [{ number: 2, role: "primary" }] })).not.toBe(id);
});

test("a host's filter names only the addresses that identify its blocked peers, once for each direction", () => {
  const networks = [1, 2, 3].map((number) => ({
    addresses: [`10.0.0.${number}`, `10.0.1.${number}`, "172.17.0.1"],
    clientAddresses: [],
    sshPort: 22,
  }));
  const script = buildNodeScript(
    {
      type: "partition",
      nodes,
      blockedLinks: [
        [2, 1],
        [1, 3],
        [2, 3],
      ],
    },
    1,
    networks,
    1000,
  );
  expect(script.match(/ip .addr {.*?}/g)).toEqual([
    "ip saddr { 10.0.0.2, 10.0.1.2 }",
    "ip daddr { 10.0.0.3, 10.0.1.3 }",
  ]);
  expect(() => buildNodeScript({ type: "isolate", nodes }, 1, [networks[0], networks[0]], 1000)).toThrow(
    "node 1 has no IP address of its own",
  );
});
