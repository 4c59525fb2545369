/** What a hunt's plans have reached so far. It needs no instrumentation of the server, and it guides the generator. */

import type { HuntResult } from "../report/hunt-result.ts";
import type { RunResult } from "../report/result.ts";
import { filterEvents, type TimedEvent } from "../soak/events.ts";
import type { PlannedRound } from "../soak/plan.ts";
import { splitRounds } from "../soak/round-result.ts";
import { listActions, type Scenario } from "./scenario.ts";
import { endsWithCountedMaintenance } from "./sequence.ts";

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
  /** How often a node reached the site in the round's last command, if that is the same in each run of the round. */
  visitCount?: number;
  /** How many generated rounds have aimed at it. */
  attemptCount: number;
}

const maxExampleCount = 200;
const maxTargetCount = 5000;

function increment(counts: Record<string, number>, name: string | number): boolean {
  counts[name] = (counts[name] ?? 0) + 1;
  return counts[name] === 1;
}

/** A round is cheaper to repeat if it is short, and much cheaper if it needs no crash of its own. */
const getCost = ({ round }: Example): number =>
  round.steps.length + 10 * listActions([round]).filter(({ site }) => site).length;

/** Leaves out the sites of a new scope and of the previous check, which no step can reach. */
const listStepEvents = (events: TimedEvent[]): TimedEvent[] =>
  events.slice(events.findIndex(({ type }) => type === "steps-start"));

/** The events from the round's last action to the end of its steps. */
const listLastActionEvents = (events: TimedEvent[]): TimedEvent[] =>
  events.slice(
    events.findLastIndex(({ type }) => type === "action"),
    events.findIndex((event) => event.type === "phase" && event.phase === "revert"),
  );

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
    const countedEvents = endsWithCountedMaintenance(example.round.steps) ? listLastActionEvents(events) : [];
    const sizeBefore = this.targets.size;
    for (const event of filterEvents(listStepEvents(events), "sites")) {
      const { trigger, sites, counts } = event;
      for (const [index, site] of sites.entries()) {
        const getKey = (name: string): string => `${example.nodeCount > 1} ${name} ${site}`;
        const visitCount = countedEvents.includes(event) ? counts[index] : undefined;
        // A site that the load alone reaches is reached again during anything else, unless the load was stopped.
        if (trigger !== "load" && !visitCount && this.targets.has(getKey("load"))) continue;
        const target = this.targets.get(getKey(trigger));
        const isBetter = !target || (!target.visitCount && (visitCount || getCost(example) < getCost(target)));
        if (!isBetter || (!target && this.targets.size >= maxTargetCount)) continue;
        const attemptCount = visitCount ? 0 : (target?.attemptCount ?? 0);
        this.targets.set(getKey(trigger), { ...example, site, trigger, visitCount, attemptCount });
      }
    }
    return this.targets.size > sizeBefore;
  }
}
