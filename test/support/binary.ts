import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { expect, onTestFinished } from "vitest";

export const root = resolve(import.meta.dirname, "../..");

/** XCE_TEST_BINARY points the suite at another build, such as scripts/deno/xce_test. */
export const binary = resolve(process.env.XCE_TEST_BINARY ?? join(root, "dist/xce_test"));

/** The pids of the processes that have `text` in their environment. */
export function findProcesses(text) {
  return readdirSync("/proc").filter((name) => {
    try {
      return /^\d+$/.test(name) && readFileSync(`/proc/${name}/environ`, "latin1").includes(text);
    } catch {
      return false;
    }
  });
}

/** A directory and a bare environment for one test. What the test leaves in either is cleared away after it. */
export function createSandbox(variables = {}) {
  const dir = mkdtempSync(join(tmpdir(), "xce-"));
  const env = {
    PATH: `${dirname(binary)}:${process.env.PATH}`,
    HOME: dir,
    TMPDIR: dir,
    XCE_CLUSTER_DIR: join(dir, "cluster"),
    XCE_SANDBOX: dir,
    ...variables,
  };
  const listProcesses = () => findProcesses(`XCE_SANDBOX=${dir}`);
  onTestFinished(async () => {
    await expect
      .poll(() => {
        const left = listProcesses();
        if (left.length) spawnSync("/bin/sh", ["-c", `kill -9 ${left.join(" ")}`]);
        return left;
      })
      .toEqual([]);
    rmSync(dir, { recursive: true, force: true });
  });

  /** Starts a program. `done` gives its exit code and output, and fails the test on a stack trace. */
  function start(args = [], { program = binary, ...options } = {}) {
    const child = spawn(program, args.map(String), { cwd: dir, env, ...options });
    const seen = { out: "", err: "" };
    child.stdin?.on("error", () => {});
    child.stdout?.setEncoding("utf8").on("data", (text) => {
      seen.out += text;
    });
    child.stderr?.setEncoding("utf8").on("data", (text) => {
      seen.err += text;
    });
    const done = once(child, "close").then(([code, signal]) => {
      expect(seen.err).not.toMatch(/^\s+at .*:\d+/m);
      return { code: code ?? signal, ...seen };
    });
    return { child, seen, done };
  }

  function run(args = [], input = "", options = {}) {
    const { child, done } = start(args, options);
    child.stdin.end(input);
    return done;
  }

  return {
    dir,
    env,
    listProcesses,
    start,
    run,
    /** Pipes a script in, and gives its detailed exit code. */
    runScript: (text, ...args) => run(["--detailed-exit-code", ...args], text),
    runShell: (command) => run(["-c", command], "", { program: "/bin/sh" }),
    getPath: (name) => join(dir, name),
    read: (name) => readFileSync(join(dir, name), "utf8"),
    write: (name, content) => writeFileSync(join(dir, name), content, { mode: 0o755 }),
  };
}
