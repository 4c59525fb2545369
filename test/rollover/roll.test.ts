import fc from "fast-check";
import { expect, test } from "vitest";
import { rollPane } from "../../src/rollover/roll.ts";

const plan = {
  turnSettleSeconds: 5,
  clearSettleSeconds: 3,
  idlePattern: "^>$",
  busyPattern: "BUSY",
  blockedPattern: "DIALOG",
};

/** Rolls on a fake clock. `getScreen` and each of `hooks` receive the time and the inputs sent so far. */
async function simulateRoll(getScreen, options = {}) {
  const { bootstrapText = "go", acceptsPaste = true, checkHandover = () => {}, hooks = {} } = options;
  let nowMs = 0;
  const inputs = [];
  const timesMs = [];
  const recordInput = (input) => inputs.push(input) && timesMs.push(nowMs);
  const pane = {
    captureScreen: () => ({ capture: getScreen(nowMs, inputs) }),
    acceptsPaste: () => acceptsPaste,
    typeText: recordInput,
    pasteText: (text) => recordInput(`[${text}]`),
    pressEnter: () => recordInput("Enter"),
  };
  const clock = {
    getTimeMs: () => nowMs,
    sleep: async (durationMs) => {
      nowMs += durationMs;
    },
  };
  const countHookRuns = (event) => hooks[event]?.(nowMs, inputs);
  const context = {
    pane,
    clock,
    clearCommand: "/clear",
    screenAtConfirm: "old",
    countHookRuns,
    checkHandover: () => checkHandover(inputs),
    recordProgress: () => {},
  };
  return { ...(await rollPane({ ...plan, bootstrapText }, context)), inputs, timesMs, nowMs };
}

/** The screen after each input of a successful roll, except for `overrides`, which are by input count. */
const createScreens = (overrides) => (_, inputs) =>
  ({ ...["old\n>", "old\n> /clear", "new\n>", "new\n> go", "BUSY\n>"], ...overrides })[inputs.length];
const getNormalScreen = createScreens({});

test("it waits for a stable second before each message, and half a second before each Enter", async () => {
  const { state, inputs, timesMs, evidence } = await simulateRoll((nowMs, sent) =>
    nowMs < 2000 ? "BUSY\n>" : getNormalScreen(nowMs, sent),
  );
  expect([state, inputs]).toEqual(["ROLLED", ["/clear", "Enter", "[go]", "Enter"]]);
  expect(timesMs).toEqual([3000, 3500, 4500, 5000]);
  expect(evidence).toEqual({ turnEnd: "screen", clear: "screen" });
});

test("a screen that changes once a second, even far above the prompt, is not stable", async () => {
  const result = await simulateRoll((nowMs) => `${Math.floor(nowMs / 1000)}${"\ntext".repeat(30)}\n>`);
  expect(result).toMatchObject({ state: "TURN_DID_NOT_SETTLE", inputs: [], nowMs: 5000 });
});

test.each(["old\n>", "old\nUnknown command\n>"])("a /clear that leaves %j gets no bootstrap text", async (screen) => {
  const result = await simulateRoll(createScreens({ 2: screen }));
  expect(result).toMatchObject({ state: "CLEAR_DID_NOT_SETTLE", inputs: ["/clear", "Enter"] });
  expect(result.detail).toContain("has not left the screen");
  expect(result.nowMs - result.timesMs[1]).toBe(3000);
});

test.each(["DIALOG\n> /clear", "BUSY\n> /clear", "old\n> ear", "old\n>", "old\n> /clear it"])(
  "Enter is withheld when the screen is %j after /clear is typed",
  async (screen) => {
    const result = await simulateRoll(createScreens({ 1: screen }));
    expect(result).toMatchObject({ state: "CLEAR_DID_NOT_SETTLE", inputs: ["/clear"] });
    expect(result.detail).toContain("not entered");
  },
);

test.each(["DIALOG", "new\n>", "new\n> gozq", "new\n> g"])(
  "Enter is withheld when the screen is %j after the paste",
  async (screen) => {
    const result = await simulateRoll(createScreens({ 3: screen }));
    expect(result).toMatchObject({ state: "CLEAR_DID_NOT_SETTLE", inputs: ["/clear", "Enter", "[go]"] });
  },
);

test("a bootstrapText that matches blockedPattern is still entered", async () => {
  const result = await simulateRoll(createScreens({ 3: "> DIALOG" }), { bootstrapText: "DIALOG" });
  expect(result.state).toBe("ROLLED");
});

test("an installed turn hook is required in addition to an idle screen", async () => {
  const lateResult = await simulateRoll(getNormalScreen, { hooks: { turnEnd: (nowMs) => Number(nowMs >= 3000) } });
  expect([lateResult.timesMs[0], lateResult.evidence]).toEqual([4000, { turnEnd: "hook", clear: "screen" }]);
  expect(await simulateRoll(getNormalScreen, { hooks: { turnEnd: () => 0 } })).toMatchObject({ inputs: [] });
  expect(await simulateRoll(() => "> draft", { hooks: { turnEnd: () => 1 } })).toMatchObject({ inputs: [] });
});

