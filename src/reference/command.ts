/** The flags of `xce_test controller` and `cluster`. Each loads only its own code, so that a node restarts quickly. */

import { mkdirSync } from "node:fs";
import { resolve } from "node:path";
import { defineCommand } from "citty";
import { getLocalClusterDirectory } from "../backends/cluster-flags.ts";
import { parseUrl } from "../backends/registry.ts";
import { writeStderr } from "../platform/output.ts";
import { createUsageError, Status } from "../platform/status.ts";
import { parseChoice, parseInteger, parseOptionalInteger } from "../platform/values.ts";
import { type Defect, defectNames } from "./defect-names.ts";

const defectFlag = {
  type: "string",
  valueHint: "NAME",
  description: `Plant a bug: ${defectNames.join(", ")}`,
} as const;
const parseDefect = (name?: string): Defect | undefined =>
  name ? parseChoice("defect", name, defectNames) : undefined;

export const controllerCommand = defineCommand({
  meta: { name: "xce_test controller", description: "Run one node of the reference cluster, in the foreground" },
  args: {
    dir: { type: "string", valueHint: "DIR", required: true, description: "The directory that the nodes share" },
    node: { type: "string", valueHint: "N", required: true, description: "Which of the masters this is, from 1" },
    masters: { type: "string", valueHint: "URL", required: true, description: "Every node's address" },
    defect: defectFlag,
  },
  async run({ args }): Promise<number> {
    const { scheme, masters } = parseUrl(args.masters);
    if (scheme !== "xce") throw createUsageError("a controller's --masters must be an xce:// URL");
    const node = parseInteger("--node", args.node, 1, masters.length);
    const defect = parseDefect(args.defect);
    mkdirSync(args.dir, { recursive: true, mode: 0o700 });
    const log = (message: string): void => void writeStderr(`${new Date().toISOString()} node ${node}: ${message}`);
    await (await import("./server.ts")).serveNode({ dir: args.dir, node, masters, log }, defect);
    return Status.ok;
  },
});

const referenceActions = ["up", "down", "status", "kill", "start", "pause", "resume"] as const;

/** `otherActions` are those that the caller handles itself. */
export function parseAction<Other extends string>(text: string, otherActions: Other[]) {
  if (["isolate", "heal", "power-cut"].includes(text)) {
    throw createUsageError(
      `the reference cluster cannot ${text}: its nodes share one disk and have no network between them`,
    );
  }
  return parseChoice("action", text, [...otherActions, ...referenceActions]);
}

export const clusterCommand = defineCommand({
  meta: { name: "xce_test cluster", description: "Run a three-node reference cluster on this machine, and break it" },
  args: {
    action: { type: "positional", required: true, description: "up, down, status; or kill, start, pause, resume" },
    node: { type: "positional", required: false, description: "For the last four: 1, 2, 3, primary or all" },
    host: { type: "positional", required: false, description: "Ignored, so that this can be a soak's --control" },
    "host-port": { type: "positional", required: false, description: "Ignored too" },
    dir: {
      type: "string",
      valueHint: "DIR",
      description: "Its data; else XCE_CLUSTER_DIR, else xce-test/cluster in XDG_STATE_HOME or ~/.local/state",
    },
    port: {
      type: "string",
      valueHint: "FIRST",
      description: "For up: the first of three ports (7411); 0 finds free ones",
    },
    defect: defectFlag,
    temporary: {
      type: "boolean",
      description: "For up: stay until a signal comes, then stop it and delete DIR",
    },
  },
  async run({ args }): Promise<number> {
    const action = parseAction(args.action, []);
    const [actions, { ReferenceCluster }] = await Promise.all([import("./actions.ts"), import("./cluster.ts")]);
    const cluster = new ReferenceCluster(resolve(args.dir ?? getLocalClusterDirectory()));
    if (action !== "up" && (args.port || args.defect || args.temporary)) {
      throw createUsageError("--port, --defect and --temporary belong to cluster up");
    }
    if (action === "up" || action === "down" || action === "status") {
      if (args.node) throw createUsageError(`cluster ${action} takes no node`);
      if (action === "down") await cluster.down();
      else if (action === "status") await actions.printStatus(cluster);
      else
        await (args.temporary ? actions.runTemporaryCluster : actions.startCluster)(
          cluster,
          parseOptionalInteger("--port", args.port, 0, 65_533),
          parseDefect(args.defect),
        );
    } else {
      if (args.host && (!args["host-port"] || /^\d$/.test(args.host)))
        throw createUsageError(`cluster ${action} takes one node, or all`);
      await cluster[action](await actions.selectNodes(cluster, action, args.node));
    }
    return Status.ok;
  },
});
