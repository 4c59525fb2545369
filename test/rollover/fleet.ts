import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { stringify } from "yaml";
import { createSandbox } from "../support/binary.ts";

export const waitUntil = (read) => expect.poll(read, { timeout: 30_000, interval: 50 });

export const openCommand = "xce_test rollover open full > token";
export const writeCommand = "echo notes > h.md";
export const confirmCommand = "xce_test rollover confirm $(cat token) --operator-confirmed";
export const rollScript = `${openCommand} && ${writeCommand} && ${confirmCommand}`;

/** A private tmux server, whose panes run the stand-in agent. */
export function createFleet(settings = {}) {
  const sandbox = createSandbox();
  sandbox.env.XDG_STATE_HOME = sandbox.getPath("state");
  const runTmux = (...args) =>
    execFileSync("tmux", ["-u", "-S", sandbox.getPath("tmux,1.sock"), "-f", "/dev/null", ...args], {
      cwd: sandbox.dir,
      env: sandbox.env,
      encoding: "utf8",
    }).trim();
  const readIfExists = (name) => (existsSync(sandbox.getPath(name)) ? sandbox.read(name) : "");
  const writeConfig = (overrides) =>
    sandbox.write("fleetd.yaml", stringify({ leadRollover: { handoverPath: "h.md", ...settings, ...overrides } }));
  writeConfig({});
  let agentCount = 0;
  let turnCount = 0;

  /** `tmuxCommand` creates the pane, whose shell runs `nextCommand` once the agent exits. */
  async function startAgent({
    defect = "none",
    nextCommand = "true",
    tmuxCommand = ["new-session", "-d", "-x100", "-y40"],
  } = {}) {
    const name = `agent${++agentCount}`;
    const command = `${defect === "suspend" ? "set -m; " : ""}node '${import.meta.dirname}/agent.mjs' ${name} ${defect}`;
    runTmux(...tmuxCommand, "sh", "-c", `echo $TMUX_PANE > ${name}.id; ${command}; ${nextCommand}`);
    await waitUntil(() => readIfExists(`${name}.id`)).toMatch("\n");
    const id = sandbox.read(`${name}.id`).trim();
    const readScreen = () => runTmux("capture-pane", "-p", "-t", id);
    await waitUntil(readScreen).toContain("Welcome");

    /** Runs a script inside a turn. With `hold`, the turn continues until `releaseTurn` is called. */
    async function runTurn(script, { hold = false } = {}) {
      const file = `turn${++turnCount}`;
      const holdCommand = hold ? "until [ -e released ]; do sleep 0.1; done" : "";
      sandbox.write(file, `(${script}\n) > ${file}.out 2> ${file}.err; echo $? > ${file}.code\n${holdCommand}`);
      runTmux("send-keys", "-t", id, `run ${file}`, "Enter");
      await waitUntil(() => readIfExists(`${file}.code`)).toMatch("\n");
      return {
        code: Number(sandbox.read(`${file}.code`)),
        out: sandbox.read(`${file}.out`),
        err: sandbox.read(`${file}.err`),
      };
    }

    // Both omit the test's own `run` messages.
    const readBytes = () => readIfExists(`${name}.bytes`).replace(/run turn\d+\r/g, "");
    const readMessages = () =>
      readIfExists(`${name}.messages`)
        .split("\n")
        .filter(Boolean)
        .map(JSON.parse)
        .filter(({ message }) => !message.startsWith("run "));
    return { id, readScreen, runTurn, readBytes, readMessages };
  }

  const getStatus = async () => (await sandbox.run(["rollover", "status", sandbox.read("token").trim()])).out;
  /** The pids of the detached processes. */
  const listWorkers = () =>
    sandbox.listProcesses().filter((pid) => {
      try {
        return readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("rollover\0continue");
      } catch {
        return false;
      }
    });

  /** The final status, once no worker remains that could still send a key. */
  async function waitForResult() {
    await waitUntil(listWorkers).toEqual([]);
    return getStatus();
  }

  const releaseTurn = () => sandbox.write("released", "");
  return { ...sandbox, runTmux, writeConfig, startAgent, getStatus, listWorkers, waitForResult, releaseTurn };
}
