/** Turns a soak's options into a plan, refusing what cannot run before anything starts. */

import { randomInt } from "node:crypto";
import { parseUrl } from "../backends/registry.ts";
import { formatDisplayUrl } from "../client/url.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { faultGroups, findFault, findFaultGroup, getUnavailableReason } from "../faults/catalog.ts";
import { adaptFault } from "../faults/custom.ts";
import type { FaultDefinition } from "../faults/fault.ts";
import { maskSecrets, registerCommandSecrets, registerSecretVariables } from "../platform/secrets.ts";
import { createUsageError } from "../platform/status.ts";
import { parseChoice, parseOptionalInteger } from "../platform/values.ts";
import { defectNames } from "../reference/defect-names.ts";
import { formatCommand, parseNumericOptions, type SoakOptions, validateOptions } from "./options.ts";
import { type ClusterPlan, createPlannedCluster, expandCrashPoints, type Plan, type PlannedRound } from "./plan.ts";

/** A plan, with the live objects that run it. */
export interface PreparedPlan {
  plan: Plan;
  cluster: Cluster;
  customFaults: FaultDefinition[];
}

const defaultRoundCount = 5;

const stringifyValues = (settings: SoakOptions["set"] = {}): Record<string, string> =>
  Object.fromEntries(Object.entries(settings).map(([name, value]) => [name, String(value)]));

async function planCluster(options: SoakOptions, nodeCount?: number): Promise<ClusterPlan> {
  const { cluster, masters, control, defect, supervised } = options;
  if (cluster) {
    const definition = (await import("../cluster/definition.ts")).readClusterDefinition(cluster);
    return { type: "file", definition, settings: stringifyValues(options.set), nodeCount, isSupervised: supervised };
  }
  if (!masters) return { type: "reference", defect: defect && parseChoice("defect", defect, defectNames) };
  const command = typeof control === "string" ? control : undefined;
  return { type: "control", masters, control: command, directory: process.cwd(), isSupervised: Boolean(supervised) };
}

export function assertAvailable(fault: FaultDefinition, cluster: Cluster): void {
  const reason = getUnavailableReason(fault, cluster);
  if (reason) throw createUsageError(`cannot inject ${fault.name}: ${reason}`);
}

function planRounds(
  choices: NonNullable<SoakOptions["faults"]>,
  cluster: Cluster,
  customFaults: FaultDefinition[],
): Pick<Plan, "rounds" | "notTested"> {
  const rounds: PlannedRound[] = [];
  const notTested: Record<string, string> = {};
  for (const choice of choices) {
    const group = typeof choice === "string" && findFaultGroup(choice);
    if (group) {
      for (const fault of group) {
        const reason = getUnavailableReason(fault, cluster);
        if (reason) notTested[fault.name] = reason;
        else rounds.push({ fault: fault.name, isNamed: false });
      }
    } else {
      const fault = typeof choice === "string" ? findFault(choice) : adaptFault(choice);
      assertAvailable(fault, cluster);
      const customIndex = typeof choice === "string" ? undefined : customFaults.push(fault) - 1;
      rounds.push({ fault: fault.name, isNamed: true, customIndex });
    }
  }
  if (rounds.length === 0) throw createUsageError(`none of the faults is available: ${Object.values(notTested)[0]}`);
  return { rounds, notTested };
}

function getDefaultFaults(
  { crashAt, upgrade = {} }: SoakOptions,
  { driver }: Cluster,
): NonNullable<SoakOptions["faults"]> {
  if (crashAt) return ["crash-point"];
  if (Object.keys(upgrade).length) return ["rolling-restart"];
  return driver === "sandbox" ? ["process", "network", "disk"] : ["kill-primary"];
}

async function planUpgrade(plan: Plan, cluster: Cluster, upgrade: Record<string, string>): Promise<void> {
  if (Object.keys(upgrade).length === 0 || plan.cluster.type !== "file") return;
  if (!cluster.isOwned) throw createUsageError("--upgrade needs a cluster that xce_test starts");
  if (!plan.rounds.some(({ fault }) => fault === "rolling-restart")) {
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
    repeat ? `XCE_SEED=${seed} ${repeat}` : formatCommand({ ...options, masters: displayUrl, electTimeout, seed }),
  );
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
  const customFaults: FaultDefinition[] = [];
  const { rounds, notTested } = planRounds(options.faults ?? getDefaultFaults(options, cluster), cluster, customFaults);
  if (!options.faults && cluster.driver === "sandbox") {
    for (const { name } of faultGroups.corruption) notTested[name] = "It runs only when --faults includes it.";
  }
  if (options.faults && explicitRoundCount && explicitRoundCount < rounds.length) {
    throw createUsageError(`--rounds ${explicitRoundCount} is too few for the ${rounds.length} faults of --faults`);
  }

  const plan: Plan = {
    version: 1,
    seed,
    cluster: clusterPlan,
    options: {
      jobs: 200,
      concurrency: 16,
      linger: 0,
      settle: 10_000,
      ...(cluster.isOwned ? { maxJobs: 50_000, rejoinSettle: 0 } : { rate: 500, maxJobs: 5000, rejoinSettle: 1000 }),
      ...numbers,
      ...(electTimeout && { electTimeout }),
    },
    rounds,
    roundCount: durationMs
      ? undefined
      : (explicitRoundCount ?? Math.max(rounds.length, cluster.driver === "sandbox" ? 1 : defaultRoundCount)),
    durationMs,
    roundOffset: 0,
    hasClosingRestart:
      rounds.some(({ fault }) => fault === "cold-restart") || (cluster.isOwned && !options.faults && !options.crashAt),
    keepGoing: Boolean(options.keepGoing),
    notTested,
    command: formatRepeatCommand(options, seed, electTimeout),
  };
  await planUpgrade(plan, cluster, upgrade);
  if (options.crashAt) {
    const index = rounds.findIndex(({ fault }) => fault === "crash-point");
    if (index < 0) throw createUsageError("--crash-at needs crash-point among the faults");
    (rounds[index] as PlannedRound).isNamed = true;
    expandCrashPoints(plan, index, [options.crashAt]);
  }
  return { plan, cluster, customFaults };
}
