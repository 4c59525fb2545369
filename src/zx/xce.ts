import { type Result, startSelf, stopChild, waitForResult } from "../cluster/child.ts";

export interface PipeOptions {
  /** The cluster's URL. Without it, a script finds its cluster as it would from a shell. */
  masters?: string;
  /** More of the command line, such as `["--journal", "jobs.tsv"]`. */
  args?: string[];
  env?: Record<string, string>;
  /** Ends the script early. */
  signal?: AbortSignal;
}

/** Pipes a script into xce_test, and resolves to its detailed status and its output. */
export async function xce(script: string, { masters, args = [], env, signal }: PipeOptions = {}): Promise<Result> {
  const flags = ["--detailed-exit-code", ...(masters ? ["--masters", masters] : []), ...args];
  const child = startSelf(flags, { environment: env }, `${script}\n`);
  const onAbort = (): Promise<void> => stopChild(child);
  signal?.addEventListener("abort", onAbort);
  try {
    return await waitForResult(child);
  } finally {
    signal?.removeEventListener("abort", onAbort);
  }
}
