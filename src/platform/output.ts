/** Writes that have reached the system when they resolve: `process.stdout` loses what is queued at exit. */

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

/** Prints a failure. With stderr gone the exit code is all that is left, so this never rejects. */
export const writeStderr = (text: string): Promise<void> => writeAll(2, `${text}\n`).catch(() => {});
