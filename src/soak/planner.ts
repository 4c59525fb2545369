/** Turns a soak's options into a plan, refusing what cannot run before anything starts. */

import { randomInt } from "node:crypto";
import { parseUrl } from "../backends/registry.ts";
import { formatDisplayUrl } from "../client/url.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { faultGroups, findFault, findFaultGroup } from "../faults/catalog.ts";
import { findCrashStep, listActionTypes } from "../faults/step.ts";
import { deriveSeed } from "../platform/random.ts";
import { maskSecrets, registerCommandSecrets, registerSecretVariables } from "../platform/secrets.ts";
import { createUsageError } from "../platform/status.ts";
import { parseOptionalInteger } from "../platform/values.ts";
import { parseDefect } from "../reference/defects.ts";
import { maxPayloadBytes } from "../workload/load.ts";
import { assertAvailable, getIncompleteReason, getUnavailableReason, mayHaveWorkers } from "./availability.ts";
import { type Fault, listCustomActionTypes } from "./custom-fault.ts";
import { formatCommand, parseNumericOptions, type SoakOptions, validateOptions } from "./options.ts";
import {
  type ClusterPlan,
  createPlannedCluster,
  createRound,
  type Plan,
  type PlannedRound,
  setCrashPoint,
} from "./plan.ts";

/** A plan, with the live objects that run it. */
export interface PreparedPlan {
  plan: Plan;
  cluster: Cluster;
  customFaults: Fault[];
  /** No further round starts after this long. It is no part of `plan`, so a replay of the run has every round. */
  stopAfterMs?: number;
}

type FaultChoice = string | Fault;

const defaultRoundCount = 5;

const stringifyValues = (settings: SoakOptions["set"] = {}): Record<string, string> =>
  Object.fromEntries(Object.entries(settings).map(([name, value]) => [name, String(value)]));

async function planCluster(options: SoakOptions, nodeCount?: number): Promise<ClusterPlan> {
  const { cluster, masters, control, defect, supervised } = options;
  if (cluster) {
    const definition = (await import("../cluster/definition.ts")).readClusterDefinition(cluster);
    return { type: "file", definition, settings: stringifyValues(options.set), nodeCount, isSupervised: supervised };
  }
  if (!masters) return { type: "reference", defect: parseDefect(defect) };
  const command = typeof control === "string" ? control : undefined;
  return { type: "control", masters, control: command, directory: process.cwd(), isSupervised: Boolean(supervised) };
}

/** A fault that came with its group waits for jobs no longer than this, so that the default soak of a slow system ends. */
const maxGroupWaitMs = 8000;

function shortenJobWaits(round: PlannedRound): PlannedRound {
  const steps = round.steps.map((step) =>
    "wait" in step && step.wait === "jobs" && step.ms ? { ...step, ms: Math.min(step.ms, maxGroupWaitMs) } : step,
  );
  return { ...round, steps };
}

/** A round for each fault of the choices. One of a group may be unavailable, and a named one that is, is refused. */
function listRounds(
  choices: FaultChoice[],
  { cluster, customFaults }: Omit<PreparedPlan, "plan">,
  seed: number,
): PlannedRound[] {
  const rounds = choices.flatMap((choice): PlannedRound[] => {
    if (typeof choice !== "string") {
      const round = { fault: choice.name, seed, steps: [], isNamed: true, customIndex: customFaults.push(choice) - 1 };
      assertAvailable(round, cluster, listCustomActionTypes(choice));
      return [round];
    }
    const group = findFaultGroup(choice);
    if (group) return group.map((name) => shortenJobWaits(createRound(findFault(name), seed)));
    const round = { ...createRound(findFault(choice, cluster.faults), seed), isNamed: true };
    assertAvailable(round, cluster);
    return [round];
  });
  return rounds.map((round, index) => ({ ...round, seed: deriveSeed(seed, index) }));
}

function planRounds(
  options: SoakOptions,
  selectedRounds: PlannedRound[],
  cluster: Cluster,
  maxCount = Number.POSITIVE_INFINITY,
): Pick<Plan, "rounds" | "notTested"> {
  const notTested: Record<string, string> = {};
  const rounds = selectedRounds.filter((round) => {
    const reason = getUnavailableReason(round, cluster);
    if (reason) notTested[round.fault] = reason;
    return !reason;
  });
  if (rounds.length === 0) throw createUsageError(`none of the faults is available: ${Object.values(notTested)[0]}`);
  if (options.crashAt) {
    const index = rounds.findIndex(({ steps }) => findCrashStep(steps));
    if (index < 0) throw createUsageError("--crash-at needs crash-point or recovery-crash among the faults");
    rounds[index] = { ...setCrashPoint(rounds[index] as PlannedRound, options.crashAt), isNamed: true };
  }
  const namedCount = rounds.filter(({ isNamed }) => isNamed).length;
  if (namedCount > maxCount)
    throw createUsageError(`--rounds ${maxCount} is too few for the ${namedCount} faults of --faults`);
  // The groups grow from release to release, so the faults of a group that exceed --rounds are left out.
  while (rounds.length > maxCount) {
    const [round] = rounds.splice(
      rounds.findLastIndex(({ isNamed }) => !isNamed),
      1,
    ) as [PlannedRound];
    if (!rounds.some(({ fault }) => fault === round.fault))
      notTested[round.fault] = `--rounds ${maxCount} ends the run before it.`;
  }
  if (!options.faults && cluster.driver === "sandbox") {
    for (const name of Object.keys(faultGroups.corruption)) notTested[name] = "It runs only when --faults includes it.";
  }
  return { rounds, notTested };
}

