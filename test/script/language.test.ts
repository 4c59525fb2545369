import { openSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { commands } from "../../src/script/commands.ts";
import { createSandbox } from "../support/binary.ts";
import { getUnusedAddress } from "../support/controller.ts";

const createOfflineSandbox = async () => createSandbox({ XCE_MASTERS: await getUnusedAddress() });

describe("a script with no cluster", () => {
  test.for([
    ["has zero bytes", "", 2, ""],
    ["is one blank line", "\n", 0, ""],
    ["is one comment", "# nothing to do", 0, ""],
    ["echoes words one space apart", "echo a \t b\necho\n", 0, "a b\n\n"],
    ["repeats a line", "echo x\n".repeat(40), 0, "x\n".repeat(40)],
    ["has comments and blanks", "# a\n\n \t\n  # b\nset -e # c\necho #3\n", 0, "#3\n"],
    ["was saved on Windows", "\ufeffecho a\r\n\r\n\t!test x = x\r\necho b", 0, "a\nb\n"],
    ["is in capitals", "ECHO Hi\nSet +E\n", 0, "Hi\n"],
    ["has quotes, which mean nothing", `echo "a  b" 'c'\n`, 0, `"a b" 'c'\n`],
    ["stops at a failure", "echo a\n!false\necho b\n", 1, "a\n"],
    ["continues under +e", "set +e\n!false\necho b\n", 1, "b\n"],
    ["continues under continue-on-error", "set continue-on-error\n!false\necho b\n", 1, "b\n"],
    ["stops again under -e", "set +e\n!false\nset -e\necho a\n!false\necho b\n", 1, "a\n"],
    ["exits with its verdict so far", "set +e\n!false\nexit\necho b\n", 1, ""],
    ["quits", "quit\nnonsense\n", 0, ""],
    ["lists its settings", "set\nset +e\nset timeout 70\nset\n", 0, "-e\ntimeout 5000\n+e\ntimeout 70\n"],
    ["reads $?", "echo $?\nset +e\n!exit 7\n\n# no\necho $?\necho $?\nbogus\necho $?\n", 1, "0\n7\n0\n2\n"],
    ["sees a signal in $?", "set +e\n!kill -9 $$\necho $?\n", 1, "137\n"],
    ["replaces whole words only", "echo M=$jobid $jobids $HOME $?x\n", 0, "M=$jobid $jobids $HOME $?x\n"],
    ["leaves a ! line alone", "!jobid=own; echo $jobid '# kept' $?\n", 0, "own # kept 0\n"],
    ["keeps ! output in order", "echo a\n!echo b\necho c\n", 0, "a\nb\nc\n"],
    ["is not read by !", `!cat\n${"# padding\n".repeat(20_000)}echo end\n`, 0, "end\n"],
    ["tells ! its cluster", "client h:1,h:2/s\n!echo $XCE_MASTERS\n", 0, "xce://h:1,h:2/s\n"],
    ["does not report !exit 4 as data loss", "!exit 4\n", 1, ""],
    ["ranks 1 over 2", "set +e\nbogus\n!false\nbogus\n", 1, ""],
    ["ranks 2 over 3", "set +e\nset timeout 30\nbogus\njoblist\n", 2, ""],
  ])("%s", async ([, text, code, out]) => {
    expect(await (await createOfflineSandbox()).runScript(text)).toMatchObject({ code, out });
  });

  test.for([
    ["wait-primry", /unknown command "wait-primry"; did you mean wait-primary\?/],
    ["constructor", /unknown command/],
    ["!", /! needs a command/],
    ["expect-jobs", /N is missing\n {2}usage: expect-jobs N/],
    ["expect-jobs 1 2", /unexpected argument "2"/],
    ...["-1", "+1", "1.0", "1e3", "0x10", "٣"].map((number) => [`expect-jobs ${number}`, /an integer/]),
    ["wait-primary 0", /from 1/],
    ["wait-primary 99999999999", /to 2147483647/],
    ["jobsub -a", /-a needs a value/],
    ["jobsub -a 0", /1 to 100000/],
    ["jobsub -a 100001", /1 to 100000/],
    ["jobsub -n 3", /unknown option -n/],
    ["set timeuot 5", /did you mean timeout/],
    ["help jobsbu", /did you mean jobsub/],
    ["client http://h:1", /unknown URL scheme/],
    ["expect-acked --setle 5 j", /did you mean --settle/],
    ["expect-acked --settle 5", /JOURNAL is missing/],
    ["exit 3", /unexpected argument/],
    ...["0-0-7[0]", "0-0-7[1-3]", "63-15--1-1015808", "0-0-9223372036854775808-0"].map((id) => [
      `expect-job ${id}`,
      /is not a job id/,
    ]),
  ])("%s is a usage error", async ([line, message]) => {
    const { code, out, err } = await (await createOfflineSandbox()).runScript(`\n${line}\n`);
    expect({ code, out }).toEqual({ code: 2, out: "" });
    expect(err).toMatch(/^stdin:2: /);
    expect(err).toMatch(message);
  });

  test.for(["$jobid", "$jobcount", "$jobid[2]"])("%s fails its line before it is set", async (word) => {
    const err = `stdin:1: autovar: ${word.replace("[2]", "")} referenced before set\n`;
    expect(await (await createOfflineSandbox()).runScript(`echo ${word}\n`)).toEqual({ code: 1, out: "", err });
  });

  test("every failure exits 1 without --detailed-exit-code", async () => {
    const sandbox = await createOfflineSandbox();
    for (const line of ["bogus", "joblist"]) expect((await sandbox.run(["--timeout", 30], line)).code).toBe(1);
  });

  test("help describes every command, or one", async () => {
    const sandbox = await createOfflineSandbox();
    const { out } = await sandbox.runScript("help");
    for (const name of Object.keys(commands)) expect(out).toMatch(new RegExp(`^${name}\\b`, "m"));
    expect((await sandbox.runScript("help jobsub")).out).toMatch(/^jobsub \[-a N\].*\n.*\n$/);
  });
});

describe("input", () => {
  test.for([
    ["UTF-16", Buffer.from("\ufeffecho a\n", "utf16le"), "", /stdin:1: .*UTF-8/],
    ["UTF-16 with no mark", Buffer.from("echo a\n", "utf16le"), "", /stdin:1: .*UTF-8/],
    ["Latin-1", Buffer.from("set +e\necho a\necho é\necho b\n", "latin1"), "a\n", /stdin:3: .*UTF-8/],
    ["a line over 1 MiB", `set +e\necho ${"x".repeat(2 ** 20)}\necho b\n`, "", /stdin:2: .*1 MiB/],
  ])("%s ends the run", async ([, bytes, out, message]) => {
    expect(await (await createOfflineSandbox()).runScript(bytes)).toEqual({
      code: 2,
      out,
      err: expect.stringMatching(message),
    });
  });

  test("a script of zero bytes is a usage error from every source", async () => {
    const sandbox = await createOfflineSandbox();
    sandbox.write("empty.xce", "");
    for (const command of ["true | xce_test", "xce_test </dev/null", "xce_test empty.xce", "xce_test --check"]) {
      expect(await sandbox.runShell(command)).toEqual({ code: 2, out: "", err: expect.stringContaining("zero bytes") });
    }
  });

  test("a line of exactly 1 MiB is run, and printed in full", async () => {
    const word = "x".repeat(2 ** 20 - 5);
    expect((await (await createOfflineSandbox()).runScript(`echo ${word}\r\n`)).out).toBe(`${word}\n`);
  });

  test("an endless line is refused", async () => {
    const { code, err } = await (await createOfflineSandbox()).runShell(
      "yes | tr -d '\\n' | xce_test --detailed-exit-code",
    );
    expect([code, err]).toEqual([2, expect.stringContaining("1 MiB")]);
  });

  test("a program can alternate writing lines and reading results", async () => {
    const { child, seen, done } = (await createOfflineSandbox()).start();
    for (const word of ["one", "two"]) {
      child.stdin.write(`echo ${word}\n`);
      await expect.poll(() => seen.out).toContain(word);
    }
    child.stdin.write("!false\n");
    expect((await done).code).toBe(1);
  });

  test("a file is named in errors, and its ! lines have the real stdin", async () => {
    const sandbox = await createOfflineSandbox();
    sandbox.write("a.xce", "!cat\n\nbogus\n");
    expect(await sandbox.run(["a.xce"], "typed\n")).toMatchObject({
      out: "typed\n",
      err: expect.stringMatching(/^a.xce:3: /),
    });
  });
});

describe("output", () => {
  test("a full stdout is a failure", async () => {
    const { code, err } = await (await createOfflineSandbox()).run([], "echo a\n", {
      stdio: ["pipe", openSync("/dev/full", "w"), "pipe"],
    });
    expect([code, err]).toEqual([1, expect.stringContaining("cannot write to standard output")]);
  });

  test("a reader that exits early does not turn a failed run into a pass", async () => {
    const sandbox = await createOfflineSandbox();
    sandbox.write("a.xce", `${"echo line\n".repeat(50_000)}!false\n`);
    expect((await sandbox.runShell("(xce_test a.xce; echo $? >code) | head -1")).out).toBe("line\n");
    expect(sandbox.read("code")).toBe("1\n");
  });
});

describe("processes", () => {
  test("a server left by ! neither blocks the line nor dies with the script", async () => {
    const sandbox = await createOfflineSandbox();
    await sandbox.runShell("printf '!sleep 600 &\\necho next\\n' | xce_test >out 2>&1");
    expect(sandbox.read("out")).toBe("next\n");
    expect(sandbox.listProcesses()).toHaveLength(1);
  });

  test.for([
    ["SIGINT", 130],
    ["SIGTERM", 143],
    ["SIGHUP", 129],
    ["SIGQUIT", 131],
    ["SIGUSR2", 140],
    ["SIGALRM", 142],
    ["SIGXCPU", 152],
  ])("%s ends the run, and all of a running ! command", async ([signal, code]) => {
    const sandbox = await createOfflineSandbox();
    const { child, seen, done } = sandbox.start();
    child.stdin.write("set +e\n!sleep 600 & echo started; sleep 600; wait\necho after\n");
    await expect.poll(() => seen.out).toBe("started\n");
    child.kill(signal);
    expect(await done).toMatchObject({ code, out: "started\n" });
    expect(sandbox.listProcesses()).toEqual([]);
  });

  test.for(["", "wait-primary\n"])("a signal ends a run that is waiting: %j", async (rest) => {
    const { child, seen, done } = (await createOfflineSandbox()).start();
    child.stdin.write(`echo started\n${rest}`);
    await expect.poll(() => seen.out).toBe("started\n");
    child.kill("SIGTERM");
    expect((await done).code).toBe(143);
  });
});

describe("--check", () => {
  test("reports every error, and runs nothing", async () => {
    const sandbox = await createOfflineSandbox();
    const script =
      "!touch ran\necho $jobid\nbogus\njobsub -a x\nexpect-job $jobid[2]\nexit\nexpect-jobs $jobcount\n!\n";
    const { code, out, err } = await sandbox.run(["--check", "--journal", "j"], script);
    expect([code, out, err.match(/^stdin:\d+/gm)]).toEqual([2, "", [2, 3, 4, 7, 8].map((line) => `stdin:${line}`)]);
    expect((await sandbox.runShell("ls ran j")).out).toBe("");
  });

  test("passes a valid script silently", async () => {
    const script = "jobsub\njoblist\nexpect-jobs $jobcount\nexpect-job $jobid\nexpect-acked later.tsv\n";
    expect(await (await createOfflineSandbox()).run(["--check"], script)).toEqual({ code: 0, out: "", err: "" });
  });
});
