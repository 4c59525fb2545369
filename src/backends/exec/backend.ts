/** Any system with a command line, through an adapter of the user's. */

import type { Backend, Member, Page, RequestContext } from "../../client/backend.ts";
import { ClusterError, rethrowAsClusterError, rethrowAsMaybeApplied, rethrowAsUnapplied } from "../../client/errors.ts";
import type { ClusterUrl } from "../../client/url.ts";
import { runCommand } from "../../platform/programs.ts";
import { createArgumentMasker } from "../../platform/secrets.ts";
import { formatExcerpt, formatLastLines } from "../../platform/text.ts";

const adapterName = "the adapter";

const createBadReply = (problem: string): ClusterError => new ClusterError("bad-reply", `${adapterName} ${problem}`);

function parseList(lines: string[]): Page {
  const [, count] = /^end\s+(\d+)$/.exec(lines.pop() ?? "") ?? [];
  if (count === undefined) throw createBadReply('did not finish its list with "end COUNT"');
  if (Number(count) !== lines.length)
    throw createBadReply(`listed ${lines.length} jobs, and then counted ${formatExcerpt(count)}`);
  return { jobs: lines.map((id) => ({ id, state: "listed", command: "" })), total: lines.length };
}

function parseMember(line: string, maskArguments: (output: string) => string): Member {
  const [, address, role] = /^(\S+:\d{1,5})\s+(primary|follower|starting|down)$/.exec(line) ?? [];
  if (address) return { address, role: role as Member["role"] };
  throw createBadReply(
    `printed "${formatExcerpt(maskArguments(line))}" for a member; it must be HOST:PORT and primary, follower, starting or down`,
  );
}

export function openBackend({ masters: [command = ""], scope }: ClusterUrl): Backend {
  const maskArguments = createArgumentMasker(command);
  const env = { ...process.env, XCE_SCOPE: scope };

  /** Resolves to the lines that the adapter printed. */
  async function runAdapter(context: RequestContext, ...words: string[]): Promise<string[]> {
    const shellCommand = ["/bin/sh", "-c", `${command} "$@"`, "sh", ...words];
    const { status, stdout, stderr } = await runCommand(shellCommand, { signal: context.signal, env }).catch(
      rethrowAsClusterError,
    );
    if (status === 0) return stdout.split("\n").flatMap((line) => line.trim() || []);
    const stderrTail = formatLastLines(maskArguments(stderr));
    // 126 and 127: the shell cannot run a program, possibly after the adapter has applied the request.
    const kind = status === 126 || status === 127 ? "refused" : "no-master";
    const detail = `${adapterName}'s ${words[0]} exited with status ${status}${stderrTail && `: ${stderrTail}`}`;
    throw new ClusterError(kind, detail, { maybeApplied: words[0] === "submit" || words[0] === "purge" });
  }

  const readList = async (context: RequestContext): Promise<Page> => parseList(await runAdapter(context, "list"));

  return {
    nodes: [adapterName],
    isSubmitIdempotent: false,
    omitsPayloads: true,
    probe: (_, context) => readList(context),
    readPage: (_, __, context) => readList(context),
    async submit(_, { id }, context) {
      const [printedId, ...extraLines] = await runAdapter(context, "submit", id);
      if (printedId === undefined || extraLines.length)
        throw createBadReply("must print the id that it was given, and nothing else");
      return { id: printedId };
    },
    /** The adapter reports no count, so the lists before and after are compared. */
    async purge(_, context) {
      const before = (await readList(context).catch(rethrowAsUnapplied)).jobs;
      await runAdapter(context, "purge");
      const after = await readList(context).catch(rethrowAsMaybeApplied);
      const remainingIds = new Set(after.jobs.map(({ id }) => id));
      const removed = before.filter(({ id }) => !remainingIds.has(id)).length;
      if (removed === 0 && before.length > 0) throw createBadReply("deleted no job in its purge");
      return { removed, done: removed === before.length };
    },
    async listMembers(context) {
      const members = (await runAdapter(context, "members")).map((line) => parseMember(line, maskArguments));
      if (members.length === 0) throw createBadReply("printed no members");
      return members;
    },
  };
}
