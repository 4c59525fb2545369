import fc from "fast-check";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { Failure } from "../../src/platform/status.ts";
import { parseConfig, readConfig } from "../../src/rollover/config.ts";
import { defaultPatterns } from "../../src/rollover/patterns.ts";
import { createSandbox, root } from "../support/binary.ts";

const parseText = (text) => parseConfig(text, "/team/fleetd.yaml");
const formatBlock = (...lines) => `leadRollover:\n${lines.map((line) => `  ${line}\n`).join("")}`;
const formatConfig = (...lines) => formatBlock("handoverPath: h.md", ...lines);

function getUsageError(read) {
  try {
    read();
  } catch (error) {
    expect(error.status).toBe(2);
    return error.message;
  }
  expect.unreachable("it was accepted");
}

test("only handoverPath is required, and it starts at the file's directory", () => {
  expect(parseText(formatConfig())).toEqual({
    handoverPath: "/team/h.md",
    requireOperatorConfirm: true,
    maxDocAgeSeconds: 3600,
    turnSettleSeconds: 20,
    clearSettleSeconds: 20,
    ...defaultPatterns,
  });
});

test("the example loads", () => {
  expect(readConfig(`${root}/examples/fleetd.yaml`)).toMatchObject({
    handoverPath: `${root}/examples/HANDOVER.md`,
    turnSettleSeconds: 60,
  });
});

test.each(["", "# nothing\n", "other: 1\n", "- a\n", "other:\n  leadRollover:\n    handoverPath: h.md\n"])(
  "without the block it is off: %j",
  (text) => expect(parseText(text)).toBeUndefined(),
);

const cleanText = formatConfig(
  "turnSettleSeconds: 30",
  "requireOperatorConfirm: false",
  "bootstrapText: |-",
  "  a",
  "  b",
);
test.each([
  ["CRLF", cleanText.replaceAll("\n", "\r\n")],
  ["CR alone", cleanText.replaceAll("\n", "\r")],
  ["a BOM", `\ufeff${cleanText}`],
  ["comments and blank lines", `# top\n\n---\n${cleanText.replace("30", "30 # s\n\n")}`],
  ["a tab after a colon", cleanText.replace(": 30", ":\t30\t")],
  ["a quoted number", cleanText.replace("30", '"30"')],
  ["a quoted boolean", cleanText.replace("false", "'False'")],
  ["no for false", cleanText.replace("false", "no")],
  ["another letter case", cleanText.replace("leadRollover", "LEADROLLOVER").replace("turnS", "Turns")],
  ["other keys, even invalid ones", `a: !vault x\na: *nowhere\n${cleanText}z: [1]\n`],
  ["a merge", `base: &b {turnSettleSeconds: 30}\n${cleanText.replace("turnSettleSeconds: 30", "<<: *b")}`],
])("a file with %s reads as a clean one", (_, text) => {
  const sandbox = createSandbox();
  sandbox.write("f.yaml", text);
  expect(readConfig(sandbox.getPath("f.yaml"))).toEqual({
    ...parseText(formatConfig()),
    handoverPath: sandbox.getPath("h.md"),
    turnSettleSeconds: 30,
    requireOperatorConfirm: false,
    bootstrapText: "a\nb",
  });
});

