import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { getUnusedAddress } from "../support/controller.ts";

async function openTerminal(command) {
  const sandbox = createSandbox({ XCE_MASTERS: await getUnusedAddress(), LANG: "C.UTF-8", TERM: "xterm" });
  const runTmux = (...args) => sandbox.run(["-S", "socket", "-f", "/dev/null", ...args], "", { program: "tmux" });
  await runTmux("new-session", "-d", "-x", 150, "-y", 50, `trap : INT; ${command}; echo "exit $?"; sleep 600`);
  const readScreen = async () => (await runTmux("capture-pane", "-p")).out.trimEnd();
  return {
    sendKeys: (...keys) => runTmux("send-keys", ...keys),
    expectScreen: (pattern) => expect.poll(readScreen, { timeout: 20_000, interval: 20 }).toMatch(pattern),
  };
}

test("a terminal has a prompt, history and completion, and continues after a failure", async () => {
  const { sendKeys, expectScreen } = await openTerminal("xce_test");
  await expectScreen(/xce>$/);
  await sendKeys("bogus", "Enter");
  await expectScreen(/stdin:1: unknown command.*\nxce>$/);
  await sendKeys("ec", "Tab");
  await expectScreen(/xce> echo$/);
  await sendKeys("first", "Enter");
  await expectScreen(/\nfirst\nxce>$/);
  await sendKeys("Up", " again", "Enter");
  await expectScreen(/\nfirst again\nxce>$/);
  await sendKeys("echo one\recho two\recho thr");
  await expectScreen(/\none\ntwo\nxce> echo thr$/);
  await sendKeys("C-u", "!read answer; echo got $answer", "Enter");
  await expectScreen(/answer$/);
  await sendKeys("this", "Enter");
  await expectScreen(/got this\nxce>$/);
  await sendKeys("C-d");
  await expectScreen(/exit 1$/);
});

test("Ctrl-C cancels only the line or the command", async () => {
  const { sendKeys, expectScreen } = await openTerminal("xce_test");
  await expectScreen(/xce>$/);
  await sendKeys("half a line", "C-c");
  await expectScreen(/\^C\nxce>$/);
  await sendKeys("echo waiting\rwait-healthy 600000\r");
  await expectScreen(/\nwaiting$/);
  await sendKeys("C-c");
  await expectScreen(/cancelled\nxce>$/);
  await sendKeys("!echo sleeping; sleep 600", "Enter");
  await expectScreen(/\nsleeping$/);
  await sendKeys("C-c");
  await expectScreen(/status 130\nxce>$/);
  await sendKeys("echo $?", "Enter");
  await expectScreen(/\n130\nxce>$/);
});

test("a soak shows its progress, and Ctrl-C ends it with a verdict", async () => {
  const { sendKeys, expectScreen } = await openTerminal("xce_test soak --rounds 100");
  await expectScreen(/round \d+ of 100: kill-primary: [a-z ]+ \(\d+ s\), \d+ acked$/);
  await sendKeys("C-c");
  await expectScreen(/\nINCONCLUSIVE rounds=.*\nexit 130$/);
});

test("--help wraps between words, and a description continues in its column", async () => {
  const { expectScreen } = await openTerminal("stty columns 80; xce_test --help");
  await expectScreen(/\n {2}--detailed-exit-code {4}Instead of 1.*\n {26}\S/);
});
