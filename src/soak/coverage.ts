/** What a run tested, and what it did not. No I/O. */

import { faultGroups } from "../faults/catalog.ts";
import { findCrashStep } from "../faults/step.ts";
import type { RoundResult, RunResult } from "../report/result.ts";
import { filterEvents, type TimedEvent } from "./events.ts";
import type { Plan } from "./plan.ts";
import { findHasWorkers, isDiscovery } from "./schedule.ts";

/** The rounds that tested their fault. A round that only recorded crash sites is not one of them. */
export function listTestedRounds(rounds: RoundResult[], events: TimedEvent[]): RoundResult[] {
  const discoveryNumbers = new Set(
    filterEvents(events, "round").flatMap(({ number, round }) => (isDiscovery(round) ? number : [])),
  );
  return rounds.filter(
    ({ number, isSkipped, actions }) => !isSkipped && actions.length > 0 && !discoveryNumbers.has(number),
  );
}

/** Every site that a node reached, or that a round was to crash at. */
export function listCrashSites(plan: Plan, rounds: RoundResult[], events: TimedEvent[]): RunResult["crashSites"] {
  const triggersBySite = new Map<string, Set<string>>();
  for (const site of plan.rounds.flatMap(({ steps }) => findCrashStep(steps)?.site ?? []))
    triggersBySite.set(site, new Set());
  for (const { trigger, sites } of filterEvents(events, "sites")) {
    for (const site of sites) triggersBySite.set(site, (triggersBySite.get(site) ?? new Set<string>()).add(trigger));
  }
  const testedSites = new Set(
    rounds.map(
      ({ crashPoint, actions }) =>
        actions.some(({ type, effect }) => type === "crash-point" && effect.isObserved) && crashPoint?.site,
    ),
  );
  return [...triggersBySite].map(([site, triggers]) => ({
    site,
    isTested: testedSites.has(site),
    triggers: [...triggers],
  }));
}

const hasFault = (rounds: { fault: string }[], name: string): boolean =>
  rounds.some(({ fault }) => fault === name || fault.split("+").includes(name));

/** For each selected fault, check or crash site that the run says nothing about, the reason. */
export function listNotTested(
  plan: Plan,
  rounds: RoundResult[],
  events: TimedEvent[],
  crashSites: RunResult["crashSites"],
): Record<string, string> {
  const reasons = new Map(Object.entries(plan.notTested));
  for (const event of events) {
    if (event.type === "not-tested" && event.reason) reasons.set(event.name, event.reason);
    else if (event.type === "not-tested") reasons.delete(event.name);
    else if (event.type === "check" && event.isConclusive && !event.isPurgedScope)
      for (const [name, reason] of Object.entries(event.result.notTested)) reasons.set(name, reason);
  }
  const testedRounds = listTestedRounds(rounds, events);
  for (const { fault } of plan.rounds.filter((round) => !hasFault(testedRounds, round.fault))) {
    const skippedRound = rounds.find((round) => round.fault === fault && round.isSkipped);
    reasons.set(fault, skippedRound?.notes[0] ?? "The run ended before it.");
  }
  // The faults of workers do not apply to a cluster that has none, unless the user named them.
  for (const name of findHasWorkers(events) ? [] : Object.keys(faultGroups.worker))
    if (!plan.rounds.some(({ fault, isNamed }) => isNamed && fault === name)) reasons.delete(name);
  const triedSites = new Set(rounds.map(({ crashPoint }) => crashPoint?.site));
  for (const { site } of crashSites.filter(({ isTested }) => !isTested)) {
    const reason = triedSites.has(site) ? "The node did not reach this site again." : "No round crashed at this site.";
    reasons.set(`crash-point ${site}`, reason);
  }
  // These two are listed even if they were not selected, because a PASS without them is easily overrated.
  if (!hasFault(testedRounds, "cold-restart") && !reasons.has("cold-restart"))
    reasons.set(
      "cold-restart",
      "No round ran it, and a job that is only in the nodes' memory survives most other faults.",
    );
  const hasPowerCut = testedRounds.some(
    ({ actions, crashPoint }) => crashPoint?.crash === "power-cut" || actions.some(({ type }) => type === "power-cut"),
  );
  if (!hasPowerCut) {
    const caveat = "SIGKILL leaves the page cache alone, so this run did not test fsync.";
    reasons.set("power-cut", [reasons.get("power-cut"), caveat].filter(Boolean).join(" "));
  }
  return Object.fromEntries(reasons);
}

/** The built-in faults that the plan does not include. A group stands for all of its faults. */
export function listNotSelected({ rounds, notTested, hasClosingRestart }: Plan, events: TimedEvent[] = []): string[] {
  const isSelected = (name: string): boolean =>
    name in notTested || hasFault(rounds, name) || (name === "cold-restart" && hasClosingRestart);
  return Object.entries(faultGroups).flatMap(([group, faults]) => {
    if (group === "worker" && !findHasWorkers(events)) return [];
    const names = Object.keys(faults);
    return names.some(isSelected) ? names.filter((name) => !isSelected(name)) : group;
  });
}