test.each([
  ["leadRollover:\n", "handoverPath is required"],
  ["leadRollover: true\n", "leadRollover must hold keys"],
  [formatConfig() + formatConfig(), "leadRollover is given twice"],
  [formatConfig("handoverPath: b"), "handoverPath is given twice"],
  [formatConfig("HandoverPath: b"), "handoverPath is given twice"],
  [formatConfig("turnSettleSecond: 5"), "turnSettleSecond is not a known key; did you mean turnSettleSeconds?"],
  [formatConfig('"\\e[2J": 5'), "\\x1b[2J is not a known key"],
  [formatConfig("turnSettleSeconds: 20s"), "turnSettleSeconds must be a number of seconds from 2 to 3600"],
  [formatConfig("turnSettleSeconds: 1"), "turnSettleSeconds must be"],
  [formatConfig("clearSettleSeconds: 3601"), "clearSettleSeconds must be"],
  [formatConfig("maxDocAgeSeconds: 3,600"), "maxDocAgeSeconds must be"],
  [formatConfig("maxDocAgeSeconds: 604801"), "maxDocAgeSeconds must be"],
  [formatConfig("maxDocAgeSeconds:"), "maxDocAgeSeconds must be"],
  [formatConfig("requireOperatorConfirm: maybe"), "requireOperatorConfirm must be true or false"],
  [formatConfig("busyPattern: '(a'"), "busyPattern is not a regular expression"],
  [formatConfig("busyPattern: [abc]"), "busyPattern must be text"],
  [formatConfig("idlePattern: '.*'"), "idlePattern matches a blank screen"],
  [formatConfig("bootstrapText: ' '"), "bootstrapText must not be blank"],
  [formatConfig('bootstrapText: "a\\e[201~b"'), "bootstrapText must not hold control characters"],
  [formatConfig(`bootstrapText: ${"x".repeat(16_001)}`), "bootstrapText must be at most 16000 characters"],
  [formatConfig("bootstrapText: *nowhere"), "alias"],
  [formatConfig("bootstrapText: Read this: now"), /line 3 \(bootstrapText\).*quotes/],
  [formatConfig("idlePattern: !x ready"), /line 3 \(idlePattern\).*quotes/],
  ["leadRollover:\n\thandoverPath: h.md\n", /line 2 \(handoverPath\).*spaces/],
])("error %# is named: %s", (text, message) => expect(getUsageError(() => parseText(text))).toMatch(message));

test.each([
  `password: "hunter2\n${formatConfig()}`,
  `password: hunter2: x\n${formatConfig()}`,
  `password: |hunter2\n${formatConfig()}`,
  `password: &p hunter2\n${formatConfig("turnSettleSeconds: *p")}`,
  `password: &p (hunter2\n${formatConfig("busyPattern: *p")}`,
])("another key's value never reaches a message: %j", (text) => {
  expect(getUsageError(() => parseText(text))).not.toContain("hunter2");
});

test("a missing file is off, and one that cannot be used says why", () => {
  const sandbox = createSandbox();
  sandbox.write("big.yaml", "#".repeat(1_000_001));
  sandbox.write("wide.yaml", Buffer.from(`\ufeff${cleanText}`, "utf16le"));
  expect(readConfig(sandbox.getPath("none.yaml"))).toBeUndefined();
  expect(getUsageError(() => readConfig(sandbox.dir))).toContain("at most 1 MB");
  expect(getUsageError(() => readConfig(sandbox.getPath("big.yaml")))).toContain("at most 1 MB");
  expect(getUsageError(() => readConfig(sandbox.getPath("wide.yaml")))).toContain("UTF-8");
});

test("any valid settings survive being written as YAML", () => {
  const fragment = fc.constantFrom("\n", " ", "\t", "-", ";", "#", ": ", '"', "Enter", "é", "\\");
  const settings = fc.record({
    requireOperatorConfirm: fc.boolean(),
    turnSettleSeconds: fc.integer({ min: 2, max: 3600 }),
    bootstrapText: fc.array(fragment).map((fragments) => `x${fragments.join("")}`),
  });
  const property = fc.property(settings, fc.jsonValue(), (values, other) => {
    expect(parseText(stringify({ other, leadRollover: { handoverPath: "h", ...values } }))).toMatchObject(values);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("a damaged file is read or refused, and never crashes", () => {
  const damage = fc.string({ unit: fc.constantFrom(..."\n\t :-[]{}&*!|>'\"#?<%a1"), maxLength: 6 });
  const property = fc.property(fc.nat(cleanText.length), fc.nat(5), damage, (index, deleteCount, text) => {
    try {
      parseText(cleanText.slice(0, index) + text + cleanText.slice(index + deleteCount));
    } catch (error) {
      expect(error).toBeInstanceOf(Failure);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});
