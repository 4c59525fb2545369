/** Slurm, through its own commands. A job is a held batch job, identified by its name and never by its number. */

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Backend, Member, RequestContext } from "../../client/backend.ts";
import { ClusterError, rethrowAsUnapplied } from "../../client/errors.ts";
import { probeMember } from "../../client/members.ts";
import { type ClusterUrl, splitAddress } from "../../client/url.ts";
import { getActiveMs } from "../../platform/clock.ts";
import { createUsageError } from "../../platform/status.ts";
import { formatExcerpt } from "../../platform/text.ts";
import { pingControllers, runSbatch, runSlurmCommand } from "./commands.ts";
import { getArrayFlags, readQueue, type SlurmJob } from "./queue.ts";

const purgeBatchSize = 200;
/** Twice the default `TCPTimeout`, which a command spends on each controller that drops its packets. */
const maxConnectDelayMs = 4000;

// A job that someone releases from its hold still has years to wait, and then its script does nothing.
const neverRunFlags = [
  "--hold",
  "--begin=now+520weeks",
  "--time=1",
  "--export=NONE",
  "--output=/dev/null",
  "--wrap=true",
];

export function openBackend({ masters, scope, system: { maxPayloadBytes = 0 } }: ClusterUrl): Backend {
  const { SLURM_CONF } = process.env;
  // Slurm's commands would wait a minute for the file to appear.
  if (SLURM_CONF && !existsSync(SLURM_CONF))
    throw createUsageError(
      `SLURM_CONF names ${formatExcerpt(SLURM_CONF)}, which does not exist; point it at the cluster's slurm.conf`,
    );
  const prefix = `xce-test.${scope}.`;
  let isUrlVerified = false;

  /** Whether each controller is up. The commands go where slurm.conf says, so the URL must say the same. */
  async function pollControllers(context: RequestContext): Promise<boolean[]> {
    const rows = await pingControllers(context);
    const configured = rows.map(({ host }) => host).join(",");
    if (configured !== masters.map((master) => splitAddress(master).host).join(",")) {
      const remedy = `write slurm://${formatExcerpt(configured)}, or set SLURM_CONF`;
      throw new ClusterError("refused", `the URL does not name the controllers of slurm.conf, in order; ${remedy}`);
    }
    isUrlVerified = true;
    return rows.map(({ isUp }) => isUp);
  }

  async function verifyUrl(context: RequestContext): Promise<void> {
    if (!isUrlVerified) await pollControllers(context).catch(rethrowAsUnapplied);
  }

  async function runSqueue(args: string[], context: RequestContext): Promise<string> {
    await verifyUrl(context);
    return runSlurmCommand("squeue", ["--noheader", ...args], context);
  }

  async function readSetting(name: string, context: RequestContext): Promise<string | undefined> {
    await verifyUrl(context);
    const configuration = await runSlurmCommand("scontrol", ["show", "config"], context);
    return new RegExp(`^${name}\\s*= (\\S+)`, "m").exec(configuration)?.[1];
  }

  const probe = (context: RequestContext): Promise<string> => runSqueue(["--me", "--format=%i"], context);

  const listJobs = (context: RequestContext): Promise<SlurmJob[]> =>
    readQueue(prefix, (args) => runSqueue(args, context));

  async function isAnswering(controllerIndex: number, pingMs: number, context: RequestContext): Promise<boolean> {
    const answer = probe(context).then(
      () => true,
      (error: ClusterError) => (error.isFinal ? Promise.reject(error) : false),
    );
    if (controllerIndex === 0) return answer;
    // squeue first waits for an unreachable primary, as the ping did. It then hangs on a backup that has not taken over.
    await Promise.race([answer, sleep(Math.min(pingMs, maxConnectDelayMs), undefined, { ref: false })]);
    return (await probeMember(context, () => answer)) === true;
  }

  /** The commands go to the first controller that accepts a connection. It is the primary if a real request works. */
  async function listMembers(context: RequestContext): Promise<Member[]> {
    const startedAt = getActiveMs();
    const isUp = await pollControllers(context);
    const firstUpIndex = isUp.indexOf(true);
    const isServing = firstUpIndex >= 0 && (await isAnswering(firstUpIndex, getActiveMs() - startedAt, context));
    return masters.map((address, index): Member => {
      if (!isUp[index]) return { address, role: "down" };
      if (index !== firstUpIndex) return { address, role: "follower" };
      if (isServing) return { address, role: "primary" };
      if (index === 0) return { address, role: "starting" };
      const unhealthyReason = "has not taken over, or Slurm's commands still go to a hung primary";
      return { address, role: "follower", unhealthyReason };
    });
  }

  return {
    nodes: ["Slurm"],
    isSubmitIdempotent: false,
    probe: (_, context) => probe(context),
    async submit(_, { id, command, elements }, context) {
      if (Buffer.byteLength(command) > maxPayloadBytes) {
        const detail = `on Slurm a job's command is kept as its comment, of at most ${maxPayloadBytes} bytes`;
        throw new ClusterError("refused", detail);
      }
      await verifyUrl(context);
      const flags = [`--job-name=${prefix}${id}`, `--comment=${command}`, ...(elements ? getArrayFlags(elements) : [])];
      return { id, position: await runSbatch([...flags, ...neverRunFlags], context) };
    },
    readPage: async (_, __, context) => ({ jobs: await listJobs(context) }),
    /** scancel takes numbers, which a restart may give to other jobs, so each batch comes from a new list. */
    async purge(_, context) {
      const pending = (await listJobs(context).catch(rethrowAsUnapplied)).filter(({ state }) => state === "pending");
      const userId = pending[0]?.userId;
      const numbers = new Set(pending.filter((job) => job.userId === userId).map(({ number }) => number));
      const batch = new Set(numbers.values().take(purgeBatchSize));
      // With these filters, a number that was reused since the list cannot cancel another user's job, or a running one.
      if (batch.size) await runSlurmCommand("scancel", ["--state=PENDING", `--user=${userId}`, ...batch], context);
      const removed = pending.filter(({ number }) => batch.has(number)).length;
      return { removed, done: removed === pending.length };
    },
    listMembers,
    describeCluster: async (_, context) => ({ version: await readSetting("SLURM_VERSION", context) }),
    async getCancelledRetention(_, context) {
      // With MinJobAge=0, Slurm keeps every record.
      return { retentionMs: 1000 * Number(await readSetting("MinJobAge", context)) || Infinity, setting: "MinJobAge" };
    },
    // At MaxJobCount, Slurm accepts no job from any user.
    async readUsage(_, context) {
      const limit = Number(await readSetting("MaxJobCount", context));
      const rows = await runSqueue(["--all", "--array", "--states=all", "--format=%i"], context);
      const description = "job records (MaxJobCount, which counts cancelled jobs until MinJobAge has passed)";
      return { used: rows.split("\n").length - 1, limit, description };
    },
  };
}
