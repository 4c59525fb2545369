import { expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { getLastLine } from "../support/soak.ts";

// Its jobs are the lines of a file for each scope. A list takes longer than the 5 s that a request gets by default.
const adapter = `import { serveAdapter } from "xce-test";
const readIds = (scope) => {
  if (fs.existsSync("down")) throw new Error("down");
  return fs.existsSync(scope) ? fs.readFileSync(scope, "utf8").split("\\n").filter(Boolean).map((line) => JSON.parse(line)) : [];
};
await serveAdapter({
  members: () => [{ address: "h:1", role: fs.existsSync("down") ? "down" : "primary" }],
  submit: ({ scope, id, command }) => void (readIds(scope), fs.appendFileSync(scope, JSON.stringify({ id, command }) + "\\n")),
  count: ({ scope }) => readIds(scope).length,
  list: ({ scope }) => (readIds(scope), sleep(5200).then(() => readIds(scope))),
  purge: ({ scope }) => (fs.rmSync(scope), 1),
});`;

test("a loss survives the tests of an adapter whose list is slow", async () => {
  const sandbox = createSandbox();
  sandbox.write("adapter.mjs", adapter);
  sandbox.write("control", "#!/bin/sh\nif [ $1 = kill ]; then touch down; sed -i 1d xce-test-*-1; else rm down; fi\n");
  const flags = "--control ./control --rounds 1 --jobs 5 --rate 20 --settle 0 --rejoin-settle 0".split(" ");
  const result = await sandbox.run(["soak", "--masters", "stdio:xce_test zx adapter.mjs", ...flags]);
  expect([result.code, getLastLine(result)], result.out).toEqual([4, expect.stringMatching(/ lost=1 /)]);
});
