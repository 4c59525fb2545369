import { expect, test } from "vitest";
import { splitAddress } from "../../src/client/url.ts";
import { SocketClient } from "../../src/platform/json-lines.ts";
import { createSandbox } from "../support/binary.ts";

const parseRecords = (stdout) => stdout.trimEnd().split("\n").map(JSON.parse);

test("--json prints one record for each command, and nothing else", async () => {
  const script = "set +e\n\n# comment\nECHO a  b\n!echo from-shell; exit 7\nbogus\nexit\necho unreached\n";
  const { code, out, err } = await createSandbox().runScript(script, "--json");
  expect(parseRecords(out)).toEqual([
    { line: 1, command: "set", status: 0 },
    { line: 4, command: "echo", status: 0, result: { text: "a b" } },
    { line: 5, command: "!", status: 1, result: { exitCode: 7 }, error: "the shell command exited with status 7" },
    { line: 6, command: "bogus", status: 2, error: expect.stringContaining("unknown command") },
    { line: 7, command: "exit", status: 0 },
  ]);
  expect([code, err]).toEqual([1, expect.stringContaining("from-shell")]);
});

test("--json escapes the characters at which some readers end a line", async () => {
  const sandbox = createSandbox();
  const text = "a\u0085b\u2028c\u2029d";
  await sandbox.run(["cluster", "up"]);
  const [address] = (await sandbox.runScript("wait-healthy\nmembers")).out.match(/\S+(?= primary)/);
  const connection = new SocketClient(address, splitAddress(address));
  await connection.send({ scope: "xce-test", op: "submit", id: "0-0-1-0", command: text });
  connection.abort("is no longer needed");
  const { out } = await sandbox.runScript("joblist", "--json");
  expect(out).toMatch(/^[ -~]+\n$/);
  expect(JSON.parse(out).result.jobs).toMatchObject([{ command: text }]);
});

test("--json reports each command's result before the next line arrives", async () => {
  const sandbox = createSandbox();
  await sandbox.run(["cluster", "up"]);
  const { child, seen, done } = sandbox.start(["--json", "--journal", "my jobs #1.tsv"]);
  let recordCount = 0;
  async function runCommand(line) {
    child.stdin.write(`${line}\n`);
    await expect.poll(() => seen.out.split("\n").length, { timeout: 10_000, interval: 5 }).toBe(recordCount + 2);
    return parseRecords(seen.out)[recordCount++];
  }
  await runCommand("set +e");
  const { id } = (await runCommand("jobsub sleep 1")).result;
  expect((await runCommand("joblist")).result).toMatchObject({ jobs: [{ id, command: "sleep 1" }] });
  expect(await runCommand("expect-jobs 2")).toMatchObject({ status: 4, result: { expected: 2, actual: 1 } });
  const { members } = (await runCommand("members")).result;
  expect(members.map(({ role }) => role).sort()).toEqual(["follower", "follower", "primary"]);
  expect((await runCommand("expect-members")).result).toEqual({ members });
  const checkLine = 'expect-acked --full --lost "lost ids" "my jobs #1.tsv"';
  expect(await runCommand(checkLine)).toMatchObject({ status: 0, result: { checked: 1, anomalies: [] } });
  await sandbox.runScript("jobpurge");
  expect(await runCommand(checkLine)).toMatchObject({ status: 4, result: { anomalies: [{ kind: "lost", count: 1 }] } });
  expect(sandbox.read("lost ids")).toBe(`${id}\n`);
  await runCommand("jobsub");
  expect((await runCommand("jobpurge")).result).toEqual({ removed: 1 });
  child.stdin.end();
  expect((await done).code).toBe(1);
});

test("--lost may not name the script's journal, even before that exists", async () => {
  const result = await createSandbox().runScript("expect-acked --lost ./j other", "--journal", "j");
  expect(result).toMatchObject({ code: 2, err: expect.stringContaining("would overwrite the journal") });
});

test("--json masks a secret in an error, and never in a result", async () => {
  const sandbox = createSandbox({ ETCDCTL_PASSWORD: "hunter2" });
  const [echo, failure] = parseRecords((await sandbox.runScript("echo hunter2\nset hunter2\n", "--json")).out);
  expect([echo.result.text, failure.error]).toEqual(["hunter2", expect.stringContaining('"[secret]"')]);
});
