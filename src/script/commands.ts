/** The language's commands. Dispatch, `help`, completion and `--check` all follow from this table. */

import { closest } from "fastest-levenshtein";
import { parseUrl } from "../backends/registry.ts";
import { formatId, maxElements, parseId } from "../client/ids.ts";
import { createUsageError, Failure, Status } from "../platform/status.ts";
import { formatExcerpt } from "../platform/text.ts";
import { parseChoice, parseOptionalInteger, suggestWord } from "../platform/values.ts";
import * as actions from "./actions.ts";
import { Arguments } from "./arguments.ts";
import type { Session } from "./session.ts";
import { unquoteScriptWord, type Variable } from "./words.ts";

export type Action = (session: Session) => void | Promise<void>;

interface Command {
  usage: string;
  description: string;
  /** The variable that the command sets when it succeeds. */
  sets?: Variable;
  /** The command never waits, so earlier results need not be flushed before it runs. */
  isSynchronous?: boolean;
  /** Checks the arguments and has no side effect; the returned action does the work. */
  parse(args: Arguments): Action;
}

const defaultTimeoutMs = 30_000;

const printText = (session: Session, text: string): void => session.setResult({ text }, text);

const exitCommand: Command = {
  usage: "",
  description: "End the script with its verdict so far.",
  parse: () => (session) => {
    session.isEnded = true;
  },
};

export const commands: Record<string, Command> = {
  client: {
    usage: "[URL]",
    description: "Choose the cluster. Contacts nothing.",
    isSynchronous: true,
    parse(args) {
      const word = args.takeOptional();
      // An adapter's command takes the rest of the line.
      const url = word && parseUrl(/^(exec|stdio):/i.test(word) ? [word, ...args.takeRest()].join(" ") : word);
      return (session) => session.updateSettings({ url: url || session.defaultUrl });
    },
  },
  jobsub: {
    usage: "[-a N] [COMMAND…]",
    description: "Submit a job, or an array of N, and set $jobid.",
    sets: "$jobid",
    parse(args) {
      const size = parseOptionalInteger("-a", args.takeOptions(["-a"], "front")["-a"], 1, maxElements);
      const command = args.takeRest().join(" ") || "true";
      return (session) => actions.submitJob(session, command, size === 1 ? undefined : size);
    },
  },
  joblist: {
    usage: "",
    description: "List this scope's jobs, and set $jobcount.",
    sets: "$jobcount",
    parse: () => actions.listJobs,
  },
  jobpurge: { usage: "", description: "Delete this scope's jobs, and no others.", parse: () => actions.purgeJobs },
  members: { usage: "", description: "Show each node's number, address and role.", parse: () => actions.listMembers },
  "wait-primary": {
    usage: "[MS]",
    description: "Wait until a primary answers a real request.",
    parse(args) {
      const timeoutMs = args.takeOptionalInteger("MS", 1) ?? defaultTimeoutMs;
      return async (session) => (await session.getClient()).probe(timeoutMs);
    },
  },
  "wait-healthy": {
    usage: "[MS] [--hold MS]",
    description: "Wait for a primary with every other node following it, and for that to hold.",
    parse(args) {
      const holdMs = parseOptionalInteger("--hold", args.takeOptions(["--hold"], "anywhere")["--hold"], 0);
      const timeoutMs = args.takeOptionalInteger("MS", 1) ?? defaultTimeoutMs;
      return async (session) =>
        (await import("../client/health.ts")).waitUntilHealthy(await session.getClient(), timeoutMs, holdMs);
    },
  },
  "expect-jobs": {
    usage: "N",
    description: "Pass when there are exactly N jobs.",
    parse(args) {
      const expected = args.takeInteger("N", 0, Number.MAX_SAFE_INTEGER);
      return (session) => actions.expectJobCount(session, expected);
    },
  },
  "expect-job": {
    usage: "ID",
    description: "Pass when the job, or the array element ID[k], exists.",
    parse(args) {
      const text = args.takeRequired("ID");
      const id = parseId(text);
      if (!id)
        throw createUsageError(
          `"${formatExcerpt(text)}" is not a job id: write 0-0-NUMBER-0, or 0-0-NUMBER[k] with one k from 1`,
        );
      return async (session) => {
        const [missing] = await (await session.getClient()).createFinder()([formatId(id)]);
        const hint = id.element ? "" : " (if it is an array, its elements are named ID[k])";
        if (missing) throw new Failure(Status.untrue, `job ${text} is missing${hint}`);
      };
    },
  },
  "expect-acked": {
    usage: "[--full] [--strict] [--settle MS] [--lost FILE] JOURNAL…",
    description: "Pass when every replica has each job acknowledged in the journals. --full adds the other anomalies.",
    parse(args) {
      const options = args.takeOptions(["--settle", "--lost"], "anywhere", ["--full", "--strict"]);
      const checkOptions = {
        settleMs: parseOptionalInteger("--settle", options["--settle"], 0) ?? 0,
        lostFile: options["--lost"] && unquoteScriptWord(options["--lost"]),
        isFull: "--full" in options,
        isStrict: "--strict" in options,
        journals: [args.takeRequired("JOURNAL"), ...args.takeRest()].map(unquoteScriptWord),
      };
      return (session) => actions.expectAcked(session, checkOptions);
    },
  },
  "expect-completed": {
    usage: "[--redelivery-timeout MS] [--allow-repeats] [--settle MS] [--lost FILE] JOURNAL WORKER_JOURNAL…",
    description: "Pass when the workers finish each acknowledged job, and receive no completed job again.",
    parse(args) {
      const options = args.takeOptions(["--redelivery-timeout", "--settle", "--lost"], "anywhere", ["--allow-repeats"]);
      const checkOptions = {
        redeliveryTimeoutMs: parseOptionalInteger("--redelivery-timeout", options["--redelivery-timeout"], 1) ?? 60_000,
        allowsRepeats: "--allow-repeats" in options,
        settleMs: parseOptionalInteger("--settle", options["--settle"], 0) ?? 0,
        lostFile: options["--lost"] && unquoteScriptWord(options["--lost"]),
        journal: unquoteScriptWord(args.takeRequired("JOURNAL")),
        workerJournals: [args.takeRequired("WORKER_JOURNAL"), ...args.takeRest()].map(unquoteScriptWord),
      };
      return (session) => actions.expectCompleted(session, checkOptions);
    },
  },
  "expect-members": {
    usage: "",
    description: "Pass when the URL reaches each voting member exactly once.",
    parse: () => async (session) => {
      const result = await (await import("../client/health.ts")).verifyMembership(await session.getClient());
      session.setResult(result, `expect-members ok: members=${result.members.length}`);
    },
  },
  echo: {
    usage: "[WORD…]",
    description: "Print the words.",
    isSynchronous: true,
    parse(args) {
      const text = args.takeRest().join(" ");
      return (session) => printText(session, text);
    },
  },
  set: {
    usage: "[-e | +e | continue-on-error | timeout MS]",
    description: "Stop at a failure (-e) or continue (+e); set each request's timeout. Alone, list the settings.",
    isSynchronous: true,
    parse(args) {
      const word = args.takeOptional();
      if (!word)
        return (session) =>
          printText(session, `${session.settings.errexit ? "-e" : "+e"}\ntimeout ${session.timeoutMs}`);
      const setting = parseChoice("setting", word, ["-e", "+e", "continue-on-error", "timeout"]);
      const timeoutMs = setting === "timeout" && args.takeInteger("MS", 1);
      return (session) => {
        if (timeoutMs) session.updateSettings({ timeoutMs });
        else session.settings.errexit = setting === "-e";
      };
    },
  },
  help: {
    usage: "[COMMAND]",
    description: "Describe the commands, or one of them.",
    parse(args) {
      const word = args.takeOptional();
      const text = word === "!" ? shellHelp : word ? describeCommand(findCommand(word)[0]) : formatOverview();
      return (session) => printText(session, text);
    },
  },
  exit: exitCommand,
  quit: exitCommand,
};