test("an installed clear hook replaces the screen as evidence", async () => {
  const confirmed = await simulateRoll(createScreens({ 2: "old\n>" }), { hooks: { clear: () => 1 } });
  expect(confirmed).toMatchObject({ state: "ROLLED", evidence: { clear: "hook" } });
  const unconfirmed = await simulateRoll(getNormalScreen, { hooks: { clear: () => 0 } });
  expect(unconfirmed).toMatchObject({ state: "CLEAR_DID_NOT_SETTLE", inputs: ["/clear", "Enter"] });
});

test.each([0, 1, 2, 3])(
  "a handover that changes after %i inputs stops the roll before the next",
  async (inputCount) => {
    const checkHandover = (inputs) => {
      if (inputs.length >= inputCount) throw new Error("changed");
    };
    const { inputs, detail } = await simulateRoll(getNormalScreen, { checkHandover });
    expect([inputs.length, detail]).toEqual([inputCount, expect.stringContaining("changed")]);
  },
);

test.each([
  ["a prompt before the clear command is typed", { prompt: () => 1 }, []],
  ["a prompt before it is entered", { prompt: (_, inputs) => inputs.length }, ["/clear"]],
  ["the end of a second turn", { turnEnd: () => 2 }, []],
])("a hook that reports %s stops the roll", async (_, hooks, inputs) => {
  const detail = expect.stringContaining("another turn");
  expect(await simulateRoll(getNormalScreen, { hooks })).toMatchObject({ inputs, detail });
});

test.each(["BUSY\n>", "old\n> draft"])(
  "an idle pane that shows %j and is then idle again is not rolled",
  async (screen) => {
    const result = await simulateRoll((nowMs, inputs) => (nowMs === 600 ? screen : getNormalScreen(nowMs, inputs)));
    expect(result).toMatchObject({ inputs: [], detail: expect.stringContaining("in use again") });
  },
);

test("a draft that leaves the prompt stops the roll, even if the agent has not shown it as a message yet", async () => {
  const screens = ["BUSY\n>", "BUSY\n> wait"];
  const result = await simulateRoll(
    (nowMs, inputs) => screens[Math.floor(nowMs / 500)] ?? getNormalScreen(nowMs, inputs),
  );
  expect(result).toMatchObject({ inputs: [], detail: expect.stringContaining("in use again") });
});

test("an agent that shows no prompt during its turn is rolled", async () => {
  const result = await simulateRoll((nowMs, inputs) => (nowMs < 2000 ? "working" : getNormalScreen(nowMs, inputs)));
  expect(result.state).toBe("ROLLED");
});

test("a message that appears after the clear command is typed withholds Enter", async () => {
  const result = await simulateRoll(createScreens({ 1: "old\n❯ wait\nfine\n> /clear" }));
  expect(result).toMatchObject({ inputs: ["/clear"], detail: expect.stringContaining("shows a message") });
});

test.each([
  ["the text stays in the prompt", { 4: "new\n> go" }, {}],
  ["Enter accepts a completion", { 4: "new\n> go.md" }, {}],
  ["the prompt hook does not run", {}, { prompt: () => 0 }],
])("the state is not ROLLED when %s", async (_, screens, hooks) => {
  const detail = expect.stringContaining("no evidence that it was submitted");
  expect(await simulateRoll(createScreens(screens), { hooks })).toMatchObject({
    state: "CLEAR_DID_NOT_SETTLE",
    detail,
  });
});

test.each([
  ["read @h.md", "[read @h.md ]"],
  ["use $skill", "[use $skill ]"],
  ["/resume", "[/resume ]"],
  ["mail a@b", "[mail a@b]"],
])("%j is pasted as %j", async (bootstrapText, expected) => {
  const { state, inputs } = await simulateRoll(createScreens({ 3: `> ${bootstrapText}` }), { bootstrapText });
  expect([state, inputs[2]]).toEqual(["ROLLED", expected]);
});

test("a program that accepts no paste is cleared only for a text that needs none", async () => {
  for (const bootstrapText of ["a\nb", "a\tb", "é".repeat(2001)]) {
    expect(await simulateRoll(getNormalScreen, { acceptsPaste: false, bootstrapText })).toMatchObject({ inputs: [] });
  }
  expect(await simulateRoll(getNormalScreen, { acceptsPaste: false })).toMatchObject({ state: "ROLLED" });
});

test("whatever the pane shows, /clear follows a full second of one idle screen", async () => {
  const screens = fc.constantFrom("a\n>", "a\n>", "b\n>", "BUSY\n>", "DIALOG\n>", "> half", "");
  const outcomes = new Set();
  const property = fc.asyncProperty(fc.array(screens, { minLength: 14, maxLength: 14 }), async (frames) => {
    const getFrame = (nowMs) => frames[Math.floor(nowMs / 400)] ?? "";
    const { state, inputs, timesMs } = await simulateRoll(getFrame);
    outcomes.add(inputs.length > 0);
    expect(inputs.length === 0).toBe(state === "TURN_DID_NOT_SETTLE");
    if (inputs.length === 0) return;
    expect(inputs).toEqual(["/clear"]);
    expect(getFrame(timesMs[0])).toMatch(/^[ab]\n>$/);
    for (const offsetMs of [300, 600, 1000]) expect(getFrame(timesMs[0] - offsetMs)).toBe(getFrame(timesMs[0]));
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
  expect(outcomes.size).toBe(2);
});
