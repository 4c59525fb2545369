import { defineCommand } from "citty";
import type { FaultName } from "../faults/catalog.ts";
import { parseAssignments } from "../platform/values.ts";
import { defectFlag } from "../reference/defects.ts";
import { getFlagName, numericOptions } from "./options.ts";
import { soak } from "./soak.ts";

const numericFlags = Object.fromEntries(
  Object.entries(numericOptions).map(([name, { hint, description }]) => [
    getFlagName(name),
    { type: "string", valueHint: hint, description } as const,
  ]),
);

export const soakCommand = defineCommand({
  meta: {
    name: "xce_test soak",
    description: "Break a cluster under load, round after round, and look for every acknowledged job",
  },
  args: {
    cluster: {
      type: "string",
      valueHint: "NAME|FILE",
      description: "A built-in cluster (see xce_test cluster list) or a cluster file",
    },
    set: {
      type: "string",
      valueHint: "NAME=VALUE",
      multiple: true,
      description: "A setting of that cluster; may be repeated",
    },
    upgrade: {
      type: "string",
      valueHint: "NAME=VALUE",
      multiple: true,
      description: "A setting that rolling-restart changes on each node; may be repeated",
    },
    masters: {
      type: "string",
      valueHint: "URL",
      description: "A cluster that already runs. Without this or --cluster: a private reference cluster",
    },
    control: {
      type: "string",
      valueHint: "COMMAND",
      description: "With --masters, run as: COMMAND kill|start|… NODE HOST PORT",
    },
    supervised: { type: "boolean", description: "Something else restarts a killed node" },
    defect: defectFlag,
    faults: {
      type: "string",
      valueHint: "LIST",
      description:
        "Faults or groups, with commas; see xce_test faults (kill-primary; in the sandbox, process,network,disk,worker)",
    },
    "crash-at": { type: "string", valueHint: "SITE", description: "Run crash-point at this one site" },
    duration: {
      type: "string",
      valueHint: "TIME",
      description: "In place of --rounds: start rounds for this long, such as 90s or 10m",
    },
    "keep-going": { type: "boolean", description: "After a finding, go on with a fresh cluster" },
    "allow-repeats": { type: "boolean", description: "On a job queue: accept a completed job that runs again" },
    out: {
      type: "string",
      valueHint: "DIR",
      description: "For the journals and reports (a new directory under xce-soak/)",
    },
    json: { type: "boolean", description: "Print result.json in place of the text" },
    ...numericFlags,
  },
  async run({ args }): Promise<number> {
    const { cluster, masters, control, supervised, defect, duration, out, json } = args;
    const { exitCode } = await soak({
      cluster,
      masters,
      control,
      supervised,
      defect,
      duration,
      out,
      json,
      set: parseAssignments("--set", args.set as unknown as string[]),
      upgrade: parseAssignments("--upgrade", args.upgrade as unknown as string[]),
      faults: args.faults as FaultName | undefined,
      crashAt: args["crash-at"],
      allowRepeats: args["allow-repeats"],
      keepGoing: args["keep-going"],
      ...Object.fromEntries(Object.keys(numericOptions).map((name) => [name, args[getFlagName(name)]])),
    });
    return exitCode;
  },
});
