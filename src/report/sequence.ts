/** The steps that led to a finding, with the acknowledgements of the affected jobs between them. */

import { findCausingRounds } from "./cause.ts";
import { capitalize, formatAddress, formatNumber, formatRoundTitle } from "./format.ts";
import type { RoundAnomaly, RoundResult, RunResult } from "./result.ts";

interface SequenceEntry {
  at: number;
  /** Not yet escaped. */
  text: string;
  /** From 1. It is absent for something that happened to the affected jobs, which is not a step. */
  number?: number;
}

const maxStepCount = 40;

const workerEvents = {
  delivered: "The queue delivered it to worker %",
  finished: "Worker % finished it",
  confirmed: "The queue confirmed its completion to worker %",
};

/** For a job queue, the history of one affected job. Otherwise, the first affected request that each node acknowledged. */
function listJobEvents(result: RunResult, round: RoundResult, anomaly: RoundAnomaly): SequenceEntry[] {
  const { kind, acknowledgements, deletes = [], jobs } = anomaly;
  const formatSubject = (address?: string): string =>
    capitalize(address ? formatAddress(result, round, address) : "the cluster");
  const job = jobs.find(({ events }) => events?.length);
  if (job?.events) {
    const submit = {
      at: job.ackedAt ?? round.startedAt,
      text: `${formatSubject(job.ackedBy)} acknowledged \`${job.id}\``,
    };
    const deliveries = job.events.map(({ type, at, worker }) => ({
      at,
      text: workerEvents[type].replace("%", `${worker}`),
    }));
    return job.ackedAt ? [submit, ...deliveries] : deliveries;
  }
  return (deletes.length ? deletes : acknowledgements).map(({ address, count, firstAckedAt }) => {
    const request = `${deletes.length ? "delete" : "job"}${count > 1 ? "s" : ""}`;
    const requests = count > 1 ? `the first of ${formatNumber(count)} ${request}` : `a ${request}`;
    return {
      at: firstAckedAt,
      text: `${formatSubject(address)} acknowledged ${requests} (${deletes.length ? "undone" : kind})`,
    };
  });
}

/** Returns nothing for a round that passed, or whose result has no steps. A long sequence keeps its last steps. */
export function listSequence(result: RunResult, round: RoundResult): SequenceEntry[] {
  if (round.verdict === "PASS") return [];
  const rounds = [...new Set([...findCausingRounds(result, round), round])];
  const steps = rounds
    .flatMap((stepRound) =>
      (stepRound.steps ?? []).map(({ at, text }, index) => ({
        at,
        text: rounds.length > 1 && index === 0 ? `${capitalize(formatRoundTitle(stepRound))}: ${text}` : text,
      })),
    )
    .map((step, index) => ({ ...step, number: index + 1 }))
    .slice(-maxStepCount);
  const [anomaly] = round.anomalies;
  const jobEvents = anomaly && steps.length > 0 ? listJobEvents(result, round, anomaly) : [];
  return [...steps, ...jobEvents].sort((a, b) => a.at - b.at);
}