function listChoices({ faults, crashAt, upgrade = {} }: SoakOptions, cluster: Cluster): FaultChoice[] {
  if (faults !== undefined) return typeof faults === "string" ? faults.split(",") : faults;
  if (crashAt) return ["crash-point"];
  if (Object.keys(upgrade).length) return ["rolling-restart"];
  const nodeFaults = cluster.driver === "sandbox" ? ["process", "network", "disk"] : ["kill-primary"];
  return mayHaveWorkers(cluster) ? [...nodeFaults, "worker"] : nodeFaults;
}

async function planUpgrade(plan: Plan, cluster: Cluster, upgrade: Record<string, string>): Promise<void> {
  if (Object.keys(upgrade).length === 0 || plan.cluster.type !== "file") return;
  if (!cluster.isOwned) throw createUsageError("--upgrade needs a cluster that xce_test starts");
  if (!plan.rounds.some(({ forEachNode }) => forEachNode)) {
    throw createUsageError("--upgrade needs rolling-restart among the faults");
  }
  // Constructing the upgraded cluster checks the settings' names, and that its programs exist.
  await createPlannedCluster({ ...plan.cluster, settings: { ...plan.cluster.settings, ...upgrade } });
  plan.upgrade = upgrade;
}

function formatRepeatCommand(options: SoakOptions, seed: number, electTimeout?: number): string {
  const { repeat, masters } = options;
  if (repeat) registerCommandSecrets(repeat);
  const displayUrl = masters && parseUrl(masters).system.isAdapter ? formatDisplayUrl(parseUrl(masters)) : masters;
  return maskSecrets(
    repeat
      ? `XCE_SEED=${seed} ${repeat}`
      : formatCommand("soak", { ...options, masters: displayUrl, electTimeout, seed }),
  );
}

function assertPayloadFits(byteCount: number, { system }: Cluster): void {
  const limit = system.maxPayloadBytes ?? maxPayloadBytes;
  if (byteCount > limit)
    throw createUsageError(`--payload-bytes is ${byteCount}, and ${system.name} takes at most ${limit}`);
}

export async function preparePlan(options: SoakOptions): Promise<PreparedPlan> {
  validateOptions(options);
  const { env } = process;
  const {
    rounds: explicitRoundCount,
    durationMs,
    nodes,
    seed: explicitSeed,
    ...numbers
  } = parseNumericOptions(options);
  const seed =
    explicitSeed ??
    parseOptionalInteger("XCE_SEED", env.XCE_SEED || undefined, 0, Number.MAX_SAFE_INTEGER) ??
    randomInt(2 ** 31);
  const electTimeout =
    numbers.electTimeout ?? parseOptionalInteger("ELECT_TIMEOUT_MS", env.ELECT_TIMEOUT_MS || undefined, 1);
  const upgrade = stringifyValues(options.upgrade);
  registerSecretVariables(upgrade);

  const clusterPlan = await planCluster(options, nodes);
  const cluster = await createPlannedCluster(clusterPlan, options.control);
  if (options.keepGoing && !cluster.isOwned)
    throw createUsageError("--keep-going needs a cluster that xce_test starts");
  assertPayloadFits(numbers.maxPayloadBytes ?? numbers.payloadBytes ?? 0, cluster);
  const customFaults: Fault[] = [];
  const selectedRounds = listRounds(listChoices(options, cluster), { cluster, customFaults }, seed);
  const { rounds, notTested } = planRounds(options, selectedRounds, cluster, explicitRoundCount);
  const stepActionTypes = rounds.flatMap(({ steps }) => listActionTypes(steps));

  const plan: Plan = {
    version: 2,
    seed,
    cluster: clusterPlan,
    options: {
      jobs: 200,
      concurrency: 16,
      linger: 0,
      settle: 10_000,
      ...(cluster.isOwned
        ? { deletePercent: 20, maxJobs: 50_000, rejoinSettle: 0 }
        : { deletePercent: 0, rate: 500, maxJobs: 5000, rejoinSettle: 1000 }),
      ...numbers,
      ...(electTimeout && { electTimeout }),
    },
    rounds,
    roundCount: durationMs
      ? undefined
      : (explicitRoundCount ?? Math.max(rounds.length, cluster.driver === "sandbox" ? 1 : defaultRoundCount)),
    durationMs,
    hasClosingRestart:
      rounds.some(({ fault }) => fault === "cold-restart") || (cluster.isOwned && !options.faults && !options.crashAt),
    keepGoing: Boolean(options.keepGoing),
    allowsRepeats: options.allowRepeats,
    actionTypes: [...new Set([...stepActionTypes, ...customFaults.flatMap(listCustomActionTypes)])],
    notTested,
    incompleteReason: getIncompleteReason(selectedRounds, cluster),
    command: formatRepeatCommand(options, seed, electTimeout),
  };
  await planUpgrade(plan, cluster, upgrade);
  return { plan, cluster, customFaults };
}
