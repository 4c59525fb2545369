/** The steps that wait. A step with `ms` ends after at most that long, and its timeout is no failure. */

import { setTimeout as sleep } from "node:timers/promises";
import type { WaitStep } from "../faults/step.ts";
import { Failure, Status } from "../platform/status.ts";
import { catchUnavailable, type RunContext, waitUntilHealthy } from "./context.ts";
import {
  ignoreUnavailable,
  verifyIsolation,
  verifyRoleChanged,
  waitForFailover,
  waitForPausedTakeover,
} from "./effects.ts";
import { waitForRejoin } from "./health.ts";
import type { Injection, Injector } from "./injector.ts";
import { repeatWhileOverloaded } from "./overload.ts";
import type { SiteRecorder } from "./sites.ts";
import type { Workload } from "./workload.ts";

/** Thrown by a step that has nothing to act on. Its round is reported as not tested. */
export class StepSkipped extends Error {}

interface WaitContext {
  context: RunContext;
  injector: Injector;
  sites: SiteRecorder;
  workload: Workload;
}

type Wait = (waitContext: WaitContext, step: WaitStep) => Promise<unknown>;

/** The timeout of a wait that a correct cluster may fail, because of the faults that are in place. */
const optionalTimeoutMs = 10_000;
const siteDiscoveryMs = 2000;
const damagedStartTimeoutMs = 20_000;

const waitForJobs: Wait = async ({ context, injector: { state }, workload }, { count, ms }) => {
  if (state.listFaults().length === 0 && ms === undefined) return workload.waitForJobs(context.signal, count);
  if (state.nodes.every((node) => state.getNodeState(node) === "stopped")) return;
  const timeout = AbortSignal.timeout(
    Math.min(ms ?? optionalTimeoutMs, state.hasQuorum() ? Infinity : optionalTimeoutMs),
  );
  await workload
    .waitForJobs(AbortSignal.any([context.signal, timeout]), count)
    .catch((error) => error === timeout.reason || ignoreUnavailable(error));
};

const waitForTakeover: Wait = async ({ context, injector }, { ms }) => {
  const injection = injector.state.listFaults("stop", "pause", "network").at(-1);
  if (!injection) return;
  const scene = { ...injection.scene, takeover: injector.getTakeover(injection) };
  // Only a node that can neither send nor receive must be replaced.
  const isPartial = injection.kind === "network" && injection.action?.type !== "isolate";
  if (scene.takeover === "required" && (ms !== undefined || isPartial)) scene.takeover = "optional";
  if (scene.takeover !== "required") scene.electTimeout = Math.min(context.electTimeoutMs, ms ?? optionalTimeoutMs);
  const waitOnLiveNode = injection.kind === "pause" ? waitForPausedTakeover : verifyIsolation;
  await repeatWhileOverloaded(context, () => (injection.kind === "stop" ? waitForFailover : waitOnLiveNode)(scene));
};

async function verifyPacketsDropped(
  { context, injector }: WaitContext,
  injection: Injection,
  ms?: number,
): Promise<void> {
  // Another fault may already stop the packets that this one would drop.
  const isOptional = ms !== undefined || injector.state.listFaults().length > 1;
  const { isObserved } = await injector.waitForEffect(injection, ms ?? (isOptional ? 1000 : context.electTimeoutMs));
  if (isObserved === false && !isOptional)
    throw new Failure(Status.failed, "the fault had no effect: no packet was dropped");
  // Without a counter of packets, the effect on a primary is verified by its takeover.
  const isOnPrimary = injection.targets.some(({ role }) => role === "primary");
  if (isObserved === undefined && !isOnPrimary && ms === undefined) await verifyRoleChanged(injection.scene);
}

async function waitForCrash({ context, injector }: WaitContext, injection: Injection, ms?: number): Promise<boolean> {
  // A recovery has no fixed duration, so the wait for a site in it ends when the cluster is healthy again.
  const isRecovery = injection.wasStopped && injector.state.listFaults().length === 1;
  const controller = new AbortController();
  const signal = AbortSignal.any([context.signal, controller.signal]);
  const waitForRecovery = async (): Promise<void> => {
    await waitUntilHealthy({ ...context, signal }, context.electTimeoutMs, 1000).catch(() => {});
    controller.abort();
  };
  const recovery = isRecovery ? waitForRecovery() : undefined;
  const timeoutMs = ms ?? (isRecovery ? context.electTimeoutMs : optionalTimeoutMs);
  await injector.waitForEffect(injection, timeoutMs, () => signal.aborted);
  controller.abort();
  await recovery;
  await injector.disarmCrashPoint(injection);
  return injection.nodes.length > 0;
}

