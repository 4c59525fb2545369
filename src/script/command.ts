import { defineCommand } from "citty";
import { clusterFlags } from "../backends/cluster-flags.ts";
import { writeStdout } from "../platform/output.ts";
import { Status } from "../platform/status.ts";
import { runScript } from "./run.ts";

export const scriptCommand = defineCommand({
  meta: {
    name: "xce_test",
    description:
      "Test failover with a soak or a script; the exit code is the verdict. `echo help | xce_test` lists the script commands",
  },
  args: {
    script: {
      type: "positional",
      required: false,
      description: "A file of commands; else they come from standard input",
    },
    ...clusterFlags,
    journal: { type: "string", valueHint: "FILE", description: "Record each jobsub, for expect-acked" },
    "detailed-exit-code": {
      type: "boolean",
      description: "Instead of 1, exit 2 (usage), 3 (no answer), 4 (assertion false) or 6 (inconsistent)",
    },
    json: { type: "boolean", description: "Print one line of JSON for each command, and nothing else" },
    version: { type: "boolean", description: "Print the version" },
    check: { type: "boolean", description: "Report the script's errors, and run nothing" },
  },
  async run({ args }): Promise<number> {
    if (!args.version) return runScript(args);
    await writeStdout((await import("../../package.json", { with: { type: "json" } })).default.version);
    return Status.ok;
  },
});
