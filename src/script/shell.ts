/** The `!` line. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { getUrlEnvironment } from "../client/url.ts";
import { terminateProcessTree } from "../platform/processes.ts";
import { getSignalExitCode, installDeferredTraps, isSignalIgnored } from "../platform/signals.ts";
import type { Session } from "./session.ts";

/** Resolves to the command's status as a shell would give it. */
export async function runShell(session: Session, command: string): Promise<number> {
  installDeferredTraps();
  // Bun resets ignored signals in a child, so under nohup the shell is told to ignore SIGHUP again. The descriptors are
  // inherited, because a server that the command leaves in the background would hold a pipe open.
  const child = spawn("/bin/sh", ["-c", "--", isSignalIgnored("SIGHUP") ? `trap "" HUP; ${command}` : command], {
    argv0: "sh",
    stdio: [session.settings.isPiped ? "ignore" : "inherit", session.settings.isJson ? 2 : "inherit", "inherit"],
    env: { ...process.env, ...getUrlEnvironment(session.url) },
  });
  session.terminateShell = (signal) => terminateProcessTree(child.pid as number, signal);
  try {
    const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
    return code ?? getSignalExitCode(signal);
  } finally {
    session.terminateShell = undefined;
  }
}
