import type { Subcommands } from "./cli/dispatch.ts";
import { writeStderr } from "./platform/output.ts";
import { watchParent } from "./platform/parent.ts";
import { getErrorMessage, getStatus } from "./platform/status.ts";
import { escapeLines } from "./platform/text.ts";
import { runScript } from "./script/run.ts";

/** Each is loaded only when it is called, so that a one-liner starts quickly. */
const subcommands: Subcommands = {
  soak: async () => (await import("./soak/command.ts")).soakCommand,
  faults: async () => (await import("./faults/command.ts")).faultsCommand,
  replay: async () => (await import("./soak/replay.ts")).replayCommand,
  report: async () => (await import("./report/command.ts")).reportCommand,
  cleanup: async () => (await import("./soak/cleanup.ts")).cleanupCommand,
  load: async () => (await import("./workload/command.ts")).loadCommand,
  worker: async () => (await import("./workload/worker.ts")).workerCommand,
  zx: async () => (await import("./zx/command.ts")).zxCommand,
  cluster: async () => (await import("./cluster/command.ts")).clusterCommand,
  sandbox: async () => (await import("./cluster/sandbox/command.ts")).sandboxCommand,
  node: async () => (await import("./cluster/ssh/command.ts")).nodeCommand,
  disk: async () => (await import("./disk/command.ts")).diskCommand,
  controller: async () => (await import("./reference/command.ts")).controllerCommand,
  rollover: async () => (await import("./rollover/command.ts")).rolloverCommand,
};

async function fail(error: unknown): Promise<never> {
  await writeStderr(`xce_test: ${escapeLines(getErrorMessage(error))}`);
  process.exit(getStatus(error));
}

process.on("uncaughtException", fail).on("unhandledRejection", fail);
// With nothing left to wait for, a runtime exits 0, and that would be a pass.
process.once("beforeExit", () => setTimeout(fail, 1, "stopped while waiting for something that can never happen"));
watchParent();

const words = process.argv.slice(2);
// With no words there is nothing to parse, and a one-liner is spared the parser's start-up.
const running = words.length
  ? import("./cli/dispatch.ts").then(({ dispatch }) => dispatch(words, subcommands))
  : runScript({});
running.then((code) => process.exit(code), fail);
