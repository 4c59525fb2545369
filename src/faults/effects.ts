/** Verifies through `members` that a fault took effect, and that the cluster failed over. */

import type { ClusterNode } from "../cluster/cluster.ts";
import { getActiveMs } from "../platform/clock.ts";
import { Failure, getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { waitUntil } from "../platform/wait.ts";
import type { Scene } from "./fault.ts";

const maxDownWaitMs = 3000;
const maxOptionalTakeoverMs = 10_000;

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
export const pollMembers = (scene: Scene): Promise<ClusterNode[] | undefined> =>
  scene.members().catch(ignoreUnavailable);

/** Waits to see every victim down at once. `isSilenceDown` is for when no node is left to return the list. */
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
  // A quick restart shows only as a change of role. Beside a victim that did die, such a change proves nothing.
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

const getTakeoverTimeoutMs = ({ takeover, electTimeout }: Scene): number =>
  takeover === "optional" ? Math.min(electTimeout, maxOptionalTakeoverMs) : electTimeout;

/** For a primary that is dead: whichever node serves next has taken over. */
export async function verifyFailover(scene: Scene): Promise<void> {
  const { takeover = "required", isSupervised } = scene;
  await verifyDown(scene, takeover !== "required");
  if (takeover === "impossible") return;
  const nodes = await scene.members(getTakeoverTimeoutMs(scene)).catch((error) => {
    if (getStatus(error) !== Status.unavailable) throw error;
    if (takeover === "required" && !isSupervised) throw createLivenessError(scene, error);
    return [];
  });
  const restarted = scene.victims.find((victim) => getRole(victim, nodes) !== "down");
  if (restarted && !isSupervised && !scene.isEffectVerified) throw createRestartError(restarted);
}

/** For a primary that is still alive: waits until `members` shows another, and returns whether it did. */
export function waitUntilReplaced(scene: Scene, timeoutMs: number): Promise<boolean> {
  const isNewPrimary = (node: ClusterNode): boolean =>
    node.role === "primary" && !scene.victims.some((victim) => isSameNode(node, victim));
  return waitUntil(async () => (await pollMembers(scene))?.some(isNewPrimary) ?? false, timeoutMs, 50);
}

/** Waits for a paused or isolated primary's replacement to serve. `assertEffect` runs if there is no replacement. */
async function verifyTakeover(scene: Scene, assertEffect?: (timeoutMs: number) => void): Promise<void> {
  const { takeover = "required" } = scene;
  const timeoutMs = takeover === "impossible" ? Math.min(scene.electTimeout, 1000) : getTakeoverTimeoutMs(scene);
  const deadline = getActiveMs() + timeoutMs;
  const isReplaced = await waitUntilReplaced(scene, timeoutMs);
  if (!isReplaced) assertEffect?.(timeoutMs);
  if (takeover !== "required") return;
  if (!isReplaced) throw createLivenessError(scene);
  // A new primary that clients never reach, as on Slurm, has not taken over.
  await scene.members(Math.max(1000, Math.ceil(deadline - getActiveMs()))).catch((error) => {
    throw getStatus(error) === Status.unavailable ? createLivenessError(scene, error) : error;
  });
}

export async function verifyPause(scene: Scene): Promise<void> {
  await verifyDown(scene, scene.takeover === "impossible" || scene.takeover === "optional");
  try {
    await verifyTakeover(scene);
  } catch (error) {
    // A watchdog may have replaced the paused process, which then serves again.
    const nodes = scene.isSupervised ? await pollMembers(scene) : undefined;
    if (!nodes || scene.victims.some((victim) => getRole(victim, nodes) !== "primary")) throw error;
  }
}

export function verifyIsolation(scene: Scene): Promise<void> {
  return verifyTakeover(scene, (timeoutMs) => {
    if (scene.isEffectVerified || scene.silence() > timeoutMs / 2) return;
    throw new Failure(Status.failed, "the isolation had no effect: the primary stayed, and went on acknowledging");
  });
}