const formatSynopsis = (name: string): string => `${name} ${commands[name]?.usage}`.trimEnd();
const describeCommand = (name: string): string => `${formatSynopsis(name)}\n    ${commands[name]?.description}`;
const shellHelp = "!COMMAND\n    Run the rest of the line with sh. Its status becomes $?.";
const formatOverview = (): string =>
  [...Object.keys(commands).map(describeCommand), shellHelp, "\nVariables: $? $jobid $jobcount"].join("\n");

/** Finds a command, in any letter case. */
export function findCommand(word: string): [string, Command] {
  const name = word.toLowerCase();
  if (Object.hasOwn(commands, name)) return [name, commands[name] as Command];
  const names = Object.keys(commands);
  const hint =
    suggestWord(name, names) ??
    `the nearest is ${closest(name.slice(0, 40), names)}, "help" lists them all, and "!" runs a shell command`;
  throw createUsageError(`unknown command "${formatExcerpt(word, 60)}"; ${hint}`);
}

export function parseArguments(name: string, words: string[]): Action {
  try {
    const args = new Arguments(words);
    const action = (commands[name] as Command).parse(args);
    args.assertEmpty();
    return action;
  } catch (error) {
    throw error instanceof Failure
      ? createUsageError(`${name}: ${error.message}\n  usage: ${formatSynopsis(name)}`)
      : error;
  }
}
