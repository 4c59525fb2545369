/** Runs the steps of a round. It resolves each target among the nodes that are in a valid state for the action. */

import { setTimeout as sleep } from "node:timers/promises";
import { formatNoPrimary } from "../client/health.ts";
import type { ClusterNode } from "../cluster/cluster.ts";
import type { Roles } from "../faults/state.ts";
import { type ActionStep, actionRules, describeStep, isActionStep, isWorkerStep, type Step } from "../faults/step.ts";
import { createRandom, deriveSeed } from "../platform/random.ts";
import { Failure, getStatus, Status } from "../platform/status.ts";
import { rejectOnAbort, waitUntil } from "../platform/wait.ts";
import { formatNodes } from "../report/format.ts";
import { listNodes, type RunContext } from "./context.ts";
import type { Fault } from "./custom-fault.ts";
import { createCustomRequest } from "./custom-injection.ts";
import { ignoreUnavailable, verifyDown, verifyStopped } from "./effects.ts";
import { type Injection, Injector } from "./injector.ts";
import type { PlannedRound } from "./plan.ts";
import { beginsRecovery, SiteRecorder } from "./sites.ts";
import { createAction } from "./step-actions.ts";
import { runWait, StepSkipped, waitForRejoinUnderLoad } from "./waits.ts";
import type { Workload } from "./workload.ts";

const maxJitterMs = 10;
/** How long a step on the primary waits for an election that is under way. */
const electionTimeoutMs = 5000;

export class Interpreter {
  readonly context: RunContext;
  readonly round: PlannedRound;
  readonly workload: Workload;
  readonly injector: Injector;
  readonly sites: SiteRecorder;
  /** The steps began on a healthy cluster, so that ill health after them counts against it. */
  hasStarted = false;

  constructor(context: RunContext, round: PlannedRound, workload: Workload) {
    this.context = context;
    this.round = round;
    this.workload = workload;
    this.injector = new Injector(context, round.fault);
    this.sites = new SiteRecorder(context);
  }

  /** The disk states an assumption about damage only if restoring the file has discarded later writes to it. */
  get hasDiscardedWrites(): boolean {
    return this.injector.state.faults.some(({ kind, effect }) => kind === "damage" && effect.assumptions);
  }

  async runSteps(): Promise<void> {
    const { context, round, injector } = this;
    await this.sites.recordSites(injector.state.nodes);
    await sleep(createRandom(round.seed)() * maxJitterMs);
    const nodes = await this.#assertHealthy();
    this.hasStarted = true;
    try {
      const customFault = context.customFaults[round.customIndex ?? -1];
      if (customFault) await rejectOnAbort(this.#runCustomFault(customFault, nodes), context.signal);
      // Followers go first, as operators do it, so that the primary changes only once.
      const orderedNodes = nodes.toSorted((a, b) => Number(a.role === "primary") - Number(b.role === "primary"));
      for (const node of round.forEachNode ? orderedNodes : [undefined]) {
        if (node) injector.state.labels.set("node", [node.number]);
        for (const step of round.steps) await rejectOnAbort(this.#runStep(step), context.signal);
      }
      await this.sites.endSteps();
      const isOutage = injector.state.nodes.every((node) => injector.state.getNodeState(node) === "stopped");
      await this.workload.endSteps(isOutage && !context.cluster.isSupervised);
    } catch (error) {
      if (getStatus(error) === Status.liveness) await this.#assertNotExpired();
      if (!(error instanceof StepSkipped)) throw error;
      context.output.writeEvent({ type: "skipped", reason: error.message });
    }
  }

  revertAll(): Promise<void> {
    return this.injector.revertAll(({ kind, nodes, action }) => {
      const rule = Object.values(actionRules).find(({ reverts }) => reverts === kind);
      if (kind === "armed" && action?.type === "crash-point")
        this.writeSentence("Disarm the crash, and start any node that it stopped");
      else if (rule && nodes.length > 0) this.writeSentence(rule.text.replace("%", formatNodes(nodes)));
      if (kind === "stop") this.sites.setTrigger(nodes, "recovery").catch(() => {});
    });
  }

  writeSentence(text: string): void {
    this.context.output.writeEvent({ type: "sentence", text });
  }

  /** A fault on a degraded cluster could take away its quorum, and make the soak the cause of the outage. */
  async #assertHealthy(): Promise<ClusterNode[]> {
    const { context } = this;
    const isDegraded = ({ role }: ClusterNode): boolean => role === "down" || role === "starting";
    let nodes = (await listNodes(context).catch(ignoreUnavailable)) ?? [];
    // On a busy machine, a healthy node can miss one poll, and a cluster can hold an election with no fault.
    const isHealthy = !nodes.some(isDegraded) && nodes.some(({ role }) => role === "primary");
    const failure = isHealthy ? undefined : await waitForRejoinUnderLoad(this);
    if (!isHealthy) nodes = await listNodes(context);
    const degraded = nodes.find(isDegraded);
    const primary = nodes.find(({ role }) => role === "primary");
    if (degraded || !primary || failure) {
      const cause = degraded
        ? `node ${degraded.number} is ${degraded.role}`
        : (failure?.message ?? formatNoPrimary(nodes));
      throw new Failure(Status.unavailable, `${cause}, so nothing was injected`);
    }
    context.output.writeEvent({ type: "steps-start", primary: primary.number });
    await context.cluster.markLogs?.();
    await this.workload.beginSteps();
    return nodes;
  }

  /** A pause or a partition over ssh expires when the soak cannot renew it. A missing takeover is then no finding. */
  async #assertNotExpired(): Promise<void> {
    for (const injection of this.injector.state.listFaults("pause", "network")) {
      if ((await this.injector.waitForEffect(injection, 0)).isObserved !== false) continue;
      throw new Failure(Status.unavailable, "the fault was no longer in effect when the wait for a takeover ended");
    }
  }

