/** Confirms and shrinks what one of the search's plans has found. */

import { getActiveMs } from "../platform/clock.ts";
import type { Plan } from "../soak/plan.ts";
import { hasLongLag, increaseLoad } from "./load.ts";
import type { Scenario } from "./scenario.ts";
import { shrinkScenario } from "./shrinker.ts";
import { needsIdleMachine, type Trial, type TrialRunner } from "./trials.ts";

/** A scenario, up to the round of its finding, and the run that is the evidence. */
export interface Sighting {
  scenario: Scenario;
  trial: Trial;
}

export interface Conclusion extends Sighting {
  replayCount: number;
  recurrenceCount: number;
}

export interface InvestigationContext {
  runner: TrialRunner;
  /** How many of the sandboxes the search leaves to the investigation. */
  countSandboxes(): number;
  nodeCounts: number[];
  signal: AbortSignal;
  createPlan(scenario: Scenario, passCount: number): Plan;
  showActivity(text: string): void;
  /** Takes a replay whose anomaly is not the one under investigation. */
  reportOtherFinding(scenario: Scenario, trial: Trial): void;
}

const shrinkBudgetMs = 180_000;
const runsPerCandidate = 2;
const finalReplays = { runCount: 5, roundCount: 8 };
const longReplays = { runCount: 5, roundCount: 16 };
/** These run one at a time, and each waits for a timeout. */
const livenessReplays = { runCount: 2, roundCount: 8 };
/** A candidate only steers the shrinking, and the final replays wait for the whole `--settle`. */
const candidateSettleMs = 1500;

/** A round with a long lag takes as long as this many others. */
const longLagRoundCount = 4;

/** Timing is not deterministic, so a short scenario is repeated within one run, which ends at its first finding. */
function getPassCount({ rounds }: Scenario, roundCount: number): number {
  const length = rounds.reduce((sum, { steps }) => sum + (hasLongLag(steps) ? longLagRoundCount : 1), 0);
  return Math.max(1, Math.floor(roundCount / length));
}

/** Runs `plan` `runCount` times, and returns the runs that ended. `recurrences` have a finding of `kind`, and keep their directory. */
async function runRepeatedly(
  { runner, signal }: InvestigationContext,
  plan: Plan,
  { kind, runCount, onOtherFinding }: { kind?: string; runCount: number; onOtherFinding?(trial: Trial): void },
): Promise<{ replayCount: number; recurrences: Trial[] }> {
  const runOnce = async (): Promise<Trial> => {
    const trial = await runner.run(plan, signal);
    if (trial.kind === kind) return trial;
    if (onOtherFinding && trial.kind && !needsIdleMachine(trial)) onOtherFinding(trial);
    else trial[Symbol.dispose]();
    return trial;
  };
  const trials = (await Promise.all(Array.from({ length: runCount }, runOnce))).filter(({ verdict }) => verdict);
  return { replayCount: trials.length, recurrences: trials.filter((trial) => trial.kind === kind) };
}

/** Replays `scenario`. If the finding recurs at least as often as in `previous`, one of these runs becomes the evidence. */
async function replay(
  context: InvestigationContext,
  previous: Conclusion,
  scenario: Scenario,
  { runCount, roundCount }: { runCount: number; roundCount: number },
): Promise<Conclusion> {
  const { kind } = previous.trial;
  context.showActivity(`replaying a finding (${kind})`);
  const plan = context.createPlan(scenario, getPassCount(scenario, roundCount));
  const onOtherFinding = (trial: Trial): void => context.reportOtherFinding(scenario, trial);
  const { replayCount, recurrences } = await runRepeatedly(context, plan, { kind, runCount, onOtherFinding });
  // A run that failed before it had run every round would show fewer steps than the plan has.
  const isWhole = ({ round }: Trial): number => Number((round?.number ?? 0) >= scenario.rounds.length);
  const [trial, ...otherTrials] = recurrences.toSorted((a, b) => isWhole(b) - isWhole(a));
  if (!trial || recurrences.length < previous.recurrenceCount) {
    for (const unusedTrial of recurrences) unusedTrial[Symbol.dispose]();
    return previous.replayCount > 0 || scenario !== previous.scenario ? previous : { ...previous, replayCount };
  }
  for (const unusedTrial of [previous.trial, ...otherTrials]) unusedTrial[Symbol.dispose]();
  return { scenario, trial, replayCount, recurrenceCount: recurrences.length };
}

function shrink(context: InvestigationContext, { scenario, trial: { kind } }: Sighting): Promise<Scenario> {
  const { nodeCounts, signal } = context;
  const deadline = getActiveMs() + shrinkBudgetMs;
  async function countRecurrences(candidate: Scenario): Promise<number> {
    const plan = context.createPlan(candidate, getPassCount(candidate, 3));
    const quickPlan = { ...plan, options: { ...plan.options, settle: candidateSettleMs } };
    const { recurrences } = await runRepeatedly(context, quickPlan, { kind, runCount: runsPerCandidate });
    for (const trial of recurrences) trial[Symbol.dispose]();
    return recurrences.length;
  }
  context.showActivity(`shrinking a finding (${kind})`);
  const isOver = (): boolean => signal.aborted || getActiveMs() > deadline;
  return shrinkScenario(scenario, {
    nodeCounts,
    batchSize: Math.ceil(context.countSandboxes() / runsPerCandidate),
    countRecurrences,
    isOver,
  });
}

/**
 * An anomaly in the data, or a node that exits at each start, is a finding even if it never recurs. A cluster that was
 * only slow is one if it recurs with no other cluster competing for the cores, and otherwise gives `undefined`.
 */
export async function investigate(context: InvestigationContext, sighting: Sighting): Promise<Conclusion | undefined> {
  const { limit } = context.runner;
  const seenOnce = { ...sighting, replayCount: 0, recurrenceCount: 0 };
  if (!needsIdleMachine(sighting.trial)) {
    const scenario = await shrink(context, sighting);
    const conclusion = await replay(context, seenOnce, scenario, finalReplays);
    if (2 * conclusion.recurrenceCount > finalReplays.runCount) return conclusion;
    // A finding that depends on which jobs are stored becomes frequent with more jobs and more rounds.
    return replay(context, conclusion, increaseLoad(scenario), longReplays);
  }
  const { concurrency } = limit;
  limit.concurrency = 1;
  try {
    const confirmed = await replay(context, seenOnce, sighting.scenario, livenessReplays);
    if (confirmed.recurrenceCount === 0) return undefined;
    const scenario = await shrink(context, confirmed);
    return scenario === confirmed.scenario ? confirmed : await replay(context, confirmed, scenario, livenessReplays);
  } finally {
    limit.concurrency = concurrency;
  }
}
