/** The order in which a plan's rounds run. A crash point without a site becomes a round for each site that is found. */

import { findCrashStep, isActionStep, isWorkerStep, type Step } from "../faults/step.ts";
import { getActiveMs } from "../platform/clock.ts";
import { deriveSeed } from "../platform/random.ts";
import { createUsageError } from "../platform/status.ts";
import { filterEvents, type TimedEvent } from "./events.ts";
import { createRound, type Plan, type PlannedRound, setCrashPoint } from "./plan.ts";

/** How many sites one planned round crashes at. A fault that came with its group leaves the others to a hunt. */
const maxSiteCounts = { named: 24, load: 8, recovery: 3 };

export function isDiscovery({ steps }: PlannedRound): boolean {
  const crashStep = findCrashStep(steps);
  return crashStep !== undefined && !crashStep.site;
}

/** Whether the adapter has `consume`, or `undefined` before the cluster has been healthy. */
export const findHasWorkers = (events: TimedEvent[]): boolean | undefined =>
  filterEvents(events, "cluster").findLast(({ cluster }) => "hasWorkers" in cluster)?.cluster.hasWorkers;

/** The planner adds the group `worker` for any `stdio:` adapter, because it cannot know whether that has `consume`. */
function isLeftOut({ steps, isNamed, isGenerated }: PlannedRound, plan: Plan, events: TimedEvent[]): boolean {
  if (isNamed || isGenerated || !steps.some(isWorkerStep)) return false;
  return findHasWorkers(events) === false && plan.rounds.some((round) => !round.steps.some(isWorkerStep));
}

function createClosingRestart({ seed }: Plan): PlannedRound {
  const round = createRound({ name: "cold-restart", steps: [{ action: "kill", target: "all" }] }, deriveSeed(seed));
  return { ...round, isClosingRestart: true };
}

/** The round at `index` when the plan's rounds repeat. Each pass over them has other seeds. */
export function getPlannedRound({ rounds }: Plan, index: number): PlannedRound {
  const round = rounds[index % rounds.length] as PlannedRound;
  return index < rounds.length ? round : { ...round, seed: deriveSeed(round.seed, index) };
}

export const addsEntry = (site: string): boolean => /^(create|rename|link) /.test(site);

/** The sites that the last round discovered. Those that no round has crashed at come first. */
function selectSites(round: PlannedRound, events: TimedEvent[]): string[] {
  const siteEvents = filterEvents(events, "sites");
  const lastRoundIndex = events.findLastIndex(({ type }) => type === "round");
  const discoveries = filterEvents(events.slice(lastRoundIndex), "sites").filter((event) => event.isDiscovery);
  const isRecovery = discoveries.some(({ trigger }) => trigger !== "load");
  const loadSites = new Set(siteEvents.flatMap(({ trigger, sites }) => (trigger === "load" ? sites : [])));
  const triedSites = new Set(
    filterEvents(events, "round").map(
      (event) => event.round.fault === round.fault && findCrashStep(event.round.steps)?.site,
    ),
  );
  const sites = [...new Set(discoveries.flatMap((event) => event.sites))];
  // Under load the writes come first, because a loss there needs no more than a kill.
  if (!isRecovery) sites.sort().reverse();
  // In a recovery, the danger lies between the steps that put new files in place.
  else sites.sort((a, b) => Number(addsEntry(b)) - Number(addsEntry(a)));
  const getRank = (site: string): number => 2 * Number(triedSites.has(site)) + Number(loadSites.has(site));
  const maxCount = maxSiteCounts[round.isNamed ? "named" : isRecovery ? "recovery" : "load"];
  return sites.sort((a, b) => getRank(a) - getRank(b)).slice(0, maxCount);
}

/** A server may not repeat rare work at once. For 30 s after it has sent a snapshot, etcd sends a lagging node its log. */
const coolDownSteps: Step[] = [{ wait: "idle" }, { wait: "time", ms: 30_000 }, { wait: "jobs" }];

const wasRecoverySiteMissed = ({ steps }: PlannedRound, events: TimedEvent[]): boolean =>
  steps.some((step) => isActionStep(step) && step.action === "start") &&
  events.findLast(({ type }) => type === "round" || type === "skipped")?.type === "skipped";

