/** The verdict that follows from a run's phases. Nothing here reads a cluster, a clock, a file or a message's wording. */

import { Status } from "../platform/status.ts";

/** In descending severity. A run has the most severe verdict that any of its rounds reached. */
export const verdicts = {
  "DATA LOSS": Status.untrue,
  INCONSISTENT: Status.inconsistent,
  ERROR: Status.failed,
  LIVENESS: Status.liveness,
  INCONCLUSIVE: Status.unavailable,
  PASS: Status.ok,
} as const;

export type Verdict = keyof typeof verdicts;

export type Phase =
  /** The cluster is healthy before a fault. */
  | "health"
  /** It acknowledges jobs. */
  | "load"
  /** The round's steps run: faults are injected, and their effects verified. */
  | "fault"
  | "revert"
  /** Restoring a damaged file has discarded writes that its node made afterwards. */
  | "restore"
  /** A primary serves once the fault is reverted. */
  | "recover"
  /** The cluster is healthy after a fault. */
  | "rejoin"
  /** `expect-acked --full`, or on a job queue `expect-completed`. */
  | "check"
  /** The closing restart's `expect-jobs`. */
  | "recount"
  /** The runner itself: its files, its children, a signal. */
  | "soak";

export interface PhaseOutcome {
  phase: Phase;
  /** An exit code. Anything outside the status table is a crash. */
  status: number;
  detail: string;
}

export interface VerdictWithReason {
  verdict: Verdict;
  reason: string;
}

function computePhaseVerdict({ phase, status }: PhaseOutcome, isClusterHealthy: boolean): Verdict {
  if (status === Status.ok) return "PASS";
  if (status === Status.unavailable) return phase === "recover" || phase === "rejoin" ? "LIVENESS" : "INCONCLUSIVE";
  if (status === Status.liveness && ["fault", "recover"].includes(phase)) return "LIVENESS";
  if (phase === "fault" && status === Status.inconsistent) return "INCONSISTENT";
  // A node that has not rejoined may be the one that holds the missing jobs.
  if (phase === "check" && status === Status.untrue) return isClusterHealthy ? "DATA LOSS" : "INCONCLUSIVE";
  if (phase === "check" && status === Status.inconsistent) return isClusterHealthy ? "INCONSISTENT" : "INCONCLUSIVE";
  if (phase === "check" && status === Status.liveness) return isClusterHealthy ? "LIVENESS" : "INCONCLUSIVE";
  if (phase === "recount" && status === Status.untrue) return "INCONCLUSIVE";
  return "ERROR";
}

const severityOrder = Object.keys(verdicts);

/** If several candidates have the same severity, returns the first. */
export const getMostSevere = (candidates: VerdictWithReason[]): VerdictWithReason =>
  candidates.reduce(
    (worst, { verdict, reason }) =>
      severityOrder.indexOf(verdict) < severityOrder.indexOf(worst.verdict) ? { verdict, reason } : worst,
    { verdict: "PASS", reason: "" },
  );

/** Whether the verdict blames the cluster. ERROR and INCONCLUSIVE describe the soak itself. */
export const isFinding = (verdict: Verdict): boolean =>
  verdict === "DATA LOSS" || verdict === "INCONSISTENT" || verdict === "LIVENESS";

const requiredPhases: Phase[] = ["health", "load", "fault", "revert", "rejoin", "check"];

/** Whether the last wait for health succeeded, and no fault has been injected since. */
export function isHealthy(outcomes: PhaseOutcome[]): boolean {
  const last = outcomes.findLast(({ phase }) => phase === "health" || phase === "rejoin" || phase === "fault");
  return last?.phase !== "fault" && last?.status === Status.ok;
}

export function computeRoundVerdict(outcomes: PhaseOutcome[]): VerdictWithReason {
  const candidates = outcomes.map(
    (outcome, index): VerdictWithReason => ({
      verdict: computePhaseVerdict(outcome, isHealthy(outcomes.slice(0, index))),
      reason: outcome.detail,
    }),
  );
  // The soak itself has taken data from a node, so that node's failure to rejoin or to match its peers proves nothing.
  const restoreIndex = outcomes.findIndex(({ phase }) => phase === "restore");
  for (const candidate of restoreIndex < 0 ? [] : candidates.slice(restoreIndex)) {
    if (candidate.verdict === "LIVENESS" || candidate.verdict === "INCONSISTENT") candidate.verdict = "INCONCLUSIVE";
  }
  const skipped = requiredPhases.find((phase) => !outcomes.some((outcome) => outcome.phase === phase));
  if (skipped) candidates.push({ verdict: "INCONCLUSIVE", reason: `the round ended before its ${skipped} phase` });
  return getMostSevere(candidates);
}

export interface RunHistory {
  rounds: { outcomes: PhaseOutcome[] }[];
  /** What failed outside any round. */
  runErrors: PhaseOutcome[];
  /** Every planned round ran. */
  isComplete: boolean;
}

export function computeRunVerdict({ rounds, runErrors, isComplete }: RunHistory): VerdictWithReason {
  const candidates = [
    ...rounds.map(({ outcomes }) => computeRoundVerdict(outcomes)),
    ...runErrors.map((outcome) => ({ verdict: computePhaseVerdict(outcome, false), reason: outcome.detail })),
  ];
  if (!isComplete || rounds.length === 0)
    candidates.push({ verdict: "INCONCLUSIVE", reason: "the soak stopped early" });
  return getMostSevere(candidates);
}
