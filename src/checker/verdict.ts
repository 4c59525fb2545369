/** The verdict that follows from a run's steps. Nothing here reads a cluster, a clock, a file or a message's wording. */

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

export type Step =
  /** The cluster is healthy before a fault. */
  | "health"
  /** It acknowledges jobs. */
  | "load"
  /** The fault is injected, and its effect verified. */
  | "fault"
  | "revert"
  /** A primary serves once the fault is reverted. */
  | "recover"
  /** The cluster is healthy after a fault. */
  | "rejoin"
  /** `expect-acked --full`. */
  | "check"
  /** The closing restart's `expect-jobs`. */
  | "recount"
  /** The runner itself: its files, its children, a signal. */
  | "soak";

export interface StepOutcome {
  step: Step;
  /** An exit code. Anything outside the status table is a crash. */
  status: number;
  detail: string;
}

export interface VerdictWithReason {
  verdict: Verdict;
  reason: string;
}

function computeStepVerdict({ step, status }: StepOutcome, isClusterHealthy: boolean): Verdict {
  if (status === Status.ok) return "PASS";
  if (status === Status.unavailable) return step === "recover" || step === "rejoin" ? "LIVENESS" : "INCONCLUSIVE";
  if (step === "fault" && status === Status.liveness) return "LIVENESS";
  if (step === "fault" && status === Status.inconsistent) return "INCONSISTENT";
  if (step === "recover" && status === Status.liveness) return "LIVENESS";
  // A node that has not rejoined may be the one that holds the missing jobs.
  if (step === "check" && status === Status.untrue) return isClusterHealthy ? "DATA LOSS" : "INCONCLUSIVE";
  if (step === "check" && status === Status.inconsistent) return isClusterHealthy ? "INCONSISTENT" : "INCONCLUSIVE";
  if (step === "recount" && status === Status.untrue) return "INCONCLUSIVE";
  return "ERROR";
}

const severityOrder = Object.keys(verdicts);

/** Of equals, the earliest. */
export const getMostSevere = (candidates: VerdictWithReason[]): VerdictWithReason =>
  candidates.reduce(
    (worst, { verdict, reason }) =>
      severityOrder.indexOf(verdict) < severityOrder.indexOf(worst.verdict) ? { verdict, reason } : worst,
    { verdict: "PASS", reason: "" },
  );

/** Whether the verdict says something of the cluster, and not of the soak. */
export const isFinding = (verdict: Verdict): boolean =>
  verdict === "DATA LOSS" || verdict === "INCONSISTENT" || verdict === "LIVENESS";

const requiredSteps: Step[] = ["health", "load", "fault", "revert", "rejoin", "check"];

/** The cluster was healthy at the last wait for that, and no fault has been injected since. */
export function isHealthy(outcomes: StepOutcome[]): boolean {
  const last = outcomes.findLast(({ step }) => step === "health" || step === "rejoin" || step === "fault");
  return last?.step !== "fault" && last?.status === Status.ok;
}

export function computeRoundVerdict(outcomes: StepOutcome[]): VerdictWithReason {
  const candidates = outcomes.map(
    (outcome, index): VerdictWithReason => ({
      verdict: computeStepVerdict(outcome, isHealthy(outcomes.slice(0, index))),
      reason: outcome.detail,
    }),
  );
  const skipped = requiredSteps.find((step) => !outcomes.some((outcome) => outcome.step === step));
  if (skipped) candidates.push({ verdict: "INCONCLUSIVE", reason: `the round ended before its ${skipped} step` });
  return getMostSevere(candidates);
}

export interface RunHistory {
  rounds: { outcomes: StepOutcome[] }[];
  /** What failed outside any round. */
  runErrors: StepOutcome[];
  /** Every planned round ran. */
  isComplete: boolean;
}

export function computeRunVerdict({ rounds, runErrors, isComplete }: RunHistory): VerdictWithReason {
  const candidates = [
    ...rounds.map(({ outcomes }) => computeRoundVerdict(outcomes)),
    ...runErrors.map((outcome) => ({ verdict: computeStepVerdict(outcome, false), reason: outcome.detail })),
  ];
  if (!isComplete || rounds.length === 0)
    candidates.push({ verdict: "INCONCLUSIVE", reason: "the soak stopped early" });
  return getMostSevere(candidates);
}
