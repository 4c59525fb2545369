/** Which round caused a finding. That can be an earlier round than the one whose check noticed it. */

import { quoteShellWord } from "../platform/shell.ts";
import { formatRoundFault, formatRoundReference } from "./format.ts";
import type { RoundAnomaly, RoundResult, RunResult } from "./result.ts";
import { getPrecedingFaults } from "./timing.ts";

/** Returns the first round that has the run's verdict. There is none for a PASS, or for a failure outside any round. */
export const findDecidingRound = ({ verdict, rounds }: RunResult): RoundResult | undefined =>
  verdict === "PASS" ? undefined : rounds.find((round) => round.verdict === verdict);

/** The times of the acknowledgements that the anomaly contradicts: of deletes, of the job whose position was reused, or of submits. */
function listContradictedAckTimes({ acknowledgements, deletes, earlierJob }: RoundAnomaly): number[] {
  if (earlierJob?.ackedAt) return [earlierJob.ackedAt];
  return (deletes?.length ? deletes : acknowledgements).map(({ lastAckedAt }) => lastAckedAt);
}

/**
 * Returns the rounds that may have caused what the check of `round` found, oldest first. The cause is certain if there
 * is only one. An acknowledged request can be undone only by a fault of its own round, or of a later round.
 */
export function findCausingRounds(result: RunResult, round: RoundResult): [RoundResult, ...RoundResult[]] {
  const ackTimes = round.anomalies[0] ? listContradictedAckTimes(round.anomalies[0]) : [];
  if (ackTimes.length === 0) return [round];
  const earlierRounds = getPrecedingFaults(result, round).flatMap((fault) =>
    fault.round === round ? [] : fault.round,
  );
  const faultRounds = round.actions.length > 0 ? [...earlierRounds, round] : earlierRounds;
  const startIndex = faultRounds.findLastIndex(({ startedAt }) => startedAt <= Math.max(...ackTimes));
  const [first = round, ...laterRounds] = faultRounds.slice(Math.max(0, startIndex));
  // That round's check already missed jobs, and did not call them lost only because the cluster was not healthy.
  return first.missing > 0 ? [first] : [first, ...laterRounds];
}

/** Names the cause of the finding of `round`, to follow "in". */
export function describeCause(result: RunResult, round: RoundResult): string {
  const rounds = findCausingRounds(result, round);
  const names = rounds.map((cause) => `${formatRoundReference(cause)} (${formatRoundFault(cause)})`);
  if (rounds.length === 1)
    return `${names[0]}${rounds[0] === round ? "" : `, noticed in ${formatRoundReference(round)}`}`;
  const candidates = rounds.length === 2 ? names.join(" or ") : `one of the rounds from ${names[0]} to ${names.at(-1)}`;
  return `${candidates}; the cause is uncertain`;
}

/**
 * Returns the command that repeats the run. With `round`, it repeats only the rounds from the cause of that round's
 * finding to the check that noticed it. A zx script may have functions that no plan holds, so it is run again itself.
 */
export function formatReplayCommand(result: RunResult, round?: RoundResult): string | undefined {
  if (result.command.startsWith("XCE_SEED=")) return undefined;
  const numbers = new Set(round && [findCausingRounds(result, round)[0].number, round.number]);
  return `xce_test replay ${quoteShellWord(result.outputDirectory)}${round ? ` --round ${[...numbers].join("-")}` : ""}`;
}
