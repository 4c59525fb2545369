import { chmodSync, copyFileSync, mkdirSync, symlinkSync } from "node:fs";
import { expect, test } from "vitest";
import { createSandbox, root } from "./support/binary.ts";
import { getLastLine } from "./support/soak.ts";

test("a copy of the binary works for an ordinary user, in a read-only directory, with only sh on PATH", async () => {
  const sandbox = createSandbox();
  for (const name of ["bin", "here"]) mkdirSync(sandbox.getPath(name));
  symlinkSync("/bin/sh", sandbox.getPath("bin/sh"));
  copyFileSync(`${root}/dist/xce_test`, sandbox.getPath("here/xce_test"));
  copyFileSync(`${root}/examples/own-fault.ts`, sandbox.getPath("here/own-fault.ts"));
  sandbox.write("here/shell.ts", "console.log((await $`echo $0`).stdout.trim())");
  chmodSync(sandbox.getPath("here"), 0o555);
  chmodSync(sandbox.dir, 0o777);
  const asNobody = process.getuid() === 0 ? ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] : [];
  const [program, ...bare] = [
    ...asNobody,
    "env",
    "-i",
    `PATH=${sandbox.getPath("bin")}`,
    `TMPDIR=${sandbox.dir}`,
    `XCE_SANDBOX=${sandbox.dir}`,
  ];
  const run = (args, input) =>
    sandbox.run([...bare, "./xce_test", ...args], input, { program, cwd: sandbox.getPath("here") });

  expect(await run([], "!echo hello")).toEqual({ code: 0, out: "hello\n", err: "" });
  expect(await run(["zx", "shell.ts"])).toEqual({ code: 0, out: "/bin/sh\n", err: "" });
  expect(getLastLine(await run(["soak"]))).toMatch(/^PASS rounds=5 /);
  expect(getLastLine(await run(["zx", "own-fault.ts", "--rounds", 2]))).toMatch(/^PASS /);
  expect(sandbox.listProcesses()).toEqual([]);
  chmodSync(sandbox.getPath("here"), 0o755);
});