async function discoverSites(waitContext: WaitContext): Promise<void> {
  const { context, injector, sites } = waitContext;
  await Promise.all([
    sleep(siteDiscoveryMs, undefined, { signal: context.signal }),
    waitForJobs(waitContext, { wait: "jobs" }),
    injector.state.listFaults().length === 0 && waitUntilHealthy(context).catch(ignoreUnavailable),
  ]);
  if (!(await sites.endDiscovery())) throw new StepSkipped("the node reached no crash site: it wrote no file");
}

const waitForEffect: Wait = async (waitContext, { ms }) => {
  const { injector, sites } = waitContext;
  if (sites.discoveryNodes.length > 0) return discoverSites(waitContext);
  // A crash point that has already been reached is no longer armed, but it is still the one to wait for.
  const injection = injector.state.faults.findLast(
    ({ kind, action, isFinished }) =>
      !isFinished && (kind === "network" || kind === "armed" || action?.type === "crash-point"),
  );
  const action = injection?.action;
  if (!injection || !action || injection.kind === "stop") return;
  if (injection.kind === "network") return verifyPacketsDropped(waitContext, injection, ms);
  const isObserved =
    action.type === "crash-point"
      ? await waitForCrash(waitContext, injection, ms)
      : (await injector.waitForEffect(injection, ms ?? optionalTimeoutMs)).isObserved;
  if (isObserved || ms !== undefined) return;
  const operation = action.type === "disk-full" ? "write" : "sync";
  const failure = action.type === "crash-point" ? `did not reach the site "${action.site}"` : `made no ${operation}`;
  throw new StepSkipped(`node ${action.nodes.map(({ number }) => number).join(", ")} ${failure}`);
};

/** A node that refuses to serve with damaged data has behaved correctly, and gets its data back. */
async function waitForDamagedNode(waitContext: WaitContext, damage: Injection, ms?: number): Promise<void> {
  const { context, injector, workload } = waitContext;
  const timeoutMs = Math.min(context.electTimeoutMs, ms ?? damagedStartTimeoutMs);
  const failure = await catchUnavailable(context, async () => {
    await waitUntilHealthy(context, timeoutMs, context.options.rejoinSettle);
    // A node may find the damage only once it has work to do.
    await workload.waitForJobs(context.signal);
    await waitUntilHealthy(context, timeoutMs, context.options.rejoinSettle);
  });
  if (!failure) return injector.keep(damage);
  const path = damage.effect.damagedFile?.path;
  const outcome = path ? `with ${path} damaged, so the file was restored` : "without its data, so that was restored";
  const text = `node ${damage.nodes} refused to serve ${outcome}: ${failure.message}`;
  context.output.writeEvent({ type: "note", text });
  await injector.revert(damage);
  // The effect now says whether the restore discarded any of the node's writes.
  if (path) await injector.waitForEffect(damage, 0);
}

/** Resolves to the failure of the wait, if the cluster did not become healthy. The load is then left stopped. */
export async function waitForRejoinUnderLoad({ context, workload }: WaitContext): Promise<Error | undefined> {
  const { electTimeoutMs, options, signal } = context;
  if (!(await catchUnavailable(context, () => waitUntilHealthy(context, electTimeoutMs / 4, options.rejoinSettle))))
    return undefined;
  // A correct node may be unable to catch up while the load keeps the machine busy, so it is judged without the load.
  await workload.waitUntilIdle();
  const failure = await catchUnavailable(context, () => waitForRejoin(context));
  if (!failure) await workload.waitForJobs(signal, 1);
  return failure;
}

const waitForHealth: Wait = async (waitContext, { ms }) => {
  const { context, injector } = waitContext;
  const [damage] = injector.state.listFaults("damage");
  if (damage) return waitForDamagedNode(waitContext, damage, ms);
  if (ms !== undefined)
    return catchUnavailable(context, () => waitUntilHealthy(context, ms, context.options.rejoinSettle));
  const failure = await waitForRejoinUnderLoad(waitContext);
  if (failure) throw new Failure(Status.liveness, `a node did not rejoin: ${failure.message}`);
};

const waits: Record<WaitStep["wait"], Wait> = {
  time: ({ context: { signal } }, { ms }) => sleep(ms, undefined, { signal }),
  jobs: waitForJobs,
  idle: ({ workload }, { count, ms }) => workload.waitUntilIdle(count, ms),
  takeover: waitForTakeover,
  effect: waitForEffect,
  health: waitForHealth,
};

export const runWait: Wait = (waitContext, step) => waits[step.wait](waitContext, step);
