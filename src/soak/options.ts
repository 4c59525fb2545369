/** A soak's options and their limits, for the command line and users' scripts alike. */

import type { Control } from "../cluster/control.ts";
import type { FaultName } from "../faults/catalog.ts";
import { maxNodeCount } from "../faults/step.ts";
import { formatProgramName } from "../platform/secrets.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { createUsageError } from "../platform/status.ts";
import { parseDurationMs, parseInteger } from "../platform/values.ts";
import { defaultPayloadBytes, maxConcurrency, parsePayloadRange } from "../workload/load.ts";
import { defaultWorkMs, maxWorkMs } from "../workload/worker.ts";
import type { Fault } from "./custom-fault.ts";

export const numericOptions = {
  rounds: { min: 1, hint: "N", description: "Rounds to run, each with the next fault (5, or one for each fault)" },
  seed: {
    min: 0,
    max: Number.MAX_SAFE_INTEGER,
    hint: "N",
    description: "Seeds the choice of followers, the deletes, the jitter and the file damage (XCE_SEED, else random)",
  },
  nodes: {
    min: 1,
    max: maxNodeCount,
    hint: "N",
    description: "With --cluster: how many nodes to start (the file's number)",
  },
  jobs: { min: 1, hint: "N", description: "Acknowledgements before each fault, and again after it (200)" },
  concurrency: { min: 1, max: maxConcurrency, hint: "N", description: "Submits in flight (16)" },
  rate: { min: 1, hint: "N", description: "Submits a second (no cap; on a cluster that already runs, 500)" },
  payloadBytes: {
    min: 1,
    hint: "N|MIN-MAX",
    description: `The size of each job's payload, or a range to draw it from (${defaultPayloadBytes})`,
  },
  deletePercent: {
    min: 0,
    max: 100,
    hint: "N",
    description: "The share of the jobs to delete (20; on a cluster that already runs, 0)",
  },
  maxJobs: { min: 1, hint: "N", description: "Jobs kept in the cluster (50000; on one that already runs, 5000)" },
  electTimeout: {
    min: 1,
    hint: "MS",
    description: "Timeout of each wait (ELECT_TIMEOUT_MS, else 60000; Slurm 180000)",
  },
  maxFailover: { min: 1, hint: "MS", description: "A takeover that takes longer is LIVENESS" },
  linger: { min: 0, hint: "MS", description: "How long a fault stays in place after it took effect (0)" },
  rejoinSettle: {
    min: 0,
    hint: "MS",
    description: "How long health must last after a fault (0; on a running cluster, 1000)",
  },
  settle: { min: 0, hint: "MS", description: "How long an anomaly must last before it is reported (10000)" },
  timeout: { min: 1, hint: "MS", description: "Timeout of each request (5000; Slurm 30000)" },
  workMs: {
    min: 0,
    max: maxWorkMs,
    hint: "MS",
    description: `On a job queue: how long each run takes (${defaultWorkMs}; more at a low --rate)`,
  },
  redeliveryTimeout: {
    min: 1,
    hint: "MS",
    description: "On a job queue: how long to wait for a job that has not run (60000)",
  },
} satisfies Record<string, { min: number; max?: number; hint: string; description: string }>;

export type NumericOption = keyof typeof numericOptions;

export const getFlagName = (option: string): string => option.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);

/** Each is the flag of `xce_test soak` that has the same name. */
export interface SoakOptions extends Partial<Record<NumericOption | "duration", number | string>> {
  cluster?: string;
  set?: Record<string, string | number | boolean>;
  upgrade?: Record<string, string | number | boolean>;
  masters?: string;
  control?: Control;
  supervised?: boolean;
  defect?: string;
  /** A string is a list with commas, as on the command line. */
  faults?: (FaultName | Fault)[] | FaultName;
  crashAt?: string;
  keepGoing?: boolean;
  allowRepeats?: boolean;
  json?: boolean;
  out?: string;
  /** The command that the report gives for repeating the run. */
  repeat?: string;
}

const otherOptions =
  "duration cluster set upgrade masters control supervised defect faults crashAt keepGoing allowRepeats json out repeat";

export function validateOptions(options: SoakOptions): void {
  const knownNames = [...Object.keys(numericOptions), ...otherOptions.split(" ")];
  const unknownName = Object.keys(options).find((name) => !knownNames.includes(name));
  if (unknownName) throw createUsageError(`the soak has no option "${unknownName}"; it has ${knownNames.join(", ")}`);
  const { cluster, masters, control, defect, nodes, set = {}, upgrade = {} } = options;
  const conflicts: [unknown, string][] = [
    [
      !masters !== !control,
      "--masters and --control come together: one names the cluster, the other injects its faults",
    ],
    [cluster && masters, "give --cluster or --masters, not both"],
    [
      defect && (masters || cluster),
      "--defect is for the reference cluster, and cannot go with --masters or --cluster",
    ],
    [!cluster && (nodes || Object.keys({ ...set, ...upgrade }).length), "--nodes, --set and --upgrade need --cluster"],
    [options.supervised && !masters && !cluster, "--supervised is for a cluster that already runs"],
    [options.rounds && options.duration, "give --rounds or --duration, not both"],
    [options.faults?.length === 0, "the list of faults is empty"],
  ];
  const message = conflicts.find(([isViolated]) => isViolated)?.[1];
  if (message) throw createUsageError(message);
}

/** No system takes a larger payload. The planner applies the limit of the one in use. */
const largestPayloadBytes = 2 ** 20;

export function parseNumericOptions(
  options: SoakOptions,
): Partial<Record<NumericOption | "durationMs" | "maxPayloadBytes", number>> {
  const entries = Object.entries(numericOptions) as [NumericOption, { min: number; max?: number; hint: string }][];
  const values = entries.flatMap(([name, { min, max, hint }]): [string, number][] => {
    const label = `--${getFlagName(name)}${hint === "MS" ? ", in milliseconds," : ""}`;
    if (options[name] === undefined) return [];
    if (name !== "payloadBytes") return [[name, parseInteger(label, String(options[name]), min, max)]];
    const { minBytes, maxBytes } = parsePayloadRange(String(options[name]), largestPayloadBytes);
    return Object.entries({ payloadBytes: minBytes, ...(maxBytes > minBytes && { maxPayloadBytes: maxBytes }) });
  });
  if (options.duration !== undefined)
    values.push(["durationMs", parseDurationMs("--duration", String(options.duration))]);
  return Object.fromEntries(values);
}

/** For display: a control command or an adapter shows only its program. */
export function formatCommand(subcommand: string, { out, repeat, json, ...options }: SoakOptions): string {
  const flags = Object.entries(options).flatMap(([name, value]) => {
    const flag = `--${getFlagName(name)}`;
    if (value === undefined || typeof value === "boolean") return value ? [flag] : [];
    if (name === "control") return [flag, formatProgramName(typeof value === "string" ? value : "")];
    if (name === "faults" && Array.isArray(value))
      return [
        flag,
        (value as (string | Fault)[]).map((fault) => (typeof fault === "string" ? fault : fault.name)).join(","),
      ];
    return typeof value === "object"
      ? Object.entries(value).flatMap((pair) => [flag, pair.join("=")])
      : [flag, String(value)];
  });
  return ["xce_test", subcommand, ...flags].map(quoteShellWord).join(" ");
}
