/** The step format. Built-in faults, a cluster file's own faults and a hunt's rounds are all lists of these steps. */

import * as v from "valibot";

export type NodeState = "running" | "paused" | "stopped";

/** The faults of one kind are reverted by the same action, and leave their nodes in the same state. */
export type FaultKind = "stop" | "pause" | "network" | "armed" | "damage";

export interface ActionRule {
  /** The step as a sentence, in which `%` stands for its target. */
  text: string;
  /** The states in which a node can take the action. */
  states: NodeState[];
  injects?: FaultKind;
  reverts?: FaultKind;
  /** The type of the driver's action that it runs. A revert has none of its own. */
  type?: string;
  minNodeCount?: number;
  /** It acts on a worker of a job queue, and not on nodes. Its step has no target, and leaves nothing in place. */
  isOnWorker?: boolean;
  /** The keys that its step may have, besides `action`, `target`, `as` and `seed`. */
  keys?: string[];
}

const alive: NodeState[] = ["running", "paused"];
const anyState: NodeState[] = ["running", "paused", "stopped"];
const network = { states: anyState, injects: "network", minNodeCount: 2 } satisfies Partial<ActionRule>;
const damage = { states: ["stopped"], injects: "damage", minNodeCount: 2 } satisfies Partial<ActionRule>;

const rules = {
  kill: { text: "Kill %", states: alive, injects: "stop", type: "kill" },
  terminate: { text: "Stop % with SIGTERM", states: alive, injects: "stop", type: "terminate" },
  // A node that was killed still has its page cache to lose.
  "power-cut": {
    text: "Cut the power of %",
    states: anyState,
    injects: "stop",
    type: "power-cut",
    keys: ["writes", "directories"],
  },
  start: { text: "Start %", states: ["stopped"], reverts: "stop" },
  pause: { text: "Pause %", states: ["running"], injects: "pause", type: "pause" },
  resume: { text: "Resume %", states: ["paused"], reverts: "pause" },
  isolate: { ...network, text: "Isolate %", type: "isolate" },
  "block-inbound": { ...network, text: "Drop all packets from its peers to %", type: "partition" },
  bridge: {
    ...network,
    text: "Split the network into two sides that share only %",
    type: "partition",
    minNodeCount: 3,
  },
  "packet-loss": { ...network, text: "Drop some packets of %", type: "packet-loss", keys: ["percent"] },
  heal: { text: "Heal the network of %", states: anyState, reverts: "network" },
  "crash-point": {
    text: "Arm a crash of %",
    states: anyState,
    injects: "armed",
    type: "crash-point",
    keys: ["site", "crash", "skip", "directories"],
  },
  "fsync-error": { text: "Fail the next sync of %", states: ["running"], injects: "armed", type: "fsync-error" },
  "disk-full": { text: "Fill the disk of %", states: ["running"], injects: "armed", type: "disk-full" },
  disarm: { text: "End the disk fault of %", states: anyState, reverts: "armed" },
  "flip-bit": { ...damage, text: "Flip a bit in a file of %", type: "corrupt-file" },
  "truncate-file": { ...damage, text: "Truncate a file of %", type: "corrupt-file" },
  wipe: { ...damage, text: "Wipe the data of %", type: "wipe", minNodeCount: 3 },
  maintenance: { text: "Run a maintenance command on %", states: ["running"], type: "maintenance", keys: ["command"] },
  "kill-worker": { text: "Kill a worker, and start a new one", states: [], isOnWorker: true },
  "pause-worker": { text: "Pause a worker until another receives one of its jobs", states: [], isOnWorker: true },
} satisfies Record<string, ActionRule>;

export type ActionName = keyof typeof rules;
export const actionRules: Record<ActionName, ActionRule> = rules;

const waitTexts = {
  time: "Wait",
  jobs: "Wait for more jobs to be acknowledged",
  idle: "Stop the load",
  takeover: "Wait for another node to take over",
  effect: "Wait for the fault to take effect",
  health: "Wait for the cluster to be healthy",
};

export const maxNodeCount = 9;
export const maxStepCount = 100;
const maxWaitMs = 3_600_000;

/** A cluster file's values are all strings, and those of a saved plan are numbers. */
function defineInteger(min: number, max: number): v.GenericSchema<string | number, number> {
  const message = `must be an integer from ${min} to ${max}`;
  return v.pipe(
    v.union([v.number(), v.pipe(v.string(), v.trim(), v.digits(message))], message),
    v.transform(Number),
    v.check((value) => Number.isInteger(value) && value >= min && value <= max, message),
  );
}

const word = v.pipe(v.string("must be one word"), v.trim(), v.toLowerCase());

const defineChoice = <const Word extends string>(words: Word[]): v.GenericSchema<string, Word> =>
  v.pipe(word, v.picklist(words, `must be one of ${words.join(", ")}`));

export const roleTargets = ["primary", "follower", "any", "all"];
const label = v.pipe(word, v.regex(/^[a-z][\w-]{0,39}$/, "must be a name of at most 40 letters, digits and dashes"));
const nodeNumber = defineInteger(1, maxNodeCount);
const describeKeyIssue = ({ expected }: v.BaseIssue<unknown>): string =>
  expected === "never" ? "is not a key of this step" : 'must be a step, such as "{ action: kill, target: primary }"';

