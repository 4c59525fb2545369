import { chmodSync, copyFileSync, mkdirSync } from "node:fs";
import { expect } from "vitest";
import { extractIds } from "../backends/contract.ts";
import { binary, createSandbox } from "../support/binary.ts";

export const asNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/** An empty directory that `nobody` may use, with a copy of the binary and a PATH without /usr/sbin. */
export function createUserSandbox() {
  const sandbox = createSandbox();
  chmodSync(sandbox.dir, 0o777);
  mkdirSync(sandbox.getPath("bin"));
  copyFileSync(binary, sandbox.getPath("bin/xce_test"));
  const directories = process.env.PATH.split(":").filter((directory) => !directory.endsWith("/sbin"));
  sandbox.env.PATH = [sandbox.getPath("bin"), ...directories].join(":");
  return sandbox;
}

const getLastLine = ({ out }) => out.trimEnd().split("\n").at(-1);

export function expectPassed(result) {
  const summary = expect.stringMatching(/^PASS rounds=[1-9]\d* acked=[1-9]\d* lost=0 /);
  expect([result.code, getLastLine(result)], result.out + result.err).toEqual([0, summary]);
}

export async function expectPass(flags, prefix = asNobody) {
  const sandbox = createUserSandbox();
  const result = await sandbox.runShell(`${prefix} xce_test soak ${flags} --out out --settle 1000`);
  expectPassed(result);
  expect(sandbox.listProcesses()).toEqual([]);
  return { ...sandbox, ...result };
}

// Wraps unshare to run the witness in the sandbox's network, after the verdict and before the request that stops the nodes.
const unshareWrapper = `#!/bin/bash
PATH=\${PATH#*:}
[ "\${*: -1}" = sandbox ] || exec unshare "$@"
exec unshare "$@" < <(while read -r line; do
  [[ $line == *'"method":"stop"'* ]] && SANDBOX_PID=$$ nsenter --target=$$ --net sh -e witness </dev/null >present 2>witness.log
  printf '%s\\n' "$line"
done)
`;

/** The soak must report DATA LOSS, and name exactly the acknowledged jobs that the system's own tools do not list. */
export async function expectLoss(flags, { url, setup = "", list }) {
  const sandbox = createSandbox();
  mkdirSync(sandbox.getPath("bin"));
  sandbox.write("bin/unshare", unshareWrapper);
  // One more job proves that `list` works even when every other job was lost.
  const submit = `echo jobsub | xce_test --masters ${url}/$scope --journal control.tsv >/dev/null`;
  sandbox.write(
    "witness",
    [setup, "scope=$(sed -n '1s/.*scope=\\([^ \\t]*\\).*/\\1/p' out/journal-1.tsv)", submit, list].join("\n"),
  );
  const result = await sandbox.runShell(`PATH=$PWD/bin:$PATH xce_test soak ${flags} --out out --settle 1000`);
  expect([result.code, getLastLine(result)], result.out + result.err).toEqual([
    4,
    expect.stringMatching(/^DATA LOSS /),
  ]);

  const presentIds = new Set(extractIds(sandbox.read("present")));
  // A job must exist if it was acknowledged, unless its last delete may have been applied.
  function listMissingIds(journal) {
    const rows = sandbox
      .read(journal)
      .split("\n")
      .map((line) => line.split("\t"));
    const lastOutcomes = new Map(rows.map(([id, outcome]) => [id, outcome]));
    const mustExist = ([id, outcome]) =>
      outcome === "acked" && ["acked", "delete-refused"].includes(lastOutcomes.get(id));
    return rows.filter(mustExist).flatMap(([id]) => (presentIds.has(id) ? [] : id));
  }
  expect(listMissingIds("control.tsv"), sandbox.read("witness.log")).toEqual([]);
  expect(extractIds(sandbox.read("out/lost.txt")).sort()).toEqual(listMissingIds("out/journal-1.tsv").sort());
  expect(sandbox.listProcesses()).toEqual([]);
  return result;
}
