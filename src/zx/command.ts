import { realpathSync, statSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, resolve as resolvePath } from "node:path";
import { isatty } from "node:tty";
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
    // The write is synchronous, because Bun stops the event loop after a rejection in its last iteration.
    writeSync(2, `xce_test: ${escapeLines(`${script}${line ? `:${line}` : ""}: ${message.trim()}`)}\n`);
  } finally {
    process.exit(getStatus(error) || Status.failed);
  }
}

/** Defines the globals that zx's own command line defines. */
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

const maxPipedScriptMiB = 16;

async function readPipedScript(): Promise<string> {
  if (isatty(0)) throw createUsageError("xce_test zx - reads its script from a pipe, but stdin is a terminal");
  let source = "";
  for await (const chunk of process.stdin.setEncoding("utf8")) {
    source += chunk;
    if (source.length > maxPipedScriptMiB * 2 ** 20)
      throw createUsageError(`the script on stdin exceeds the limit of ${maxPipedScriptMiB} MiB`);
  }
  // An empty script would exit 0, which would hide the failure of the command that was to write it.
  if (!source.trim()) throw createUsageError("the script on stdin is empty");
  return source;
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
      description: "A .ts, .js or .mjs file, or - for stdin. What follows it is the script's argv",
    },
  },
  async run({ args: { script }, data }): Promise<number> {
    const words = data as string[];
    const source = script === "-" ? await readPipedScript() : builtInAdapters.get(script);
    const name = script === "-" ? "stdin" : script;
    // A script that has no file imports from the working directory, as if it were a file there.
    const path = source ? resolvePath(`${name.replace("/", "-")}.ts`) : findScript(script);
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
      const failScript = (error: unknown): never => exitWithError(error, name, path);
      // If a soak or the script also listens for the signal, it may have a fault to revert, and so it decides when to exit.
      trapSignals((signal) => process.listenerCount(signal) === 1 && resolve(getSignalExitCode(signal)));
      for (const event of ["uncaughtException", "unhandledRejection"] as const) {
        process.removeAllListeners(event);
        process.on(event, (error: unknown) => process.listenerCount(event) === 1 && failScript(error));
      }
      // The `beforeExit` listeners report a promise that can never settle. Once the module has run, an empty event loop
      // is a normal end, so they are removed. The runtime then exits, after it has reported any unhandled rejection.
      const deadlockListeners = process.listeners("beforeExit");
      importMainModule(path, modules, source).then(() => {
        for (const listener of deadlockListeners) process.off("beforeExit", listener);
      }, failScript);
    });
  },
});
