/** Computes `result.json` from the plan, the events and the totals of the journals. No I/O. */

import { computeRunVerdict, type PhaseOutcome, type VerdictWithReason, verdicts } from "../checker/verdict.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { Status } from "../platform/status.ts";
import { maskResult, type RoundResult, type RunResult } from "../report/result.ts";
import { listCrashSites, listNotSelected, listNotTested, listTestedRounds } from "./coverage.ts";
import { filterEvents, type TimedEvent } from "./events.ts";
import type { Plan } from "./plan.ts";
import { buildRoundResult, splitRounds } from "./round-result.ts";
import type { RunStatistics } from "./statistics.ts";

type JournalTotals = Pick<RunStatistics, "acked" | "unknown" | "badReplies" | "timeline">;
type RunStart = Extract<TimedEvent, { type: "run" }>;

/** A round that was skipped proves nothing, so it cannot stand for a fault that the user asked for. */
function findUntestedReason(plan: Plan, rounds: RoundResult[], events: TimedEvent[]): string | undefined {
  const inconclusiveEffect = filterEvents(events, "effect").find(({ effect }) => effect.isInconclusive)?.effect;
  if (inconclusiveEffect) return inconclusiveEffect.untestedReason;
  const faultRounds = rounds.filter(({ isClosingRestart }) => !isClosingRestart);
  const testedFaults = new Set(listTestedRounds(faultRounds, events).map(({ fault }) => fault));
  const isRequired = (name: string): boolean =>
    testedFaults.size === 0 || plan.rounds.some(({ fault, isNamed }) => isNamed && fault === name);
  const skipped = faultRounds.find(
    ({ fault, isSkipped }) => isSkipped && isRequired(fault) && !testedFaults.has(fault),
  );
  return skipped ? `${skipped.fault} was not tested: ${skipped.notes[0]}` : plan.incompleteReason;
}

/** The run's verdict, with what failed outside any round. */
export function judgeRun(
  plan: Plan,
  events: TimedEvent[],
): VerdictWithReason & { rounds: RoundResult[]; runErrors: PhaseOutcome[] } {
  const roundEvents = splitRounds(events);
  const rounds = roundEvents.map(buildRoundResult);
  const isComplete = events.some(({ type }) => type === "complete");
  const runErrors: PhaseOutcome[] = filterEvents(events, "error");
  const detail = isComplete && findUntestedReason(plan, rounds, events);
  if (detail) runErrors.push({ phase: "soak", status: Status.unavailable, detail });
  const history = {
    rounds: roundEvents.map((round) => ({ outcomes: filterEvents(round, "outcome") })),
    runErrors,
    isComplete,
  };
  return { ...computeRunVerdict(history), rounds, runErrors };
}

function listAdvice({ outputDirectory, isOwned }: RunStart, plan: Plan, events: TimedEvent[]): string[] {
  const [evidence] = filterEvents(events, "evidence");
  if (plan.cluster.type === "reference" && evidence) {
    const command = `xce_test cluster up --dir ${quoteShellWord(`${outputDirectory}/${evidence.name}`)}`;
    return [`the reference cluster is stopped and its data is kept; to look at it: ${command}`];
  }
  const hasLoad = filterEvents(events, "phase").some(({ phase }) => phase === "load");
  if (isOwned || !hasLoad || filterEvents(events, "purged").length === filterEvents(events, "scope").length) return [];
  return [`the soak's jobs are kept; to delete them: xce_test cleanup ${quoteShellWord(outputDirectory)}`];
}

function computeTotals(plan: Plan, rounds: RoundResult[], journals: JournalTotals): RunResult["totals"] {
  const sum = (getCount: (round: RoundResult) => number | boolean): number =>
    rounds.reduce((total, round) => total + Number(getCount(round)), 0);
  return {
    rounds: sum(({ isClosingRestart, isSkipped, actions }) => !isClosingRestart && !isSkipped && actions.length > 0),
    acked: journals.acked,
    lost: sum(({ lost }) => lost),
    // The same jobs are missing again in each round on the same cluster.
    missing: plan.keepGoing ? sum(({ missing }) => missing) : (rounds.findLast(({ checked }) => checked)?.missing ?? 0),
    unknown: journals.unknown,
    badReplies: journals.badReplies,
    lagged: sum(({ lagged }) => lagged),
    inconclusive: sum(({ verdict }) => verdict === "INCONCLUSIVE"),
  };
}

/** `events` begins with the `run` event. */
export function buildResult(plan: Plan, events: TimedEvent[], journals: JournalTotals): RunResult {
  const start = events[0] as RunStart;
  const { verdict, reason, rounds, runErrors } = judgeRun(plan, events);
  // A URL or a cluster file that is refused before any fault is a mistake in the command, like a bad flag.
  const firstOutcomes = [...runErrors, ...filterEvents(events, "outcome").slice(0, 1)];
  const isRefused = verdict === "ERROR" && firstOutcomes.some(({ status }) => status === Status.usage);
  const descriptions = filterEvents(events, "cluster").map(({ cluster }) => cluster);
  const crashSites = listCrashSites(plan, rounds, events);
  const notTestedReasons = listNotTested(plan, rounds, events, crashSites);
  return maskResult({
    version: 1,
    verdict,
    reason,
    exitCode: filterEvents(events, "end")[0]?.signalExitCode ?? (isRefused ? Status.usage : verdicts[verdict]),
    seed: plan.seed,
    startedAt: start.at,
    endedAt: events.at(-1)?.at ?? start.at,
    // The version that the cluster file's command prints comes first, and is more exact than the server's own.
    cluster: Object.assign({}, ...descriptions, { version: descriptions.find(({ version }) => version)?.version }),
    options: { ...plan.options, electTimeout: start.electTimeoutMs, ...(plan.keepGoing && { keepGoing: 1 }) },
    faults: [...new Set(plan.rounds.map(({ fault }) => fault))],
    command: plan.command,
    outputDirectory: start.outputDirectory,
    totals: computeTotals(plan, rounds, journals),
    rounds,
    notTested: Object.keys(notTestedReasons),
    notTestedReasons,
    notSelected: listNotSelected(plan, events),
    crashSites,
    roleChanges: filterEvents(events, "role").map(({ at, node, role }) => ({ at: Math.round(at), node, role })),
    timeline: journals.timeline.buildTimeline(),
    errors: runErrors.map(({ detail }) => detail),
    advice: listAdvice(start, plan, events),
  });
}
