import fc from "fast-check";
import { expect, test } from "vitest";
import {
  createArgumentMasker,
  formatProgramName,
  maskSecrets,
  registerCommandSecrets,
  registerSecrets,
} from "../src/platform/secrets.ts";
import { quoteShellWord, splitShellWords } from "../src/platform/shell.ts";
import { escapeLines, formatLastLines } from "../src/platform/text.ts";
import { createSandbox } from "./support/binary.ts";
import { forAll } from "./support/property.ts";

test.for([
  ["./adapter", "./adapter"],
  ["'/opt/adapter' hunter2", "/opt/adapter …"],
  ["PASSWORD='a b' USER=$USER ./adapter", "./adapter …"],
  ["env PASSWORD=hunter2 ./adapter", "env …"],
  ["A=1&&./adapter hunter2", "sh …"],
  ["PASSWORD=$(echo hunter2 ) ./adapter", "sh …"],
  ['PASSWORD="$(echo " hunter2 ")" ./adapter', "sh …"],
  ["PASSWORD='a hunter2", "sh …"],
])("`%s` is displayed as %s", ([command, expected]) => {
  expect(formatProgramName(command)).toBe(expected);
});

test.for([
  ["PGPASSWORD=first-1 psql", "first-1"],
  ["client --token 'second 2'", "second 2"],
  ['client --password="third\\$3"', "third$3"],
  ["sh -c 'client --api-key fourth-4'", "fourth-4"],
  ["client --url=redis://user:fifth%405@host", "fifth@5"],
  ["MYSQL_PWD=six'th-6' mysql", "sixth-6"],
])("the credential in `%s` is masked", ([command, secret]) => {
  registerCommandSecrets(command);
  expect(maskSecrets(`host: ${secret}.`)).toBe("host: [secret].");
});

test("a secret is masked in JSON, in a URL and across lines, and masking is idempotent", () => {
  registerSecrets(['se"ven/7', "line-one\nline-two", "secret"]);
  expect(maskSecrets(maskSecrets('se\\"ven/7 se%22ven%2F7'))).toBe("[secret] [secret]");
  expect(escapeLines("line-one\nline-two") + formatLastLines("line-one\nline-two")).not.toContain("line-");
});

test("an adapter's output keeps flag and script names, and loses the other arguments", () => {
  const maskArguments = createArgumentMasker("python3 adapter.py --user root:eighth -pninth KEY=tenth");
  expect(maskArguments("python3 adapter.py --user root:eighth -pninth KEY=tenth")).toBe(
    "python3 adapter.py --user [argument] -p[argument] KEY=[argument]",
  );
});

test("splitShellWords inverts quoteShellWord", () => {
  forAll(fc.array(fc.string()), (words) => {
    expect(splitShellWords(words.map(quoteShellWord).join(" "))).toEqual(words);
  });
});

test.for([
  ["exec:./adapter -a 'hun'ter2", "joblist"],
  ["exec:./adapter hunter2", "members"],
  ["exec:./absent hunter2", "jobsub"],
  ["exce:./adapter hunter2", "joblist"],
  ["exce:adapter hunter2", "joblist"],
])("the arguments of %s reach no output of %s", async ([url, command]) => {
  const sandbox = createSandbox();
  sandbox.write("adapter", '#!/bin/sh\n[ "$2" = members ] && echo "$@" && exit\necho "usage: $*" >&2; exit 127');
  const { code, out, err } = await sandbox.runScript(`client ${url}\n${command}\n`, "--json", "--journal", "j");
  const flagResult = await sandbox.runScript(command, "--masters", url);
  expect([code, flagResult.code]).not.toContain(0);
  expect(out + err + flagResult.err + (await sandbox.runShell("cat j")).out).not.toContain("hunter2");
});
