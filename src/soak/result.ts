/** Builds `result.json` from what a runner recorded. */

import { computeRunVerdict, verdicts } from "../checker/verdict.ts";
import { formatDisplayUrl } from "../client/url.ts";
import { getEpochMs } from "../platform/clock.ts";
import { maskSecrets } from "../platform/secrets.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { Status } from "../platform/status.ts";
import type { RoundResult, RunResult } from "../report/result.ts";
import type { Runner } from "./runner.ts";

function listNotTested({ notTested, prepared: { plan } }: Runner, rounds: RoundResult[]): Record<string, string> {
  const reasons = new Map(notTested);
  const injected = rounds.filter(({ isSkipped, actions }) => !isSkipped && actions.length);
  const hasRun = (name: string): boolean =>
    injected.some(({ fault }) => fault.split("+").includes(name) || fault === name);
  for (const { fault } of plan.rounds.filter((round) => !hasRun(round.fault))) {
    reasons.set(
      fault,
      rounds.find((round) => round.fault === fault && round.isSkipped)?.notes[0] ?? "The run ended before it.",
    );
  }
  for (const { site } of listCrashSites(plan.rounds, rounds).filter(({ isTested }) => !isTested)) {
    const wasTried = rounds.some(({ crashPoint }) => crashPoint?.site === site);
    reasons.set(
      `crash-point ${site}`,
      wasTried ? "The primary did not reach this site again." : "The run ended before it.",
    );
  }
  if (!hasRun("cold-restart") && !reasons.has("cold-restart")) {
    reasons.set(
      "cold-restart",
      "No round ran it, and a job that is only in the nodes' memory survives most other faults.",
    );
  }
  const hasPowerCut = injected.some(
    ({ actions, crashPoint }) => crashPoint?.crash === "power-cut" || actions.some(({ type }) => type === "power-cut"),
  );
  if (!hasPowerCut) {
    const caveat = "SIGKILL leaves the page cache alone, so this run did not test fsync.";
    reasons.set("power-cut", [reasons.get("power-cut"), caveat].filter(Boolean).join(" "));
  }
  return Object.fromEntries(reasons);
}

function listCrashSites(planned: Pick<RoundResult, "crashPoint">[], rounds: RoundResult[]): RunResult["crashSites"] {
  const isTested = (site: string): boolean =>
    rounds.some(
      ({ crashPoint, actions }) => crashPoint?.site === site && actions.some(({ effect }) => effect.isObserved),
    );
  const sites = new Set([...planned, ...rounds].flatMap(({ crashPoint }) => crashPoint?.site ?? []));
  return [...sites].map((site) => ({ site, isTested: isTested(site) }));
}

function listAdvice({ prepared: { cluster }, output, scopes, connection, evidenceName }: Runner): string[] {
  if (cluster.driver === "reference" && evidenceName && connection && !output.failure) {
    const command = `xce_test cluster up --dir ${quoteShellWord(`${output.path}/${evidenceName}`)}`;
    return [`the reference cluster is stopped and its data is kept; to look at it: ${command}`];
  }
  if (cluster.isOwned || !scopes.some(({ mayHoldJobs }) => mayHoldJobs)) return [];
  return [`the soak's jobs are kept; to delete them: xce_test cleanup ${quoteShellWord(output.path)}`];
}

export function buildResult(runner: Runner, signalExitCode?: number): RunResult {
  const { prepared, statistics, connection, context, nodeTable, runErrors } = runner;
  const { plan, cluster } = prepared;
  const { verdict, reason } = computeRunVerdict(runner);
  const rounds = runner.rounds.map(({ result }) => result);
  const sum = (getCount: (round: RoundResult) => number | boolean): number =>
    rounds.reduce((total, round) => total + Number(getCount(round)), 0);
  // A URL or a cluster file that is refused before any fault is a mistake in the command, like a bad flag.
  const firstOutcomes = [...runErrors, ...(runner.rounds[0]?.outcomes.filter(({ step }) => step === "health") ?? [])];
  const isRefused = verdict === "ERROR" && firstOutcomes.some(({ status }) => status === Status.usage);
  const notTestedReasons = listNotTested(runner, rounds);
  const upgraded = Object.entries(plan.upgrade ?? {}).map(([name, value]) => [`${name} (upgraded)`, value] as const);
  return {
    version: 1,
    verdict,
    reason,
    exitCode: signalExitCode ?? (isRefused ? Status.usage : verdicts[verdict]),
    seed: plan.seed,
    startedAt: runner.startedAt,
    endedAt: getEpochMs(),
    cluster: {
      driver: cluster.driver,
      name: cluster.name,
      system: connection?.url.system.name,
      version: connection?.serverVersion ?? context?.description?.version,
      url: connection && formatDisplayUrl(connection.url),
      nodes: nodeTable.addresses,
      settings: Object.fromEntries(
        [...Object.entries(cluster.settings), ...upgraded].map(([name, value]) => [name, maskSecrets(value)]),
      ),
    },
    options: {
      ...plan.options,
      ...(context && { electTimeout: context.timeoutMs }),
      ...(plan.keepGoing && { keepGoing: 1 }),
    },
    faults: [...new Set(plan.rounds.map(({ fault }) => fault))],
    command: plan.command,
    outputDirectory: runner.output.path,
    totals: {
      rounds: sum(({ isClosingRestart, isSkipped, actions }) => !isClosingRestart && !isSkipped && actions.length > 0),
      acked: statistics.acked,
      lost: sum(({ lost }) => lost),
      // The same jobs are missing again in each round on the same cluster.
      missing: plan.keepGoing
        ? sum(({ missing }) => missing)
        : (rounds.findLast(({ checked }) => checked)?.missing ?? 0),
      unknown: statistics.unknown,
      badReplies: statistics.badReplies,
      lagged: sum(({ lagged }) => lagged),
      inconclusive: sum((round) => round.verdict === "INCONCLUSIVE"),
    },
    rounds,
    notTested: Object.keys(notTestedReasons),
    notTestedReasons,
    crashSites: listCrashSites(plan.rounds, rounds),
    roleChanges: nodeTable.roleChanges,
    timeline: statistics.timeline.buildTimeline(),
    errors: runErrors.map(({ detail }) => detail),
    advice: listAdvice(runner),
  };
}
