/** Computes the result of one round from its events. No I/O. */

import { computeRoundVerdict } from "../checker/verdict.ts";
import { findCrashStep } from "../faults/step.ts";
import type { ActionResult, RoundResult } from "../report/result.ts";
import { filterEvents, type TimedEvent } from "./events.ts";

/** `startedAt` is when the injection began. */
export function buildActions(events: TimedEvent[]): (ActionResult & { startedAt: number })[] {
  return filterEvents(events, "action").map(({ id, action: type, nodes, at: startedAt }) => {
    const findLast = <Type extends "injected" | "effect" | "reverted">(eventType: Type) =>
      filterEvents(events, eventType).findLast((event) => (event as { id: number }).id === id);
    const effect = findLast("effect")?.effect ?? {};
    // A job that was lost to the action then reads as acknowledged before it.
    const injectedAt = effect.reachedAt ?? findLast("injected")?.at ?? startedAt;
    return { type, nodes, startedAt, injectedAt, revertedAt: findLast("reverted")?.at, effect };
  });
}

type CheckFields = Pick<RoundResult, "checked" | "lagged" | "lost" | "missing" | "anomalies" | "replicas" | "notes">;

function summarizeChecks(events: TimedEvent[]): CheckFields {
  const checks = filterEvents(events, "check");
  const anomalies = checks
    .filter(({ isConclusive }) => isConclusive)
    .flatMap(({ result, nodes }) =>
      result.anomalies.map((anomaly) => ({
        ...anomaly,
        nodes: anomaly.addresses.flatMap((address) => nodes[address] || []).sort(),
      })),
    );
  const { result, nodes = {}, isConclusive } = checks.find(({ isPurgedScope }) => !isPurgedScope) ?? {};
  const { checked = 0, lagged = 0, replicas = [], notes = [] } = result ?? {};
  const absentCount = result?.anomalies.find(({ kind }) => kind === "lost")?.count ?? 0;
  const missing = isConclusive ? 0 : absentCount;
  const missingNote = `${missing} acknowledged jobs are missing (see missing.txt); the cluster or its adapter was not working properly, so they are not called lost`;
  return {
    checked,
    lagged,
    lost: absentCount - missing,
    missing,
    anomalies,
    replicas: replicas.map((replica) => ({ ...replica, node: nodes[replica.address] ?? 0 })),
    notes: [
      ...notes,
      ...(lagged ? [`${lagged} jobs were missing at first, and then appeared`] : []),
      ...(missing ? [missingNote] : []),
    ],
  };
}

/** `events` runs from a `round` event to its `round-end`. */
export function buildRoundResult(events: TimedEvent[]): RoundResult {
  const [{ number, round, at: startedAt }] = events as [Extract<TimedEvent, { type: "round" }>];
  const { verdict, reason } = computeRoundVerdict(filterEvents(events, "outcome"));
  const actions = buildActions(events).map(({ startedAt: _, ...action }) => action);
  const checks = summarizeChecks(events);
  const untestedReason = actions.find(({ effect }) => effect.untestedReason)?.effect.untestedReason;
  // A finding stands even if the fault could have done more. A generated round has other steps that count.
  const skipReason =
    filterEvents(events, "skipped")[0]?.reason ??
    (verdict === "PASS" && !round.isGenerated ? untestedReason : undefined);
  const { site, crash } = findCrashStep(round.steps) ?? {};
  const {
    exitedNodes,
    submitRate,
    failoverMs,
    takeoverMs,
    acked = 0,
  } = Object.assign({}, ...filterEvents(events, "measurement"));
  const discoveredSites = new Set(
    filterEvents(events, "sites").flatMap(({ sites, isDiscovery }) => (isDiscovery ? sites : [])),
  );
  return {
    number,
    fault: round.fault,
    isClosingRestart: round.isClosingRestart,
    crashPoint: site && crash ? { site, crash } : undefined,
    nodes: [...new Set(actions.flatMap(({ nodes }) => nodes))].sort(),
    primary: filterEvents(events, "steps-start")[0]?.primary,
    exitedNodes,
    verdict,
    reason,
    isSkipped: skipReason ? true : undefined,
    startedAt,
    endedAt: events.at(-1)?.at ?? startedAt,
    steps: filterEvents(events, "sentence").map(({ text, at }) => ({ text, at })),
    actions,
    failoverMs: actions.length > 0 ? failoverMs : undefined,
    takeoverMs,
    submitRate,
    acked,
    ...checks,
    notes: [
      ...(skipReason ? [skipReason] : []),
      ...(discoveredSites.size > 0 ? [`crash sites recorded for the next rounds: ${discoveredSites.size}`] : []),
      ...filterEvents(events, "note").map(({ text }) => text),
      ...checks.notes,
    ],
    logs: filterEvents(events, "logs").flatMap(({ logs }) => logs),
  };
}

/** The events of each round. */
export function splitRounds(events: TimedEvent[]): TimedEvent[][] {
  const rounds: TimedEvent[][] = [];
  let current: TimedEvent[] | undefined;
  for (const event of events) {
    if (event.type === "round") {
      current = [];
      rounds.push(current);
    }
    current?.push(event);
    if (event.type === "round-end") current = undefined;
  }
  return rounds;
}
