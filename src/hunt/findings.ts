/** A hunt's findings, each with a run directory that `replay` and `report` accept. */

import { renameSync } from "node:fs";
import { join } from "node:path";
import { quoteShellWord } from "../platform/shell.ts";
import type { HuntFinding } from "../report/hunt-result.ts";
import { OutputDirectory } from "../soak/output-directory.ts";
import { writeReports } from "../soak/soak.ts";
import type { Conclusion, Sighting } from "./investigation.ts";
import { createFindingKey, includesActions, listActions, type Scenario } from "./scenario.ts";
import type { Trial } from "./trials.ts";

export type TimedSighting = Sighting & { foundAfterMs: number };

/** The search ends at this many, which bounds its use of the disk. */
const maxFindingCount = 20;

export class FindingList {
  readonly findings: HuntFinding[] = [];
  /** The shortest scenario of each finding. */
  readonly scenarios: Scenario[] = [];
  readonly #outputDirectory: string;
  readonly #onFinding: (finding: HuntFinding) => void;

  constructor(outputDirectory: string, onFinding: (finding: HuntFinding) => void) {
    this.#outputDirectory = outputDirectory;
    this.#onFinding = onFinding;
  }

  get isFull(): boolean {
    return this.findings.length >= maxFindingCount;
  }

  hasKind(kind?: string): boolean {
    return this.findings.some((finding) => finding.kind === kind);
  }

  /** A sighting whose last round does all that a known finding of its kind needs is counted there, and not shrunk again. */
  countIfKnown({ scenario, trial }: Sighting): boolean {
    const finding = this.findings.find(({ kind }, index) => {
      const { rounds } = this.scenarios[index] as Scenario;
      return kind === trial.kind && includesActions(scenario.rounds.slice(-rounds.length), rounds);
    });
    if (!finding) return false;
    finding.sightingCount++;
    trial[Symbol.dispose]();
    return true;
  }

  add(conclusion: Conclusion, { foundAfterMs }: TimedSighting): void {
    if (this.countIfKnown(conclusion)) return;
    const { scenario, trial, replayCount, recurrenceCount } = conclusion;
    const { verdict = "ERROR", kind = "", reason, round, result } = trial;
    const directory = `finding-${this.findings.length + 1}`;
    this.keepRun(trial, directory);
    // The plan may repeat its rounds, and the last pass is the one that had the finding.
    const rounds = result?.rounds.slice(0, round?.number).slice(-scenario.rounds.length) ?? [];
    const finding = {
      directory,
      verdict,
      kind,
      key: createFindingKey(kind, scenario),
      reason,
      steps: rounds.flatMap(({ steps = [] }) => steps.map(({ text }) => text)),
      actionCount: listActions(scenario.rounds).length,
      nodeCount: scenario.nodeCount,
      variants: scenario.variants,
      replayCount,
      recurrenceCount,
      sightingCount: 1,
      foundAfterMs: Math.round(foundAfterMs),
    };
    this.findings.push(finding);
    this.scenarios.push(scenario);
    this.#onFinding(finding);
  }

  /** Moves the trial's run directory into the hunt's, and makes its reports name the new path, which it returns. */
  keepRun(trial: Trial, name: string): string {
    const { result, runDirectory } = trial;
    const outputDirectory = join(this.#outputDirectory, name);
    if (!result) return this.#outputDirectory;
    renameSync(runDirectory, outputDirectory);
    const output = new OutputDirectory(outputDirectory);
    const advice = result.advice.map((text) => text.replace(runDirectory, outputDirectory));
    writeReports(output, {
      ...result,
      outputDirectory,
      advice,
      command: `xce_test replay ${quoteShellWord(outputDirectory)}`,
    });
    output.throwIfFailed();
    trial[Symbol.dispose]();
    return outputDirectory;
  }
}
