/** A soak's stdout: one line for each round, a progress line at a terminal, and the summary as the last line. */

import { join } from "node:path";
import { type ColorName, getColor } from "consola/utils";
import { isFinding, type Phase, type Verdict } from "../checker/verdict.ts";
import { log } from "../platform/log.ts";
import { wrapForTerminal } from "../platform/terminal.ts";
import { escapeLine } from "../platform/text.ts";
import { describeCause, findDecidingRound, formatReplayCommand } from "./cause.ts";
import { ConsoleWriter } from "./console-writer.ts";
import { formatExplanationLines } from "./explanation.ts";
import { formatCount, formatCrashPoint, formatDuration, formatRoundFault, formatRoundTitle } from "./format.ts";
import type { RoundResult, RunResult } from "./result.ts";
import { formatSummary, summarizeFaults } from "./summary.ts";

export interface Progress {
  roundNumber: number;
  /** Absent under `--duration`. */
  roundCount?: number;
  /** The time that is left of `--duration`. It is zero or negative without that flag, and once the time is up. */
  remainingMs: number;
  fault: string;
  phase: Phase;
  /** What the start of the cluster is waiting for, where the driver knows. */
  awaited?: string;
  acked: number;
}

const verdictColors: Record<Verdict, ColorName> = {
  "DATA LOSS": "red",
  INCONSISTENT: "red",
  ERROR: "magenta",
  LIVENESS: "yellow",
  INCONCLUSIVE: "yellow",
  PASS: "green",
};

const phaseDescriptions: Record<Phase, string> = {
  health: "waiting for health",
  load: "submitting",
  fault: "injecting the fault",
  revert: "reverting the fault",
  restore: "restoring a file",
  recover: "waiting for a primary",
  rejoin: "waiting for every node",
  check: "checking",
  recount: "counting",
  soak: "starting",
};

function formatFaultTable(result: RunResult): string[] {
  const summaries = summarizeFaults(result);
  const width = Math.max(5, ...summaries.map(({ fault }) => fault.length));
  const rows = summaries.map(({ fault, rounds, findingCount, uncertainCount }) => {
    const counts = `${String(rounds.length).padStart(6)}  ${String(findingCount).padStart(14)}`;
    return `${fault.padEnd(width)}  ${counts}${uncertainCount ? ` (and ${uncertainCount} uncertain)` : ""}`;
  });
  return [`${"fault".padEnd(width)}  rounds  with a finding`, ...rows];
}

/** Returns the lines between the last round and the summary. They are not yet escaped. */
export function formatResultLines(result: RunResult, hasReport: boolean): string[] {
  const { outputDirectory, notTested } = result;
  const lines = [...result.errors];
  const round = findDecidingRound(result);
  const details = round ? formatExplanationLines(result, round) : [];
  if (round && details.length)
    lines.push(`${round.verdict} in ${describeCause(result, round)}:`, ...details.map((line) => `  ${line}`));
  const replayCommand = round && isFinding(round.verdict) && formatReplayCommand(result, round);
  if (replayCommand) lines.push(`repeat: ${replayCommand}`);
  const lostIds = round?.anomalies.find(({ kind }) => kind === "lost")?.jobs.map(({ id }) => id) ?? [];
  if (lostIds.length) {
    const ellipsis = lostIds.length > 5 ? " …" : "";
    lines.push(`lost: ${lostIds.slice(0, 5).join(" ")}${ellipsis} (all in ${join(outputDirectory, "lost.txt")})`);
  }
  if (result.options.keepGoing) lines.push(...formatFaultTable(result));
  const names = notTested.filter((name) => !name.startsWith("crash-point "));
  if (names.length < notTested.length) names.push(formatCount(notTested.length - names.length, "crash site"));
  if (names.length) lines.push(`not tested: ${names.join(", ")}`);
  if (result.verdict === "PASS" && result.notSelected?.length)
    lines.push(`not selected: ${result.notSelected.join(", ")}`);
  lines.push(...result.advice);
  // If the cluster never acknowledged a job, the cause is in its logs, of which the reason quotes only a few lines.
  if (result.cluster.driver === "sandbox" && result.totals.acked === 0)
    lines.push(`logs: ${join(outputDirectory, "cluster/")}`);
  return hasReport ? [...lines, `report: ${join(outputDirectory, "report.html")}`] : lines;
}

