/** Runs Slurm's own commands, and classifies their failures. */

import type { RequestContext } from "../../client/backend.ts";
import { ClusterError, rethrowAsClusterError, rethrowAsUnapplied } from "../../client/errors.ts";
import { type CommandResult, runCommand } from "../../platform/programs.ts";
import { formatLastLines } from "../../platform/text.ts";

const remedy = "install sbatch, squeue, scontrol and scancel (apt install slurm-client), or add them to PATH";

// These variables filter lists, change what a command does, or send it to another cluster.
// Many sites accept no job without the three exceptions, which cannot make a job run or hide it.
const ignoredVariablePattern = /^(SBATCH_(?!(ACCOUNT|PARTITION|QOS)$)|SQUEUE_|SCANCEL_|SCONTROL_|SLURM_CLUSTERS$)/;

function runWithEnvironment(command: string[], context: RequestContext): Promise<CommandResult> {
  const variables = Object.entries(process.env).filter(([name]) => !ignoredVariablePattern.test(name));
  const env = { ...Object.fromEntries(variables), LC_ALL: "C" };
  return runCommand(command, { signal: context.signal, env, remedy }).catch(rethrowAsClusterError);
}

const unsentPattern = /\(connect failure\)|Communication connection failure/;
const deferredPattern = /standby mode|Rate limit exceeded/;
const interruptedPattern =
  /Unable to contact|timed out|Zero Bytes|(send|receive|shutdown) failure|Connection (reset|refused)|Broken pipe|not connected|missing socket|Unexpected message|message length|Header lengths/i;
// The rejections that slurmctld makes before it stores a job. After any other error the job may exist.
const rejectedPattern =
  /Invalid .*(specifi|name|account|qos)|denied|policy|not permitted|not available|No partition|exceeds|limit|too long|I\/O error writing script|unrecognized option|Unable to (open|process) |configuration/i;
const authErrorPattern = /munge|authentication/i;

function classifyFailure(program: string, { status, stderr }: Pick<CommandResult, "status" | "stderr">): ClusterError {
  const lastLine = stderr.trim().split("\n").at(-1);
  if (!lastLine || status > 128) return new ClusterError("bad-reply", `${program} ended without an answer`);
  const detail = `${program} says: ${formatLastLines(stderr)}`;
  // Unless the request could not be encoded, it may be the reply that failed authentication, after the job was stored.
  if (authErrorPattern.test(stderr))
    return new ClusterError("refused", detail, { maybeApplied: !/encode failed/.test(stderr) });
  if (unsentPattern.test(lastLine)) return new ClusterError("no-master", detail);
  if (deferredPattern.test(lastLine)) return new ClusterError("not-ready", detail);
  if (interruptedPattern.test(lastLine)) return new ClusterError("no-master", detail, { maybeApplied: true });
  const cause = /I\/O error/.test(lastLine) ? "; the disk of StateSaveLocation is full or failing" : "";
  return new ClusterError("refused", detail + cause, { maybeApplied: !rejectedPattern.test(lastLine) });
}

/** Resolves to the output of a command that succeeded. */
export async function runSlurmCommand(program: string, args: string[], context: RequestContext): Promise<string> {
  const result = await runWithEnvironment([program, ...args], context);
  // scancel reports some failures and still exits with 0.
  if (result.status || (program === "scancel" && /denied/.test(result.stderr))) throw classifyFailure(program, result);
  return result.stdout;
}

/** The controllers of the local configuration, in order. A backup is up whether or not it has taken over. */
export async function pingControllers(context: RequestContext): Promise<{ host: string; isUp: boolean }[]> {
  // The status is 1 when all are down, which is an answer like any other.
  const result = await runWithEnvironment(["scontrol", "ping"], context);
  const rows = [...result.stdout.matchAll(/^Slurmctld\(\w+\) at (\S+) is (UP|DOWN)\b/gm)];
  if (rows.length === 0 || authErrorPattern.test(result.stderr))
    rethrowAsUnapplied(classifyFailure("scontrol ping", result));
  return rows.map(([, host = "", state]) => ({ host: host.toLowerCase(), isUp: state === "UP" }));
}

// On a full queue sbatch says so, and then sleeps and retries for two minutes. This ends it during its first sleep.
const sbatchWithoutRetries = `/bin/sh -c 'echo $$; exec sbatch "$@"' sh "$@" 2>&1 | {
  read -r pid
  while read -r line; do
    printf '%s\\n' "$line"
    case $line in *"sleeping and retrying"*) kill "$pid" ;; esac
  done
}`;

/** Resolves to the new job's number. */
export async function runSbatch(args: string[], context: RequestContext): Promise<string> {
  const startedAt = performance.now();
  const command = ["/bin/sh", "-c", sbatchWithoutRetries, "sh", "--parsable", ...args];
  const { stdout } = await runWithEnvironment(command, context);
  const [, jobNumber] = /^(\d+)(;\S+)?$/m.exec(stdout) ?? [];
  if (jobNumber) return jobNumber;
  if (/exec: sbatch: not found/.test(stdout)) throw new ClusterError("refused", `sbatch was not found; ${remedy}`);
  if (stdout.includes("sleeping and retrying")) {
    // Its first sleep lasts one second, after which it may have sent the job again.
    const maybeApplied = performance.now() - startedAt >= 1000;
    const remedy = "raise MaxJobCount, or keep fewer jobs; cancelled jobs count until MinJobAge has passed";
    throw new ClusterError("refused", `Slurm's queue is full: ${remedy}`, { maybeApplied });
  }
  if (stdout.includes("Invalid job array specification"))
    throw new ClusterError("refused", "Slurm refused the array; it must have fewer elements than MaxArraySize");
  throw classifyFailure("sbatch", { status: 1, stderr: stdout });
}
