/** Writes to stdout and stderr that are complete when they resolve. `process.stdout` loses its queue at exit. */

import { write } from "node:fs";
import { getErrorCode } from "./status.ts";

/** Retries a read or write on a descriptor that some other program has made non-blocking. */
export function retryOnEagain(call: (done: (error: Error | null, bytes: number) => void) => void): Promise<number> {
  return new Promise((resolve, reject) => {
    const tryCall = (): void =>
      call((error, bytes) => {
        if (getErrorCode(error) === "EAGAIN") setTimeout(tryCall, 2);
        else if (error) reject(error);
        else resolve(bytes);
      });
    tryCall();
  });
}

async function writeAll(fd: number, text: string): Promise<void> {
  const bytes = Buffer.from(text);
  for (let offset = 0; offset < bytes.length; )
    offset += await retryOnEagain((done) => write(fd, bytes, offset, bytes.length - offset, done));
}

/** Prints a result. It rejects when stdout is closed or full. */
export const writeStdout = (text: string, end = "\n"): Promise<void> => writeAll(1, text + end);

/** Prints a diagnostic. It never rejects, because a closed stderr must not change the exit code. */
export const writeStderr = (text: string): Promise<void> => writeAll(2, `${text}\n`).catch(() => {});

/** As `writeStderr`, but on a terminal it breaks long lines between words. Only a failure loads the code for that. */
export const writeError = async (text: string): Promise<void> =>
  writeStderr((await import("./terminal.ts")).wrapForTerminal(text, 2, "stderr"));
