import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { createSandbox, root } from "./support/binary.ts";
import { readCodeBlocks, runDocumentedCommand } from "./support/docs.ts";
import { getLastLine } from "./support/soak.ts";

// The pages of the real systems and of the rollover are run by their own tests.
test.for([
  "../README.md",
  "install.md",
  "scripts.md",
  "journals.md",
  "soak.md",
  "clusters.md",
  "zx.md",
  "protocol.md",
  "results.md",
  "hosts.md",
])("the commands of %s work as shown, in order", async (page) => {
  const blocks = readCodeBlocks(page, "sh").filter((block) => !block.startsWith("npm "));
  expect(blocks).not.toEqual([]);
  expect(await runDocumentedCommand(createSandbox(), `set -e\n${blocks.join("")}`)).toMatchObject({ code: 0 });
});

test("npm start builds, soaks and passes", async () => {
  const sandbox = createSandbox();
  const result = await sandbox.run(["start", "--", "--out", sandbox.getPath("out")], "", { program: "npm", cwd: root });
  expect([result.code, getLastLine(result)]).toEqual([0, expect.stringMatching(/^PASS rounds=5 /)]);
});

test("every link between pages leads to a file and a heading", () => {
  const pages = ["README.md", ...readdirSync(join(root, "docs")).map((name) => `docs/${name}`)];
  for (const page of pages.filter((name) => name.endsWith(".md"))) {
    for (const [, file, anchor] of readFileSync(join(root, page), "utf8").matchAll(
      /\]\((?!http)([^)#]*)#?([^)]*)\)/g,
    )) {
      const target = join(root, file ? join(dirname(page), file) : page);
      expect(existsSync(target), `${page} links to ${file}`).toBe(true);
      const headings = anchor && readFileSync(target, "utf8").toLowerCase().replaceAll(" ", "-");
      if (anchor) expect(headings, `${page} links to ${file}#${anchor}`).toContain(`#-${anchor}\n`);
    }
  }
});
