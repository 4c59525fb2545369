import { realpathSync, statSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, resolve as resolvePath } from "node:path";
import { defineCommand } from "citty";
import * as zx from "zx";
import * as zxCore from "zx/core";
import { builtInAdapters } from "../cluster/built-in-adapters.ts";
import { quoteShellWord } from "../platform/shell.ts";
import { getSignalExitCode, trapSignals } from "../platform/signals.ts";
import { createUsageError, getErrorMessage, getStatus, Status } from "../platform/status.ts";
import { escapeLines } from "../platform/text.ts";
import { importMainModule } from "./loader.ts";
import * as xceTest from "./module.ts";

/** Prints an error with its line in the user's script, instead of a stack trace, and exits. */
function exitWithError(error: unknown, script: string, path: string): never {
  const details = Object(error) as { errors?: unknown[]; stack?: string; position?: { line: number } };
  if (details.errors?.[0]) exitWithError(details.errors[0], script, path);
  const line = details.position?.line ?? details.stack?.split(path)[1]?.match(/^:(\d+)/)?.[1];
  const message = getErrorMessage(error).replace(/\n\s+at .*/g, "");
  try {
    // Synchronous, because Bun runs no further turn after a rejection that the event loop's last turn left.
    writeSync(2, `xce_test: ${escapeLines(`${script}${line ? `:${line}` : ""}: ${message.trim()}`)}\n`);
  } finally {
    process.exit(getStatus(error) || Status.failed);
  }
}

/** The globals that zx's own command line defines. */
function defineGlobals(path: string, words: string[]): void {
  Object.assign(globalThis, zx, { __filename: path, __dirname: dirname(path), require: createRequire(path) });
  zx.updateArgv(words);
  // As under zx, the arguments start at index 3. Index 1 is the script too, for guards that compare it with their URL.
  process.argv.splice(1, Number.POSITIVE_INFINITY, path, path, ...words);
  // Without SHLVL, bash would read ~/.bashrc.
  process.env.SHLVL ??= "1";
  if (zx.$.shell === true) Object.assign(zx.$, { shell: "/bin/sh", quote: quoteShellWord });
}

function findScript(script: string): string {
  const stats = statSync(script, { throwIfNoEntry: false });
  if (!stats?.isFile()) throw createUsageError(`cannot read the script ${script}: no such file`);
  if (!/\.[cm]?[jt]s$/.test(script)) throw createUsageError(`${script} must end in .ts, .js or .mjs`);
  if (stats.size === 0) throw createUsageError(`the script ${script} is empty`);
  return realpathSync(script);
}

export const zxCommand = defineCommand({
  meta: {
    name: "xce_test zx",
    description: "Run a zx script, which may import zx and xce-test, with no Node or Bun installed",
  },
  args: {
    script: {
      type: "positional",
      required: true,
      description: "A .ts, .js or .mjs file. What follows it is the script's argv",
    },
  },
  async run({ args: { script }, data }): Promise<number> {
    const words = data as string[];
    const source = builtInAdapters.get(script);
    const path = source ? resolvePath(script.replace("/", "-")) : findScript(script);
    defineGlobals(path, words);
    const repeat = ["xce_test", "zx", script, ...words].map(quoteShellWord).join(" ");
    const soak: typeof xceTest.soak = (options) => xceTest.soak({ repeat, ...options });
    const modules = { zx, "zx/core": zxCore, "zx/globals": {}, "xce-test": { ...xceTest, soak } };
    // Any other script gets the version of the NATS client that its user has installed.
    if (script === "built-in/nats-queue.mjs") {
      const { jetstreamManager } = await import("@nats-io/jetstream");
      const { connect } = await import("@nats-io/transport-node");
      Object.assign(modules, { "@nats-io/jetstream": { jetstreamManager }, "@nats-io/transport-node": { connect } });
    }

    return new Promise((resolve) => {
      const failScript = (error: unknown): never => exitWithError(error, script, path);
      // A listener of a soak or of the script may have a fault to revert first, and then decides the exit itself.
      trapSignals((signal) => process.listenerCount(signal) === 1 && resolve(getSignalExitCode(signal)));
      for (const event of ["uncaughtException", "unhandledRejection"] as const) {
        process.removeAllListeners(event);
        process.on(event, (error: unknown) => process.listenerCount(event) === 1 && failScript(error));
      }
      // Once the module has run, the runtime ends the process. Bun reports a rejection only after `beforeExit`.
      const deadlockListeners = process.listeners("beforeExit");
      importMainModule(path, modules, source).then(() => {
        for (const listener of deadlockListeners) process.off("beforeExit", listener);
      }, failScript);
    });
  },
});
