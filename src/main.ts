import type { Subcommands } from "./cli/dispatch.ts";
import { writeError } from "./platform/output.ts";
import { watchParent } from "./platform/processes.ts";
import { getErrorMessage, getStatus } from "./platform/status.ts";
import { escapeLines } from "./platform/text.ts";
import { runScript } from "./script/run.ts";

/** Each is loaded only when it is called, so that a one-liner starts quickly. */
const subcommands: Subcommands = {
  soak: async () => (await import("./soak/command.ts")).soakCommand,
  hunt: async () => (await import("./hunt/command.ts")).huntCommand,
  faults: async () => (await import("./faults/command.ts")).faultsCommand,
  replay: async () => (await import("./soak/replay.ts")).replayCommand,
  report: async () => (await import("./report/command.ts")).reportCommand,
  cleanup: async () => (await import("./soak/cleanup.ts")).cleanupCommand,
  load: async () => (await import("./workload/command.ts")).loadCommand,
  worker: async () => (await import("./workload/worker.ts")).workerCommand,
  zx: async () => (await import("./zx/command.ts")).zxCommand,
  cluster: async () => (await import("./cluster/command.ts")).clusterCommand,
  sandbox: async () => (await import("./cluster/sandbox/supervisor.ts")).sandboxCommand,
  node: async () => (await import("./cluster/ssh/command.ts")).nodeCommand,
  disk: async () => (await import("./disk/command.ts")).diskCommand,
  controller: async () => (await import("./reference/server.ts")).controllerCommand,
  rollover: async () => (await import("./rollover/command.ts")).rolloverCommand,
};

async function fail(error: unknown): Promise<never> {
  await writeError(`xce_test: ${escapeLines(getErrorMessage(error))}`);
  process.exit(getStatus(error));
}

process.on("uncaughtException", fail).on("unhandledRejection", fail);
// With an empty event loop the runtime would exit with 0, which means that the test passed.
process.once("beforeExit", () => setTimeout(fail, 1, "the event loop is empty, but a promise is still pending"));
watchParent();

const words = process.argv.slice(2);
// With no words there is nothing to parse, and a one-liner is spared the parser's start-up.
const running = words.length
  ? import("./cli/dispatch.ts").then(({ dispatch }) => dispatch(words, subcommands))
  : runScript({});
running.then((code) => process.exit(code), fail);
