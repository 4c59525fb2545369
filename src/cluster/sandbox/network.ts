/** The sandbox's network: a namespace for each host, on a bridge that belongs to the client's namespace. */

import { runProgram } from "../../platform/programs.ts";
import type { FaultEffect, NetworkAction } from "../cluster.ts";
import {
  buildCounterScript,
  buildFilterScript,
  buildRemovalScript,
  listAffectedLinks,
  parseFilterEffect,
} from "../packet-filter.ts";
import type { Layout } from "./layout.ts";

export const getEnterCommand = (host: string): string[] => ["nsenter", `--net=/run/netns/${host}`];

const runIpBatch = (commands: string[], prefix: string[] = []): Promise<string> =>
  runProgram([...prefix, "sh", "-c", 'printf "%s\\n" "$@" | ip -batch -', "sh", "link set lo up", ...commands]);

export async function createNetwork(hosts: string[], clientHost: string): Promise<void> {
  await runIpBatch([
    // Without an address of its own, a bridge changes its MAC address as ports are added.
    "link add bridge0 address 02:00:00:00:00:01 type bridge",
    `address add ${clientHost}/24 dev bridge0`,
    "link set bridge0 up",
    ...hosts.flatMap((host, index) => [
      `netns add ${host}`,
      // The kernel reports the carrier up to a second late when both ends have the same index.
      `link add port${index} index ${100 + index} type veth peer name eth0 netns ${host}`,
      `link set port${index} master bridge0 up`,
    ]),
  ]);
  await Promise.all(
    hosts.map((host) => runIpBatch([`address add ${host}/24 dev eth0`, "link set eth0 up"], getEnterCommand(host))),
  );
}

export async function addFilter(action: NetworkAction, { hosts, serviceHost }: Layout): Promise<void> {
  const dropMatches = listAffectedLinks(action, hosts, serviceHost).map(
    ([from, to]) => `ip saddr ${from} ip daddr ${to}`,
  );
  // The client's packets start or end at the bridge, so a filter on forwarded packets never affects them.
  await runProgram(["nft", buildFilterScript("bridge", action, [{ hook: "forward", dropMatches }])]);
}

export async function removeFilter(action: NetworkAction): Promise<void> {
  await runProgram(["nft", buildRemovalScript("bridge", action)]);
}

export const readFilterEffect = async (action: NetworkAction): Promise<FaultEffect> =>
  parseFilterEffect([await runProgram(["nft", buildCounterScript("bridge", action)])]);
