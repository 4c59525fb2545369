import pLimit from "p-limit";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { generateId } from "../../src/client/ids.ts";

export const extractIds = (text) => text.match(/\b0-0-\d+(-0|\[\d+\])?/g) ?? [];

/** The second column of a journal. */
export const parseOutcomes = (journal) => journal.match(/(?<=^[^#\t\n]+\t)\w+/gm);

export const parseMemberRows = (out) =>
  [...out.matchAll(/^(\d+) (\S+) (\w+)$/gm)].map(([, number, address, role]) => ({ number: +number, address, role }));

/** Joins the pages that `readPage(request)` returns. */
export async function readAllPages(readPage) {
  const pages = [await readPage({ idsOnly: false })];
  while (pages.at(-1).next !== undefined) pages.push(await readPage({ idsOnly: false, after: pages.at(-1).next }));
  return { pages, jobs: pages.flatMap((page) => page.jobs) };
}

const printableCharacters = String.fromCharCode(...Array.from({ length: 94 }, (_, index) => 33 + index));

/**
 * What every backend must do, through the binary and through `Backend`. `system` comes from `useCluster`. Of the traits,
 * - `members` is the number of nodes (3), and `arrays` says that the system has job arrays;
 * - `commands` is false where a list does not show a job's command;
 * - `hasReplicas`, `hasPositions` and `hasMemberIds` are false where the system has no readable replicas, no
 *   `Acknowledgement.position` or no `Member.id`;
 * - `hasDescription` is false for a backend without `describeCluster`, and `hasDeletes` for one without `delete`;
 * - `hasInstanceIds` says that the backend has `getInstanceIds`;
 * - `keepsCancelledJobs` says that a removed job stays in the list;
 * - `addOtherJob(scope)` makes another user's job, as similar to the scope's as it can be, and resolves to a function
 *   that says whether it still exists;
 * - `remove(scope, id)` deletes a job with the system's own client;
 * - `settle()` waits until what was acknowledged will survive SIGKILL, for a system where that takes time;
 * - `wait` is the timeout for an election or a rejoin, in milliseconds.
 */
export function testBackendContract(system, traits) {
  const { members = 3, arrays = false, commands = true, wait = 60_000, addOtherJob, remove, settle } = traits;
  const { hasReplicas = true, hasPositions = true, hasMemberIds = true, keepsCancelledJobs = false } = traits;
  const { hasDescription = true, hasDeletes = true, hasInstanceIds = false } = traits;
  const numbers = Array.from({ length: members }, (_, index) => index + 1);

  describe("the backend contract", () => {
    beforeEach(async () => {
      await system.cluster.up();
      await system.createSandbox().runPassingScript(`wait-healthy ${wait}`);
    });

    test("every script command works", async () => {
      const sandbox = system.createSandbox();
      await sandbox.runPassingScript("wait-primary\nexpect-jobs 0");
      const rows = parseMemberRows(await sandbox.runPassingScript("members"));
      expect(rows.map(({ number }) => number)).toEqual(numbers);
      expect(rows.map(({ role }) => role).sort()).toEqual([...Array(members - 1).fill("follower"), "primary"]);

      const ids = extractIds(
        await sandbox.runPassingScript("jobsub\nexpect-job $jobid\njobsub sleep 5 'é\"\nexpect-jobs 2"),
      );
      expect(ids).toHaveLength(2);
      const listed = await sandbox.runPassingScript("joblist\necho count $jobcount");
      expect(extractIds(listed).sort()).toEqual(ids.toSorted());
      expect(listed).toContain("count 2\n");
      if (commands) expect(listed).toMatch(new RegExp(`^${ids[1]} .* sleep 5 'é"$`, "m"));

      expect(await sandbox.runScript("expect-jobs 3")).toMatchObject({
        code: 4,
        err: expect.stringContaining("actual 2"),
      });
      expect((await sandbox.runScript("expect-job 0-0-7-0")).code).toBe(4);
      expect(await sandbox.runPassingScript("jobpurge\nexpect-jobs 0\njobpurge")).toMatch(/removed=2\n.*removed=0\n$/);
      expect((await sandbox.runScript(`expect-job ${ids[0]}`)).code).toBe(4);
    });

    test("scopes with similar names are separate", async () => {
      const [a, ...others] = ["a", "ab", "a-b", "A", "a-0"].map((scope) => system.createSandbox(scope));
      const [own] = extractIds(await a.runPassingScript("jobsub"));
      for (const other of others) {
        const [id] = extractIds(await other.runPassingScript("jobsub\nexpect-jobs 1"));
        expect((await a.runScript(`expect-job ${id}`)).code).toBe(4);
      }
      expect(extractIds(await a.runPassingScript("joblist"))).toEqual([own]);
      expect(await a.runPassingScript("jobpurge")).toContain("removed=1\n");
      for (const other of others) await other.runPassingScript("expect-jobs 1\njobpurge");
    });

    test("other users' jobs are neither counted nor deleted", async () => {
      const sandbox = system.createSandbox();
      const exists = await addOtherJob(sandbox.scope);
      expect(await exists()).toBe(true);
      expect(await sandbox.runPassingScript("expect-jobs 0\njobsub\njoblist\nexpect-jobs 1\njobpurge")).toContain(
        "removed=1\n",
      );
      expect(await exists()).toBe(true);
    });

    test(arrays ? "an array is listed by its elements" : "an array is a usage error", async () => {
      const sandbox = system.createSandbox();
      if (arrays) {
        await sandbox.runPassingScript(
          "jobsub -a 3\nexpect-jobs 3\nexpect-job $jobid[1]\nexpect-job $jobid[3]\njobpurge\nexpect-jobs 0",
        );
        expect((await sandbox.runScript("jobsub -a 2\nexpect-job $jobid[3]")).code).toBe(4);
      } else {
        expect(await sandbox.runScript("jobsub -a 3")).toMatchObject({
          code: 2,
          err: expect.stringMatching(/no job arrays/),
        });
        await sandbox.runPassingScript("expect-jobs 0");
      }
    });

    test(`expect-acked ${keepsCancelledJobs ? "accepts" : "names"} a job that another client removed`, async () => {
      const sandbox = system.createSandbox();
      const load = await sandbox.run(["load", "--journal", "jobs.tsv", "--count", 40, "--concurrency", 4]);
      expect(load).toMatchObject({ code: 0, out: expect.stringContaining("acked=40 refused=0 unknown=0") });
      expect(await sandbox.runPassingScript("expect-jobs 40\nexpect-acked jobs.tsv")).toContain("checked=40");
      const removedId = extractIds(sandbox.read("jobs.tsv"))[17];
      await remove(sandbox.scope, removedId);
      const check = await sandbox.runScript("expect-acked --lost lost.txt jobs.tsv");
      if (keepsCancelledJobs) {
        expect(check).toMatchObject({ code: 0 });
        expect(check.out + check.err).toMatch(/cancelled/);
      } else {
        expect(check.code).toBe(4);
        expect(sandbox.read("lost.txt")).toBe(`${removedId}\n`);
      }
      await sandbox.runPassingScript("expect-jobs 39");
      expect(await sandbox.runPassingScript("jobpurge")).toContain("removed=39\n");
    });

    test(`a journal of an earlier cluster on the same addresses is ${hasInstanceIds ? "refused" : "a loss"}`, async () => {
      const sandbox = system.createSandbox();
      await sandbox.runPassingScript("jobsub\njobsub", "--journal", "jobs.tsv");
      const journal = sandbox.read("jobs.tsv");
      expect(journal.includes("# instance ")).toBe(hasInstanceIds);
      const [firstId, secondId] = extractIds(journal);
      const checkJournal = async (text, flags = "") => {
        sandbox.write("edited.tsv", text);
        return (await sandbox.runScript(`expect-acked ${flags} edited.tsv`)).code;
      };
      const earlierJournal = journal.replace(/^# instance .*/m, "# instance 1");
      expect(await checkJournal(earlierJournal.replace(firstId, "0-0-1-0"))).toBe(hasInstanceIds ? 2 : 4);
      if (!hasInstanceIds) return;
      expect(await checkJournal(earlierJournal.replace(firstId, "0-0-1-0"), "--strict")).toBe(4);
      expect(await checkJournal(journal.replace(firstId, "0-0-1-0"))).toBe(4);
      // A cluster that has the journal's first job has kept its data, whatever its identity is now.
      expect(await checkJournal(earlierJournal.replace(secondId, "0-0-1-0"))).toBe(4);
    });

    test("the cluster tells its version, and its voters are the members", async () => {
      const { backend, context } = await system.openBackend(system.createSandbox());
      expect(Boolean(backend.describeCluster)).toBe(hasDescription);
      if (!hasDescription) return;
      const rows = await backend.listMembers(context);
      const { version, voters } = await backend.describeCluster(backend.nodes[0], context);
      expect(version).toMatch(/\d+\.\d+/);
      const memberIds = rows.flatMap((row) => row.id ?? []).sort();
      expect(new Set(memberIds).size).toBe(hasMemberIds ? members : 0);
      if (voters) expect(voters.map((voter) => voter.id).sort()).toEqual(memberIds);
    });

    test("the primary and every replica return each payload exactly", async () => {
      const sandbox = system.createSandbox();
      const { backend, url, context } = await system.openBackend(sandbox);
      const payloadBytes = Math.min(10_000, url.system.maxPayloadBytes ?? 10_000);
      const rows = await backend.listMembers(context);
      const primary = rows.find(({ role }) => role === "primary").address;
      const node = backend.nodes.includes(primary) ? primary : backend.nodes[0];
      const expected = new Map();
      const positions = new Set();
      // More than the first page of a system that sizes its pages from a sample.
      await pLimit(10).map(Array.from({ length: hasReplicas ? 150 : 20 }), async () => {
        const id = generateId();
        expected.set(id, id.padEnd(payloadBytes, `${printableCharacters}\${node.class}`));
        const acknowledgement = await backend.submit(node, { id, command: expected.get(id) }, context);
        if (acknowledgement.node) expect(rows.map(({ address }) => address)).toContain(acknowledgement.node);
        if (hasPositions) expect(acknowledgement.position).toMatch(/^\S+$/);
        positions.add(acknowledgement.position);
      });
      if (hasPositions) expect(positions.size).toBeGreaterThan(1);
      async function expectEveryJob(readPage) {
        const { jobs } = await readAllPages(readPage);
        expect(new Map(jobs.map(({ id, command }) => [id, commands ? command : expected.get(id)]))).toEqual(expected);
        if (!backend.mayRepeatJobs) expect(jobs).toHaveLength(expected.size);
      }
      await expectEveryJob((request) => backend.readPage(node, request, context));

      const { replicas } = backend;
      expect(Boolean(replicas)).toBe(hasReplicas);
      const primaryPosition = await replicas?.getPosition?.(primary, context);
      for (const { address } of hasReplicas ? rows : []) {
        const expectReplica = () => expectEveryJob((request) => replicas.readPage(address, request, context));
        if (primaryPosition === undefined) await vi.waitFor(expectReplica, wait);
        else {
          await expect
            .poll(() => replicas.getPosition(address, context), { timeout: wait })
            .toBeGreaterThanOrEqual(primaryPosition);
          await expectReplica();
        }
      }
      await sandbox.runPassingScript("jobpurge");
    });

    test("a delete removes its job from every replica, and no other job", async () => {
      const sandbox = system.createSandbox();
      const client = await system.openClient(sandbox);
      expect(await client.supportsDelete()).toBe(hasDeletes);
      if (!hasDeletes) return;
      const acknowledgements = [];
      const submitJob = async () => acknowledgements.push(await client.submit({ id: generateId(), command: "true" }));
      const deleteJob = async ({ id, position }) => (await client.deleteJob(id, position)).outcome;
      while (acknowledgements.length < 6) await submitJob();
      const deleted = [0, 2, 4, 5].map((index) => acknowledgements[index]);
      for (const job of deleted) expect([await deleteJob(job), await deleteJob(job)]).toEqual(["acked", "refused"]);
      // A position that now belongs to another job must not delete that job.
      expect(await deleteJob({ ...acknowledgements[1], id: generateId() })).toBe("refused");

      const expectedIds = [acknowledgements[1].id, acknowledgements[3].id].sort();
      const getIds = (jobs) => jobs.map(({ id }) => id).sort();
      expect(getIds(await client.listJobs())).toEqual(expectedIds);
      for (const { address } of await client.listMembers()) {
        const readPage = (request) => client.backend.replicas.readPage(address, request, new AbortController());
        await vi.waitFor(async () => expect(getIds((await readAllPages(readPage)).jobs)).toEqual(expectedIds), wait);
      }

      // Deleting the newest job must not free its position.
      await submitJob();
      const { parsePosition } = client.system;
      const positions = parsePosition ? acknowledgements.map(({ position }) => parsePosition(position)) : [];
      for (let index = 1; index < positions.length; index++)
        expect(positions[index]).toBeGreaterThan(positions[index - 1]);
    });

    test("jobs of the largest payload are stored, and read in pages of a bounded size", async () => {
      const sandbox = system.createSandbox();
      const client = await system.openClient(sandbox);
      const command = "x".repeat(client.system.maxPayloadBytes ?? 1000);
      const ids = Array.from({ length: 20 }, () => generateId()).sort();
      for (const id of ids) await client.submit({ id, command });
      const { pages, jobs } = await readAllPages(({ after }) => client.createPageFetcher(false)(after));
      expect([...new Set(jobs.map(({ id }) => id))].sort()).toEqual(ids);
      if (commands) expect(jobs.every((job) => job.command === command)).toBe(true);
      for (const page of pages) expect(page.jobs.length * command.length).toBeLessThan(20 * 2 ** 20);
      expect(await client.createFinder()([...ids, "0-0-1-0"])).toEqual(["0-0-1-0"]);
      await client.purge();
    });

    test("a script continues after a killed primary", async () => {
      const sandbox = system.createSandbox();
      const out = await sandbox.runPassingScript("jobsub\nmembers");
      const primary = parseMemberRows(out).find(({ role }) => role === "primary");
      await settle?.();
      await system.cluster.kill(primary.number);
      const after = await sandbox.runPassingScript(
        `wait-primary ${wait}\nexpect-job ${extractIds(out)[0]}\njobsub\nexpect-jobs 2\nmembers`,
      );
      expect(parseMemberRows(after)).toContainEqual({ ...primary, role: "down" });
      expect(parseMemberRows(after).filter(({ role }) => role === "primary")).toHaveLength(1);
      expect((await sandbox.runScript("wait-healthy 300")).code).toBe(3);
      if (hasReplicas) {
        // The dead node's copy is not replaced by another's.
        const { backend } = await system.openBackend(sandbox);
        const page = backend.replicas.readPage(
          primary.address,
          { idsOnly: true },
          { signal: AbortSignal.timeout(2000) },
        );
        expect(await page.catch(() => undefined)).toBeUndefined();
      }
      await settle?.();
      await system.cluster.start(primary.number);
      await sandbox.runPassingScript(`wait-healthy ${wait}\nexpect-jobs 2`);
    });

    test("a dead cluster is never read as empty", async () => {
      const sandbox = system.createSandbox();
      const [id] = extractIds(await sandbox.runPassingScript("jobsub", "--journal", "jobs.tsv"));
      await Promise.all(numbers.map((number) => system.cluster.kill(number)));
      const commandLines = [
        "expect-jobs 0",
        "joblist",
        `expect-job ${id}`,
        "expect-acked jobs.tsv",
        "jobpurge",
        "jobsub",
      ];
      await Promise.all(
        [...commandLines, "wait-primary 500", "wait-healthy 500"].map(async (line) => {
          expect({ line, ...(await sandbox.runScript(line, "--timeout", 500)) }).toMatchObject({
            line,
            code: 3,
            out: "",
          });
        }),
      );
      expect(parseMemberRows(await sandbox.runPassingScript("members")).map(({ role }) => role)).toEqual(
        numbers.map(() => "down"),
      );
    });
  });
}
