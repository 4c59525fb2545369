import { expect, test } from "vitest";
import { createSandbox, root } from "../support/binary.ts";
import { getUnusedAddress } from "../support/controller.ts";
import { getLastLine } from "../support/soak.ts";

function runZx(name, source, ...args) {
  const sandbox = createSandbox();
  sandbox.write(name, source);
  return sandbox.run(["zx", name, ...args]);
}

test.for(["a.ts", "a.js", "a.mjs"])("%s has zx's globals and its arguments", async (name) => {
  // biome-ignore lint/suspicious/noTemplateCurlyInString: the template belongs to the script.
  const source = "console.log((await $`echo ${argv._[0]}`).stdout.trim(), argv.size, argv.help);";
  expect(await runZx(name, source, "it's; a word", "--size", 3, "--help")).toEqual({
    code: 0,
    out: "it's; a word 3 true\n",
    err: "",
  });
});

test("a script imports zx and xce-test, and pipes a script in", async () => {
  const source = `import "zx/globals";
    import { minimist } from "zx";
    import { type Result, Status, xce } from "xce-test";
    const result: Result = await xce("echo hello\\nwait-primary 50", { masters: argv.masters });
    console.log(typeof minimist, result.stdout.trim(), result.status === Status.unavailable);`;
  expect((await runZx("a.ts", source, "--masters", await getUnusedAddress())).out).toBe("function hello true\n");
});

test.for([
  ["process.exit(7)", 7, /^$/],
  ["setTimeout(() => { process.exitCode = 6; }, 100)", 6, /^$/],
  ['\nthrow new Error("gave up")', 1, /a\.ts:2: gave up/],
  ['Promise.reject(new Error("unheard"))', 1, /unheard/],
  ['async function main() { await sleep(20);\nthrow new Error("late") }; main()', 1, /a\.ts:2: late/],
  ["void (async () => { await $`exit 4` })()", 1, /exit code: 4/],
  ['setTimeout(() => { throw new Error("in a timer") })', 1, /in a timer/],
  ['import { Failure } from "xce-test"; Promise.reject(new Failure(6, "diverged"))', 6, /diverged/],
  ['process.on("unhandledRejection", () => { process.exitCode = 9 }); Promise.reject(1)', 9, /^$/],
  ['process.once("beforeExit", () => setTimeout(() => { process.exitCode = 8 }, 20))', 8, /^$/],
  ["", 2, /empty/],
  ["await $`exit 3`", 1, /exit code: 3/],
  ["const = ;", 1, /a\.ts/],
  ['import "not-installed"', 1, /not-installed/],
])("%j exits %i", async ([source, code, message]) => {
  expect(await runZx("a.ts", source)).toMatchObject({ code, err: expect.stringMatching(message) });
});

test.for([
  ["a.ts", "import.meta.main"],
  ["a.mjs", "process.argv[1] === import.meta.filename"],
  ["a.mjs", 'import.meta.url === "file://" + process.argv[1]'],
  ["a.js", "require.main === module"],
])("the body of %s runs behind the guard %s", async ([name, guard]) => {
  expect((await runZx(name, `#!/usr/bin/env zx\nif (${guard}) process.exitCode = 7;`)).code).toBe(7);
});

test("process.argv, __dirname, require and installed packages are as under zx", async () => {
  const sandbox = createSandbox();
  await sandbox.runShell("mkdir -p node_modules/by-main node_modules/by-exports");
  for (const field of ["main", "exports"]) {
    sandbox.write(`node_modules/by-${field}/package.json`, JSON.stringify({ [field]: "./entry.js" }));
    sandbox.write(`node_modules/by-${field}/entry.js`, `module.exports = "${field}";`);
  }
  const source = `import name from "by-exports"; import * as core from "zx/core";
    console.log(name, require("by-main"), core.$ === $, __dirname, process.argv.slice(3).join());`;
  sandbox.write("a.mjs", source);
  expect((await sandbox.run(["zx", "a.mjs", "kill", 2])).out).toBe(`exports main true ${sandbox.dir} kill,2\n`);
});

