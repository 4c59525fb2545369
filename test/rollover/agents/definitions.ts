/** The pinned agents, and how to run each against the mock model server. */

import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

export const modelPort = 8080;
const modelUrl = `http://127.0.0.1:${modelPort}`;
const question = {
  header: "Roll",
  question: "Roll now?",
  options: ["Wait", "Go"].map((label) => ({ label, description: label })),
};
const apiKey = "sk-made-up-0123456789abcdefghij";

/**
 * `getFiles` returns configuration by path under HOME. `modalKeys` leave an idle agent with an empty prompt in a mode
 * in which text is not a message. `callOutsideSandbox` replaces `callShell` where the sandbox is on by default.
 * `declineKeys` reject an MCP call in a way that lets the turn continue.
 */
const definitions = {
  claude: {
    name: "Claude Code",
    package: "@anthropic-ai/claude-code",
    version: "2.1.361",
    program: `@anthropic-ai/claude-code-linux-${process.arch}/claude`,
    args: ["--permission-mode", "default"],
    env: {
      ANTHROPIC_BASE_URL: modelUrl,
      ANTHROPIC_API_KEY: apiKey,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
    },
    getFiles: ({ directory, useSandbox, useVim }) => ({
      ".claude.json": {
        hasCompletedOnboarding: true,
        customApiKeyResponses: { approved: [apiKey.slice(-20)] },
        projects: { [directory]: { hasTrustDialogAccepted: true } },
      },
      ".claude/settings.json": { editorMode: useVim ? "vim" : "normal", sandbox: { enabled: useSandbox } },
    }),
    hasSandbox: true,
    readyText: "manual mode on",
    dialogText: "❯ 1. Yes",
    callShell: (command) => ({ tool: { name: "Bash" }, input: { command } }),
    mcpTool: { name: "mcp__fleet__fleet_handover" },
    hookEvidence: { turnEnd: "hook", clear: "hook" },
    askQuestion: { tool: { name: "AskUserQuestion" }, input: { questions: [{ ...question, multiSelect: false }] } },
    declineKeys: ["Up", "Tab", "not now", "Enter"],
    clearCacheCommand: { "project/.claude/commands/clear-cache.md": "Delete the cache." },
    modalKeys: ["Escape"],
    // NORMAL mode has no indicator, so /clear is typed, and acts as editor commands.
    modalStatus: /^CLEAR_DID_NOT_SETTLE .*\n.*not entered.*exactly \/clear/,
  },
  codex: {
    name: "Codex",
    package: "@openai/codex",
    version: "0.182.0",
    program: ".bin/codex",
    args: ["--no-daemon"],
    env: { MOCK_API_KEY: apiKey },
    getFiles: ({ directory }) => ({
      ".codex/config.toml": `model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
projects."${directory}".trust_level = "trusted"
model_providers.mock = { name = "mock", base_url = "${modelUrl}/v1", wire_api = "responses", env_key = "MOCK_API_KEY" }
`,
    }),
    hasSandbox: true,
    readyText: "mock default",
    dialogText: "› 1. ",
    hookReview: { text: "2. Trust all and continue", keys: ["2", "Enter"] },
    callShell: (cmd) => ({ tool: { name: "exec_command" }, input: { cmd } }),
    callOutsideSandbox: (cmd) => ({
      tool: { name: "exec_command" },
      input: { cmd, sandbox_permissions: "require_escalated", justification: "It needs tmux" },
    }),
    mcpTool: { namespace: "mcp__fleet", name: "fleet_handover" },
    hookEvidence: { turnEnd: "hook", clear: "screen" },
    declineKeys: ["Up", "Enter"],
    modalKeys: ["/vim", "Enter"],
  },
  gemini: {
    name: "Gemini CLI",
    package: "@google/gemini-cli",
    version: "0.72.0",
    program: ".bin/gemini",
    args: [],
    env: { GEMINI_API_KEY: apiKey, GOOGLE_GEMINI_BASE_URL: modelUrl },
    getFiles: ({ useVim }) => ({
      ".gemini/settings.json": {
        security: { auth: { selectedType: "gemini-api-key" }, folderTrust: { enabled: false } },
        model: { name: "gemini-2.5-flash" },
        general: { enableAutoUpdate: false, enableAutoUpdateNotification: false, vimMode: useVim },
        privacy: { usageStatisticsEnabled: false },
      },
    }),
    readyText: "no sandbox",
    // It shows "Executing Hook" for three seconds after /clear.
    clearSeconds: 10,
    dialogText: "● 1. Allow",
    callShell: (command) => ({ tool: { name: "run_shell_command" }, input: { command } }),
    mcpTool: { name: "mcp_fleet_fleet_handover" },
    hookEvidence: { turnEnd: "hook", clear: "hook" },
    askQuestion: { tool: { name: "ask_user" }, input: { questions: [{ ...question, type: "choice" }] } },
    clearCacheCommand: { "project/.gemini/commands/clear-cache.toml": 'prompt = "Delete the cache."' },
    modalKeys: ["Escape"],
  },
  opencode: {
    name: "OpenCode",
    package: "opencode-ai",
    version: "1.19.6",
    program: `opencode-linux-${process.arch}/bin/opencode`,
    args: [],
    env: { OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_AUTOUPDATE: "1" },
    getFiles: () => ({
      ".config/opencode/opencode.json": {
        model: "mock/mock",
        enabled_providers: ["mock"],
        permission: { bash: "ask" },
        provider: {
          mock: {
            npm: "@ai-sdk/openai-compatible",
            options: { baseURL: `${modelUrl}/v1`, apiKey },
            models: { mock: {} },
          },
        },
      },
    }),
    readyText: "Build · mock",
    clearSeconds: 10,
    dialogText: "Permission required",
    callShell: (command) => ({ tool: { name: "bash" }, input: { command, description: "Runs a command" } }),
    mcpTool: { name: "fleet_fleet_handover" },
    hookEvidence: { turnEnd: "screen", clear: "screen" },
    clearCacheCommand: {
      "project/.opencode/commands/clear-cache.md": "Delete the cache.",
      "project/.opencode/commands/new-cache.md": "Delete the cache.",
    },
    askQuestion: { tool: { name: "question" }, input: { questions: [question] } },
    interruptKeys: ["Escape", "Escape"],
    // It has no vim mode. In its shell mode, /clear would run as a command.
    modalKeys: ["!"],
  },
};

