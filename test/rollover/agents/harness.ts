/** Real agents in a private tmux server, in a network namespace in which only the mock model server listens. */

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFailed, onTestFinished } from "vitest";
import { stringify } from "yaml";
import { binary, createSandbox } from "../../support/binary.ts";
import { findNode, installAgent, modelPort } from "./definitions.ts";
import { startModelServer } from "./model-server.ts";

export const waitUntil = (read) => expect.poll(read, { timeout: 90_000, interval: 100 });

/** All the strings in a JSON value. */
const extractText = (value) =>
  typeof value === "object"
    ? Object.values(value ?? {})
        .map(extractText)
        .join("\n")
    : String(value);

/** Writes the agent's configuration, merged with what `rollover doctor` prints if `useSetup` is set. */
async function writeAgentFiles(sandbox, agent, { useSetup, extraFiles, ...options }) {
  const files = { ...agent.getFiles({ directory: sandbox.getPath("project"), ...options }), ...extraFiles };
  const { out } = await sandbox.run(["rollover", "doctor"]);
  const section = out.split("\n\n").find((text) => text.startsWith(`${agent.name}:`));
  for (const [, path, text] of useSetup ? section.matchAll(/merge into ~\/(.*):((?:\n {4}.*)+)/g) : []) {
    files[path] = path.endsWith(".toml") ? files[path] + text : { ...files[path], ...JSON.parse(text) };
  }
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(sandbox.getPath(path)), { recursive: true });
    sandbox.write(path, typeof content === "string" ? content : JSON.stringify(content));
  }
}

export async function createHarness(
  agent,
  { useSetup = false, useSandbox = false, useVim = false, extraFiles = {} } = {},
) {
  const program = installAgent(agent);
  const sandbox = createSandbox({ LANG: "C.UTF-8", SHELL: "/bin/bash", ...agent.env });
  const { dir, env, getPath } = sandbox;
  for (const name of ["bin", "project"]) mkdirSync(getPath(name));
  symlinkSync(findNode(), getPath("bin/node"));
  const path = `${dirname(binary)}:${getPath("bin")}:/usr/bin:/bin:/usr/sbin:/sbin`;
  Object.assign(env, { PATH: path, XDG_RUNTIME_DIR: dir, CLAUDE_CODE_TMPDIR: dir });
  await writeAgentFiles(sandbox, agent, { useSetup, useSandbox, useVim, extraFiles });
  const writeConfig = (settings) =>
    sandbox.write("project/fleetd.yaml", stringify({ leadRollover: { handoverPath: "h.md", ...settings } }));
  writeConfig({});

  /** The model's requests. One that contains `activePrompt` waits for the test's reply. */
  const requests = [];
  let activePrompt = "";
  const server = await startModelServer(getPath("model.sock"), (body) => {
    // A request without tools is not part of the conversation: it asks for a title or a summary.
    if (!body.tools?.length) return { text: "Untitled" };
    const messages = (body.messages ?? body.input ?? body.contents).map(extractText);
    const { promise, resolve } = Promise.withResolvers();
    const request = { messages, text: extractText(body), reply: resolve };
    requests.push(request);
    if (!activePrompt || !request.text.includes(activePrompt)) resolve({ text: "Acknowledged." });
    return promise;
  });
  onTestFinished(() => void server.close());

  const relay = `socat TCP-LISTEN:${modelPort},bind=127.0.0.1,fork UNIX-CONNECT:model.sock`;
  const script = `ip link set lo up && { ${relay} & exec tmux -u -S "$PWD/tmux.sock" -f /dev/null -D; }`;
  const { seen } = sandbox.start(["--net", "sh", "-c", script], { program: "unshare" });
  await waitUntil(() => existsSync(getPath("tmux.sock")) || seen.err).toBe(true);
  const runTmux = (...args) =>
    execFileSync("tmux", ["-u", "-S", getPath("tmux.sock"), ...args], {
      cwd: getPath("project"),
      env,
      encoding: "utf8",
    });
  // The product sends every key with paste-buffer, and the test with send-keys.
  runTmux("set-hook", "-g", "after-paste-buffer", 'set-option -gaF @targets "#{pane_id} "');
  const listPasteTargets = () => [...new Set(runTmux("show-options", "-gqv", "@targets").match(/%\d+/g))];

  let [turnCount, paneCount] = [0, 0];
  async function startPane(args = agent.args, size = ["-x100", "-y40"]) {
    const id = runTmux("new-session", "-dP", "-F#{pane_id}", ...size, "env", program, ...args).trim();
    let lastScreen = "";
    const readScreen = () => {
      lastScreen = runTmux("capture-pane", "-p", "-t", id);
      return lastScreen;
    };
    onTestFailed(() => console.error(`last screen of pane ${id}:\n${lastScreen}`));
    async function sendKeys(...keys) {
      for (const key of keys) {
        // Without a pause, an agent treats the key as part of a paste or an escape sequence.
        await sleep(300);
        runTmux("send-keys", "-t", id, key);
      }
    }
    if (useSetup && agent.hookReview && paneCount++ === 0) {
      await waitUntil(readScreen).toContain(agent.hookReview.text);
      await sendKeys(...agent.hookReview.keys);
    }
    await waitUntil(readScreen).toContain(agent.readyText);

    async function submitMessage(text) {
      await sendKeys(text);
      await waitUntil(readScreen).toContain(text);
      await sendKeys("Enter");
    }

    /** Submits a unique prompt. The test then acts as the model until `endTurn`. */
    async function startTurn() {
      const prompt = `task-${++turnCount}-marker`;
      const listRequests = () => requests.filter(({ text }) => text.includes(prompt));
      activePrompt = prompt;
      await submitMessage(prompt);
      await waitUntil(() => readScreen() && listRequests().length).toBe(1);
      const sendReply = (reply) => listRequests().at(-1).reply(reply);

      /** Sends `keys` if the agent shows a dialog for the call, and returns the text of its result. */
      async function callTool(call, { dialogText = agent.dialogText, keys = ["Enter"] } = {}) {
        const previous = listRequests().at(-1);
        sendReply(call);
        await waitUntil(async () => {
          if (readScreen().match(dialogText)) await sendKeys(...keys).then(() => sleep(500));
          return listRequests().at(-1) !== previous;
        }).toBe(true);
        return listRequests().at(-1).messages.slice(previous.messages.length).join("\n");
      }

      /** Stops acting as the model, which then answers every later request at once. */
      function releaseModel() {
        activePrompt = "";
      }

      async function endTurn() {
        const text = `Finished ${prompt}. Do you want to keep the branch?`;
        releaseModel();
        sendReply({ text });
        await waitUntil(readScreen).toContain(`Finished ${prompt}`);
      }
      return { prompt, sendReply, callTool, releaseModel, endTurn };
    }
    const waitUntilIdle = () => waitUntil(readScreen).not.toMatch(/esc (to )?(interrupt|cancel)|Executing Hook/);
    return { id, readScreen, sendKeys, submitMessage, startTurn, waitUntilIdle };
  }

  const readState = (token) => JSON.parse(sandbox.read(`.local/state/xce-test/rollover/${token}.json`));
  async function waitForResult(token, pane) {
    await waitUntil(() => pane.readScreen() && readState(token).state).not.toBe("SCHEDULED");
    return (await sandbox.run(["rollover", "status", token])).out;
  }

  return { ...sandbox, runTmux, requests, writeConfig, listPasteTargets, startPane, readState, waitForResult };
}
