/** Records which crash sites the nodes reach during a round, and what they were doing at the time. */

import { getRequiredOperations } from "../cluster/actions.ts";
import type { ActionType } from "../cluster/cluster.ts";
import type { ActionStep } from "../faults/step.ts";
import type { RunContext } from "./context.ts";

/** A node catches up after a start, a resume or a heal. */
export const beginsRecovery = ({ action }: ActionStep): boolean => ["start", "resume", "heal"].includes(action);

export class SiteRecorder {
  /** The nodes whose sites a `crash-point` step without a site is collecting. */
  discoveryNodes: number[] = [];
  readonly #context: RunContext;
  /** By node number. A node without an entry is only serving the load. */
  readonly #triggers = new Map<number, string>();

  constructor(context: RunContext) {
    this.#context = context;
  }

  /** Records the sites that the nodes have reached since the previous call, and returns how many there were. */
  async recordSites(nodes: number[]): Promise<number> {
    const { cluster, output, plan } = this.#context;
    if (!plan.actionTypes.some((type) => getRequiredOperations(type as ActionType) === "disks")) return 0;
    // These are read before any await, because the caller may change them as soon as it has made this call.
    const requests = nodes.map(async (node) => {
      const trigger = this.#triggers.get(node) ?? "load";
      const isDiscovery = this.discoveryNodes.includes(node);
      const visits = (await cluster.takeCrashSites?.(node)) ?? [];
      const sites = visits.map(({ site }) => site);
      const counts = visits.map(({ count }) => count);
      if (sites.length > 0) output.writeEvent({ type: "sites", trigger, sites, counts, isDiscovery });
      return sites.length;
    });
    return (await Promise.all(requests)).reduce((sum, count) => sum + count, 0);
  }

  async setTrigger(nodes: number[], trigger: string): Promise<void> {
    const recording = this.recordSites(nodes);
    for (const node of nodes) this.#triggers.set(node, trigger);
    await recording;
  }

  /** Records the sites of a maintenance command before a stopped load starts again, and adds to their counts. */
  async endSteps(): Promise<void> {
    const entries = [...this.#triggers].filter(([, trigger]) => trigger.startsWith("maintenance"));
    await this.recordSites(entries.map(([node]) => node));
  }

  async beginDiscovery(nodes: number[]): Promise<void> {
    await this.recordSites(nodes);
    this.discoveryNodes = nodes;
  }

  /** Returns whether any site was reached. */
  async endDiscovery(): Promise<boolean> {
    const siteCount = await this.recordSites(this.discoveryNodes);
    this.discoveryNodes = [];
    return siteCount > 0;
  }
}
