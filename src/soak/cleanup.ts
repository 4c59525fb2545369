/** `xce_test cleanup`: reverts the faults that a killed soak left in place, and purges its jobs. */

import { defineCommand } from "citty";
import { getUrlEnvironment, parseScope } from "../client/url.ts";
import type { Cluster, ClusterConnection } from "../cluster/cluster.ts";
import { writeError, writeStdout } from "../platform/output.ts";
import { getErrorMessage, getMaxSeverity, getStatus, Status } from "../platform/status.ts";
import { escapeLine, escapeLines } from "../platform/text.ts";
import { filterEvents, type SavedEvent } from "./events.ts";
import { OutputDirectory } from "./output-directory.ts";
import { createPlannedCluster, getElectTimeoutMs } from "./plan.ts";
import { readEvents, readPlan, refuseWithoutConsent } from "./saved-run.ts";
import { assertSuccess, ScriptProcess } from "./script-process.ts";

type EventOf<Type extends SavedEvent["type"]> = Extract<SavedEvent, { type: Type }>;

const { signal } = new AbortController();

function listPendingInjections(events: SavedEvent[]): EventOf<"inject">[] {
  const injections = new Map(filterEvents(events, "inject").map((event) => [event.id, event]));
  for (const { id, nodes } of filterEvents(events, "reverted")) {
    const action = injections.get(id)?.revert;
    if (nodes && action) action.nodes = action.nodes.filter(({ number }) => !nodes.includes(number));
    else injections.delete(id);
  }
  return [...injections.values()];
}

async function revertInjection(cluster: Cluster, { fault, revert }: EventOf<"inject">): Promise<string> {
  if (!revert) throw new Error(`${fault} is reverted by a function of the soak's script; revert it by hand`);
  await cluster.revert(revert);
  return `reverted ${revert.type} on node ${revert.nodes.map(({ number }) => number).join(", ")}`;
}

async function purgeScope(
  connection: ClusterConnection,
  { scope, namespace }: EventOf<"scope">,
  journalPath: string,
  timeoutMs: number,
): Promise<string> {
  const environment = {
    ...connection.environment,
    ...getUrlEnvironment({ ...connection.url, scope: parseScope(scope), namespace }),
  };
  await using script = new ScriptProcess(["--journal", journalPath], { ...connection, environment });
  assertSuccess(await script.run(`wait-primary ${timeoutMs}`, signal));
  return `purged ${scope}: removed=${assertSuccess(await script.run<{ removed: number }>("jobpurge", signal)).removed}`;
}

async function cleanUp(directory: string, hasConsent: boolean): Promise<number> {
  const { plan, isRecordedHere } = readPlan(directory);
  if (!isRecordedHere && !hasConsent)
    await refuseWithoutConsent(plan, "this user did not record the run on this machine");
  const cluster = await createPlannedCluster(plan.cluster);
  if (cluster.isOwned) {
    await writeStdout("nothing to clean up: xce_test started this cluster, and it ended with the soak");
    return Status.ok;
  }
  const events = readEvents(directory);
  const injections = listPendingInjections(events);
  const purgedScopes = new Set(filterEvents(events, "purged").map(({ scope }) => scope));
  const scopes = filterEvents(events, "scope").filter(({ scope }) => !purgedScopes.has(scope));
  if (injections.length + scopes.length === 0) {
    await writeStdout("nothing to clean up: every fault was reverted, and every scope purged");
    return Status.ok;
  }

  const output = new OutputDirectory(directory);
  let status: Status = Status.ok;
  const attempt = async (work: Promise<string>, doneEvent: SavedEvent): Promise<void> => {
    try {
      await writeStdout(escapeLine(await work));
      output.writeEvent(doneEvent);
    } catch (error) {
      status = getMaxSeverity(status, getStatus(error));
      await writeError(`xce_test: ${escapeLines(getErrorMessage(error))}`);
    }
  };
  const actionTypes = injections.flatMap(({ revert }) => revert?.type ?? []);
  try {
    const context = {
      timeoutMs: getElectTimeoutMs(plan, cluster),
      actionTypes,
      signal,
      writeTranscript: output.writeTranscript,
    };
    const connection = await cluster.start(context);
    for (const event of injections.toReversed())
      await attempt(revertInjection(cluster, event), { type: "reverted", id: event.id });
    for (const event of scopes) {
      await attempt(purgeScope(connection, event, output.getPath(event.journal), context.timeoutMs), {
        type: "purged",
        scope: event.scope,
      });
    }
  } finally {
    await cluster.stop();
  }
  return status;
}

export const cleanupCommand = defineCommand({
  meta: {
    name: "xce_test cleanup",
    description: "Revert the faults that a killed soak left in place, and purge its jobs",
  },
  args: {
    dir: { type: "positional", required: true, description: "The run's directory" },
    yes: { type: "boolean", description: "Run the commands of a plan that was recorded elsewhere" },
  },
  run: ({ args }): Promise<number> => cleanUp(args.dir, Boolean(args.yes)),
});