test("a piped script may be TypeScript, has its arguments, imports from the working directory and writes no file", async () => {
  const sandbox = createSandbox();
  sandbox.write("name.mjs", 'export default "local";');
  const source = `import name from "./name.mjs"; import { Status } from "xce-test";
    const fileNames: string[] = await require("node:fs/promises").readdir(".");
    console.log(name, argv._[0], fileNames.filter((file) => /s$/.test(file)).join());
    process.exitCode = Status.untrue;`;
  expect(await sandbox.run(["zx", "-", "word"], source)).toEqual({ code: 4, out: "local word name.mjs\n", err: "" });
});

test.for([
  ["is empty", "\n", 2, /stdin is empty/],
  ["is too long", "/".repeat(2 ** 24 + 1), 2, /limit of 16 MiB/],
  ["throws", '\nthrow new Error("gave up")', 1, /stdin:2: gave up/],
])("a piped script that %s fails", async ([, source, code, message]) => {
  expect(await createSandbox().run(["zx", "-"], source)).toMatchObject({ code, err: expect.stringMatching(message) });
});

test("an installed package can require a JSON file", async () => {
  const sandbox = createSandbox();
  await sandbox.runShell("mkdir -p node_modules/commands");
  sandbox.write("node_modules/commands/package.json", '{ "name": "commands", "main": "index.js" }');
  sandbox.write("node_modules/commands/index.js", 'module.exports = require("./package.json").name;');
  sandbox.write("a.mjs", 'import name from "commands"; console.log(name);');
  expect(await sandbox.run(["zx", "a.mjs"])).toEqual({ code: 0, out: "commands\n", err: "" });
});

// Always on the binary: Deno goes on waiting instead.
test("a script that waits for what can never happen does not exit 0", async () => {
  const sandbox = createSandbox();
  sandbox.write("a.ts", "await new Promise(() => {})");
  const result = await sandbox.run(["zx", "a.ts"], "", { program: `${root}/dist/xce_test` });
  expect(result).toMatchObject({ code: 1, err: expect.stringContaining("a promise is still pending") });
});

test("all of a script's output arrives", async () => {
  const { out } = await runZx("a.ts", 'process.stdout.write("x".repeat(1e6));');
  expect(out).toHaveLength(1e6);
});

test("the example soaks with a fault of its own", async () => {
  const sandbox = createSandbox();
  const result = await sandbox.run(["zx", `${root}/examples/own-fault.ts`, "--rounds", 2]);
  expect([result.code, getLastLine(result), sandbox.listProcesses()]).toEqual([
    0,
    expect.stringMatching(/^PASS rounds=2 /),
    [],
  ]);
  expect(result.out).toMatch(/round 2: kill-majority on nodes \d, \d: ok/);
});

test.for([
  ["SIGTERM", 143],
  ["SIGQUIT", 131],
])("a local cluster does not outlive a script that gets %s", async ([signal, code]) => {
  const sandbox = createSandbox();
  const source = `import { LocalCluster } from "xce-test";
    await new LocalCluster([{ command: ["sh", "-c", "sleep 600; true"] }], "logs").up();
    console.log("up");
    await sleep(600_000);`;
  sandbox.write("a.ts", source);
  const { child, seen, done } = sandbox.start(["zx", "a.ts"]);
  await expect.poll(() => seen.out, { timeout: 10_000 }).toBe("up\n");
  child.kill(signal);
  expect((await done).code).toBe(code);
  await expect.poll(sandbox.listProcesses).toEqual([]);
});

test.for([
  ["exit 7", "exited with status 7"],
  ["kill -KILL $$", "was killed by SIGKILL"],
])("a local node that ends by `%s` is named, with the end of its log", async ([ending, cause]) => {
  const source = `import { LocalCluster } from "xce-test";
    const failing = { command: ["sh", "-c", "echo starting; echo no such flag; ${ending}"] };
    await using cluster = await new LocalCluster([{ command: ["sleep", "600"] }, failing], "logs").up();
    await cluster.kill(1);
    await sleep(500);`;
  expect((await runZx("a.ts", source)).err).toBe(`node 2 ${cause}; its log ends: starting / no such flag\n`);
});