export class Schedule {
  /** The `getActiveMs()` at which `--duration` ends. */
  readonly deadline: number;
  /** How many rounds the plan has, as far as its sites are known. Absent under `--duration`. */
  roundCount?: number;
  readonly #rounds: Generator<PlannedRound, undefined>;
  #next?: IteratorResult<PlannedRound, undefined>;

  /** From the `getActiveMs()` of `stopMs`, only the first of the plan's rounds may start. */
  constructor(plan: Plan, events: TimedEvent[], stopMs = Number.POSITIVE_INFINITY) {
    this.deadline = getActiveMs() + (plan.durationMs ?? 0);
    this.roundCount = plan.roundCount;
    this.#rounds = this.#generateRounds(plan, events, stopMs);
  }

  /** Decides whether another round follows. The answer then holds, even if `--duration` ends before that round starts. */
  hasNextRound(): boolean {
    this.#next ??= this.#rounds.next();
    return !this.#next.done;
  }

  takeRound(): PlannedRound | undefined {
    const { value } = this.#next ?? this.#rounds.next();
    this.#next = undefined;
    return value;
  }

  *#generateRounds(plan: Plan, events: TimedEvent[], stopMs: number): Generator<PlannedRound, undefined> {
    const hasTime = (): boolean => plan.roundCount !== undefined || getActiveMs() < this.deadline;
    let { roundCount = Number.POSITIVE_INFINITY } = plan;
    for (let index = 0; index < roundCount && (index < plan.rounds.length || hasTime()); index++) {
      if (index > 0 && getActiveMs() >= stopMs) break;
      const round = getPlannedRound(plan, index);
      if (isLeftOut(round, plan, events)) {
        // A count beyond one pass is the user's own, so another round makes up for this one.
        if (roundCount > plan.rounds.length) roundCount++;
        else if (this.roundCount) this.roundCount--;
        continue;
      }
      const crashStep = findCrashStep(round.steps);
      if (!crashStep?.site) yield round;
      if (!crashStep) continue;
      const sites = crashStep.site ? [crashStep.site] : selectSites(round, events);
      const crashes = crashStep.crash ? [crashStep.crash] : (["kill", "power-cut"] as const);
      if (this.roundCount) this.roundCount += sites.length * crashes.length - Number(Boolean(crashStep.site));
      for (const site of sites) {
        for (const crash of crashes) {
          const crashRound = setCrashPoint(round, site, crash);
          yield crashRound;
          if (!round.isNamed || crashStep.site || !wasRecoverySiteMissed(round, events)) continue;
          if (this.roundCount) this.roundCount++;
          yield { ...crashRound, steps: [...coolDownSteps, ...crashRound.steps] };
        }
        if (!hasTime()) break;
      }
    }
    if (plan.hasClosingRestart) yield createClosingRestart(plan);
  }
}

/**
 * The plan that runs only the rounds `first` to `last` of an earlier run. `executedRounds` are as that run resolved them.
 * The closing restart needs jobs to lose, so on its own it is preceded by a cold restart under load.
 */
export function selectRounds(
  plan: Plan,
  executedRounds: PlannedRound[],
  [first, last]: [number, number],
  closingNumber?: number,
): Plan {
  const plannedCount = Math.max(
    plan.roundCount ?? Number.POSITIVE_INFINITY,
    executedRounds.filter((round) => !round.isClosingRestart).length,
  );
  const lastNumber = closingNumber ?? plannedCount + Number(plan.hasClosingRestart);
  if (last > lastNumber) {
    const closing = plan.hasClosingRestart ? ", of which the last is the closing restart" : "";
    throw createUsageError(`--round is ${last}, and the plan has ${lastNumber} rounds${closing}`);
  }
  const hasClosingRestart = plan.hasClosingRestart && last === lastNumber;
  const rounds: PlannedRound[] = [];
  for (let number = first; number <= last - Number(hasClosingRestart); number++)
    rounds.push(executedRounds[number - 1] ?? getPlannedRound(plan, number - 1));
  if (rounds.length === 0) rounds.push({ ...createClosingRestart(plan), isClosingRestart: false });
  // A round that discovered sites would run all of them again, and the range names the ones that are expected.
  const selectedRounds = rounds.filter((round, index) => index === rounds.length - 1 || !isDiscovery(round));
  return {
    ...plan,
    rounds: selectedRounds.map((round) => ({ ...round, isNamed: true })),
    roundCount: selectedRounds.length,
    durationMs: undefined,
    hasClosingRestart,
    notTested: {},
    incompleteReason: undefined,
  };
}
