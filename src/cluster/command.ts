import { existsSync, writeFileSync } from "node:fs";
import { defineCommand } from "citty";
import { writeStdout } from "../platform/output.ts";
import { createUsageError, Status } from "../platform/status.ts";
import { parseAssignments, parseChoice, parseOptionalInteger } from "../platform/values.ts";
import { referenceActions, referenceFlags, runReferenceAction } from "../reference/command.ts";

/** The lines of `cluster list`. A built-in file's first line describes it. */
async function listClusters(): Promise<string[]> {
  const { builtInClusters, readClusterDefinition } = await import("./definition.ts");
  const { parseClusterFile } = await import("./file.ts");
  const { listMissingPrograms } = await import("./programs.ts");
  const { wrapForTerminal } = await import("../platform/terminal.ts");
  return Object.keys(builtInClusters).flatMap((name) => {
    const definition = readClusterDefinition(name);
    const file = parseClusterFile(definition);
    const missingPrograms = listMissingPrograms(file, file.settings, definition.directory);
    const state = missingPrograms.length > 0 ? "missing" : "installed";
    const description = /^# (.*)/.exec(definition.text)?.[1] ?? "";
    const rootNote = "needsRoot" in file ? " (needs root)" : "";
    const heading = `${name.padEnd(12)}${state.padEnd(11)}${description}${rootNote}`;
    return [wrapForTerminal(heading, 23), ...missingPrograms.map((sentence) => " ".repeat(23) + sentence)];
  });
}

/** Writes a built-in cluster's file, and its adapter if it has one, to the current directory. Returns their names. */
async function exportCluster(name: string, text: string): Promise<string[]> {
  const { builtInAdapters } = await import("./built-in-adapters.ts");
  const files = new Map([[`${name}.yaml`, text.replace("zx built-in/", "zx ")]]);
  const adapterText = builtInAdapters.get(`built-in/${name}.mjs`);
  if (adapterText) files.set(`${name}.mjs`, adapterText);
  const existingPath = files.keys().find((path) => existsSync(path));
  if (existingPath) throw createUsageError(`${existingPath} already exists; move it, or run this in another directory`);
  for (const [path, content] of files) writeFileSync(path, content);
  return [...files.keys()];
}

export const clusterCommand = defineCommand({
  meta: {
    name: "xce_test cluster",
    description: "List the built-in clusters, open a shell on a cluster, or run the reference cluster",
  },
  args: {
    ...referenceFlags,
    action: {
      type: "positional",
      required: true,
      description: "list, show, export, shell; for the reference cluster: up, down, status, kill, start, pause, resume",
    },
    node: {
      type: "positional",
      required: false,
      description:
        "For show and export: a name; for shell: a name or a file; for the last four: 1, 2, 3, primary or all",
    },
    command: { type: "positional", required: false, multiple: true, description: "For shell: after --, what to run" },
    set: {
      type: "string",
      valueHint: "NAME=VALUE",
      multiple: true,
      description: "For shell: a setting; may be repeated",
    },
    nodes: { type: "string", valueHint: "N", description: "For shell: the number of nodes" },
  },
  async run({ args, rawArgs }): Promise<number> {
    if (["isolate", "heal", "power-cut"].includes(args.action)) {
      throw createUsageError(
        `the reference cluster cannot ${args.action}: its nodes share one disk and have no network between them`,
      );
    }
    const action = parseChoice("action", args.action, ["list", "show", "export", "shell", ...referenceActions]);
    const command = args.command as unknown as string[];
    const settings = parseAssignments("--set", args.set as unknown as string[]);
    if (action === "shell") {
      const hasReferenceFlag = Object.keys(referenceFlags).some((name) => args[name]);
      if (!args.node || hasReferenceFlag || (command.length > 0 && !rawArgs.includes("--")))
        throw createUsageError("use: cluster shell NAME|FILE [--set NAME=VALUE] [--nodes N] [-- COMMAND]");
      const definition = (await import("./definition.ts")).readClusterDefinition(args.node);
      const nodeCount = parseOptionalInteger("--nodes", args.nodes, 1);
      const cluster = await (await import("./create.ts")).createCluster(definition, { settings, nodeCount });
      return (await import("./shell.ts")).runClusterShell(cluster, command);
    }
    // A soak that has this subcommand as its --control appends a host and a port.
    if (command.length > 2 || args.nodes || Object.keys(settings).length > 0)
      throw createUsageError(`cluster ${action} takes no command, --set or --nodes; they belong to cluster shell`);
    if (action === "list") {
      if (rawArgs.length > 1) throw createUsageError("cluster list takes no arguments");
      await writeStdout((await listClusters()).join("\n"));
    } else if (action === "show" || action === "export") {
      const { builtInClusters } = await import("./definition.ts");
      const names = Object.keys(builtInClusters);
      if (!args.node || rawArgs.length > 2)
        throw createUsageError(`cluster ${action} takes one name: ${names.join(", ")}`);
      const name = parseChoice("cluster", args.node, names);
      const text = builtInClusters[name] as string;
      if (action === "show") await writeStdout(text, "");
      else await writeStdout(`wrote ${(await exportCluster(name, text)).join(" and ")}`);
    } else await runReferenceAction(action, args, command);
    return Status.ok;
  },
});
