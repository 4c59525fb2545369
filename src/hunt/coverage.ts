/** What a hunt's plans have reached so far. It needs no instrumentation of the server, and it guides the generator. */

import { findCrashStep } from "../faults/step.ts";
import type { HuntResult } from "../report/hunt-result.ts";
import type { RunResult } from "../report/result.ts";
import { filterEvents, type TimedEvent } from "../soak/events.ts";
import type { PlannedRound } from "../soak/plan.ts";
import { splitRounds } from "../soak/round-result.ts";
import { listActions, type Scenario } from "./scenario.ts";

/** A round that reached something new, and the cluster on which it did. */
export interface Example {
  nodeCount: number;
  variants: string[];
  round: PlannedRound;
}

/** A site behaves differently on one node and on several, so it is a separate target on each. */
export interface SiteTarget extends Example {
  site: string;
  /** What the node was doing: `load`, `recovery` or `maintenance NAME`. */
  trigger: string;
  /** How many generated rounds have aimed at it. */
  attemptCount: number;
}

const maxExampleCount = 200;
const maxTargetCount = 5000;

function increment(counts: Record<string, number>, name: string | number): boolean {
  counts[name] = (counts[name] ?? 0) + 1;
  return counts[name] === 1;
}

export class Coverage {
  readonly examples: Example[] = [];
  readonly targets = new Map<string, SiteTarget>();
  readonly #testedSites = new Map<string, boolean>();
  readonly #totals: Omit<HuntResult["coverage"], "sites"> = {
    planCount: 0,
    roundCount: 0,
    untestedRoundCount: 0,
    actions: {},
    variants: {},
    nodeCounts: {},
    roleChanges: {},
  };

  summarize(): HuntResult["coverage"] {
    return { ...this.#totals, sites: [...this.#testedSites].map(([site, isTested]) => ({ site, isTested })) };
  }

  /** For a plan that failed outside any round. */
  addUntestedRound(): void {
    this.#totals.roundCount++;
    this.#totals.untestedRoundCount++;
  }

  /** The last round of a run that was interrupted is left out. */
  addRun({ nodeCount, variants }: Scenario, result: RunResult, events: TimedEvent[], isInterrupted: boolean): void {
    const totals = this.#totals;
    totals.planCount++;
    increment(totals.nodeCounts, nodeCount);
    for (const name of variants) increment(totals.variants, name);
    for (const { site, isTested } of result.crashSites) {
      if (this.#testedSites.size < maxTargetCount || isTested)
        this.#testedSites.set(site, isTested || Boolean(this.#testedSites.get(site)));
    }
    const roles = new Map<number, string>();
    for (const [index, roundEvents] of splitRounds(events)
      .slice(0, isInterrupted ? -1 : undefined)
      .entries()) {
      const { round } = roundEvents[0] as Extract<TimedEvent, { type: "round" }>;
      const { verdict, actions = [] } = result.rounds[index] ?? {};
      const example = { nodeCount, variants, round };
      let isNew = this.#addSites(example, roundEvents);
      for (const { node, role } of filterEvents(roundEvents, "role")) {
        if (roles.has(node) && increment(totals.roleChanges, `${roles.get(node)} to ${role}`)) isNew = true;
        roles.set(node, role);
      }
      // The round that tries a cluster's size has no steps, and is not part of the search.
      if (round.steps.length === 0) continue;
      totals.roundCount++;
      if (verdict === "ERROR" || verdict === "INCONCLUSIVE" || actions.length === 0) totals.untestedRoundCount++;
      else for (const { action } of listActions([round])) increment(totals.actions, action);
      if (isNew && verdict === "PASS") this.examples.push(example);
    }
    this.examples.splice(0, this.examples.length - maxExampleCount);
  }

  /** Returns whether the round reached a site for the first time. */
  #addSites(example: Example, events: TimedEvent[]): boolean {
    const isIdle = example.round.steps.some((step) => "wait" in step && step.wait === "idle");
    const sizeBefore = this.targets.size;
    const getCost = ({ round }: Example): number => round.steps.length + (findCrashStep(round.steps) ? 10 : 0);
    for (const { trigger, sites } of filterEvents(events, "sites")) {
      for (const site of sites) {
        const getKey = (name: string): string => `${example.nodeCount > 1} ${name} ${site}`;
        // A site that the load alone reaches is reached again during anything else, unless the load was stopped.
        if (trigger !== "load" && !isIdle && this.targets.has(getKey("load"))) continue;
        const target = this.targets.get(getKey(trigger));
        // The shortest round that reaches a site is the cheapest way to reach it again.
        if (target && getCost(example) < getCost(target)) Object.assign(target, example);
        if (!target && this.targets.size < maxTargetCount)
          this.targets.set(getKey(trigger), { ...example, site, trigger, attemptCount: 0 });
      }
    }
    return this.targets.size > sizeBefore;
  }
}
