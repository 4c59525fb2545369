/** The directory that a run leaves behind. */

import { randomBytes } from "node:crypto";
import { accessSync, constants, existsSync, mkdirSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { is } from "valibot";
import { getEpochMs } from "../platform/clock.ts";
import { maskSecrets } from "../platform/secrets.ts";
import { createUsageError, Failure, getErrorCode, getErrorMessage, Status } from "../platform/status.ts";
import { escapeLines, formatExcerpt } from "../platform/text.ts";
import { type RunEvent, savedEventSchema, type TimedEvent } from "./events.ts";

const runFileNames = [
  "transcript.log",
  "plan.json",
  "result.json",
  "report.html",
  "junit.xml",
  "lost.txt",
  "journal-1.tsv",
  "cluster",
];

/** These hold the user's commands in full. */
const privateFileNames = ["transcript.log", "plan.json", "events.jsonl"];

export function createDefaultPath(): string {
  const name = `${new Date().toISOString().replace(/[-:]|\..*/g, "")}-${randomBytes(2).toString("hex")}`;
  try {
    accessSync(existsSync("xce-soak") ? "xce-soak" : ".", constants.W_OK);
    return join("xce-soak", name);
  } catch {
    return join(tmpdir(), `xce-soak-${name}`);
  }
}

export class OutputDirectory {
  /** As the user gave it. */
  readonly path: string;
  /** The first write that failed. Writing never throws, because a full disk must not stop a revert. */
  failure?: Failure;
  /** The events that this process has written. */
  readonly events: TimedEvent[] = [];
  readonly #absolutePath: string;

  constructor(path: string) {
    this.path = path;
    this.#absolutePath = resolve(path);
  }

  static create(path = createDefaultPath()): OutputDirectory {
    if (runFileNames.some((name) => existsSync(join(path, name)))) {
      throw createUsageError(`${path} holds a run already; give --out a new directory`);
    }
    const output = new OutputDirectory(path);
    try {
      mkdirSync(path, { recursive: true });
      writeFileSync(output.getPath("transcript.log"), "", { flag: "wx", mode: 0o600 });
    } catch (error) {
      if (getErrorCode(error) !== "ENOSPC")
        throw createUsageError(`cannot use ${path} for --out: ${getErrorMessage(error)}`);
      output.recordFailure(error);
    }
    return output;
  }

  getPath(name: string): string {
    return join(this.#absolutePath, name);
  }

  writeFile(name: string, text: string, flag = "w"): void {
    try {
      writeFileSync(this.getPath(name), text, { flag, mode: privateFileNames.includes(name) ? 0o600 : 0o666 });
    } catch (error) {
      this.recordFailure(error);
    }
  }

  writeEvent(event: RunEvent): void {
    const timedEvent = { at: getEpochMs(), ...event };
    this.events.push(timedEvent);
    // `replay` and `cleanup` need their events as they are. Any other event may hold a setting or a server's log.
    const maskValue = (key: string, value: unknown): unknown =>
      typeof value === "string" && key !== "type" ? maskSecrets(value) : value;
    const line = JSON.stringify(timedEvent, is(savedEventSchema, event) ? undefined : maskValue);
    this.writeFile("events.jsonl", `${line}\n`, "a");
  }

  /** Of long output, only the first 25 and the last 10 lines are written. */
  readonly writeTranscript = (heading: string, output = ""): void => {
    const lines = output.trimEnd().split("\n").filter(Boolean);
    if (lines.length > 40) lines.splice(25, lines.length - 35, `… ${lines.length - 35} more lines`);
    const body = lines.map((line) => `    ${formatExcerpt(line, 1000)}\n`).join("");
    this.writeFile("transcript.log", `${new Date().toISOString()} ${escapeLines(heading)}\n${body}`, "a");
  };

  recordFailure(error: unknown): void {
    const message = getErrorMessage(error);
    const cause = getErrorCode(error) === "ENOSPC" ? `the disk is full (${message})` : message;
    this.failure ??= new Failure(Status.failed, `cannot write under ${this.path}: ${cause}`);
  }

  throwIfFailed(): void {
    if (this.failure) throw this.failure;
  }
}
