/** Opens a script's file, pipe or terminal, runs it, and computes the exit code. */

import { fstatSync, openSync } from "node:fs";
import { parseUrl } from "../backends/registry.ts";
import { type LineBatch, readLines } from "../platform/lines.ts";
import { getSignalExitCode, type TerminatingSignal, trapSignalsLazily } from "../platform/signals.ts";
import { createUsageError, getErrorCode, getErrorMessage, Status } from "../platform/status.ts";
import { parseOptionalInteger } from "../platform/values.ts";
import { commands } from "./commands.ts";
import { checkScript, Interpreter } from "./interpreter.ts";
import { Session } from "./session.ts";

function openScript(path: string): number {
  try {
    const fd = openSync(path, "r");
    if (fstatSync(fd).isDirectory()) throw new Error("it is a directory");
    return fd;
  } catch (error) {
    if (getErrorCode(error) !== "ENOENT")
      throw createUsageError(`cannot read the script ${path}: ${getErrorMessage(error)}`);
    let hint = "see xce_test --help";
    if (Object.hasOwn(commands, path))
      hint = `script commands come from a file or a pipe, as in: echo ${path} | xce_test`;
    if (path === "version") hint = "did you mean --version?";
    throw createUsageError(`cannot read the script ${path}: no such file; ${hint}`);
  }
}

/** A script of zero bytes is usually a failed `cat` or a missing redirection, and must not pass. */
async function* readScriptLines(fd: number, source: string): AsyncGenerator<LineBatch> {
  let isEmpty = true;
  for await (const batch of readLines(fd)) {
    isEmpty = false;
    yield batch;
  }
  if (isEmpty) throw createUsageError(`the script is empty: ${source} has zero bytes (see xce_test --help)`);
}

/** The cheap test comes first, because loading `node:tty` would slow every one-liner. */
const isStdinTerminal = async (): Promise<boolean> =>
  fstatSync(0).isCharacterDevice() && (await import("node:tty")).isatty(0);

/** Resolves to the script's verdict, or to 128 plus the signal that ended it. */
function interpretScript(
  session: Session,
  batches: AsyncIterable<LineBatch>,
  source: string,
  isInteractive: boolean,
): Promise<number> {
  const interpreter = new Interpreter(session, source);
  return new Promise((resolve, reject) => {
    let isSignalled = false;
    trapSignalsLazily(async (signal: TerminatingSignal) => {
      const isTerminating = !(isInteractive && signal === "SIGINT");
      isSignalled ||= isTerminating;
      session.isEnded ||= isTerminating;
      session.disconnect();
      await session.terminateShell?.(signal);
      // One more turn of the event loop lets a cancelled submit reach the journal.
      if (isTerminating) setImmediate(resolve, getSignalExitCode(signal));
    });
    const runBatches = async (): Promise<void> => {
      for await (const batch of batches) {
        if (!session.isEnded) await interpreter.runBatch(batch);
        if (session.isEnded) break;
      }
      if (!isSignalled) resolve(interpreter.verdict);
    };
    runBatches().catch(reject);
  });
}

/** The command line, unparsed. */
export interface ScriptFlags {
  script?: string;
  masters?: string;
  timeout?: string;
  journal?: string;
  "detailed-exit-code"?: boolean;
  check?: boolean;
  json?: boolean;
}

export async function runScript(args: ScriptFlags): Promise<number> {
  const url = args.masters ? parseUrl(args.masters) : undefined;
  const timeoutMs = parseOptionalInteger("--timeout", args.timeout, 1);
  const file = args.script === "-" ? undefined : args.script;
  const fd = file === undefined ? 0 : openScript(file);
  const source = file ?? "stdin";
  if (args.check) return checkScript(readScriptLines(fd, source), source);

  const isInteractive = fd === 0 && (await isStdinTerminal());
  const isPiped = !isInteractive && (fd === 0 || fstatSync(fd).ino === fstatSync(0).ino);
  const session = new Session({
    errexit: !isInteractive,
    isPiped,
    isJson: args.json,
    url,
    timeoutMs,
    journalPath: args.journal,
  });
  const batches = isInteractive ? (await import("./terminal.ts")).readTerminalLines() : readScriptLines(fd, source);
  const code = await interpretScript(session, batches, source, isInteractive);
  return code === Status.ok || code > 128 || args["detailed-exit-code"] ? code : Status.failed;
}