/** XCE_TEST_AGENTS is a comma-separated list; the default is all. */
export const selectedAgents = (process.env.XCE_TEST_AGENTS?.split(",") ?? Object.keys(definitions)).map((id) => {
  if (definitions[id]) return { id, ...definitions[id] };
  throw new Error(`XCE_TEST_AGENTS: unknown agent "${id}"; use ${Object.keys(definitions).join(", ")}`);
});

// `bun --bun` puts itself on PATH as `node`, and under Bun, Gemini CLI's shell tool dies of SIGHUP.
const nodeEnv = { ...process.env, PATH: process.env.PATH.replace(/[^:]*\/bun-node[^:]*:/g, "") };

export const findNode = () =>
  execFileSync("sh", ["-c", "node -p process.execPath"], { env: nodeEnv, encoding: "utf8" }).trim();

/** Installs the agent unless it is cached, and returns the path of its program. */
export function installAgent({ id, package: packageName, version, program }) {
  const cacheDirectory = process.env.XCE_TEST_AGENT_CACHE ?? join(homedir(), ".cache/xce-test/agents");
  const prefix = join(cacheDirectory, `${id}-${version}`);
  // npm writes the lock file last.
  if (!existsSync(join(prefix, "package-lock.json"))) {
    const flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", prefix];
    execFileSync("npm", ["install", ...flags, `${packageName}@${version}`], { env: nodeEnv, stdio: "pipe" });
  }
  return join(prefix, "node_modules", program);
}
