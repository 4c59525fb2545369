/** `--check`: finds a script's errors without running it. */

import type { LineBatch } from "../platform/lines.ts";
import { writeStderr } from "../platform/output.ts";
import { getErrorMessage, Status } from "../platform/status.ts";
import { escapeLines } from "../platform/text.ts";
import { commands } from "./commands.ts";
import { compileLine } from "./interpreter.ts";
import { parseLine, type Variables } from "./words.ts";

/** Throws the line's error. `variables` holds a placeholder for each variable that an earlier line could have set. */
function checkLine(text: string, variables: Variables): void {
  const line = parseLine(text);
  if (!line) return;
  try {
    compileLine(line, variables);
  } finally {
    // Set even if this line is wrong, so that one typo is reported once.
    const variable = "name" in line && commands[line.name.toLowerCase()]?.sets;
    if (variable) variables[variable] = variable === "$jobid" ? "0-0-1" : "1";
  }
}

export async function checkScript(batches: AsyncIterable<LineBatch>, source: string): Promise<Status> {
  const variables: Variables = { "$?": "1" };
  let status: Status = Status.ok;
  let lineNumber = 0;
  for await (const { lines, validationError } of batches) {
    const errors: string[] = [];
    for (const line of lines) {
      lineNumber++;
      try {
        checkLine(line, variables);
      } catch (error) {
        errors.push(`${source}:${lineNumber}: ${getErrorMessage(error)}`);
      }
    }
    if (validationError) errors.push(`${source}:${lineNumber + 1}: ${validationError}`);
    if (errors.length === 0) continue;
    status = Status.usage;
    await writeStderr(escapeLines(errors.join("\n")));
  }
  return status;
}
