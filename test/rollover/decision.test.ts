import fc from "fast-check";
import { expect, test } from "vitest";
import { checkConfirm } from "../../src/rollover/decision.ts";

const pane = { socket: "/s", server: "10@1000", id: "%1", pid: 11, started: 5 };
const openedAt = 1_000_000;
const createContext = () => ({
  rollover: { state: "OPEN", pane, openedAt, handoverPath: "/h.md", modifiedAtOpen: 500 },
  callerPane: pane,
  config: { requireOperatorConfirm: true, maxDocAgeSeconds: 60 },
  operatorConfirmed: true,
  handover: { modifiedAtMs: openedAt + 5000, text: "notes" },
  rollingPanes: [],
  nowMs: openedAt + 10_000,
});

function getDecision(context) {
  try {
    checkConfirm({ ...context, readHandover: () => context.handover });
    return "allowed";
  } catch (error) {
    expect(error.status).toBe(1);
    return error.message.split(":")[0];
  }
}

const violations = [
  ["UNKNOWN_TOKEN", (context) => ({ rollover: { ...context.rollover, state: "CANCELLED" } })],
  ["NOT_YOUR_ROLLOVER", () => ({ callerPane: { ...pane, id: "%2" } })],
  ["OPERATOR_NOT_CONFIRMED", () => ({ operatorConfirmed: false })],
  ["HANDOVER_MISSING", () => ({ handover: undefined })],
  ["HANDOVER_EMPTY", ({ handover }) => ({ handover: handover && { ...handover, text: " \n" } })],
  ["HANDOVER_STALE", ({ handover }) => ({ handover: handover && { ...handover, modifiedAtMs: 500 } })],
  ["ROLL_UNDER_WAY", () => ({ rollingPanes: [pane] })],
];

test.each(violations)("%s", (name, applyViolation) =>
  expect(getDecision({ ...createContext(), ...applyViolation(createContext()) })).toBe(name),
);

test("of several violations, the first in the table is named", () => {
  const property = fc.property(fc.subarray(violations), (chosen) => {
    const context = createContext();
    for (const [, applyViolation] of chosen) Object.assign(context, applyViolation(context));
    expect(getDecision(context)).toBe(chosen[0]?.[0] ?? "allowed");
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test.each([{ socket: "/t" }, { server: "10@2000" }, { pid: 12 }, { started: 6 }])(
  "the same pane id with %j is another pane",
  (difference) => {
    expect(getDecision({ ...createContext(), callerPane: { ...pane, ...difference } })).toBe("NOT_YOUR_ROLLOVER");
    expect(getDecision({ ...createContext(), rollingPanes: [{ ...pane, ...difference }] })).toBe("allowed");
  },
);

test("the operator need not confirm when that is switched off", () => {
  const config = { requireOperatorConfirm: false, maxDocAgeSeconds: 60 };
  expect(getDecision({ ...createContext(), config, operatorConfirmed: false })).toBe("allowed");
});

test.each([
  [60_000, "allowed"],
  [60_001, "HANDOVER_STALE"],
  [8 * 3_600_000, "HANDOVER_STALE"],
  [-8 * 3_600_000, "HANDOVER_STALE"],
])("freshness follows the clock passed in: %i ms after the write", (ageMs, expected) => {
  expect(getDecision({ ...createContext(), nowMs: createContext().handover.modifiedAtMs + ageMs })).toBe(expected);
});

test.each([
  ["written just before open", openedAt - 3, openedAt - 3, "HANDOVER_STALE"],
  ["written just after, by a file clock that lags", 500, openedAt - 3, "allowed"],
  ["replaced by an older file", undefined, openedAt - 5000, "HANDOVER_STALE"],
])("a handover %s", (_, modifiedAtOpen, modifiedAtMs, expected) => {
  const rollover = { ...createContext().rollover, modifiedAtOpen };
  expect(getDecision({ ...createContext(), rollover, handover: { modifiedAtMs, text: "notes" } })).toBe(expected);
});
