/** Runs the lines of a script, or only checks them. */

import { ClusterError } from "../client/errors.ts";
import type { LineBatch } from "../platform/lines.ts";
import { writeError } from "../platform/output.ts";
import { maskSecrets } from "../platform/secrets.ts";
import { createUsageError, Failure, getErrorMessage, getMaxSeverity, getStatus, Status } from "../platform/status.ts";
import { escapeLines } from "../platform/text.ts";
import { type Action, commands, findCommand, parseArguments } from "./commands.ts";
import type { Session } from "./session.ts";
import { type Line, parseLine, substituteVariable, type Variables } from "./words.ts";

/** The shell's exit code goes only to `$?`, so that `!exit 4` cannot be read as lost data. */
class ShellFailure extends Failure {
  readonly exitCode: number;

  constructor(exitCode: number) {
    super(Status.failed, `the shell command exited with status ${exitCode}`);
    this.exitCode = exitCode;
  }
}

/** Names the command in a cluster error, so that a failed query cannot be read as a false assertion. */
function addCommandName(name: string, error: unknown): unknown {
  if (!(error instanceof ClusterError)) return error;
  const prefix = name.startsWith("expect") ? "could not ask the cluster: " : "";
  return new Failure(error.status, `${name}: ${prefix}${error.message}`);
}

/** Throws the line's usage error, or returns its action. It has no side effect, so `--check` uses it too. */
function compileLine(line: Line, variables: Variables): Action {
  if ("shell" in line) {
    if (line.shell.trim() === "") throw createUsageError("! needs a command\n  usage: !COMMAND");
    return async (session) => {
      await session.flush();
      const exitCode = await (await import("./shell.ts")).runShell(session, line.shell);
      session.setResult({ exitCode });
      if (exitCode) throw new ShellFailure(exitCode);
    };
  }
  const [name, { isSynchronous }] = findCommand(line.name);
  const words = line.words.map((word) => substituteVariable(word, variables));
  const action = parseArguments(name, words);
  return async (session) => {
    try {
      if (!isSynchronous) await session.flush();
      await action(session);
    } catch (error) {
      throw addCommandName(name, error);
    }
  };
}

/** Runs lines, reports their failures and keeps the verdict. */
export class Interpreter {
  verdict: Status = Status.ok;
  readonly #session: Session;
  readonly #source: string;
  #lineNumber = 0;

  constructor(session: Session, source: string) {
    this.#session = session;
    this.#source = source;
  }

  async runBatch({ lines, validationError }: LineBatch): Promise<void> {
    const session = this.#session;
    for (const text of lines) {
      this.#lineNumber++;
      const line = parseLine(text);
      if (!line) continue;
      const command = "shell" in line ? "!" : line.name.toLowerCase();
      try {
        await compileLine(line, session.variables)(session);
        session.variables["$?"] = "0";
        session.printRecord({ line: this.#lineNumber, command, status: Status.ok });
      } catch (error) {
        await this.#failCommand(command, error);
      }
      if (session.isEnded) break;
    }
    if (validationError && !session.isEnded) {
      this.#lineNumber++;
      await this.#failCommand("", createUsageError(validationError));
    }
    await session.flush().catch((error) => this.#reportFailure(error));
  }

  #failCommand(command: string, error: unknown): Promise<void> {
    const record = { line: this.#lineNumber, command: maskSecrets(command), status: getStatus(error) };
    this.#session.printRecord({ ...record, error: maskSecrets(getErrorMessage(error)) });
    return this.#reportFailure(error);
  }

  async #reportFailure(error: unknown): Promise<void> {
    const session = this.#session;
    this.verdict = getMaxSeverity(this.verdict, getStatus(error));
    session.variables["$?"] = String(error instanceof ShellFailure ? error.exitCode : getStatus(error));
    session.isEnded ||= session.settings.errexit;
    await session.flush().catch((writeError) => this.#reportFailure(writeError));
    await writeError(escapeLines(`${this.#source}:${this.#lineNumber}: ${getErrorMessage(error)}`));
  }
}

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

/** `--check`: reports a script's errors without running it. */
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
    await writeError(escapeLines(errors.join("\n")));
  }
  return status;
}
