import { defineCommand } from "citty";
import { parseAssignments } from "../platform/values.ts";
import { defectFlag } from "../reference/defects.ts";
import { numericOptions } from "../soak/options.ts";
import { hunt } from "./hunt.ts";

export const huntCommand = defineCommand({
  meta: {
    name: "xce_test hunt",
    description: "Search random fault sequences in parallel, and return the shortest that fails",
  },
  args: {
    cluster: {
      type: "string",
      valueHint: "NAME|FILE",
      description: "A built-in cluster or a cluster file (the reference cluster)",
    },
    set: {
      type: "string",
      valueHint: "NAME=VALUE",
      multiple: true,
      description: "A setting that no variant changes; may be repeated",
    },
    nodes: { type: "string", valueHint: "N", description: "Use only this many nodes (the file's number, and fewer)" },
    defect: defectFlag,
    faults: {
      type: "string",
      valueHint: "LIST",
      description: "The faults or groups whose actions are combined (process,network,disk)",
    },
    duration: { type: "string", valueHint: "TIME", description: "How long to search, such as 90s or 1h (10m)" },
    parallel: {
      type: "string",
      valueHint: "N",
      description: "Clusters that run at once (what the cores and the memory can carry)",
    },
    seed: { type: "string", valueHint: "N", description: "Seeds the search (XCE_SEED, else random)" },
    "keep-going": { type: "boolean", description: "After a finding, search on for others until the duration ends" },
    "allow-repeats": { type: "boolean", description: "On a job queue, accept a completed job that runs again" },
    timeout: { type: "string", valueHint: "MS", description: numericOptions.timeout.description },
    "redelivery-timeout": {
      type: "string",
      valueHint: "MS",
      description: numericOptions.redeliveryTimeout.description,
    },
    out: {
      type: "string",
      valueHint: "DIR",
      description: "For the findings and reports (a new directory under xce-soak/)",
    },
  },
  async run({ args }): Promise<number> {
    const { cluster, nodes, defect, faults, duration, parallel, seed, timeout, out } = args;
    const { "keep-going": keepGoing, "allow-repeats": allowRepeats, "redelivery-timeout": redeliveryTimeout } = args;
    const set = parseAssignments("--set", args.set as unknown as string[]);
    const clusterOptions = { cluster, set, nodes, defect, allowRepeats, timeout, redeliveryTimeout };
    return (await hunt({ ...clusterOptions, faults, duration, parallel, seed, keepGoing, out })).exitCode;
  },
});
