import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

/** An adapter that keeps its jobs in a file. `cases` are arms of its `case` that come before the default ones. */
function createAdapter(cases = "") {
  const sandbox = createSandbox({ XCE_MASTERS: "exec:./adapter --flag", XCE_SCOPE: "mine" });
  sandbox.write("mine", "");
  sandbox.write(
    "adapter",
    `#!/bin/sh
echo "$@" >>calls
shift
case $1 in
${cases}
submit) echo "$2" | tee -a "$XCE_SCOPE" ;;
list) cat "$XCE_SCOPE"; echo "end $(wc -l <"$XCE_SCOPE")" ;;
members) printf 'a:1 primary\\r\\n\\n[::1]:2   follower\\n' ;;
purge) : >"$XCE_SCOPE" ;;
esac
`,
  );
  return sandbox;
}

test("every command reaches the adapter, with its own arguments and the scope", async () => {
  const sandbox = createAdapter();
  const script = "wait-healthy\njobsub\njobsub\nexpect-job $jobid\nexpect-jobs 2\nmembers\njobpurge\nexpect-jobs 0";
  const { code, out } = await sandbox.runScript(script);
  expect(out).toContain("1 a:1 primary\n2 [::1]:2 follower\njobpurge ok: removed=2\n");
  expect(code).toBe(0);
  expect(sandbox.read("calls")).toMatch(/^--flag submit 0-0-\d+-0$/m);
});

test.each([
  ["true", 'did not finish its list with "end COUNT"'],
  ["echo 0-0-1-0", 'did not finish its list with "end COUNT"'],
  ["echo end 0; echo 0-0-1-0", 'did not finish its list with "end COUNT"'],
  ["echo end 1", "listed 0 jobs, and then counted 1"],
  ["echo 0-0-1-0; echo 0-0-1-0; echo end 2", "ended its list at 1 of 2 jobs"],
  ["echo Warning; echo end 1", "malformed id"],
  ["echo end 0; echo no route >&2; exit 4", "list exited with status 4: no route"],
  ["echo end 0; kill -9 $$", "list exited with status 137"],
])("a list that does `%s` is no answer", async (body, message) => {
  const sandbox = createAdapter(`list) ${body} ;;`);
  for (const line of ["expect-jobs 0", "expect-job 0-0-2-0"]) {
    expect(await sandbox.runScript(line, "--timeout", 1000)).toMatchObject({
      code: 3,
      err: expect.stringContaining(message),
    });
  }
});

test.each(["true", "echo 0-0-1-0", 'echo "$2"; echo done', 'echo "$2"; exit 1', "sleep 600 | cat"])(
  "a submit that does `%s` is unknown, and is not sent again",
  async (body) => {
    const sandbox = createAdapter(`submit) ${body} ;;`);
    expect(await sandbox.runScript("jobsub", "--journal", "jobs.tsv", "--timeout", 1000)).toMatchObject({
      code: 3,
      out: "",
    });
    expect(sandbox.read("jobs.tsv")).toContain("\tunknown\t");
    expect(sandbox.read("calls").match(/submit/g)).toHaveLength(1);
    await expect.poll(sandbox.listProcesses).toEqual([]);
  },
);

test.each([
  ["members) ;;", "members", "printed no members"],
  ["members) echo a:1 leader ;;", "members", 'printed "a:1 leader" for a member'],
  ["purge) ;;", "jobsub\njobpurge", "deleted no job"],
])("`%s` is a bad reply", async (cases, script, message) => {
  expect(await createAdapter(cases).runScript(script)).toMatchObject({
    code: 3,
    err: expect.stringContaining(message),
  });
});

test("a purge that deletes a few jobs at a time is run until all are gone", async () => {
  const { out } = await createAdapter("purge) sed -i 1,2d mine ;;").runScript(
    `${"jobsub\n".repeat(5)}jobpurge\nexpect-jobs 0`,
  );
  expect(out).toMatch(/removed=5\n$/);
});

test("a missing adapter is refused by name", async () => {
  const { code, err } = await createSandbox().runScript("expect-jobs 0", "--masters", "exec:./absent");
  expect(err).toMatch(/refused: .*\.\/absent.*(not found|No such file)/);
  expect(code).toBe(1);
});

test("a signal ends a running adapter", async () => {
  const sandbox = createAdapter("list) sleep 600 ;;");
  const { child, done } = sandbox.start(["--timeout", 60_000]);
  child.stdin.end("joblist\n");
  await expect.poll(() => sandbox.read("calls"), { timeout: 10_000 }).toContain("list");
  child.kill("SIGTERM");
  expect((await done).code).toBe(143);
  await expect.poll(sandbox.listProcesses).toEqual([]);
});
