import { expect, test } from "vitest";
import { inspectProcess } from "../src/platform/processes.ts";
import { readFileTail, ServerProcess } from "../src/platform/server-process.ts";
import { wrapLine } from "../src/platform/terminal.ts";
import { createSandbox } from "./support/binary.ts";

async function startServer(script, processCount) {
  const sandbox = createSandbox();
  const exits = [];
  const server = await ServerProcess.start({
    command: ["sh", "-c", script],
    logPath: sandbox.getPath("log"),
    environment: sandbox.env,
    onUnexpectedExit: (detail) => exits.push(detail),
  });
  if (processCount) await expect.poll(() => sandbox.read("log")).toContain("ready");
  if (processCount) await expect.poll(() => sandbox.listProcesses().length).toBe(processCount);
  return { sandbox, server, exits };
}

test("signals reach an orphan in the group and a descendant in another session", async () => {
  const { sandbox, server, exits } = await startServer("(sleep 600 &); setsid sleep 600 & echo ready; wait", 3);
  server.sendSignal("SIGSTOP");
  const listStopped = () => sandbox.listProcesses().map((pid) => inspectProcess(Number(pid)).stopped);
  await expect.poll(listStopped).toEqual([true, true, true]);
  await server.stop("SIGTERM");
  expect([sandbox.listProcesses(), server.isRunning, exits]).toEqual([[], false, []]);
});

test("stop rejects while a process ignores the signal", async () => {
  const { sandbox, server } = await startServer("trap '' TERM; echo ready; exec sleep 600", 1);
  await expect(server.stop("SIGTERM", 50)).rejects.toThrow("still running 50 ms after SIGTERM");
  await server.stop();
  expect(sandbox.listProcesses()).toEqual([]);
});

test.for([
  ["echo bad flag; exit 7", "exited with status 7; its log ends: bad flag"],
  ["exit 0", "exited with status 0; its log is empty"],
  ["sleep 600 & echo crashing; kill -KILL $$", "was killed by SIGKILL; its log ends: crashing"],
])("the exit of `%s` is reported, and stop removes what it left", async ([script, expected]) => {
  const { sandbox, server, exits } = await startServer(script);
  await expect.poll(() => exits).toEqual([expected]);
  await server.stop();
  expect(sandbox.listProcesses()).toEqual([]);
});

test("readFileTail reads only the last complete lines of a large file", async () => {
  const sandbox = createSandbox();
  await sandbox.runShell("truncate -s 8G log; printf 'partial\\nsecond\\nlast\\n' >>log; echo short >small");
  expect(readFileTail(sandbox.getPath("log"), 16)).toBe("second\nlast\n");
  expect(readFileTail(sandbox.getPath("small"), 16)).toBe("short\n");
  expect(readFileTail(sandbox.getPath("absent"), 16)).toBe("");
});

test("under nohup, SIGHUP ends neither a script nor its ! command", async () => {
  const sandbox = createSandbox();
  const { child, seen, done } = sandbox.start(["xce_test"], { program: "nohup", detached: true });
  child.stdin.end("!echo started; until [ -e continue ]; do sleep 0.02; done\necho finished\n");
  await expect.poll(() => seen.out, { timeout: 10_000 }).toBe("started\n");
  process.kill(-child.pid, "SIGHUP");
  sandbox.write("continue", "");
  expect(await done).toMatchObject({ code: 0, out: "started\nfinished\n" });
});

test.for([
  ["one two three four", "one two\n  three\n  four"],
  ["a=kill,pause,cut", "a=kill,\n  pause,cut"],
  ["1: DATA LOSS", "1:\n  DATA LOSS"],
  ["bytes: 1,128,000", "bytes:\n  1,128,000"],
  ["  /a/path/longer/than/the/line", "  /a/path/longer/than/the/line"],
  ["is \x1b[32mok\x1b[39m today", "is \x1b[32mok\x1b[39m today"],
])("%j is wrapped between words at 11 columns", ([text, expected]) => {
  expect(wrapLine(text, 11, 2)).toBe(expected);
});
