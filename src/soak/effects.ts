/** Verifies through `members` that a fault took effect, and that the cluster failed over. */

import type { ClusterNode } from "../cluster/cluster.ts";
import { getActiveMs } from "../platform/clock.ts";
import { Failure, getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";

/** What a fault can observe between its injection and its revert. A user's own fault gets it too. */
export interface Scene {
  /** The nodes that the fault was injected on, with the roles that they had before it. */
  victims: ClusterNode[];
  electTimeout: number;
  /** Runs `members`, after waiting up to `primaryWithin` for a primary if that is given. It throws without an answer. */
  members(primaryWithin?: number): Promise<ClusterNode[]>;
  /** What `members` returned while a slow injection was running. `undefined` stands for no answer. */
  duringStrike: (ClusterNode[] | undefined)[];
  /** Milliseconds since the load's newest acknowledgement. */
  silence(): number;
  /** The driver has itself seen the effect, and nothing can have undone it unexpectedly. */
  isEffectVerified?: boolean;
  /** Something else restarts a killed node. */
  isSupervised?: boolean;
  /** Whether another node must replace a primary that is a victim (the default), may do so, or cannot. */
  takeover?: "required" | "optional" | "impossible";
}

const maxDownWaitMs = 3000;

const isSameNode = (a: ClusterNode, b: ClusterNode): boolean => a.host === b.host && a.port === b.port;

// A system that drops a dead node from its list has reported it down.
const getRole = (victim: ClusterNode, nodes: ClusterNode[]): ClusterNode["role"] =>
  nodes.find((node) => isSameNode(node, victim))?.role ?? "down";

const createRestartError = ({ number }: ClusterNode): Failure =>
  new Failure(
    Status.unavailable,
    `node ${number} came back before the soak started it; if a supervisor restarts it, pass --supervised`,
  );

const createLivenessError = ({ electTimeout }: Scene, cause?: unknown): Failure =>
  new Failure(
    Status.liveness,
    `no other node took over within ${electTimeout} ms${cause ? `: ${getErrorMessage(cause)}` : ""}`,
  );

export const ignoreUnavailable = (error: unknown): Promise<undefined> | undefined =>
  getStatus(error) === Status.unavailable ? undefined : Promise.reject(error);

/** While a fault is in place, the list of members may itself be unavailable. */
const pollMembers = (scene: Scene): Promise<ClusterNode[] | undefined> => scene.members().catch(ignoreUnavailable);

/** Waits until `members` shows every victim down at once. With `isSilenceDown`, no answer counts as that too. */
export async function verifyDown(scene: Scene, isSilenceDown = false): Promise<void> {
  if (scene.isEffectVerified) return;
  const { victims } = scene;
  const polls: ClusterNode[][] = [];
  const areAllDown = async (): Promise<boolean> => {
    const nodes = await pollMembers(scene);
    if (nodes) polls.push(nodes);
    return nodes ? victims.every((victim) => getRole(victim, nodes) === "down") : isSilenceDown;
  };
  if (await waitUntil(areAllDown, Math.min(scene.electTimeout, maxDownWaitMs), 10)) return;

  const lastPoll = polls.at(-1);
  if (!lastPoll) throw new Failure(Status.unavailable, "members returned no list, so the fault's effect was not seen");
  const survivors = victims.filter((victim) => getRole(victim, lastPoll) !== "down");
  const history = [...scene.duringStrike.flatMap((nodes) => (nodes ? [nodes] : isSilenceDown ? [[]] : [])), ...polls];
  // A quick restart shows only as a change of role. If another victim did die, its failover explains that change.
  const wasRestarted = (victim: ClusterNode): boolean =>
    history.some((nodes) => {
      const role = getRole(victim, nodes);
      return role === "down" || (survivors.length === victims.length && role !== victim.role);
    });
  if (scene.isSupervised && survivors.every(wasRestarted)) return;
  const restarted = survivors.find(wasRestarted);
  if (restarted && !scene.isSupervised) throw createRestartError(restarted);
  const unaffected = survivors.find((victim) => !wasRestarted(victim));
  throw new Failure(Status.failed, `the control command had no effect: node ${unaffected?.number} still answers`);
}

/** For a primary that is dead: whichever node serves next has taken over. */
export async function waitForFailover(scene: Scene): Promise<void> {
  const { takeover = "required", isSupervised } = scene;
  if (takeover === "impossible") return;
  const nodes = await scene.members(scene.electTimeout).catch((error) => {
    if (getStatus(error) !== Status.unavailable) throw error;
    if (takeover === "required" && !isSupervised) throw createLivenessError(scene, error);
    return [];
  });
  const restarted = scene.victims.find((victim) => getRole(victim, nodes) !== "down");
  if (restarted && !isSupervised && !scene.isEffectVerified) throw createRestartError(restarted);
}

/** For a primary that is still alive: waits until another one serves. `assertEffect` runs if there is no other. */
async function waitForReplacement(scene: Scene, assertEffect?: (timeoutMs: number) => void): Promise<void> {
  const { takeover = "required", electTimeout, victims } = scene;
  const timeoutMs = takeover === "impossible" ? Math.min(electTimeout, 1000) : electTimeout;
  const deadline = getActiveMs() + timeoutMs;
  const isNewPrimary = (node: ClusterNode): boolean =>
    node.role === "primary" && !victims.some((victim) => isSameNode(node, victim));
  const isReplaced = await waitUntil(
    async () => (await pollMembers(scene))?.some(isNewPrimary) ?? false,
    timeoutMs,
    50,
  );
  if (!isReplaced) assertEffect?.(timeoutMs);
  if (takeover !== "required") return;
  if (!isReplaced) throw createLivenessError(scene);
  // A new primary that clients never reach, as on Slurm, has not taken over.
  await scene.members(Math.max(1000, Math.ceil(deadline - getActiveMs()))).catch((error) => {
    throw getStatus(error) === Status.unavailable ? createLivenessError(scene, error) : error;
  });
}

export async function waitForPausedTakeover(scene: Scene): Promise<void> {
  try {
    await waitForReplacement(scene);
  } catch (error) {
    // A watchdog may have replaced the paused process, which then serves again.
    const nodes = scene.isSupervised ? await pollMembers(scene) : undefined;
    if (!nodes || scene.victims.some((victim) => getRole(victim, nodes) !== "primary")) throw error;
  }
}

/** Without a quorum, `members` may get no answer, which then counts as every victim being down. */
export const verifyStopped = (scene: Scene): Promise<void> =>
  verifyDown(scene, (scene.takeover ?? "required") !== "required");

export const verifyFailover = (scene: Scene): Promise<void> => verifyStopped(scene).then(() => waitForFailover(scene));

export const verifyPause = (scene: Scene): Promise<void> =>
  verifyStopped(scene).then(() => waitForPausedTakeover(scene));

export function verifyIsolation(scene: Scene): Promise<void> {
  return waitForReplacement(scene, (timeoutMs) => {
    if (scene.isEffectVerified || scene.silence() > timeoutMs / 2) return;
    throw new Failure(Status.failed, "the isolation had no effect: the primary stayed, and went on acknowledging");
  });
}

/** For a network fault whose driver counts no packets: `members` must show that a victim's role has changed. */
export async function verifyRoleChanged(scene: Scene): Promise<void> {
  const hasRoleChanged = async (): Promise<boolean> => {
    const nodes = (await pollMembers(scene)) ?? [];
    return scene.victims.some(({ number, role }) => nodes.some((node) => node.number === number && node.role !== role));
  };
  if (await waitUntil(hasRoleChanged, scene.electTimeout, 100)) return;
  throw new Failure(Status.unavailable, "the fault's effect was not seen: members showed no victim in another role");
}
