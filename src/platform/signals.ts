/** The signals that terminate this process. */

import { readFileSync } from "node:fs";

/** Linux's numbers. Not trapped: the signals of a crash, SIGPIPE, which both runtimes ignore, and Bun's SIGPWR. */
const signalNumbers = {
  SIGHUP: 1,
  SIGINT: 2,
  SIGQUIT: 3,
  SIGABRT: 6,
  SIGUSR1: 10,
  SIGUSR2: 12,
  SIGALRM: 14,
  SIGTERM: 15,
  SIGXCPU: 24,
  SIGXFSZ: 25,
  SIGVTALRM: 26,
  SIGPROF: 27,
  SIGIO: 29,
  ...("Deno" in globalThis && { SIGSTKFLT: 16, SIGPWR: 30 }),
} as const;

export type TerminatingSignal = keyof typeof signalNumbers;

/** The exit code by which a shell reports a process that `signal` ended. */
export const getSignalExitCode = (signal: NodeJS.Signals): number =>
  128 + process.getBuiltinModule("node:os").constants.signals[signal];

let ignoredMask: number | undefined;

/** Whether `signal` was ignored, as SIGHUP is under nohup, before the first `trapSignals`. */
export function isSignalIgnored(signal: TerminatingSignal): boolean {
  if (ignoredMask === undefined) {
    const stat = readFileSync("/proc/self/stat", "latin1");
    // Field 33 is `sigignore`. SIGINT and SIGQUIT are masked out, because a shell ignores them in every background job.
    ignoredMask = Number(stat.slice(stat.lastIndexOf(")")).split(" ")[31]) & ~0b110;
  }
  return ((ignoredMask >> ((signalNumbers[signal] as number) - 1)) & 1) === 1;
}

// With its first listener for any signal, Deno takes over SIGHUP too, and exits on it unless that has a listener.
if ("Deno" in globalThis && isSignalIgnored("SIGHUP")) process.on("SIGHUP", () => {});

type SignalHandler = (signal: TerminatingSignal) => void;

/** Handles each terminating signal that is not ignored, until the result is disposed of. */
export function trapSignals(handleSignal: SignalHandler): Disposable {
  const handlers = (Object.keys(signalNumbers) as TerminatingSignal[])
    .filter((signal) => !isSignalIgnored(signal))
    .map((signal) => [signal, () => handleSignal(signal)] as const);
  for (const [signal, handler] of handlers) process.on(signal, handler);
  return {
    [Symbol.dispose]() {
      for (const [signal, handler] of handlers) process.off(signal, handler);
    },
  };
}

const deferralMs = 50;
let deferredHandler: SignalHandler | undefined;

/**
 * As `trapSignals`, but permanent, and only SIGINT and SIGTERM are trapped at once. Trapping the others would slow a
 * one-liner by 1%. Until there is something to clean up, their default action gives a shell the same exit code.
 */
export function trapSignalsLazily(handleSignal: SignalHandler): void {
  process.on("SIGINT", () => handleSignal("SIGINT")).on("SIGTERM", () => handleSignal("SIGTERM"));
  deferredHandler = (signal) => signal !== "SIGINT" && signal !== "SIGTERM" && handleSignal(signal);
  setTimeout(installDeferredTraps, deferralMs).unref();
}

/** Traps the remaining signals now. Call it before starting a child or writing a journal, which need cleanup. */
export function installDeferredTraps(): void {
  if (deferredHandler) trapSignals(deferredHandler);
  deferredHandler = undefined;
}