  async #runCustomFault(fault: Fault, nodes: ClusterNode[]): Promise<void> {
    const targets = fault.victims(nodes, createRandom(this.round.seed, "custom"));
    if (targets.length === 0) throw new StepSkipped(`no node is a victim for ${fault.name}`);
    this.writeSentence(`Inject ${fault.name} on ${formatNodes(targets.map(({ number }) => number))}`);
    const { scene } = await this.injector.inject(createCustomRequest(this.context, fault, targets));
    await fault.confirm(scene);
  }

  async #runStep(step: Step): Promise<void> {
    try {
      await this.#updateState();
      if (isWorkerStep(step)) return await this.#runWorkerAction(step as ActionStep);
      if (isActionStep(step)) return await this.#runAction(step);
      this.writeSentence(describeStep(step));
      await runWait(this, step);
    } catch (error) {
      if (!(error instanceof StepSkipped && this.round.isGenerated)) throw error;
      this.context.output.writeEvent({ type: "note", text: `a step was left out: ${error.message}` });
    }
  }

  /** Takes note of the nodes that have crashed or exited since the previous step. */
  async #updateState(): Promise<void> {
    const { injector } = this;
    const { cluster } = this.context;
    if (injector.state.faults.length === 0) return;
    for (const injection of injector.state.listFaults("armed")) {
      const { action } = injection;
      if (action?.type === "crash-point" && (await cluster.readEffect(action)).isObserved)
        await injector.disarmCrashPoint(injection);
    }
    injector.state.exitedNodes = ((await cluster.listExits?.()) ?? []).flatMap(({ node }) => node ?? []);
  }

  /** Once an action has been injected, the roles are read again, and an election gets some time to finish. */
  async #readRoles({ target }: ActionStep): Promise<Roles> {
    const { context } = this;
    const { state } = this.injector;
    const listLiveNodes = (role: string): number[] =>
      context.nodeTable
        .getNodes()
        .flatMap((node) => (node.role === role && state.getNodeState(node.number) !== "stopped" ? node.number : []));
    const hasPrimary = async (): Promise<boolean> => {
      await listNodes(context, true).catch(ignoreUnavailable);
      return listLiveNodes("primary").length > 0;
    };
    if (state.faults.length > 0 && (target === "primary" || target === "follower" || target === "any")) {
      const mayElect = target === "primary" && state.hasQuorum();
      await waitUntil(hasPrimary, mayElect ? electionTimeoutMs : 0, 100);
    }
    return { primaries: listLiveNodes("primary"), followers: listLiveNodes("follower") };
  }

  async #runWorkerAction(step: ActionStep): Promise<void> {
    const { workload, injector } = this;
    if (!workload.runWorkerAction) throw new StepSkipped("there are no workers, because the adapter has no consume");
    await workload.runWorkerAction(step, injector.state.listFaults().length > 0);
  }

  async #runAction(step: ActionStep): Promise<void> {
    const { context, round, injector } = this;
    const { state } = injector;
    const { injects, reverts } = actionRules[step.action];
    const roles = await this.#readRoles(step);
    const numbers = state.selectNodes(step, roles, createRandom(round.seed, step.seed ?? 0));
    if (step.as) state.labels.set(step.as, numbers);
    // A node that a crash point did not reach has nothing to revert.
    if (numbers.length === 0 && reverts) return;
    if (numbers.length === 0) throw new StepSkipped(`no node can be the target "${step.target}" of ${step.action}`);
    const isPrimary = numbers.length === 1 && roles.primaries.includes(numbers[0] as number);
    this.writeSentence(describeStep(step, `${formatNodes(numbers)}${isPrimary ? " (the primary)" : ""}`));

    if (step.action === "crash-point" && !step.site) return this.sites.beginDiscovery(numbers);
    if (beginsRecovery(step)) await this.sites.setTrigger(numbers, "recovery");
    if (step.action === "maintenance") await this.sites.setTrigger(state.nodes, `maintenance ${step.command}`);
    if (reverts) return this.#revert(state.listReverts(reverts, numbers));

    const nodes = context.nodeTable.getNodes(numbers);
    const peers = context.nodeTable.getNodes().filter(({ number }) => !numbers.includes(number));
    const settings = round.forEachNode ? context.plan.upgrade : undefined;
    const action = createAction(step, { nodes, peers, settings, seed: deriveSeed(round.seed, step.seed ?? 0) });
    await this.#verifyInjection(await injector.injectAction(action, nodes, injects));
  }

  async #verifyInjection({ kind, action, scene, effect }: Injection): Promise<void> {
    if (action?.type === "terminate") await verifyDown(scene, true);
    else if (kind === "stop" || kind === "pause") await verifyStopped(scene);
    if (action?.type === "corrupt-file" && !effect.damagedFile)
      throw new StepSkipped("the load wrote no file on the follower");
  }

  async #revert(reverts: [Injection, number[]][]): Promise<void> {
    const { cluster, nodeTable } = this.context;
    for (const [injection, numbers] of reverts.toReversed()) {
      const isDiskError = injection.kind === "armed" && injection.action?.type !== "crash-point";
      await this.injector.revert(injection, numbers);
      if (!isDiskError) continue;
      // A server may exit on a disk error, and it is started again when the error ends.
      await this.#updateState();
      const exitedNodes = nodeTable.getNodes(this.injector.state.exitedNodes);
      if (exitedNodes.length > 0) await cluster.revert({ type: "kill", nodes: exitedNodes });
    }
  }
}
