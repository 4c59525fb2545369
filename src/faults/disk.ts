import type { ClusterNode } from "../cluster/cluster.ts";
import { getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { adaptFault, faults } from "./custom.ts";
import { verifyFailover } from "./effects.ts";
import {
  type CrashPoint,
  type FaultContext,
  FaultSkipped,
  type FaultTable,
  type Injection,
  selectFollower,
  selectPrimary,
} from "./fault.ts";

type Damage = "flip-bit" | "truncate";

const siteDiscoveryMs = 2000;
const siteTimeoutMs = 10_000;
const crashHoldMs = 50;
const diskErrorHoldMs = 1000;
const corruptStartTimeoutMs = 20_000;

const drawSeed = ({ random }: FaultContext): number => Math.floor(random() * 2 ** 31);

async function discoverCrashPoints(context: FaultContext, primary: ClusterNode): Promise<CrashPoint> {
  await context.takeCrashSites(primary);
  await Promise.all([context.waitForAcks(), context.sleep(siteDiscoveryMs)]);
  const sites = await context.takeCrashSites(primary);
  if (sites.length === 0) throw new FaultSkipped("the primary reached no crash site: it wrote no file under load");
  return context.planCrashPoints(sites);
}

async function crashAtSite(context: FaultContext): Promise<void> {
  const nodes = selectPrimary(context.nodes);
  const crashPoint = context.crashPoint ?? (await discoverCrashPoints(context, nodes[0] as ClusterNode));
  const injection = await context.inject({ type: "crash-point", nodes, ...crashPoint, holdMs: crashHoldMs });
  if ((await injection.waitForEffect(siteTimeoutMs)).isObserved) return;
  throw new FaultSkipped(`the primary did not reach the site "${crashPoint.site}" within ${siteTimeoutMs} ms`);
}

async function injectDiskError(context: FaultContext, type: "fsync-error" | "disk-full"): Promise<Injection> {
  const injection = await context.inject({ type, nodes: selectPrimary(context.nodes) });
  if (!(await injection.waitForEffect(siteTimeoutMs)).isObserved) {
    const operation = type === "disk-full" ? "write" : "sync";
    throw new FaultSkipped(`the primary made no ${operation} within ${siteTimeoutMs} ms`);
  }
  await context.sleep(diskErrorHoldMs);
  return injection;
}

async function corruptFollower(context: FaultContext, damage: Damage): Promise<void> {
  const nodes = selectFollower(context.nodes, context.random);
  const kill = await context.inject({ type: "kill", nodes });
  const corruption = await context.inject({ type: "corrupt-file", nodes, damage, seed: drawSeed(context) });
  const { damagedFile } = await corruption.waitForEffect(0);
  if (!damagedFile) throw new FaultSkipped("the load wrote no file on the follower");
  await kill.revert();
  try {
    await context.waitUntilHealthy(Math.min(context.timeoutMs, corruptStartTimeoutMs));
    // A node may find the damage only once it has work to do.
    await context.waitForAcks();
    await context.waitUntilHealthy(Math.min(context.timeoutMs, corruptStartTimeoutMs));
    corruption.skipRevert();
  } catch (error) {
    if (getStatus(error) !== Status.unavailable) throw error;
    const { node, path } = damagedFile;
    context.addNote(
      `node ${node} refused to serve with ${path} damaged, so the file was restored: ${getErrorMessage(error)}`,
    );
  }
}

export const diskFaults = {
  "crash-point": {
    description: "The primary crashes at each disk operation that it reaches under load, by SIGKILL and by a power cut",
    actionTypes: ["crash-point"],
    run: crashAtSite,
  },
  "power-cut": adaptFault(faults["power-cut"], "Every node is killed, and loses what it had not synced"),
  "power-cut-primary": adaptFault(
    { ...faults["power-cut"], name: "power-cut-primary", victims: selectPrimary, confirm: verifyFailover },
    "The primary is killed, and loses what it had not synced",
  ),
  "torn-write": {
    description: "A power cut that keeps a prefix of each file's unsynced writes",
    // A control command's power cut cannot tear a write; only a driver that has crash points can.
    actionTypes: ["power-cut", "crash-point"],
    async run(context) {
      await context.inject({ type: "power-cut", nodes: context.nodes, tornWriteSeed: drawSeed(context) });
    },
  },
  "fsync-error": {
    description: "A sync on the primary fails with EIO, and a power cut follows",
    actionTypes: ["fsync-error", "power-cut"],
    allowsExit: true,
    async run(context) {
      await injectDiskError(context, "fsync-error");
      await context.inject({ type: "power-cut", nodes: context.nodes });
    },
  },
  "disk-full": {
    description: "Writes on the primary fail with ENOSPC for a second, and every node is then killed and started",
    actionTypes: ["disk-full", "kill"],
    allowsExit: true,
    async run(context) {
      await (await injectDiskError(context, "disk-full")).revert();
      await context.sleep(diskErrorHoldMs);
      // A job that was acknowledged although its write failed stays in memory until a restart.
      await context.inject({ type: "kill", nodes: context.nodes });
    },
  },
} satisfies FaultTable;

const defineCorruption = (damage: Damage, description: string): FaultTable[string] => ({
  description,
  actionTypes: ["kill", "corrupt-file"],
  minNodeCount: 2,
  run: (context) => corruptFollower(context, damage),
});

export const corruptionFaults = {
  "flip-bit": defineCorruption("flip-bit", "One bit is flipped in a stopped follower's data file"),
  "truncate-file": defineCorruption("truncate", "A stopped follower's data file is truncated"),
};
