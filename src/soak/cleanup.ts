/** `xce_test cleanup`: reverts the faults that a killed soak left in place, and purges its jobs. */

import { defineCommand } from "citty";
import { getUrlEnvironment, parseScope } from "../client/url.ts";
import type { Cluster, ClusterConnection } from "../cluster/cluster.ts";
import { writeStderr, writeStdout } from "../platform/output.ts";
import { getErrorMessage, getMaxSeverity, getStatus, Status } from "../platform/status.ts";
import { escapeLine, escapeLines } from "../platform/text.ts";
import { OutputDirectory, type RunEvent } from "./output-directory.ts";
import { createPlannedCluster, getElectTimeoutMs } from "./plan.ts";
import { readEvents, readPlan, refuseWithoutConsent } from "./saved-run.ts";
import { assertSuccess, ScriptProcess } from "./script-process.ts";

type EventOf<Type extends RunEvent["type"]> = Extract<RunEvent, { type: Type }>;

const { signal } = new AbortController();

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
  const finished = new Set(
    events.map((event) => (event.type === "reverted" ? event.id : event.type === "purged" && event.scope)),
  );
  const injections = events.filter(
    (event): event is EventOf<"inject"> => event.type === "inject" && !finished.has(event.id),
  );
  const scopes = events.filter(
    (event): event is EventOf<"scope"> => event.type === "scope" && !finished.has(event.scope),
  );
  if (injections.length + scopes.length === 0) {
    await writeStdout("nothing to clean up: every fault was reverted, and every scope purged");
    return Status.ok;
  }

  const output = new OutputDirectory(directory);
  let status: Status = Status.ok;
  const attempt = async (work: Promise<string>, doneEvent: RunEvent): Promise<void> => {
    try {
      await writeStdout(escapeLine(await work));
      output.writeEvent(doneEvent);
    } catch (error) {
      status = getMaxSeverity(status, getStatus(error));
      await writeStderr(`xce_test: ${escapeLines(getErrorMessage(error))}`);
    }
  };
  const actionTypes = injections.flatMap(({ revert }) => revert?.type ?? []);
  try {
    const context = {
      timeoutMs: getElectTimeoutMs(plan),
      actionTypes,
      signal,
      writeTranscript: output.writeTranscript,
    };
    const connection = await cluster.start(context);
    context.timeoutMs = getElectTimeoutMs(plan, connection.url.system);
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
