// The files in screens/ are the output of `tmux capture-pane -p -e` for the versions in agents/definitions.ts.

import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { defaultPatterns } from "../../src/rollover/patterns.ts";
import {
  getNotIdleReason,
  isConversationGone,
  isOtherCommandSelected,
  isTextInPrompt,
  parseScreen,
} from "../../src/rollover/screen.ts";

describe.each([
  ["claude", ["inline-vim-"]],
  ["codex", ["unframed-"]],
  ["gemini", ["no-color-vim-", "padded-"]],
  ["opencode", ["sidebar-"]],
])("%s", (agent, variants) => {
  const readScreen = (name) =>
    parseScreen(readFileSync(`${import.meta.dirname}/screens/${agent}/${name}.ansi`, "utf8"));
  const classifyScreen = (name) => getNotIdleReason(readScreen(name), defaultPatterns);

  test.each(["", ...variants])("each step of a roll is recognised: %j", (prefix) => {
    const [reply, typed, cleared] = ["reply", "clear-typed", "cleared"].map((name) => readScreen(prefix + name));
    expect([reply, typed, cleared].map((screen) => getNotIdleReason(screen, defaultPatterns))).toEqual([
      undefined,
      expect.stringMatching("idlePattern"),
      undefined,
    ]);
    expect([typed, reply].map((screen) => isTextInPrompt("/clear", screen, reply, defaultPatterns))).toEqual([
      true,
      false,
    ]);
    expect([cleared, typed].map((screen) => isConversationGone(screen, reply, defaultPatterns))).toEqual([true, false]);
  });

  test.each([
    ["busy", "busyPattern"],
    ["permission", "blockedPattern"],
    ["draft", "idlePattern"],
  ])("%s is not idle, by %s", (name, pattern) => expect(classifyScreen(name)).toMatch(pattern));

  test("a modal prompt gets no Enter", () => {
    if (agent !== "claude") return expect(classifyScreen("modal")).toMatch("idlePattern");
    expect(isTextInPrompt("/clear", readScreen("modal-clear-typed"), readScreen("modal"), defaultPatterns)).toBe(false);
  });
});

test("OpenCode's menu selects a project's clear-cache for /clear, but its own command for /new", () => {
  const readScreen = (name) =>
    parseScreen(readFileSync(`${import.meta.dirname}/screens/opencode/${name}.ansi`, "utf8"));
  expect(["clear-cache-selected", "new-typed"].map(readScreen).map(isOtherCommandSelected)).toEqual([true, false]);
});
