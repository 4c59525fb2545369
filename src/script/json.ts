/** What `--json` writes: one line for each command, as soon as the command ends. */

import type { CheckResult } from "../checker/check-result.ts";
import type { Job, Member } from "../client/backend.ts";
import type { Status } from "../platform/status.ts";

export type CommandResult =
  | { id: string }
  | { jobs: Job[] }
  | { removed: number }
  | { version?: string; members: Member[] }
  | { expected: number; actual: number }
  | CheckResult
  | { text: string }
  | { exitCode: number };

export interface CommandRecord<Result = CommandResult> {
  /** The line number in the script, from 1. */
  line: number;
  /** In lower case; `!` for a shell command, and empty for a line that could not be decoded. */
  command: string;
  status: Status;
  /** Data, which is never masked. A command that fails may have one too. */
  result?: Result;
  /** The failure's message, with secrets masked. */
  error?: string;
}

/** JSON allows U+0085, U+2028 and U+2029 in a string, but readline and Python's `splitlines` end a line at them. */
export const formatRecord = (record: CommandRecord): string =>
  JSON.stringify(record).replace(
    /[\u0085\u2028\u2029]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
