import { expect, test } from "vitest";
import { rethrowAsClusterError } from "../../src/client/errors.ts";
import { runCommand } from "../../src/platform/programs.ts";
import { createSandbox } from "../support/binary.ts";

const runShell = (script, env, signal = new AbortController().signal) =>
  runCommand(["sh", "-c", script], { signal, env }).catch(rethrowAsClusterError);

test("gives the status and both outputs, with the environment that was passed", async () => {
  const { env } = createSandbox({ WORD: "é" });
  expect(await runShell("echo $WORD; echo no >&2; exit 7", env)).toEqual({ status: 7, stdout: "é\n", stderr: "no\n" });
  expect((await runShell("kill -9 $$", env)).status).toBe(137);
});

test("a missing program is refused by name, and has applied nothing", async () => {
  const run = runCommand(["no-such-program"], { remedy: "install the client" }).catch(rethrowAsClusterError);
  await expect(run).rejects.toMatchObject({
    message: "refused: no-such-program was not found; install the client",
    maybeApplied: false,
  });
});

test("a grandchild that keeps the pipes open costs no output and no hang", async () => {
  const { stdout } = await runShell("sleep 600 & seq 200000", createSandbox().env);
  expect(stdout.trimEnd().split("\n")).toHaveLength(200_000);
});

test("the process tree ends when the request is aborted", async () => {
  const sandbox = createSandbox();
  const context = new AbortController();
  const run = runShell("trap '' TERM; sleep 600 | sleep 600", sandbox.env, context.signal);
  await expect.poll(() => sandbox.listProcesses().length).toBe(3);
  context.abort();
  await expect(run).rejects.toMatchObject({ kind: "timeout", maybeApplied: true });
  await expect.poll(sandbox.listProcesses).toEqual([]);
});

test("endless output is rejected at the limit", async () => {
  const sandbox = createSandbox();
  await expect(runShell("yes", sandbox.env)).rejects.toThrow("bad-reply: sh printed more than 256 MiB");
  await expect.poll(sandbox.listProcesses).toEqual([]);
});