/** Escapes and wraps a line of `formatResultLines`. A command or a path that may be copied is not wrapped. */
export function formatConsoleLine(line: string, { advice }: RunResult): string {
  const isCopyable = advice.includes(line) || /^(report|logs|repeat): /.test(line);
  return isCopyable ? escapeLine(line) : wrapForTerminal(escapeLine(line));
}

export class ConsoleReporter {
  readonly #writer: ConsoleWriter;
  /** A crash point counts as one round until its sites are known, and then as one for each crash at each site. */
  readonly #pendingCrashFaults = new Set<string>();
  #progress?: Disposable;

  constructor({ isSilent = false }: { isSilent?: boolean } = {}) {
    this.#writer = new ConsoleWriter(isSilent);
  }

  showStart({ cluster, faults, seed, outputDirectory }: RunResult): void {
    const defect = cluster.settings.defect ? ` with ${cluster.settings.defect}` : "";
    const target = cluster.driver === "reference" ? `a private reference cluster${defect}` : cluster.name;
    const line = `soaking ${target}: faults=${faults} seed=${seed} out=${outputDirectory}`;
    this.#writer.writeLines([wrapForTerminal(escapeLine(line))]);
    for (const name of ["crash-point", "recovery-crash"]) if (faults.includes(name)) this.#pendingCrashFaults.add(name);
  }

  /** Redraws one line at a terminal until `showResult`. */
  showProgress(getProgress: () => Promise<Progress>): void {
    let [previousActivity, phaseStartedAt] = ["", 0];
    this.#progress = this.#writer.showProgress(async () => {
      const { roundNumber, roundCount, remainingMs, fault, phase, awaited, acked } = await getProgress();
      const isClosingRestart = roundCount !== undefined && roundNumber > roundCount;
      const title = isClosingRestart
        ? "closing restart"
        : `round ${roundNumber}${roundCount ? ` of ${roundCount}` : ""}`;
      const activity = `${roundNumber > 0 ? `${title}: ${fault}: ` : ""}${awaited ? `waiting for ${awaited}` : phaseDescriptions[phase]}`;
      if (activity !== previousActivity) [previousActivity, phaseStartedAt] = [activity, performance.now()];
      const seconds = Math.round((performance.now() - phaseStartedAt) / 1000);
      const remaining = remainingMs > 0 ? `, ${formatDuration(remainingMs)} to go` : "";
      return `${activity} (${seconds} s), ${acked} acked${remaining}`;
    });
  }

  showRound(round: RoundResult, roundCount?: number): void {
    const { verdict, acked, checked, failoverMs } = round;
    const heading = escapeLine(`${formatRoundTitle(round)}: ${formatRoundFault(round)}${formatCrashPoint(round)}`);
    const outcome = verdict === "PASS" ? (round.isSkipped ? "skipped" : "ok") : verdict;
    const failover = failoverMs === undefined ? "" : ` failover=${Math.round(failoverMs)}ms`;
    const remainingCount = roundCount === undefined || !this.#writer.isTerminal ? 0 : roundCount - round.number;
    this.#pendingCrashFaults.delete(round.fault);
    const remaining =
      remainingCount > 0 && verdict === "PASS" && !round.isClosingRestart
        ? ` (${remainingCount}${this.#pendingCrashFaults.size > 0 ? "+" : ""} to go)`
        : "";
    const lines = [
      `${heading}: ${this.#colorize(verdict, outcome)} acked=${acked} checked=${checked}${failover}${remaining}`,
      ...[round.reason, ...round.notes].filter(Boolean).map((remark) => `  ${escapeLine(remark)}`),
    ];
    this.#writer.writeLines(lines.map((line) => wrapForTerminal(line)));
  }

  async showResult(result: RunResult, { hasReport }: { hasReport: boolean }): Promise<void> {
    this.#progress?.[Symbol.dispose]();
    this.#writer.writeLines(formatResultLines(result, hasReport).map((line) => formatConsoleLine(line, result)));
    await this.#writer.flush();
    // If stdout is redirected, the user may see only stderr, so the reason for an ERROR goes there too.
    if (result.verdict === "ERROR" && !this.#writer.isTerminal) log.error(escapeLine(result.reason));
    this.#writer.writeLines([this.#colorize(result.verdict, formatSummary(result))]);
    await this.#writer.flush();
  }

  #colorize(verdict: Verdict, text: string): string {
    return this.#writer.isTerminal ? getColor(verdictColors[verdict])(text) : text;
  }
}
