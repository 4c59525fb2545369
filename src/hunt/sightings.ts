/** The sightings that wait for their investigation. They are investigated one at a time, beside the search. */

import { setTimeout as sleep } from "node:timers/promises";
import { getActiveMs } from "../platform/clock.ts";
import type { FindingList, TimedSighting } from "./findings.ts";
import { type InvestigationContext, investigate } from "./investigation.ts";
import type { Scenario } from "./scenario.ts";
import { needsIdleMachine, type Trial } from "./trials.ts";

/** With this many sightings waiting, the search pauses, which bounds its use of the disk. */
const maxPendingCount = 15;
/** This long after the duration, a sighting of a kind that is already reported is no longer replayed or shrunk. */
const maxOvertimeMs = 120_000;

interface QueueOptions extends Omit<InvestigationContext, "countSandboxes" | "reportOtherFinding"> {
  findings: FindingList;
  keepGoing: boolean;
  /** The `getActiveMs()` at which the hunt began, and at which its duration ends. */
  startedMs: number;
  deadline: number;
  /** Whether the search may still start a plan. */
  hasSearchTime(): boolean;
  onFinding(): void;
  addNote(text: string): void;
}

export class SightingQueue {
  readonly #options: QueueOptions;
  /** It includes the sighting that is being investigated. */
  readonly #pending = new Set<TimedSighting>();
  #isInvestigating = false;

  constructor(options: QueueOptions) {
    this.#options = options;
  }

  add(scenario: Scenario, trial: Trial): void {
    const { findings, startedMs } = this.#options;
    const rounds = scenario.rounds.slice(0, trial.round?.number);
    const sighting = { scenario: { ...scenario, rounds }, trial, foundAfterMs: getActiveMs() - startedMs };
    if (!findings.countIfKnown(sighting)) this.#pending.add(sighting);
  }

  /** An investigation's runs are short and depend on each other, so they must not wait behind the search's long plans. */
  countSearchSandboxes(): number {
    const { runner, keepGoing, hasSearchTime } = this.#options;
    const { concurrency } = runner.limit;
    if (!hasSearchTime() || this.#pending.size >= (keepGoing ? maxPendingCount : 1)) return 0;
    if (!this.#isInvestigating) return concurrency;
    return concurrency === 1 ? 0 : Math.ceil(concurrency / 2);
  }

  /** Investigates each sighting, until none is left and `search` has settled. */
  async run(search: Promise<unknown>): Promise<void> {
    let isSearching = true;
    const end = search.finally(() => {
      isSearching = false;
    });
    while (isSearching || this.#pending.size > 0) {
      const sighting = this.#selectNext(isSearching);
      await (sighting ? this.#investigate(sighting) : sleep(100));
    }
    await end;
  }

  /**
   * One bug is often sighted in many ways, so only a new kind of finding takes sandboxes from the search. Any other waits
   * until the search has ended or paused, and so does a slow recovery, which is replayed with no other cluster running.
   */
  #selectNext(isSearching: boolean): TimedSighting | undefined {
    const sightings = [...this.#pending];
    const others = sightings.filter(({ trial }) => !needsIdleMachine(trial));
    const isNew = ({ trial }: TimedSighting): boolean => !this.#options.findings.hasKind(trial.kind);
    const isIdle = !isSearching || this.countSearchSandboxes() === 0;
    return others.find(isNew) ?? (isIdle ? (others[0] ?? sightings[0]) : undefined);
  }

  /** A replay may find another anomaly than the one that it was run for, and that is evidence too. */
  #addOtherFinding(scenario: Scenario, trial: Trial): void {
    const isPending = [...this.#pending].some((sighting) => sighting.trial.kind === trial.kind);
    if (isPending) trial[Symbol.dispose]();
    else this.add(scenario, trial);
  }

  async #investigate(sighting: TimedSighting): Promise<void> {
    const { findings, runner, deadline, signal, showActivity, onFinding, addNote } = this.#options;
    // Its cause may have been found while it waited.
    if (findings.countIfKnown(sighting)) return void this.#pending.delete(sighting);
    const isOverdue = findings.hasKind(sighting.trial.kind) && getActiveMs() > deadline + maxOvertimeMs;
    const context = {
      ...this.#options,
      signal: isOverdue ? AbortSignal.abort() : signal,
      countSandboxes: () => runner.limit.concurrency - this.countSearchSandboxes(),
      reportOtherFinding: (scenario: Scenario, trial: Trial) => this.#addOtherFinding(scenario, trial),
    };
    this.#isInvestigating = true;
    const conclusion = await investigate(context, sighting);
    this.#isInvestigating = false;
    this.#pending.delete(sighting);
    showActivity("searching");
    if (conclusion) {
      findings.add(conclusion, sighting);
      return onFinding();
    }
    addNote(`not confirmed on an otherwise idle machine, and so not a finding: ${sighting.trial.reason}`);
    sighting.trial[Symbol.dispose]();
  }
}