const actionStepSchema = v.pipe(
  v.strictObject(
    {
      action: defineChoice(Object.keys(rules) as ActionName[]),
      /** A role, a name that an earlier step gave with `as`, or node numbers. The default is `all`. */
      target: v.optional(
        v.union(
          [label, v.pipe(v.array(nodeNumber), v.minLength(1))],
          `must be ${roleTargets.join(", ")}, a name from an earlier "as", or a list of node numbers such as [1, 2]`,
        ),
      ),
      as: v.optional(v.pipe(label, v.notValues(roleTargets, "must not be the name of a role"))),
      /** With the round's seed, it fixes this step's random choices, whichever other steps the round has. */
      seed: v.optional(defineInteger(0, Number.MAX_SAFE_INTEGER)),
      percent: v.optional(defineInteger(1, 100)),
      writes: v.optional(defineChoice(["dropped", "torn"])),
      directories: v.optional(defineChoice(["ordered", "strict"])),
      site: v.optional(v.string("must be the name of a crash site")),
      crash: v.optional(defineChoice(["kill", "power-cut"])),
      /** How many times the site is passed before the crash. */
      skip: v.optional(defineInteger(0, 1_000_000)),
      command: v.optional(v.string("must be the name of a maintenance command")),
    },
    describeKeyIssue,
  ),
  v.check(
    (step) => findExtraKey(step) === undefined,
    ({ input }) => `has the key ${findExtraKey(input)}, which ${input.action} does not take`,
  ),
  v.check(
    ({ action, target }) => Boolean(target || actionRules[action].reverts || actionRules[action].isOnWorker),
    "needs a target",
  ),
  v.check(({ action, command }) => action !== "maintenance" || Boolean(command), "needs a command"),
);

function findExtraKey(step: { action: ActionName }): string | undefined {
  const { isOnWorker, keys = [] } = actionRules[step.action];
  const validKeys = ["action", "seed", ...(isOnWorker ? [] : ["target", "as"]), ...keys];
  return Object.keys(step).find((key) => !validKeys.includes(key));
}

const waitStepSchema = v.pipe(
  v.strictObject(
    {
      wait: defineChoice(Object.keys(waitTexts) as (keyof typeof waitTexts)[]),
      /** For `time`, the duration. Any other wait ends after at most this long, and its timeout is then no failure. */
      ms: v.optional(defineInteger(0, maxWaitMs)),
      /** For `jobs`, where the default is `--jobs`. For `idle`, the exact number of jobs that follow the stop. */
      count: v.optional(defineInteger(1, 1_000_000)),
    },
    describeKeyIssue,
  ),
  v.check(({ wait, ms }) => wait !== "time" || ms !== undefined, "needs ms"),
  v.check(
    ({ wait, count }) => wait === "jobs" || wait === "idle" || count === undefined,
    "has a count, which only wait: jobs and wait: idle take",
  ),
);

export type ActionStep = v.InferOutput<typeof actionStepSchema>;
export type WaitStep = v.InferOutput<typeof waitStepSchema>;
export type Step = ActionStep | WaitStep;

const stepSchema = v.lazy((input) => (Object.hasOwn(Object(input), "wait") ? waitStepSchema : actionStepSchema));

export const stepsSchema: v.GenericSchema<unknown, Step[]> = v.pipe(
  v.array(stepSchema, "must be a list of steps"),
  v.maxLength(maxStepCount, `has more than the limit of ${maxStepCount} steps`),
);

export const isActionStep = (step: Step): step is ActionStep => "action" in step;

export const isWorkerStep = (step: Step): boolean => isActionStep(step) && actionRules[step.action].isOnWorker === true;

export const findCrashStep = (steps: Step[]): ActionStep | undefined =>
  steps.filter(isActionStep).find(({ action }) => action === "crash-point");

/** The types of the driver's actions that the steps need. */
export const listActionTypes = (steps: Step[]): string[] =>
  steps.filter(isActionStep).flatMap(({ action, writes, directories }) => [
    ...[actionRules[action].type ?? []].flat(),
    // A control command can cut the power, but only the disk that has crash points can choose what the cut keeps.
    ...(writes === "torn" || directories ? ["crash-point"] : []),
  ]);

/** The step as a sentence. `subject` names the nodes that its target resolved to. */
export function describeStep(step: Step, subject = ""): string {
  if (!isActionStep(step)) {
    const { wait, ms, count } = step;
    if (wait === "time") return `Wait ${ms} ms`;
    if (wait === "idle" && count)
      return `Stop the load, and then submit exactly ${count} more job${count > 1 ? "s" : ""}`;
    const text = count ? `Wait for ${count} more jobs to be acknowledged` : waitTexts[wait];
    return ms === undefined ? text : `${text}, for at most ${ms} ms`;
  }
  const { action, site, crash, skip, writes, directories, percent, command } = step;
  if (action === "crash-point" && !site) return `Record the crash sites that ${subject} reaches`;
  return [
    command ? `Run \`${command}\` on ${subject}` : actionRules[action].text.replace("%", subject),
    percent && ` (${percent}%)`,
    site && ` at \`${site}\`, by ${crash === "power-cut" ? "a power cut of all nodes" : "SIGKILL"}`,
    skip && `, once it has passed that site ${skip} times`,
    writes === "torn" && ", tearing its writes",
    directories === "strict" && ", losing unsynced directory entries",
  ]
    .filter(Boolean)
    .join("");
}
