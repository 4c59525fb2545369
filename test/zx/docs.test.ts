import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";
import { readCodeBlocks } from "../support/docs.ts";

test("docs/zx.md names every export of the xce-test module", () => {
  const exportLists = readFileSync(join(root, "src/zx/module.ts"), "utf8").match(/(?<=^export [^{]*\{)[^}]+/gm);
  const names = exportLists.flatMap((list) => list.match(/\b(?!type\b)\w+/g));
  const page = readFileSync(join(root, "docs/zx.md"), "utf8");
  expect(names).toContain("soak");
  expect(names.filter((name) => !new RegExp(`\`(new )?${name}[\`(]`).test(page))).toEqual([]);
});

test("the examples of docs/zx.md type-check, and an invalid script does not", async () => {
  const sandbox = createSandbox();
  const heredocs = readCodeBlocks("zx.md", "sh").flatMap((block) => block.match(/(?<=<<'END'\n).*?(?=^END$)/gms) ?? []);
  const examples = [...heredocs, ...readCodeBlocks("zx.md", "ts")];
  expect(examples).toHaveLength(3);
  for (const [index, source] of examples.entries()) sandbox.write(`example-${index}.ts`, source);
  sandbox.write("invalid.ts", 'import { soak } from "xce-test"; await soak({ nodeCount: 3 });');
  await sandbox.runShell(`ln -s ${root}/node_modules .`);
  const include = ["*.ts", `${root}/src/**/*.d.ts`];
  sandbox.write("tsconfig.json", JSON.stringify({ extends: `${root}/tsconfig.json`, include }));
  const { out } = await sandbox.run([], "", { program: `${root}/node_modules/.bin/tsc` });
  expect(out.trimEnd().split("\n")).toEqual([expect.stringMatching(/^invalid\.ts.*nodeCount/)]);
});
