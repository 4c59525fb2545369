import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";

/** Runs `command` in a terminal. Returns the screen's lines, unwrapped, once it matches `pattern`. */
async function runInTerminal(command, pattern = /\nexit \d+$/, columnCount = 60) {
  const sandbox = createSandbox({ LANG: "C.UTF-8", TERM: "xterm" });
  const runTmux = (...args) => sandbox.run(["-S", "socket", "-f", "/dev/null", ...args], "", { program: "tmux" });
  await runTmux("new-session", "-d", "-x", columnCount, "-y", 200, `${command}; echo "exit $?"; sleep 600`);
  const readScreen = async () => (await runTmux("capture-pane", "-p", "-J")).out.trimEnd();
  let screen = "";
  await expect.poll(async () => (screen = await readScreen()), { timeout: 50_000, interval: 100 }).toMatch(pattern);
  return screen.split("\n").map((line) => line.trimEnd());
}

const listLongLines = (lines) => lines.filter((line) => line.length > 60);

test("a soak wraps every line but its advice and its summary", async () => {
  const lines = await runInTerminal("xce_test soak --defect ack-before-commit --settle 100 --out out");
  expect(listLongLines(lines)).toEqual([
    expect.stringMatching(/xce_test cluster up --dir out\/cluster$/),
    expect.stringMatching(/^DATA LOSS rounds=.* failover=\S+$/),
  ]);
});

test("the list of faults and the list of clusters are wrapped", async () => {
  const lines = await runInTerminal("xce_test faults && xce_test cluster list");
  const longLines = listLongLines(lines).filter((line) => !line.includes("install it with"));
  expect([longLines, lines.at(-1)]).toEqual([[], "exit 0"]);
});

test.for([
  ["xce_test cluster isolate 1", "and have no network between them"],
  ["echo expect-job 0-0-1-0 and many more words | xce_test", "stdin:1:"],
])("the error of `%s` is wrapped between words", async ([command, expected]) => {
  const lines = await runInTerminal(`${command} >/dev/null`, undefined, 24);
  expect(lines.filter((line) => line.length > 24)).toEqual([]);
  expect([lines.length > 2, lines.join(" ").replace(/ +/g, " ")]).toEqual([true, expect.stringContaining(expected)]);
});

test("the remaining round count is a lower bound until crash-point has run", async () => {
  const lines = await runInTerminal(
    "xce_test soak --cluster etcd --nodes 1 --faults pause-primary,crash-point --crash-at 'sync etcd/member/wal/#-#.wal'",
  );
  expect(lines.join(" ").replace(/ +/g, " ")).toMatch(/round 1: [^(]*\(\d\+ to go\) round 2: (?!.*\+ to go)/);
});

test("under --duration, the progress line has the remaining time", async () => {
  const lines = await runInTerminal("xce_test soak --duration 10m", / to go$/, 100);
  expect(lines.at(-1)).toMatch(/\d+ acked, 10 min to go$/);
});
